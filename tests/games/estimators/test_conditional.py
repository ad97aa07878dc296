import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shapjobs
from shapjobs import JobRefused
from tests import oracle
from tests.examples import booster, mixed_rows
from tests.games.gaussians import NORMAL, RANDOM, WEIGHTS, linear


def explain(model, rows, background, estimator, **method):
    return shapjobs.explain(
        model, rows, {"kind": "conditional", "estimator": estimator}, background=background, method=method
    )


def gaussian_values(rows):
    """For a linear model, a coalition is worth the prediction at the conditional mean."""
    mean, covariance = NORMAL.mean().to_numpy(), NORMAL.cov().to_numpy()

    def worth(row, known):
        return WEIGHTS @ (
            mean + covariance[:, known] @ np.linalg.solve(covariance[np.ix_(known, known)], (row - mean)[known])
        )

    return np.array(
        [oracle.shapley({s: worth(row, sorted(s)) for s in oracle.coalitions(4)}, 4) for row in rows.to_numpy()]
    )


def matching_values(model, row, background):
    def worth(known):
        names = [background.columns[i] for i in known]
        agrees = ((background[names] == row[names]) | (background[names].isna() & row[names].isna())).all(axis=1)
        return (model(background[agrees]).mean(), 0) if agrees.any() else (model(row.to_frame().T).iloc[0], 1)

    coalition_values = {known: worth(known) for known in oracle.coalitions(len(row))}
    values = oracle.shapley({known: pair[0] for known, pair in coalition_values.items()}, len(row))
    return values, np.mean([pair[1] for pair in coalition_values.values()])


@pytest.mark.parametrize("method", [{"samples": 32}, {"samples": 1000}, {"kind": "exact", "samples": 100}])
def test_gaussian_against_the_closed_form(method):
    result = explain(linear, NORMAL[:400], NORMAL, "gaussian", **method)
    assert 0.93 <= (np.abs(result.values - gaussian_values(NORMAL[:400])) <= 1.96 * result.std_errors).mean() <= 0.975
    assert_array_equal(result.sample_counts, method["samples"])
    assert_allclose(result.base_values, linear(NORMAL).mean())


def test_the_copula_sees_through_a_monotone_change():
    result = explain(lambda rows: linear(np.log(rows)), np.exp(NORMAL[:10]), np.exp(NORMAL), "copula", samples=20_000)
    assert_allclose(result.values, gaussian_values(NORMAL[:10]), atol=0.12)


def test_constant_and_copied_columns():
    rows = NORMAL.assign(b=NORMAL["a"], c=7.0)
    result = explain(lambda frame: frame["a"], rows[:5], rows, "gaussian", kind="exact", samples=4000)
    assert_allclose(result.values[:, 0], result.values[:, 1], atol=1e-3)
    assert (np.abs(result.values[:, 2]) < 4 * result.std_errors[:, 2]).all()


@pytest.mark.parametrize("size", [3, 200])
def test_matching_against_its_definition(size):
    rows = pd.DataFrame(RANDOM.choice([0, 1, 2, np.nan], (size + 4, 5)), columns=list("abcde"))

    def model(frame):
        return frame["a"].fillna(5) * frame["b"].fillna(-1) + frame["c"].fillna(0)

    result = explain(model, rows[:4], rows[4:], "matching")
    values, shares = zip(*(matching_values(model, rows.iloc[i], rows[4:]) for i in range(4)), strict=True)
    assert_allclose(result.values, values, atol=1e-12)
    assert_allclose(result.unmatched_shares, shares)


@pytest.mark.slow
def test_the_forest_finds_known_conditionals_of_mixed_columns_with_gaps():
    kind = RANDOM.integers(3, size=6000)
    size = kind + RANDOM.choice([0, 1], 6000, p=[0.8, 0.2])
    rows = pd.DataFrame({"kind": np.array(["x", "y", "z"])[kind], "size": size, "coin": RANDOM.integers(2, size=6000)})
    rows["note"] = np.where(RANDOM.random(6000) < np.where(kind == 2, 0.9, 0.1), np.nan, 1.0)

    def model(frame):
        return frame["size"] * (1 + frame["coin"]) + (frame["kind"] == "y")

    result = explain(model, rows[:12], rows, "forest", samples=8000)
    assert_allclose(result.values, [matching_values(model, rows.iloc[i], rows)[0] for i in range(12)], atol=0.06)


@pytest.mark.slow
def test_the_forest_comes_near_gaussian_conditionals():
    expected, found = gaussian_values(NORMAL[:60]), explain(linear, NORMAL[:60], NORMAL, "forest", samples=2000).values
    ignoring_dependence = (NORMAL[:60] - NORMAL.mean()).to_numpy() * WEIGHTS
    assert np.abs(found - expected).mean() < 0.2 * np.abs(ignoring_dependence - expected).mean()


@pytest.mark.parametrize(
    ("estimator", "columns", "message"),
    [
        ("gaussian", ["income", "city"], "categories in 'city'"),
        ("copula", ["income", "debt"], "missing or infinite values in 'debt'"),
        ("matching", ["income", "visits"], "hardly two rows agree on 'income'"),
    ],
)
def test_an_estimator_that_cannot_serve_names_one_that_can(estimator, columns, message):
    rows, target = mixed_rows()
    with pytest.raises(JobRefused, match=f"{message}.*estimator: forest"):
        explain(booster(rows[columns], target), rows, rows, estimator)


@pytest.mark.cluster
def test_workers_draw_from_the_forest_that_the_driver_fitted(project):
    fill = {"kind": "conditional", "estimator": "forest"}
    project.set(fill=fill, method={"samples": 16}, cluster={"workers": 2, "shard_rows": 170}).run()
    expected = explain(project.model, project.rows, project.rows.head(40), "forest", samples=16)
    assert_array_equal(project.values(), expected.values.astype(np.float32))
    assert len(list((project.output / "state/objects").iterdir())) == 3
