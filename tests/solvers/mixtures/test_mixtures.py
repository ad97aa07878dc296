"""The two kernels that score trees on mixtures, against plain descent."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from shapjobs.solvers.mixtures.blocks import Mixtures, Paths
from shapjobs.solvers.mixtures.forest import MixedForest
from shapjobs.solvers.mixtures.spans import SpannedForest
from tests.solvers.forests import forest_of, predict, random_inputs, random_tree, sources_of, symmetric_tree

ROWS, BLOCKS, FEATURES = 2, 2, 9
SHAPES = {
    "bushes": lambda random: [random_tree(random, range(FEATURES), 6) for _ in range(4)],
    "deep": lambda random: [random_tree(random, range(FEATURES), 14, split=0.85) for _ in range(2)],
    "a spine": lambda random: [random_tree(random, range(FEATURES), 200, spine=True)],
    "symmetric": lambda random: [symmetric_tree(random, range(FEATURES), depth) for depth in (0, 1, 3, 6, 7, 9)],
    "leaves of three values": lambda random: [random_tree(random, range(FEATURES), 8, width=3) for _ in range(2)],
    "a tree for each output": lambda random: [random_tree(random, range(4), 7, output=i % 3) for i in range(7)],
    "more than one sum holds": lambda random: [random_tree(random, range(FEATURES), 1) for _ in range(600)],
    "no split": lambda random: [random_tree(random, range(FEATURES), 0)],
}


def scored(trees, inputs, random, precision):
    """Return the mixtures of the first rows with the others, and what plain descent gives for their margins."""
    picks = random.integers(len(inputs) - ROWS, size=(ROWS, BLOCKS, 32), dtype=np.int32)
    inside = random.integers(256, size=(ROWS, BLOCKS, 2, FEATURES, 32), dtype=np.uint8)
    margins, live = np.zeros((ROWS, BLOCKS, 2, 3, 8, 2, 32), "f4"), np.zeros((ROWS, BLOCKS, FEATURES, 32), "u1")
    players = [(feature,) for feature in range(FEATURES)]
    forest = MixedForest(forest_of(trees, FEATURES, 3), players, inputs[ROWS:], np.full(3, precision))
    forest.add(inputs[:ROWS], mixtures := Mixtures(picks, inside, margins, live))
    mixed = inputs[sources_of(inside, np.arange(ROWS), picks + ROWS), np.arange(FEATURES)]
    wanted = predict(trees, mixed.reshape(-1, FEATURES), 3).reshape(*mixed.shape[:-1], 3)
    return mixtures, np.moveaxis(wanted - predict(trees, inputs, 3)[picks + ROWS][:, :, None, None, None], -1, 3)


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=3)
@given(st.integers(0, 10**6), st.sampled_from([1, 40, 300]))
def test_any_coalitions(shape, seed, size):
    random = np.random.default_rng(seed)
    mixtures, wanted = scored(SHAPES[shape](random), random_inputs(random, ROWS + size, FEATURES), random, 0)
    assert_allclose(mixtures.margins, wanted, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("largest_leaf", [1, 1e5])
def test_leaves_are_rounded_by_less_than_the_precision(largest_leaf):
    random = np.random.default_rng(0)
    trees = [random_tree(random, range(FEATURES), 6) for _ in range(50)]
    trees[0].value[np.flatnonzero(trees[0].left < 0)[0]] = largest_leaf
    mixtures, wanted = scored(trees, random_inputs(random, 50, FEATURES), random, 1e-3)
    assert np.std((mixtures.margins - wanted)[np.abs(wanted) < 100]) < 1e-3


def test_sums_of_the_largest_bytes_do_not_overflow():
    random = np.random.default_rng(0)
    stump = random_tree(random, [0], 1, spine=True)
    stump = replace(stump, threshold=np.full(3, 2.0), value=np.array([[0.0], [0.0], [1.0]]))
    mixtures, wanted = scored([stump] * 520, random_inputs(random, 50, FEATURES), random, 1)
    assert np.abs(wanted).max() == 520
    assert_allclose(mixtures.margins, wanted, atol=1e-4)


def test_a_player_is_live_just_where_some_test_tells_the_two_rows_apart():
    random = np.random.default_rng(0)
    trees, inputs = [symmetric_tree(random, range(FEATURES), 1) for _ in range(12)], random_inputs(random, 50, FEATURES)
    mixtures, _ = scored(trees, inputs, random, 0)
    wanted = np.zeros(mixtures.live.shape, bool)
    for tree in trees:
        values = predict([tree], inputs)[:, 0]
        wanted[:, :, tree.column[0]] |= values[:ROWS, None, None] != values[mixtures.picks + ROWS]
    assert_array_equal(mixtures.live > 0, wanted)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("players", [FEATURES, 130], ids=["few players", "more than a byte counts"])
def test_permutations(shape, players):
    random = np.random.default_rng(1)
    trees, inputs = SHAPES[shape](random), random_inputs(random, 50, FEATURES)
    picks = random.integers(48, size=(ROWS, 1, 32), dtype=np.int32)
    times = random.random((ROWS, 1, players, 32)).argsort(axis=2).astype(np.int32) + 1
    paths = Paths(picks, times, np.zeros((ROWS, 1, 3, players + 2, 2, 32), "f4"))
    SpannedForest(forest_of(trees, FEATURES, 3), np.arange(FEATURES), inputs[ROWS:]).add(inputs[:ROWS], paths)
    both = np.stack([times, players + 1 - times], axis=2)[:, 0, :, :FEATURES].swapaxes(2, 3)
    from_row = both[:, None] <= np.arange(players + 1)[:, None, None, None]  # (rows, times, 2, lanes, features)
    mixed = np.where(from_row, inputs[:ROWS, None, None, None], inputs[picks + ROWS][:, None])
    wanted = predict(trees, mixed.reshape(-1, FEATURES), 3).reshape(*mixed.shape[:-1], 3)
    assert_allclose(np.moveaxis(paths.steps[:, 0, :, 1:-1], 1, -1), np.diff(wanted, axis=1), atol=1e-4)
