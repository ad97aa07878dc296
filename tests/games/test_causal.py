"""Causal Shapley values, against closed forms for a linear model of Gaussian inputs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shapjobs
from shapjobs import JobRefused
from tests import oracle
from tests.examples import HOUSES, price
from tests.jobs import values_of

WEIGHTS = np.array([0.5, -1, 2])
NOISE = np.random.default_rng(0).normal(size=(20_000, 3))
NOISE = np.linalg.qr(NOISE - NOISE.mean(axis=0))[0] * np.sqrt(len(NOISE) - 1)  # exactly white

# Row i says how input i follows from the inputs before it. The hidden cause in the last is shared by a and b.
WORLDS = {
    "chain": ([[0, 0, 0], [0.8, 0, 0], [0, -0.7, 0]], 0, [["a"], ["b"], ["c"]], [False] * 3),
    "fork": ([[0, 0, 0], [0.8, 0, 0], [0.6, 0, 0]], 0, [["a"], ["b", "c"]], [False] * 2),
    "confounder": ([[0, 0, 0], [0, 0, 0], [0.9, 0.5, 0]], 0.8, [["a", "b"], ["c"]], [True, False]),
}


def linear(rows):
    return rows.to_numpy() @ WEIGHTS


def world(name):
    """Its rows, its fill, and the values of the first rows under true interventions."""
    causes, hidden, order, confounded = WORLDS[name]
    causes, noise = np.array(causes), NOISE + np.outer(NOISE[:, 0], [0, hidden, 0])
    rows = pd.DataFrame(noise @ np.linalg.inv(np.eye(3) - causes).T, columns=list("abc"))

    def worth(row, known):
        held = np.isin(range(3), list(known))
        return WEIGHTS @ np.linalg.solve(np.eye(3) - causes * ~held[:, None], row * held)

    games = ({known: worth(row, known) for known in oracle.coalitions(3)} for row in rows[:30].to_numpy())
    fill = {"kind": "causal", "order": order, "confounded": confounded}
    return rows, fill, np.array([oracle.shapley(game, 3) for game in games])


@pytest.mark.parametrize("name", WORLDS)
@pytest.mark.slow
def test_gaussian_intervals_cover_the_closed_form(name):
    rows, fill, expected = world(name)
    fill, methods = fill | {"estimator": "gaussian"}, ({"samples": 400, "seed": seed} for seed in range(10))
    results = [shapjobs.explain(linear, rows[:30], fill, background=rows, method=method) for method in methods]
    assert 0.93 <= np.mean([np.abs(r.values - expected) <= 1.96 * r.std_errors for r in results]) <= 0.98
    precise = shapjobs.explain(linear, rows[:30], fill, background=rows, method={"samples": 16_000})
    assert (np.abs(precise.values - expected) < 4 * precise.std_errors).all()


@pytest.mark.parametrize("name", WORLDS)
@pytest.mark.parametrize(("estimator", "bias"), [("copula", 0.05), ("forest", 0.15)])
@pytest.mark.slow
def test_other_estimators_come_near(name, estimator, bias):
    rows, fill, expected = world(name)
    result = shapjobs.explain(
        linear, rows[:30], fill | {"estimator": estimator}, background=rows, method={"samples": 2000}
    )
    assert np.abs(result.values - expected).mean() < bias


def houses(order, confounded, **method):
    fill = {"kind": "causal", "estimator": "matching", "order": order, "confounded": confounded}
    return shapjobs.explain(price, HOUSES[:1], fill, background=HOUSES, method=method)


def test_one_group_is_the_interventional_or_the_conditional_fill():
    assert_allclose(houses([list(HOUSES)], [True]).values, [[37, 7, 0]])
    assert_allclose(houses([list(HOUSES)], [False]).values, [[52 / 3, 31 / 3, 49 / 3]])


def test_matching_gives_an_unread_effect_no_credit():
    result = houses([["large", "garden"], ["bedrooms"]], [True, False], samples=8000)
    assert (np.abs(result.values - [37, 7, 0]) <= 3 * result.std_errors).all()
    assert result.std_errors.max() < 0.5
    assert result.unmatched_shares[0] == 0


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ([["large"], ["garden"]], "omits 'bedrooms'"),
        ([list(HOUSES), ["garden"]], "repeats 'garden'"),
        ([list(HOUSES)], "each of the 1"),
    ],
)
def test_an_order_that_is_refused(order, message):
    with pytest.raises(JobRefused, match=message):
        houses(order, [False, False])


@pytest.mark.cluster
def test_on_workers(project):
    fill = {
        "kind": "causal",
        "estimator": "forest",
        "order": ["city", ["money", "visits", "noise"]],
        "confounded": [False, True],
    }
    players, rows = {"groups": {"money": ["income", "debt"]}}, project.rows.drop(columns="id")
    result = project.set(fill=fill, players=players, method={"samples": 8}, cluster={"workers": 1}).run()
    expected = shapjobs.explain(project.model, rows, fill, background=rows[:40], players=players, method={"samples": 8})
    assert_array_equal(values_of(project.read()), expected.values.astype(np.float32))
    assert (result.fill, result.fill_id) == ("causal", expected.fill_id)
