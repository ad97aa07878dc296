"""`players.after_step`: the engineered features get the attributions and the reasons."""

import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import shapjobs
from tests import oracle
from tests.jobs import make_project
from tests.solvers.joint.cases import RISK, ROWS, explained

MADE = ["trade", "burden", "age"]


def ratios(rows):
    if (rows["income"] <= 0).any():
        raise ValueError("no income")
    return rows.assign(burden=rows["debt"] / rows["income"])[MADE]


def pipeline(sparse=False):
    codes = make_column_transformer(
        (OneHotEncoder(), ["trade"]), remainder=StandardScaler(), sparse_threshold=sparse * 1
    )
    trees = xgboost.XGBRegressor(n_estimators=6, n_jobs=1)
    return Pipeline([("ratios", FunctionTransformer(ratios)), ("codes", codes), ("trees", trees)]).fit(ROWS, RISK)


MODEL = pipeline()
TRUTH = oracle.against_background(MODEL[1:].predict, ratios(ROWS[:4]), ratios(ROWS[-9:]))


def test_the_players_are_the_columns_of_the_step():
    result = explained(MODEL, players={"after_step": "ratios"})
    assert (result.features, result.method) == (tuple(MADE), "tree")
    assert_allclose(result.values, TRUTH, atol=1e-5)
    assert_allclose(result.predictions, MODEL.predict(ROWS[:4]))
    assert_allclose(result.to_shap().data[:, 1].astype(float), ratios(ROWS[:4])["burden"])


@pytest.mark.parametrize("sparse", [False, True])
def test_a_step_that_gives_a_matrix_and_groups_of_its_columns(sparse):
    model = pipeline(sparse)
    names = list(model["codes"].get_feature_names_out())
    result = explained(model, players={"after_step": "codes", "groups": {"trade": names[:5]}})
    assert result.features == ("trade", "remainder__burden", "remainder__age")
    assert_allclose(
        result.values, oracle.against_background(model[1:].predict, ratios(ROWS[:4]), ratios(ROWS[-9:])), atol=1e-5
    )


def test_by_cover():
    result = shapjobs.explain(MODEL, ROWS[:4], "path_dependent", players={"after_step": "codes"})
    own = MODEL[-1].get_booster().predict(xgboost.DMatrix(MODEL[:-1].transform(ROWS[:4])), pred_contribs=True)
    assert_allclose(result.values, own[:, :-1], atol=1e-5)


def test_refusals():
    with pytest.raises(
        shapjobs.JobRefused, match=r"no step 'ratio' before its estimator. Its steps are .*ratios.*codes"
    ):
        explained(MODEL, players={"after_step": "ratio"})
    with pytest.raises(shapjobs.JobRefused, match="needs one scikit-learn pipeline"):
        explained(lambda rows: rows["age"], players={"after_step": "ratios"})
    nameless = Pipeline([("pick", FunctionTransformer(lambda rows: rows[["age"]].to_numpy())), ("line", Ridge())])
    with pytest.raises(shapjobs.JobRefused, match="does not give each of its columns a name"):
        explained(nameless.fit(ROWS, RISK), players={"after_step": "pick"})


@pytest.mark.slow
def test_a_job_gives_them_the_reasons_and_rejects_a_row_that_the_step_cannot_take(tmp_path):
    project = make_project(tmp_path)
    joblib.dump(MODEL, tmp_path / "model.joblib")
    rows = ROWS[:200].assign(id=range(200), income=ROWS["income"][:200].mask(ROWS.index[:200] == 150, 0))
    project.deliver("2024-03-01", rows)
    project.deliver("2024-03-02", rows.assign(id=rows["id"] + 200))
    ROWS[-9:].to_parquet(tmp_path / "background.parquet")
    project.set(input={"path": "days", "date_column": "date", "bad_rows": {"max_fraction": 0.01}})
    project.set(model={"path": "model.joblib", "format": "sklearn"}, players={"after_step": "ratios"})
    project.set(
        reasons={"top": 1, "adverse": "higher", "codes": {"R1": {"features": ["burden"], "text": "Debt"}}}
    ).run()
    assert_allclose(project.values()[:4], TRUTH, atol=1e-5)
    assert project.read(table="rejected")["id"].to_pylist() == [150, 350]
    reasons = project.read(table="reasons").to_pandas().set_index("id")["code"]
    worst = pd.Series(np.array(["trade", "R1", "age"])[TRUTH.argmax(axis=1)])[TRUTH.max(axis=1) > 0]
    assert list(reasons[worst.index]) == list(worst)
    assert set(project.read(table="summary")["feature"].to_pylist()) == set(MADE)
    assert project.run().rows_explained == 0
