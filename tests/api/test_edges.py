"""Rows and models that would give a wrong number if they were taken as they come."""

import datetime as dt
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVR

import shapjobs
from shapjobs import BadRow, JobRefused
from tests.pipeline.record import Ledger, date_of

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"a": RANDOM.integers(1, 6, 200) * 1.0, "b": RANDOM.normal(size=200), "city": "x"})
ROWS.loc[[150, 170], "city"] = ["m", "z"]


def linear(rows):
    return rows["a"].fillna(0) + 2 * rows["b"]


def explainer_of(model, background=ROWS[["a", "b"]][:20], **keys):
    return shapjobs.Explainer(model, "interventional", background=background, **keys)


@pytest.mark.parametrize("how", ["median", "mean", "max", "mode"])
@pytest.mark.parametrize(("count", "fallback"), [(1, 3), (100, 3), (100, np.nan)])
def test_a_gap_that_is_filled_from_its_batch_is_refused_wherever_it_stands(how, count, fallback):
    def fill(rows):
        return rows.fillna({"a": np.append(getattr(rows["a"], how)(), 3)[0] if rows["a"].count() else fallback})

    model = make_pipeline(FunctionTransformer(fill), Ridge()).fit(ROWS[["a", "b"]], ROWS["a"])
    rows = ROWS[:count].copy()
    rows.loc[count - 1, "a"] = np.nan
    with pytest.raises(JobRefused, match="depends on the other rows"):
        explainer_of(model).explain(rows)


def test_a_gap_is_asked_about_also_where_its_first_row_does_not_depend_on_it():
    explainer = explainer_of(lambda rows: np.where(rows["b"] > 0, rows["a"].fillna(rows["a"].median()), 0))
    with pytest.raises(JobRefused, match="depends on the other rows"):
        explainer.explain([{"a": 1.0, "b": 1.0}, {"a": None, "b": -1.0}])


def test_another_stored_score_is_found_in_its_own_row_of_many():
    rows = ROWS[["a", "b"]].sample(300_000, replace=True, random_state=0)
    model = Ridge().fit(rows, rows["b"])
    rows["score"] = model.predict(rows) + (np.arange(len(rows)) == 299_990)
    with pytest.raises(BadRow, match="row 299990 "):
        explainer_of(model, must_match={"column": "score"}).explain(rows)


@pytest.mark.parametrize("background", [slice(200), slice(20)])
def test_categories_that_are_numbered_by_their_batch_are_refused(background):
    def predict(rows):
        return rows["b"] + rows["city"].astype("category").cat.codes

    with pytest.raises(JobRefused, match="depends on the other rows"):
        explainer_of(predict, ROWS[background]).explain(ROWS[100:])


@pytest.mark.parametrize("kind", [SVR, Ridge])
def test_fitting_the_object_again_or_changing_the_background_changes_no_explainer(kind):
    rows = ROWS[["a", "b"]].copy()
    explainer = explainer_of(model := kind().fit(rows, rows["a"]), background := rows[:9].copy())
    before = explainer.explain(rows[-2:]).values
    model.fit(rows, rows["b"] + 3)
    background.iloc[:, :] = 0.0
    for each in (explainer, pickle.loads(pickle.dumps(explainer))):
        assert_allclose(each.explain(rows[-2:]).values, before)


@pytest.mark.parametrize("is_called", [True, False])
def test_a_model_that_cannot_be_copied_is_refused_once_it_has_changed(is_called):
    rows = ROWS[["a", "b"]]
    model = make_pipeline(FunctionTransformer(lambda rows: rows), Ridge()).fit(rows, rows["a"])
    explainer = explainer_of((lambda rows: model.predict(rows)) if is_called else model)
    model.fit(rows, rows["b"] + 3)
    with pytest.raises(JobRefused, match="has changed since this explainer was made"):
        explainer.explain(rows[-2:])


