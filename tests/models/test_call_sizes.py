"""A model is asked about few enough rows at once that what it makes of them fits a worker."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.neural_network import MLPRegressor

import shapjobs

ROWS = np.random.default_rng(0).normal(size=(1100, 12))
MANY_MIXTURES = {"background": ROWS[:50], "method": {"kind": "exact"}}  # 204,800 for one row


def test_a_function():
    sizes = []

    def total(frame):
        sizes.append(len(frame))
        return frame.to_numpy().sum(axis=1)

    result = shapjobs.explain(total, ROWS[-1:], "interventional", features=list("abcdefghijkl"), **MANY_MIXTURES)
    assert sum(sizes) > 200_000
    assert max(sizes) <= 2**14
    np.testing.assert_allclose(result.values[0], ROWS[-1] - ROWS[:50].mean(axis=0), atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [KernelRidge(), GaussianProcessRegressor(optimizer=None), MLPRegressor(hidden_layer_sizes=(1100,), max_iter=1)],
    ids=["kernel ridge", "gaussian process", "net"],
)
def test_an_estimator_that_is_wide_inside(model, monkeypatch):
    model.fit(ROWS, ROWS[:, 0])
    sizes = []
    monkeypatch.setattr(type(model), "predict", lambda _, rows: sizes.append(len(rows)) or np.asarray(rows)[:, 0])
    shapjobs.explain(model, ROWS[-1:], "interventional", **MANY_MIXTURES)
    assert sum(sizes) > 200_000
    assert max(sizes) * 1100 * 8 <= 2**27
