"""Linear steps and polynomial features before a linear model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition, random_projection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, SplineTransformer, StandardScaler

import shapjobs
from tests.solvers.joint.cases import BAD, NUMBERS, RISK, ROWS, assert_exact, assert_sampled, probability, strategy


def coded(*steps, numbers=None, sparse=False):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=sparse)
    columns = (encoder, ["town", "trade"]), (numbers or StandardScaler(), NUMBERS)
    return make_pipeline(make_column_transformer(*columns, sparse_threshold=float(sparse)), *steps)


PCA = decomposition.PCA(3)
MODELS = {
    "pca": coded(PCA, Ridge()),
    "whitened and scaled": coded(decomposition.PCA(5, whiten=True), StandardScaler(), Ridge()),
    "svd of a sparse table": coded(decomposition.TruncatedSVD(4), Ridge(), sparse=True),
    "random projection": coded(random_projection.SparseRandomProjection(6, random_state=0), Ridge()),
    "factors": coded(decomposition.FactorAnalysis(2), Ridge()),
    "pca of some columns": coded(Ridge(), numbers=make_pipeline(SplineTransformer(), PCA)),
    "pca beside its inputs": coded(make_union(PCA, SelectKBest(f_regression, k=4)), Ridge()),
    "pca in frames": coded(PCA, StandardScaler(), Ridge()).set_output(transform="pandas"),
    "bagged": coded(decomposition.PCA(6), BaggingRegressor(Ridge(), 3, max_features=0.5, random_state=0)),
    "quadratic": coded(PolynomialFeatures(2), Ridge()),
    "sparse products": coded(PolynomialFeatures(2, interaction_only=True, include_bias=False), Ridge(), sparse=True),
    "raw products, then scaled": coded(Ridge(), numbers=make_pipeline(PolynomialFeatures(2), StandardScaler())),
    "products of components": coded(PCA, PolynomialFeatures(2), SelectKBest(f_regression, k=6), Ridge()),
    "cubic in few columns": coded(Ridge(), numbers=make_pipeline(StandardScaler(), PolynomialFeatures(3))),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", MODELS)
def test_they_are_exact(name):
    model = MODELS[name].fit(ROWS, RISK)
    assert assert_exact(model, model.predict).method == "additive"


@pytest.mark.parametrize("step", [PCA, PolynomialFeatures(2)], ids=["pca", "quadratic"])
def test_classes_groups_and_probabilities(step, monkeypatch):
    model = coded(step, LogisticRegression(C=0.05)).fit(ROWS, np.digitize(RISK, [-0.5, 1]))
    groups = {"money": ["income", "debt"], "who": ["town", "age"]}
    assert_exact(model, model.decision_function, groups=groups)
    assert_sampled(model, probability(model), groups=groups, output="probability")
    assert "from the model's margins" in strategy(monkeypatch, model, output="probability", method="sampled")


def test_steps_on_both_sides_of_a_calibration():
    inner = make_pipeline(StandardScaler(), PolynomialFeatures(2), LogisticRegression())
    model = coded(PCA, CalibratedClassifierCV(inner, cv=2)).fit(ROWS, BAD)
    assert_sampled(model, probability(model), output="probability")


def test_a_row_far_from_the_background():
    model = MODELS["quadratic"].fit(ROWS, RISK)
    assert_exact(model, model.predict, ROWS[:2].assign(income=1e6, town="nowhere"))


def test_a_step_after_pca_that_is_not_linear_is_sampled(monkeypatch):
    model = coded(PCA, SplineTransformer(), Ridge()).fit(ROWS, RISK)
    assert "the step PCA of its pipeline may mix 6 columns into one" in strategy(monkeypatch, model)


@pytest.mark.slow
def test_the_model_is_never_asked_to_make_a_huge_table(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(9000, 90))
    model = make_pipeline(PolynomialFeatures(2), Ridge()).fit(rows[:200], rows[:200, 0] * rows[:200, 1])
    sizes, predict = [], Ridge.predict
    monkeypatch.setattr(Ridge, "predict", lambda self, table: sizes.append(table.nbytes) or predict(self, table))
    result = shapjobs.explain(model, rows, "interventional", background=rows[:10])
    assert max(sizes) <= 2**27
    assert_allclose(result.predictions[::100], model.predict(rows[::100]), atol=1e-12)
