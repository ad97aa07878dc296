"""XGBoost's file does not say which number meant `missing`."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from scipy import sparse

import shapjobs
from shapjobs import JobRefused
from shapjobs.common.sentinels import sentinel_in
from tests.examples import booster, margin_of
from tests.jobs import states

SPREAD = np.linspace(0, 50, 90)


@pytest.mark.parametrize(
    ("numbers", "found"),
    [
        ([*SPREAD, *[-999] * 10], -999),
        ([*SPREAD, np.nan, *[9999] * 10], 9999),
        ([*SPREAD, *[-1] * 10], -1),
        ([*(SPREAD - 20), *[-1] * 10], None),
        ([-1, 0, 1] * 30, None),
        (range(-1, 40), None),
        ([*range(900, 1000), *[999] * 10], None),
        ([*SPREAD, *[0] * 50], None),
        ([-999] * 9, None),
    ],
)
def test_what_counts_as_a_spike(numbers, found):
    assert sentinel_in(np.array(numbers, np.float32)) == found


@pytest.mark.parametrize("missing", [-999, np.nan])
@pytest.mark.parametrize("fill", ["interventional", "path_dependent"])
def test_a_spike_is_refused_until_the_job_says_what_it_meant(project, missing, fill):
    rows = project.rows.drop(columns="id").assign(debt=project.rows["debt"].fillna(-999))
    model = booster(rows, (rows["debt"] < -900) + 9.0 * (rows["debt"] > 0), missing=missing)
    model.save_model(project.folder / "model.json")
    rows.to_parquet(project.folder / "background.parquet")
    rows.assign(id=project.rows["id"]).to_parquet(project.folder / "rows/part.parquet")
    project.settings["fill"] = {"kind": fill} | (
        {"background": "background.parquet"} if fill == "interventional" else {}
    )
    if np.allclose(margin_of(model)(rows), margin_of(model, -999)(rows)):
        pytest.fail("the model must tell the two apart")
    with pytest.raises(JobRefused, match=r"'debt' often holds -999.*model\.missing"):
        project.run()
    with pytest.raises(JobRefused, match=r"model\.missing"):
        shapjobs.explain(model, rows, "path_dependent")
    project.set(model={"missing": missing}).run()
    assert_allclose(project.read().sort_by("id")["prediction"], margin_of(model, missing)(rows), atol=1e-5)


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
@pytest.mark.parametrize("missing", [0, 2.5])
def test_the_trees_show_that_some_number_meant_missing(method, missing):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(400, 3)), columns=list("abc"))
    rows.loc[::3, "a"] = missing
    target = 3 * (rows["a"] == missing) + rows.sum(axis=1)

    def trained(missing):
        return xgboost.train(
            {"tree_method": method, "max_depth": 3}, xgboost.DMatrix(rows, target, missing=missing), 10
        )

    shapjobs.explain(trained(np.nan), rows[:9], "interventional", background=rows)
    with pytest.raises(JobRefused, match=r"'a' seems to have had missing values in training.*model\.missing"):
        shapjobs.explain(model := trained(missing), rows[:9], "interventional", background=rows)
    found = shapjobs.explain(model, rows[:9], "interventional", background=rows, missing=missing)
    assert_allclose(found.predictions, margin_of(model, missing)(rows[:9]), atol=1e-5)


def test_indicators_from_a_sparse_matrix_are_noticed():
    ones = np.random.default_rng(0).random((400, 3)) < 0.4
    model = xgboost.train({"max_depth": 3}, xgboost.DMatrix(sparse.csr_matrix(ones * 1.0), ones @ [1, 2, 3]), 10)
    with pytest.raises(JobRefused, match="0 for a sparse matrix"):
        shapjobs.explain(model, ones[:9] * 1.0, "interventional", background=ones[:100] * 1.0)
    found = shapjobs.explain(model, ones[:9] * 1.0, "interventional", background=ones[:100] * 1.0, missing=0)
    assert_allclose(found.predictions, model.inplace_predict(sparse.csr_matrix(ones[:9] * 1.0)), atol=1e-5)


def test_saying_that_there_was_none_changes_no_published_day(daily):
    daily.run()
    assert states(daily.set(model={"missing": np.nan}).run()) == ["unchanged"] * 3


def test_a_background_of_only_small_values_raises_no_question():
    rows = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (2000, 2)), columns=["late_payments", "accounts"])
    model = booster(rows, rows["late_payments"] - rows["accounts"] / 4)
    best_payers = rows[rows["late_payments"] <= 1].head(100)
    result = shapjobs.explain(model, rows.head(5), "interventional", background=best_payers)
    assert_allclose(result.base_values, margin_of(model)(best_payers).mean(), atol=1e-5)
