"""Enumeration and sampling, against the definition."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline

import shapjobs
from shapjobs import JobRefused
from tests import oracle
from tests.examples import booster, margin_of, mixed_rows
from tests.models import catboost_models, lightgbm_models
from tests.models.pipelines import encoder
from tests.solvers.tangled import WIDE, tangled

ROWS, TARGET = mixed_rows()


def explain(model, rows, background, **method):
    return shapjobs.explain(model, rows, "interventional", background=background, method={"kind": "sampled"} | method)


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 9))
def test_enumeration_is_the_definition(seed, players, size):
    random = np.random.default_rng(seed)
    table = random.normal(size=(3**players, 2))
    rows = pd.DataFrame(random.integers(3, size=(size + 2, players))).add_prefix("x")

    def model(frame):
        return table[frame.to_numpy() @ 3 ** np.arange(players)]

    result = explain(model, rows[:2], rows[2:], kind="exact")
    assert_allclose(result.values, oracle.against_background(model, rows[:2], rows[2:]), atol=1e-12)
    assert not result.std_errors.any()
    assert not result.sample_counts.any()


def no_tree_games():
    label = TARGET > 1
    logistic = make_pipeline(encoder(), LogisticRegression()).fit(ROWS, label)
    boosted, linear = booster(ROWS, label, objective="binary:logistic"), lightgbm_models.train(linear_tree=True)
    light = lightgbm_models.train(target=np.digitize(TARGET, [0, 1]), objective="multiclass", num_class=3)
    cat = catboost_models.train(target=(catboost_models.TARGET > 1) * 1, loss_function="Logloss", one_hot_max_size=2)
    return [
        (logistic, "probability", lambda rows: logistic.predict_proba(rows)[:, 1], ROWS),
        (boosted, "probability", lambda rows: 1 / (1 + np.exp(-margin_of(boosted)(rows))), ROWS),
        (linear, "raw", linear.predict, ROWS),
        (light, "probability", light.predict, ROWS),
        (cat, "probability", lambda rows: cat.predict(rows, "Probability")[:, 1], catboost_models.ROWS),
    ]


def test_auto_enumerates_what_is_no_tree_game():
    for model, output, predict, rows in no_tree_games():
        result = shapjobs.explain(model, rows[:3], "interventional", background=rows[-20:], output=output)
        assert (result.method, result.scale) == ("exact", output)
        assert_allclose(result.values, oracle.against_background(predict, rows[:3], rows[-20:]), atol=1e-6)


@pytest.mark.parametrize(
    ("size", "method"),
    [
        (1, {"samples": 64}),
        (30, {"samples": 16}),
        (30, {"samples": 120}),
        (30, {"samples": 1000}),
        (30, {"target_std_error": 0.02}),
        (400, {"samples": 200}),
        (400, {"target_std_error": 0.04}),
    ],
)
@pytest.mark.slow
def test_intervals_cover(size, method):
    rows, background = WIDE[:40], WIDE[-size:]
    exact = explain(tangled, rows, background, kind="exact").values
    results = [explain(tangled, rows, background, seed=seed, **method) for seed in range(8)]
    values, errors = np.array([r.values for r in results]), np.array([r.std_errors for r in results])
    missed = np.abs(values - exact)
    covered, noisy = missed <= 1.96 * errors + 1e-12, missed.max(axis=0) > 1e-9
    assert 0.93 <= covered[:, noisy].mean() <= 0.98
    assert covered[..., 8].mean() >= 0.93
    assert missed[errors == 0].max(initial=0) < 1e-12
    assert not values[..., 9].any()
    assert_allclose(values.sum(axis=2) + results[0].base_values, np.tile(tangled(rows), (8, 1)), atol=1e-9)


def test_error_falls_as_the_square_root_of_the_samples():
    few, many = (explain(tangled, WIDE[:10], WIDE, samples=samples) for samples in (400, 6400))
    assert_array_equal(many.sample_counts, 6400)
    assert 3.5 < few.std_errors[:, :8].mean() / many.std_errors[:, :8].mean() < 5


@pytest.mark.slow
def test_balanced_orders_beat_independent_ones(monkeypatch):
    rows, background = WIDE[:8], WIDE[-50:]
    exact = explain(tangled, rows, background, kind="exact").values

    def squared_error():
        found = [explain(tangled, rows, background, samples=1900, seed=seed) for seed in range(3)]
        assert_array_equal(found[0].sample_counts, 1900)
        assert_array_equal(explain(tangled, rows[5:6], background, samples=1900).values, found[0].values[5:6])
        return np.mean([np.square(each.values - exact) for each in found])

    balanced = squared_error()
    monkeypatch.setattr("shapjobs.solvers.coalitions.shapley.MOST_PLAYERS", 0)
    assert 0 < balanced < squared_error() / 2


def test_a_row_stops_at_its_target_or_says_that_it_did_not():
    result = explain(tangled, WIDE[:60], WIDE[-500:], target_std_error=0.025, max_samples=600)
    assert_array_equal(result.stopped_short, result.std_errors.max(axis=1) > 0.025)
    assert set(result.sample_counts[result.stopped_short]) == {600}
    assert result.sample_counts.min() < 600


@pytest.mark.parametrize("size", [20, 500])
def test_a_row_depends_on_its_values_and_the_seed_alone(size):
    whole = explain(tangled, WIDE[:300], WIDE[-size:], samples=100)
    assert_array_equal(
        explain(tangled, WIDE[250:0:-50], WIDE[-size:][::-1], samples=100).values, whole.values[250:0:-50]
    )
    assert (explain(tangled, WIDE[:1], WIDE[-size:], samples=100, seed=1).values != whole.values[:1]).any()


@pytest.mark.filterwarnings("ignore:Stochastic")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_rounding_of_matrix_products_earns_no_credit(dtype):
    rows = WIDE.astype(dtype)
    network = MLPRegressor(max_iter=5, random_state=0).fit(rows.iloc[:, :9], tangled(rows).astype(dtype))
    result = explain(lambda frame: network.predict(frame.iloc[:, :9]), rows[:30], rows[-200:], samples=100)
    assert not result.values[:, 9].any()


def test_an_offset_stays_in_the_base_value():
    model, rows = booster(ROWS, TARGET), ROWS[:5].assign(start=np.arange(5.0))
    results = [
        shapjobs.explain(model, rows, "interventional", background=ROWS[:30], offset_column="start", method=method)
        for method in ("tree", "exact")
    ]
    assert_allclose(results[0].values, results[1].values, atol=1e-5)
    assert_allclose(results[0].base_values, results[1].base_values)


@pytest.mark.parametrize(
    ("fill", "method", "message"),
    [
        ("path_dependent", "auto", "needs the method tree, but it is a Python function"),
        ({"kind": "reference", "reference": "zeros"}, "tree", "cannot serve this job"),
        ({"kind": "reference", "reference": "zeros"}, "exact", "at most 20 features"),
    ],
)
def test_a_method_that_cannot_serve_is_refused(fill, method, message):
    with pytest.raises(JobRefused, match=message):
        shapjobs.explain(lambda rows: rows.sum(axis=1), np.ones((2, 21)), fill, method=method)
