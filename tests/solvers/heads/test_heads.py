"""The sampler for heads. tests/models/test_families.py holds it against brute force for each family."""

from unittest import mock

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import comb, expit
from scipy.stats import chisquare
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestRegressor

import shapjobs
from shapjobs import RunFailed
from shapjobs.models.structure import elementwise
from shapjobs.solvers.coalitions import errors
from shapjobs.solvers.heads import cyclic, permutations, picks
from tests import oracle
from tests.examples import booster, margin_of, mixed_rows
from tests.models import zoo

RANDOM = np.random.default_rng(0)
WIDE = pd.DataFrame(RANDOM.normal(size=(3000, 10))).add_prefix("x").assign(x9=0.0)
LABEL = WIDE.eval("x0 * x1 + x2 * x3 * x4 + x5 - x6 + abs(x7) * x8") + RANDOM.normal(size=3000) > 0
MODEL = booster(WIDE, LABEL, 30, objective="binary:logistic", max_depth=5)


@pytest.fixture(params=["cyclic coalitions", "permutations"])
def either_design(request, monkeypatch):
    monkeypatch.setattr("shapjobs.solvers.heads.draws.MOST_PLAYERS", 0 if request.param == "permutations" else 1000)


def explain(rows, background, model=MODEL, output="probability", players=None, **method):
    method = {"kind": "sampled"} | method
    return shapjobs.explain(
        model, rows, "interventional", background=background, method=method, output=output, players=players
    )


def probability(frame):
    return expit(margin_of(MODEL)(frame).astype(float))


def close(result, truth):
    return (np.abs(result.values - truth) <= 4.5 * result.std_errors + 1e-6).all()


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(1, 70), st.integers(2, 200), st.sampled_from([3, 40]))
@pytest.mark.slow
def test_random_boosters_with_categories_and_gaps(seed, size, draw_pairs, leaves):
    rows, target = mixed_rows(300, seed)
    options = {
        "objective": "poisson",
        "num_leaves": leaves,
        "min_data": 2,
        "min_data_per_group": 2,
        "learning_rate": 0.3,
    }
    model = lightgbm.train(options | {"verbose": -1, "num_threads": 1}, lightgbm.Dataset(rows, np.exp(target / 3)), 4)
    result = explain(rows[:2], rows[-size:], model, "response", samples=2000 + 4 * draw_pairs, seed=seed)
    assert close(result, oracle.against_background(model.predict, rows[:2], rows[-size:]))
    assert_allclose(result.base_values + result.values.sum(axis=1), model.predict(rows[:2]), atol=1e-9)


@pytest.mark.parametrize("size", [1, 7, 500])
@pytest.mark.usefixtures("either_design")
def test_the_mean_of_many_small_budgets_is_the_truth(size):
    """Copies of a row that differ in the unread feature have the same values, and draws of their own."""
    rows, background, count = WIDE[:2], WIDE[-size:], 2000
    copies = pd.concat([rows] * count).assign(x9=np.arange(2.0 * count))
    values = explain(copies, background, samples=8).values.reshape(count, 2, -1)
    missed = values.mean(axis=0) - explain(rows, background, kind="exact").values
    assert (np.abs(missed) <= 4 * values.std(axis=0) / np.sqrt(count) + 1e-7).all()


@pytest.mark.parametrize("size", [1, 20, 300])
@pytest.mark.parametrize("method", [{"samples": 32}, {}, {"target_std_error": 0.004}])
@pytest.mark.slow
@pytest.mark.usefixtures("either_design")
def test_intervals_cover(size, method):
    rows, background = WIDE[:40], WIDE[-size:]
    truth = explain(rows, background, samples=40_000, seed=99).values
    results = [explain(rows, background, seed=seed, **method) for seed in range(6)]
    missed = np.abs([each.values - truth for each in results])
    covered = missed <= 1.96 * np.array([each.std_errors for each in results])
    moved = missed.max(axis=0) > 1e-7  # any interval covers a value that sampling leaves exact
    assert 0.93 <= covered[:, moved].mean() <= 0.97


@pytest.mark.parametrize("size", [30, 100, 1000])
@pytest.mark.slow
@pytest.mark.usefixtures("either_design")
def test_the_default_error_is_no_larger_than_the_general_samplers(size):
    rows, background = WIDE[:150], WIDE[-size:]
    ours, general = explain(rows, background), explain(rows, background, probability)
    truth = explain(rows, background, samples=10_000, seed=99).values
    assert np.square(ours.values - truth).mean() < np.square(general.values - truth).mean()


