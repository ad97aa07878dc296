"""The margins that the joint kernels give along each permutation, against the model's own on the same mixtures."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import shapjobs
from shapjobs.solvers.joint.parts import JointParts
from tests.solvers.joint.cases import RISK, ROWS
from tests.solvers.joint.test_derived import lgbm, over_ratios
from tests.solvers.joint.test_lookup_trees import fitted


def with_ratios():
    model = over_ratios(lgbm(lightgbm.LGBMClassifier)).fit(ROWS, np.digitize(RISK, [0, 1]))
    return model, lambda rows: model.predict(rows, raw_score=True)


def with_statistics():
    model = fitted("three classes")
    return model, lambda rows: catboost.CatBoost.predict(model, rows)


@pytest.mark.parametrize("size", [1, 7, 33, 64, 150])
@pytest.mark.parametrize("make", [with_ratios, with_statistics])
@pytest.mark.slow
def test_every_mixture_gets_the_models_own_margins(make, size, monkeypatch):
    (model, margins), background, calls = make(), ROWS[-size:], []
    method = {"kind": "sampled", "samples": 4 * min(size + 9, 60)}
    explainer = shapjobs.Explainer(model, "interventional", background=background, method=method, output="probability")
    add_along = JointParts.add_along

    def recording(self, along, rows, picks, orders, players):
        add_along(self, along, rows, picks, orders, players)
        calls.append((along, picks, players[orders]))

    monkeypatch.setattr(JointParts, "add_along", recording)
    explainer.explain(ROWS[:2])
    assert calls
    incomes = explainer._loaded.explainer.fill.rows.values[:, 0]  # it keeps the background in an order of its own
    places = np.abs(incomes[:, None] - ROWS["income"].to_numpy()).argmin(axis=1)
    for along, picks, orders in calls:
        before = orders.argsort(axis=2)[:, :, None, :] < np.arange(ROWS.shape[1] + 1)[:, None]
        from_row = np.stack([before, ~before], axis=1)  # (rows, 2, draws, cuts, players)
        source = np.where(from_row, np.arange(2).reshape(2, 1, 1, 1, 1), places[picks][:, None, :, None, None])
        mixtures = pd.DataFrame({name: ROWS[name].array[source[..., i].ravel()] for i, name in enumerate(ROWS)})
        assert_allclose(along.reshape(len(along), -1).T, margins(mixtures), atol=1e-5)
