"""The kernels against the definition and the four axioms, under each strategy."""

import dataclasses
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import shapjobs
from shapjobs.solvers.trees import entries, simd, solver
from shapjobs.solvers.trees.tables import bundles
from shapjobs.solvers.trees.tables.groups import BOX, SPARSE
from tests import oracle
from tests.solvers.forests import forest_of, predict, random_inputs, random_tree
from tests.solvers.strategies import only_leaves

seeds = st.integers(0, 10**6)
fills = st.sampled_from([0, 1, 7, 150])  # background rows; 0 is the cover fill
strategies = st.sampled_from([None, SPARSE, BOX])


def attributions(forest, rows, background, strategy=None, budget=2**28):
    background = background if background is not None and len(background) else None
    with mock.patch.object(
        solver, "find_groups", solver.find_groups if strategy is None else partial(only_leaves, strategy)
    ):
        return solver.ForestSolver(forest, np.arange(rows.shape[1]), background, budget).attributions(rows)


@given(seeds, fills, strategies, st.sampled_from([1, 5]))
@pytest.mark.slow
def test_the_definition(seed, size, strategy, width):
    random = np.random.default_rng(seed)
    trees = [random_tree(random, range(5), 6, width, output) for output in (0, 1, 1)]
    forest, rows, background = (
        forest_of(trees, 5, width + 1),
        random_inputs(random, 3, 5),
        random_inputs(random, size, 5),
    )
    if size:
        model = partial(predict, trees, outputs=width + 1)
        expected = oracle.against_background(model, pd.DataFrame(rows), pd.DataFrame(background))
    else:
        expected = np.array([oracle.shapley(oracle.cover_game(forest, row, 5), 5) for row in rows])
    assert_allclose(attributions(forest, rows, background, strategy), expected.transpose(0, 2, 1), atol=1e-5)


@given(seeds, fills, strategies)
@pytest.mark.slow
def test_efficiency_dummy_and_additivity(seed, size, strategy):
    random = np.random.default_rng(seed)
    trees = [random_tree(random, range(39), 9) for _ in range(4)]
    rows, background = random_inputs(random, 130, 40), random_inputs(random, size, 40)
    whole = attributions(forest_of(trees, 40), rows, background, strategy)
    base = predict(trees, background).mean() if size else forest_of(trees, 40).cover_mean()
    assert_allclose(base + whole.sum(axis=2), predict(trees, rows), atol=2e-5)
    assert not whole[..., 39].any()
    assert_allclose(whole, sum(attributions(forest_of([tree], 40), rows, background) for tree in trees), atol=1e-5)


@given(seeds, fills, strategies)
def test_symmetry(seed, size, strategy):
    random = np.random.default_rng(seed)
    swap = np.array([1, 0, 2, 3])
    tree = random_tree(random, range(4), 7)
    forest = forest_of([tree, dataclasses.replace(tree, column=swap[tree.column])], 4)
    rows, background = random_inputs(random, 20, 4), random_inputs(random, size, 4)
    rows[:, 1] = rows[:, 0]
    values = attributions(forest, rows, np.r_[background, background[:, swap]], strategy)
    assert_allclose(values[..., 0], values[..., 1], atol=1e-5)


@pytest.mark.parametrize("size", [0, 50])
def test_neither_the_batch_nor_the_budget_changes_a_bit(size, monkeypatch):
    monkeypatch.setattr(solver, "PART_BYTES", 2**20)
    random = np.random.default_rng(0)
    forest = forest_of([random_tree(random, range(30), 14, split=0.7) for _ in range(6)], 30)
    rows, background = random_inputs(random, 20_000, 30), random_inputs(random, size, 30)
    whole = attributions(forest, rows, background)
    across = slice(solver.BLOCK_ROWS - 5, solver.BLOCK_ROWS + 5)
    assert_array_equal(attributions(forest, rows[across], background), whole[across])
    for budget in (0, 2**19):
        assert_array_equal(attributions(forest, rows[:100], background, budget=budget), whole[:100])
    kept = (solver.ForestSolver(forest, np.arange(30), background if size else None, b).bytes for b in (2**19, 2**28))
    assert next(kept) <= 2**19 < next(kept)


