"""A linear model under the Gaussian conditional fill."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler

import shapjobs
from tests import oracle

FILL = {"kind": "conditional", "estimator": "gaussian"}


def correlated(features):
    random = np.random.default_rng(0)
    rows = random.normal(size=(300, features)) @ random.normal(size=(features, features)) + 5
    return pd.DataFrame(rows).add_prefix("x"), rows @ random.normal(size=features)


def coalition_values(predict, row, background):
    """The prediction at the conditional mean, from the textbook formula."""
    mean, covariance, worth = background.mean().to_numpy(), background.cov().to_numpy(), {}
    for coalition in oracle.coalitions(len(mean)):
        known = sorted(coalition)
        filled = mean + covariance[:, known] @ np.linalg.solve(covariance[np.ix_(known, known)], (row - mean)[known])
        worth[coalition] = predict(pd.DataFrame([filled], columns=background.columns))[0]
    return worth


@pytest.mark.parametrize("kind", ["logistic", "gblinear"])
def test_values_and_interactions_are_exact(kind):
    rows, target = correlated(5)
    if kind == "logistic":
        model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, target > np.median(target))
        predict, output = model.decision_function, "log_odds"
    else:
        model = xgboost.XGBRegressor(booster="gblinear", n_estimators=20, n_jobs=1).fit(rows, target / 10)
        predict, output = model.predict, "raw"
    result = shapjobs.explain(model, rows[:2], FILL, background=rows, output=output, interactions=True)
    assert result.method == "additive"
    assert not result.std_errors.any()
    assert not result.sample_counts.any()
    worth = coalition_values(predict, rows.to_numpy()[1], rows)
    assert_allclose(result.values[1], oracle.shapley(worth, 5), atol=1e-5)
    assert_allclose(result.interactions[1], oracle.interaction_index(worth, 5), atol=1e-5)


def test_with_many_players_only_orders_are_drawn():
    rows, target = correlated(24)
    rows[:] = np.linalg.qr((rows - rows.mean()).to_numpy())[0]  # uncorrelated, so that every order agrees
    model = Ridge().fit(rows, target)
    result = shapjobs.explain(model, rows[:3], FILL, background=rows, method={"samples": 8})
    assert result.method == "sampled"
    assert_allclose(result.values, rows[:3] * model.coef_, atol=1e-7)


def test_a_curved_term_still_needs_draws():
    rows, target = correlated(3)
    model = make_pipeline(SplineTransformer(), Ridge()).fit(rows, target**2)
    assert shapjobs.explain(model, rows[:2], FILL, background=rows).std_errors.all()