@pytest.mark.parametrize(("size", "samples"), [(20, 80), (128, 512), (400, 32), (400, 800)])
def test_the_pilots_noise_is_that_of_the_backgrounds_own_rows(size, samples):
    with mock.patch.object(errors, "evidence", wraps=errors.evidence) as seen:
        explain(WIDE[-size:], WIDE[-size:], samples=samples)
    (_, draw_pairs, usual), tallies = seen.call_args.args, [call.args[0] for call in seen.call_args_list]
    found = np.concatenate([tally.squares for tally in tallies]).mean(axis=0) / draw_pairs
    assert usual.squares.mean() == pytest.approx(found.mean(), rel=0.2)


@pytest.mark.usefixtures("either_design")
def test_an_unread_feature_and_one_that_never_differs_get_nothing():
    result = explain(WIDE[:30].assign(x9=WIDE["x1"], x0=0.3), WIDE[-50:].assign(x0=0.3), samples=100)
    assert not result.values[:, [0, 9]].any()
    assert not result.std_errors[:, [0, 9]].any()
    assert result.std_errors[:, 1:9].all()


@pytest.mark.usefixtures("either_design")
def test_a_row_that_is_the_reference_has_no_error():
    result = explain(WIDE[:2], WIDE[:1])
    assert not result.values[0].any()
    assert_array_equal(result.sample_counts, [0, 400])


@pytest.mark.parametrize("method", [{}, {"samples": 3000}, {"target_std_error": 0.002}])
@pytest.mark.usefixtures("either_design")
def test_a_row_depends_on_its_values_and_the_seed_alone(method):
    whole, part = explain(WIDE[:300], WIDE[-60:], **method), explain(WIDE[251:0:-50], WIDE[-60:][::-1], **method)
    assert_array_equal(part.values, whole.values[251:0:-50])
    assert_array_equal(part.std_errors, whole.std_errors[251:0:-50])
    assert (explain(WIDE[:1], WIDE[-60:], seed=1, **method).values != whole.values[:1]).any()


@pytest.mark.cluster
def test_shards_and_processes_do_not_change_a_job(project):
    zoo.fitted(zoo.xgb(), "three").save_model(project.folder / "model.json")
    project.set(model={"output": "probability"}, method={"kind": "sampled"}, output={"layout": "wide"}).run()
    first = project.read().drop_columns("run_id").to_pandas().sort_values(["id", "output"], ignore_index=True)
    project.set(cluster={"shard_rows": 77, "workers": 2}).run(force=True)
    second = project.read().drop_columns("run_id").to_pandas().sort_values(["id", "output"], ignore_index=True)
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.usefixtures("either_design")
def test_groups():
    groups = {"a": ["x0", "x1", "x9"], "b": ["x2", "x3", "x4"], "c": ["x5", "x6"]}
    result = explain(WIDE[:3], WIDE[-20:], players={"groups": groups}, samples=4000)
    assert close(
        result, oracle.against_background(probability, WIDE[:3], WIDE[-20:], [*groups.values(), ["x7"], ["x8"]])
    )


@pytest.mark.slow
@pytest.mark.usefixtures("either_design")
def test_deep_trees_with_more_players_than_a_byte_counts():
    rows = pd.DataFrame(np.random.default_rng(1).normal(size=(1500, 140))).add_prefix("x")
    model = TransformedTargetRegressor(
        RandomForestRegressor(2, max_features=3, random_state=0), func=np.log, inverse_func=np.exp
    )
    model.fit(rows, np.exp(rows["x0"] * rows["x139"] / 3))
    assert max(tree.get_depth() for tree in model.regressor_) > 25
    # Rows that differ in only eight features, from along the longest path, so that brute force can reach them.
    paths = model.regressor_[0].decision_path(rows.to_numpy())
    deepest = paths.sum(axis=1).argmax()
    tested = pd.unique(model.regressor_[0].tree_.feature[paths[deepest].indices[:-1]])
    names, rows = list(rows.columns[tested[::-3][:8]]), rows[deepest:].reset_index(drop=True)
    rows = rows[:6].assign(**{name: rows[name][0] for name in rows if name not in names})
    truth, players = np.zeros((2, 140)), [[name] for name in names] + [list(rows.columns.drop(names))]
    truth[:, rows.columns.get_indexer(names)] = oracle.against_background(model.predict, rows[:2], rows[2:], players)[
        :, :8
    ]
    assert np.count_nonzero(truth) >= 6
    assert close(explain(rows[:2], rows[2:], model, "raw", samples=2000), truth)


def test_each_row_is_checked_against_the_model_itself():
    model = zoo.fitted(zoo.scorecard(), "binary")
    plain = model[-1].predict_proba
    model[-1].predict_proba = lambda rows: plain(rows) + 1e-4 * (rows[:, :7].sum(axis=1).A == 0)  # for a new city
    rows = zoo.ROWS[:3].astype({"city": object}).assign(city=["Oslo", "Atlantis", "Lima"])
    with pytest.raises(RunFailed, match="misread"):
        explain(rows, zoo.ROWS[-20:], model)


