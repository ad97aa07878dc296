"""Interactions and groups on random forests, by tables and by boxes, against the definition."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import shapjobs
from shapjobs.solvers.trees import solver
from shapjobs.solvers.trees.tables.groups import BOX
from tests import oracle
from tests.examples import booster, mixed_rows
from tests.solvers.forests import forest_of, predict, random_inputs, random_tree
from tests.solvers.strategies import only_leaves


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 12]), st.booleans(), st.booleans())
@pytest.mark.slow
def test_against_brute_force(seed, size, boxes, grouped):
    random = np.random.default_rng(seed)
    trees = [random_tree(random, range(7), depth, width=2) for depth in (1, 4, 8)]
    forest, rows = forest_of(trees, 7, 2), random_inputs(random, 70, 7)
    background = random_inputs(random, size, 7) if size else None
    player_of = np.array([0, 1, 0, 2, 3, 3, 4]) if grouped else np.arange(7)
    count = player_of.max() + 1
    with pytest.MonkeyPatch.context() as patch:
        if boxes:
            patch.setattr(solver, "find_groups", lambda *arguments: only_leaves(BOX, *arguments))
        values, pairs = (
            solver.ForestSolver(forest, player_of, background, 2**28, p).attributions(rows) for p in (False, True)
        )
    for i in (0, 69):
        if size:
            players = [np.flatnonzero(player_of == player).tolist() for player in range(count)]
            frames = pd.DataFrame(rows[[i]]), pd.DataFrame(background)
            worth = oracle.background_game(lambda frame: predict(trees, frame, 2), *frames, players)
        else:
            worth = oracle.cover_game(forest, rows[i], count, player_of)
        assert_allclose(values[i].T, oracle.shapley(worth, count), atol=1e-5)
        assert_allclose(pairs[i].T, oracle.interaction_index(worth, count)[np.triu_indices(count, 1)], atol=1e-5)


def test_xgboosts_own_interactions_are_half_of_each_pairs():
    rows, target = mixed_rows()
    model = booster(rows, target, max_depth=6)
    own = model.predict(xgboost.DMatrix(rows, enable_categorical=True), pred_interactions=True)[:, :5, :5]
    result = shapjobs.explain(model, rows, "path_dependent", interactions=True)
    assert_allclose(result.interactions, 2 * own * (1 - np.eye(5)), atol=1e-5)
