import sys
from functools import partial

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import ensemble, preprocessing, tree
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import shapjobs
from shapjobs import JobRefused
from tests.examples import mixed_rows
from tests.models.checks import assert_exact, beside_thresholds
from tests.models.pipelines import encoder

ROWS, TARGET = mixed_rows()
NUMBERS = ROWS.drop(columns="city")
LABELS = {2: (TARGET > 1) * 1, 3: np.digitize(TARGET, [0, 1])}

REGRESSORS = [
    tree.DecisionTreeRegressor(random_state=0),
    ensemble.RandomForestRegressor(4, random_state=0),
    ensemble.ExtraTreesRegressor(4, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=200, n_iter_no_change=2, learning_rate=0.8, random_state=0),
    ensemble.HistGradientBoostingRegressor(max_iter=6),
]
CLASSIFIERS = [
    tree.DecisionTreeClassifier(max_depth=7, random_state=0),
    ensemble.RandomForestClassifier(4, class_weight="balanced", random_state=0),
    ensemble.ExtraTreesClassifier(4, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=6, random_state=0),
    ensemble.HistGradientBoostingClassifier(max_iter=6),
]


def name(model):
    return type(model).__name__


def rows_for(model):
    """With all that the estimator takes: categories, gaps, or neither."""
    return ROWS if "Hist" in name(model) else NUMBERS.fillna(0) if "Boosting" in name(model) else NUMBERS


def raw(model):
    if hasattr(model, "decision_function"):
        return model.decision_function
    if hasattr(model, "predict_proba"):
        return lambda rows: model.predict_proba(rows)[:, 1 if len(model.classes_) == 2 else slice(None)]
    return model.predict


@pytest.mark.parametrize("model", REGRESSORS, ids=name)
def test_regressors(model):
    rows = rows_for(model)
    model = clone(model).fit(rows, TARGET)
    assert_exact(model, model.predict, rows.head(6), rows.tail(25))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=name)
def test_classifiers(model, classes):
    rows = rows_for(model)
    model = clone(model).fit(rows, LABELS[classes])
    assert_exact(model, raw(model), rows.head(6), rows.tail(25))


def test_several_targets():
    model = ensemble.RandomForestRegressor(3, max_depth=6, random_state=0).fit(NUMBERS, np.c_[TARGET, TARGET**2])
    assert_exact(model, model.predict, NUMBERS.head(4), NUMBERS.tail(25), scale=10)


def test_histograms_take_an_unseen_category_for_missing():
    model = ensemble.HistGradientBoostingRegressor(max_iter=6).fit(ROWS, TARGET)
    rows = ROWS.assign(city=ROWS["city"].cat.rename_categories({"Oslo": "Atlantis"}))
    assert_exact(model, model.predict, rows[rows["city"] == "Atlantis"].head(3), rows.tail(25))


@pytest.mark.parametrize(
    ("last", "sparse"),
    [
        (ensemble.RandomForestRegressor(3, random_state=0), True),
        (ensemble.HistGradientBoostingRegressor(max_iter=5), False),
        (xgboost.XGBRegressor(n_estimators=5), False),
        (xgboost.XGBRegressor(n_estimators=5), True),  # where absent means missing
        (lightgbm.LGBMRegressor(n_estimators=5, verbose=-1), True),
        (catboost.CatBoostRegressor(5, verbose=0, allow_writing_files=False), False),
    ],
)
@pytest.mark.slow
def test_in_a_pipeline_the_source_column_is_the_player(last, sparse):
    model = make_pipeline(encoder(sparse), last).fit(ROWS, TARGET)
    assert assert_exact(model, model.predict, ROWS.head(6), ROWS.tail(25)).features == tuple(ROWS)


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([PCA(), tree.DecisionTreeRegressor()], "PCA of its pipeline mixes"),
        ([preprocessing.Normalizer(), tree.DecisionTreeRegressor()], "Normalizer"),
        ([Ridge()], "terms in one column each, with no trees"),
    ],
)
def test_what_is_no_tree_game_is_refused(steps, reason):
    rows = NUMBERS.fillna(0)
    with pytest.raises(JobRefused, match=reason):
        shapjobs.explain(make_pipeline(*steps).fit(rows, TARGET), rows, "path_dependent", method="tree")


@pytest.mark.parametrize("save", [joblib.dump, skops.io.dump])
@pytest.mark.slow
def test_a_job_sets_aside_just_the_row_that_the_pipeline_raises_on(project, save):
    model = make_pipeline(encoder(unknown="error"), tree.DecisionTreeRegressor(max_depth=5)).fit(ROWS, TARGET)
    save(model, project.folder / "model")
    rows = project.rows.astype({"city": object})
    rows.loc[77, "city"] = "Atlantis"
    rows.to_parquet(project.folder / "rows/part.parquet")
    project.set(model={"path": "model", "format": "sklearn"}, input={"bad_rows": {"max_fraction": 0.01}}).run()
    (rejected,) = project.read(table="rejected").to_pylist()
    assert rejected["id"] == 77
    assert "Atlantis" in rejected["reason"]
    assert_allclose(project.read()["prediction"], model.predict(ROWS.drop(index=77)))


def test_a_missing_library_gives_the_install_command(project, monkeypatch):
    (project.folder / "model.txt").write_text("tree\n")
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    monkeypatch.delitem(sys.modules, "shapjobs.models.formats.lightgbm", raising=False)
    with pytest.raises(JobRefused, match=r"pip install 'shapjobs\[lightgbm\]'"):
        project.set(model={"path": "model.txt"}).run()


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from(REGRESSORS), st.sampled_from([np.float32, np.float64]))
@pytest.mark.slow
def test_random_models_beside_their_thresholds(seed, model, precision):
    rows = rows_for(model).sample(200, random_state=seed, ignore_index=True)
    model = clone(model).fit(rows, np.random.default_rng(seed).normal(size=200))
    near = beside_thresholds(model, rows, precision, 16, seed)
    assert_exact(model, model.predict, near[:6], near[6:])


def test_depth_100_on_100_features():
    rows = pd.DataFrame(np.eye(101)[:, :100]).add_prefix("x")
    model = tree.DecisionTreeRegressor().fit(rows, np.r_[np.linspace(1, 2, 100), 0])
    assert model.get_depth() == 100
    explain = partial(shapjobs.explain, model, rows)
    # Each row differs from the zeros in one feature, which therefore gets the whole difference.
    zeros = explain({"kind": "reference", "reference": "zeros"})
    assert_allclose(zeros.values, rows * model.predict(rows)[:, None], atol=1e-6)
    for result in (explain("path_dependent"), explain("interventional", background=rows)):
        assert_allclose(result.base_values + result.values.sum(axis=1), model.predict(rows), atol=1e-5)