SCRIPT = """
import shapjobs, numpy as np
from tests.examples import *
assert shapjobs.__file__.startswith({where!r})
rows, target = mixed_rows()
result = shapjobs.explain(booster(rows, target), rows, "interventional", background=rows)
classifier = booster(rows, target > 0, objective="binary:logistic")
keys = dict(background=rows, output="probability", method=dict(samples=64))
sampled = shapjobs.explain(classifier, rows, "interventional", **keys)
np.save({saved!r}, [result.values, sampled.values])
"""


@pytest.mark.long
@pytest.mark.slow
def test_a_cpu_without_wide_vectors_and_nowhere_to_cache(tmp_path):
    """A file in the place of each cache folder stops even root from writing there."""
    package = tmp_path / "shapjobs"
    shutil.copytree(Path(shapjobs.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "PYTHONPATH": str(Path(__file__).parents[3])}
    settings |= {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home"), "NUMBA_CACHE_DIR": ""}
    script = SCRIPT.format(where=str(package), saved=str(tmp_path / "plain.npy"))
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | settings, check=True)
    exec(SCRIPT.format(where="", saved=str(tmp_path / "native.npy")), {})
    assert_allclose(np.load(tmp_path / "plain.npy"), np.load(tmp_path / "native.npy"), atol=1e-6)
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("size", [0, 1, 3000])
@pytest.mark.slow
def test_the_strategies_agree_on_leaves_of_16_players(size):
    random = np.random.default_rng(size)
    forest = forest_of([random_tree(random, range(60), 16, 2, split=0.65) for _ in range(8)], 60, 2)
    rows, background = random_inputs(random, 2500, 60), random_inputs(random, size, 60)
    assert only_leaves(BOX, solver.nodes_of(forest, np.arange(60))).bits.max() == 16
    assert_allclose(
        attributions(forest, rows, background, SPARSE), attributions(forest, rows, background, BOX), atol=2e-5
    )


@pytest.mark.parametrize("players", [13, 14])
def test_the_largest_table_whose_indices_come_scaled_and_the_next(players):
    random = np.random.default_rng(players)
    forest = forest_of([random_tree(random, range(60), players, split=0.7) for _ in range(3)], 60)
    rows, background = random_inputs(random, 300, 60), random_inputs(random, 20, 60)
    assert only_leaves(1, solver.nodes_of(forest, np.arange(60))).bits.max() == players
    assert_allclose(attributions(forest, rows, background, 1), attributions(forest, rows, background, BOX), atol=2e-5)


def test_sums_are_carried_through_a_bundle_of_many_passes():
    random = np.random.default_rng(0)
    trees = [random_tree(random, range(4), 5) for _ in range(3 * bundles.PASS_TABLES)]
    rows, background = random_inputs(random, 2100, 4), random_inputs(random, 5, 4)
    some = [0, 1, 2047, 2099]
    expected = oracle.against_background(partial(predict, trees), pd.DataFrame(rows[some]), pd.DataFrame(background))
    assert_allclose(attributions(forest_of(trees, 4), rows, background)[some], expected.transpose(0, 2, 1), atol=1e-4)


@pytest.mark.parametrize("rows", [8, 16])
def test_look_ups_at_the_widths_of_other_cpus(monkeypatch, rows):
    monkeypatch.setattr(entries, "ROWS", rows)
    random, sum_entries, add_by_lane = np.random.default_rng(0), entries.sum_entries, entries.add_by_lane
    ones = simd.splatter(rows * 16)
    table, index = random.normal(size=(40, 16)).astype("f4"), random.integers(20, size=(2, 256)).astype("u2")
    out, targets = np.zeros((16, rows), "f4"), random.permutation(16)

    @numba.njit
    def look_up(table, starts, index, out, targets):
        add_by_lane(sum_entries(table, starts, index, 256, 3, 16, ones(np.float32(1))), out, targets, 0)

    look_up(table, np.array([0, 20]), index, out, targets * rows)
    assert_array_equal(out[targets].T, (1 + table[index[0, 3::16]] + table[20 + index[1, 3::16]])[:rows])