@pytest.mark.parametrize("players", [4, 30])
def test_orders_are_uniform(players):
    times = np.zeros((300, 6, players, 32), np.int32)
    permutations.draw_times(np.arange(300, dtype=np.uint64), 0, np.arange(players), times)
    orders = np.moveaxis(times, 2, -1).reshape(-1, players) - 1
    assert (np.sort(orders, axis=1) == np.arange(players)).all()
    for first, second in ((0, 1), (players - 1, 2)):
        counts = np.bincount(orders[:, first] * players + orders[:, second], minlength=players**2)
        assert chisquare(counts[~np.eye(players, dtype=bool).ravel()]).pvalue > 0.001


@pytest.mark.parametrize("players", [2, 5, 8])
def test_each_cyclic_coalition_is_uniform_among_those_of_its_size(players):
    inside = np.zeros((300, 6, 1, players, 32), np.uint8)
    keys, windows = np.arange(300, dtype=np.uint64), cyclic.windows_for(players)
    sizes = cyclic.draw_coalitions(keys, 0, windows, np.arange(players), inside)
    size = np.array([number.bit_count() for number in range(2**players)])
    chance = (1 + (2 * size < players)) / (players - 1) / comb(players, size) * (size > 0) * (2 * size <= players)
    for turn in (0, 3, 7):
        numbers = ((inside[:, :, 0] >> turn & 1) << np.arange(players)[:, None]).sum(axis=2)
        assert_array_equal(size[numbers], sizes)
        counts = np.bincount(numbers.ravel(), minlength=2**players)
        assert chisquare(counts[chance > 0], numbers.size * chance[chance > 0]).pvalue > 0.001


@pytest.mark.parametrize(("size", "strata"), [(1, 2), (7, 40), (100, 16), (100, 100), (1000, 33)])
def test_weighted_picks_give_each_background_row_its_share(size, strata):
    random, count = np.random.default_rng(0), 4000
    attributions = random.standard_cauchy((size + 1, 1, 3)).astype("f4")
    slices = picks.Slices.of(random.permutation(size), attributions[1:], 1)
    chances = picks.find_chances(slices, attributions[:1], np.ones((1, 1, 1))).repeat(count, axis=0)
    found = picks.pick(slices, chances, np.arange(count, dtype=np.uint64), 0, -(-strata // 16), strata)
    counted = np.arange(len(found.rows[0]))[:, None] * 16 + np.arange(32) % 16 < strata
    rows, weights = found.rows[:, counted].ravel(), found.weights[:, counted].ravel() * size / (2 * strata * count)
    assert (np.abs(np.bincount(rows, weights, size) - 1) <= 4.5 * np.sqrt(np.bincount(rows, weights**2, size))).all()


@pytest.mark.parametrize("players", [1, 2, 3, 7, 19, 31])
def test_any_number_of_players(players):
    """Beyond 7, the others are the same in all rows, so that brute force can reach the values."""
    rows = pd.DataFrame(np.random.default_rng(players).normal(size=(2000, players))).add_prefix("x")
    model = booster(rows, np.sin(rows.sum(axis=1)) + rows["x0"] > 0, 40, objective="binary:logistic", max_depth=4)
    varied, rows = list(rows.columns[::-3][:7] if players > 7 else rows), rows[:12]
    rows = rows.assign(**{name: 0.0 for name in rows if name not in varied})
    result = explain(rows[:2], rows[2:], model, samples=4000)
    coalitions = [[name] for name in varied[:-1]] + [list(rows.columns.drop(varied[:-1]))]
    truth = np.zeros((2, players))
    truth[:, rows.columns.get_indexer(varied)] = oracle.against_background(
        lambda frame: expit(margin_of(model)(frame).astype(float)), rows[:2], rows[2:], coalitions
    )
    assert close(result, truth)


def test_the_vector_functions_match_the_libraries():
    x = np.linspace(-80, 80, 100_001).astype("f4")
    assert_allclose(elementwise.exp(x), np.exp(x.astype(float)), rtol=3e-7)
    assert_allclose(elementwise.sigmoid(x), expit(x.astype(float)), rtol=3e-7)
    assert np.isnan(elementwise.sigmoid(np.full(20, np.nan, "f4"))).all()
    knots, heights = np.sort(RANDOM.standard_cauchy(300)), np.sort(RANDOM.random(300))
    points = np.r_[x, knots, -np.inf, np.inf, np.nan]
    assert_allclose(elementwise.Polyline(knots, heights)(points)[0], np.interp(points, knots, heights), atol=1e-12)
