"""Which columns an estimator needs, and under which names, inside every kind of wrapper."""

import joblib
import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import calibration, compose, ensemble, linear_model, model_selection, multiclass, pipeline, preprocessing

import shapjobs
from shapjobs import JobRefused
from tests.examples import mixed_rows
from tests.jobs import values_of
from tests.oracle import against_background

MIXED, TARGET = mixed_rows(200)
ROWS, LABEL = MIXED[["income", "visits", "noise"]], TARGET > 1
WRAPPERS = {
    "none": lambda model: model,
    "search": lambda model: model_selection.GridSearchCV(model, {}, cv=2),
    "pipeline": pipeline.make_pipeline,
    "calibrated": lambda model: calibration.CalibratedClassifierCV(model, cv=2),
    "voting": lambda model: ensemble.VotingClassifier([("only", model)], voting="soft"),
    "stacking": lambda model: ensemble.StackingClassifier([("only", model)], cv=2),
    "one against the rest": multiclass.OneVsRestClassifier,
    "threshold": lambda model: model_selection.FixedThresholdClassifier(model),
}
wrappers = pytest.mark.parametrize("wrapper", WRAPPERS)


def check(model, rows):
    def predict(some):
        return model.predict_proba(some)[:, 1]

    result = shapjobs.explain(model, rows[:3], "interventional", background=rows[-8:], output="probability")
    assert result.features == tuple(rows)
    assert_allclose(result.values, against_background(predict, rows[:3], rows[-8:]), atol=1e-5)


@wrappers
def test_lightgbm_keeps_the_spaces_in_its_names(wrapper):
    rows = ROWS.rename(columns={"income": "net worth"})
    check(WRAPPERS[wrapper](lightgbm.LGBMClassifier(n_estimators=4, verbose=-1)).fit(rows, LABEL), rows)


def dropping():
    steps = compose.ColumnTransformer([("scaled", preprocessing.StandardScaler(), list(ROWS))])
    return pipeline.make_pipeline(steps, linear_model.LogisticRegression())


def with_label(rows):
    return rows.assign(defaulted=LABEL[: len(rows)])[["defaulted", *rows]]


@wrappers
def test_a_column_that_the_pipeline_drops_is_not_demanded(wrapper):
    check(WRAPPERS[wrapper](dropping()).fit(with_label(ROWS), LABEL), ROWS)


@pytest.mark.parametrize(("in_rows", "in_background"), [(False, True), (True, False), (True, True)])
def test_it_stays_a_player_only_where_both_rows_and_background_have_it(project, in_rows, in_background):
    model = dropping().fit(with_label(ROWS), LABEL)
    joblib.dump(model, project.folder / "model.joblib")
    (with_label(ROWS) if in_rows else ROWS)[:5].assign(id=range(5)).to_parquet(project.folder / "rows/part.parquet")
    (with_label(ROWS) if in_background else ROWS)[-8:].to_parquet(project.folder / "background.parquet")
    assert project.set(model={"path": "model.joblib", "format": "sklearn"}).run().method == "additive"
    expected = against_background(model.decision_function, ROWS[:5], ROWS[-8:])
    if in_rows and in_background:
        expected = np.column_stack([np.zeros(5), expected])
    assert_allclose(values_of(project.read()), expected, atol=1e-5)


def test_a_column_that_is_needed_cannot_be_left_out():
    model = dropping().fit(with_label(ROWS), LABEL)
    with pytest.raises(JobRefused, match="noise"):
        shapjobs.explain(model, ROWS, "interventional", background=ROWS, features=["income", "visits"])
