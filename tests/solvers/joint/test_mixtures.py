"""The margins that the joint kernels give for each mixture, against the model's own on the same mixtures."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import shapjobs
from shapjobs.solvers.heads.cyclic import CyclicCoalitions
from tests.solvers.forests import sources_of
from tests.solvers.joint.cases import RISK, ROWS
from tests.solvers.joint.test_derived import lgbm, over_ratios
from tests.solvers.joint.test_lookup_trees import fitted


def with_ratios():
    model = over_ratios(lgbm(lightgbm.LGBMClassifier)).fit(ROWS, np.digitize(RISK, [0, 1]))
    return model, lambda rows: model.predict(rows, raw_score=True)


def with_statistics():
    model = fitted("three classes")
    return model, lambda rows: catboost.CatBoost.predict(model, rows)


@pytest.mark.parametrize("size", [1, 7, 64, 150])
@pytest.mark.parametrize("make", [with_ratios, with_statistics])
@pytest.mark.slow
def test_every_mixture_gets_the_models_own_margins(make, size, monkeypatch):
    (model, margins), background, calls = make(), ROWS[-size:], []
    method = {"kind": "sampled", "samples": 100}
    explainer = shapjobs.Explainer(model, "interventional", background=background, method=method, output="probability")
    mix = CyclicCoalitions.mix
    monkeypatch.setattr(CyclicCoalitions, "mix", lambda *given: calls.append(mix(*given)) or calls[-1])
    explainer.explain(ROWS[:2])
    (mixtures,) = calls
    incomes = explainer._loaded.explainer.fill.rows.values[:, 0]  # it keeps the background in an order of its own
    places = np.abs(incomes[:, None] - ROWS["income"].to_numpy()).argmin(axis=1)
    source = sources_of(mixtures.inside, np.arange(2), places[mixtures.picks])
    frame = pd.DataFrame({name: ROWS[name].array[source[..., i].ravel()] for i, name in enumerate(ROWS)})
    wanted = margins(frame)
    assert_allclose(np.moveaxis(mixtures.margins, 3, -1).reshape(wanted.shape), wanted, atol=3e-4 if size > 1 else 1e-5)