@pytest.mark.parametrize("zoned_background", [True, False])
def test_times_with_a_zone_on_one_side_are_refused(zoned_background):
    zoned = pd.DataFrame({"at": pd.date_range("2026-11-02", periods=8, freq="h", tz="America/New_York")})
    background, rows = (zoned, zoned.apply(lambda times: times.dt.tz_localize(None)))[:: 1 if zoned_background else -1]
    explainer = explainer_of(lambda rows: rows["at"].dt.hour, background)
    assert explainer.explain(background).predictions.tolist() == list(range(8))
    with pytest.raises(BadRow, match="Give both a time zone"):
        explainer.explain(rows)


@pytest.mark.parametrize(
    ("rows", "place"), [([{"a": 1, "b": 1}, {"A": 1, "b": 1}], 1), ({"b": 1}, 0), ([{"b": 1}, {"a": 1, "b": 1}], 0)]
)
def test_a_feature_that_any_row_lacks_makes_that_a_bad_row(rows, place):
    explainer = explainer_of(linear)
    with pytest.raises(BadRow, match="no column 'a'") as error:
        explainer.explain(rows)
    assert (error.value.row, error.value.column) == (place, "a")
    assert explainer.explain([{"a": None, "b": 1}, {"a": 1, "b": 1, "note": "x"}]).predictions.tolist() == [2, 3]


@pytest.mark.parametrize("stored", [None, 9.0])
def test_another_stored_score_makes_a_bad_row(stored):
    explainer = explainer_of(linear, must_match={"column": "score"}, features=["a", "b"])
    with pytest.raises(BadRow, match="must_match") as error:
        explainer.explain([{"a": 1.0, "b": 1.0, "score": 3.0}, {"a": 1.0, "b": 0.0, "score": stored}])
    assert (error.value.row, error.value.column, error.value.value) == (1, "score", stored)


@pytest.mark.parametrize("day", [dt.date(2024, 3, 2), "2024-03-02", dt.datetime(2024, 3, 2, 23)])
def test_a_row_of_another_listed_models_day_is_bad(tmp_path, day):
    ledger = Ledger(tmp_path)
    ledger.settings["model"] = [ledger.model(1), ledger.model(2, "second.py") | {"from": date_of(3)}]
    newest = pickle.loads(pickle.dumps(shapjobs.Explainer.from_job(ledger.job)))
    assert newest.explain({"x": 1.0}).predictions.tolist() == [2]
    with pytest.raises(BadRow, match="another model for 2024-03-02"):
        newest.explain({"x": 1.0, "date": day})
    first = shapjobs.Explainer.from_job(ledger.job, date=date_of(1))
    assert first.explain({"x": 1.0, "date": day}).predictions.tolist() == [1]


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
@pytest.mark.parametrize(("city", "count"), [("m", 1), ("nowhere", 0)])
def test_polars_rows_are_selected_by_text_and_may_get_no_reason(kind, city, count):
    rows = pl.from_pandas(ROWS.assign(b=9.0)).cast({"city": kind})
    reasons = {"adverse": "higher", "top": 1, "when": {"filters": [["city", "=", city]]}}
    found = pl.from_arrow(explainer_of(linear, reasons=reasons).map_batches(rows.lazy().collect_batches(), "reasons"))
    assert (found["row"].to_list(), found["code"].to_list()) == ([150] * count, ["b"] * count)


def test_each_spark_partition_numbers_its_rows_apart(monkeypatch):
    context = SimpleNamespace(partitionId=lambda: 2)
    task = SimpleNamespace(TaskContext=SimpleNamespace(get=lambda: context))
    monkeypatch.setitem(sys.modules, "pyspark.taskcontext", task)
    batches = explainer_of(linear).map_batches(pa.table(ROWS[:3]).to_batches(2))
    assert pa.Table.from_batches(batches)["row"].to_pylist() == [2**34, 2**34 + 1, 2**34 + 2]


def test_a_job_as_a_mapping_needs_no_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (ledger := Ledger(tmp_path)).deliver(1, {1: 1})
    assert shapjobs.run(ledger.settings).rows_explained == 1
