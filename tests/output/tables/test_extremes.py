"""Values, names and dates far from the usual."""

import datetime as dt
import json

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeRegressor

import shapjobs
from shapjobs import BadRow, RunFailed
from shapjobs.common.text import distinct_labels
from shapjobs.config.load import load_job
from shapjobs.output.store.layout import Store
from shapjobs.reports.pages.history import gather
from shapjobs.sources.input import Input
from shapjobs.storage.locate import locate
from tests.examples import booster, mixed_rows
from tests.models.functions import with_function


def history_of(project):
    return gather(Store(locate(project.output)), Input(load_job(project.job).input), None, None)


@pytest.mark.parametrize("factor", [1e-30, 1e-9, 1, 1e15])
def test_drift_does_not_depend_on_the_unit(daily, factor):
    rows = mixed_rows(3000, seed=1)[0].assign(id=0)
    for day, some in enumerate([rows[:1000], rows[1000:2000], rows[2000:].assign(income=0.3)]):
        daily.deliver(f"2024-03-0{day + 1}", some)
    result = daily.set(model={"points": {"offset": 0, "factor": factor}}).run()
    assert [day.alerts.get("income") for day in result.days] == [None, None, "the input went constant"]


def test_a_tiny_feature_beside_large_ones_drifts(daily):
    daily.deliver("2024-03-03", daily.rows[400:].assign(noise=0.3))
    result = with_function(daily, "rows.income + 1e-9 * rows.noise").run()
    assert result.days[-1].alerts == {"noise": "the input went constant"}


def test_values_of_an_ordinary_size_keep_one_bin_for_zero(project):
    project.set(monitor={"segments": ["city"]}).run()
    for row in project.read(table="summary").to_pylist():
        assert sum(each["count"] for each in row["histogram"]) == row["rows"]
        assert all(min(abs(each["low"]), abs(each["high"])) >= 2**-24 for each in row["histogram"])


@pytest.mark.parametrize("sections", [{}, {"interactions": {"top": 1}}])
@pytest.mark.slow
def test_a_row_beyond_float32_is_set_aside(project, sections):
    project.rows.loc[300, "income"] = 95
    project.rows.to_parquet(project.folder / "rows/part.parquet")
    with_function(project, "np.exp(rows.income) * rows.noise").set(**sections)
    with pytest.raises(RunFailed, match="too large for float32"):
        project.run()
    project.set(input={"bad_rows": {"max_fraction": 0.01}}).run()
    assert project.read(table="rejected")["id"].to_pylist() == [300]
    assert np.isfinite(project.values()).all()


@pytest.mark.parametrize("value", [2e38, -2e38])
def test_a_value_that_fits_float32_must_leave_room_for_the_rows_others(project, value):
    project.rows.loc[300, "income"] = value
    project.rows.to_parquet(project.folder / "rows/part.parquet")
    with_function(project, "rows.income").set(input={"bad_rows": {"max_fraction": 0.01}}).run()
    assert project.read(table="rejected")["id"].to_pylist() == [300]


@pytest.mark.parametrize("fill", [{"kind": "path_dependent"}, {"kind": "interventional", "background": "rows"}])
def test_a_category_has_no_range_and_is_constant_only_if_it_is(project, fill):
    rows = pd.DataFrame({"id": range(600), "word": np.repeat(["a", "b"], 300), "grade": pd.Categorical([5, 7] * 300)})
    steps = make_column_transformer((OrdinalEncoder(), ["word", "grade"]), remainder="passthrough")
    joblib.dump(make_pipeline(steps, DecisionTreeRegressor(max_depth=2)).fit(rows, rows["id"]), project.folder / "m")
    rows.to_parquet(project.folder / "rows/part.parquet")
    project.settings |= {"model": {"path": "m", "format": "sklearn"}, "fill": fill, "cluster": {"shard_rows": 300}}
    project.run()
    summary = project.read(table="summary").to_pydict()
    assert (summary["input_max"], summary["constant"]) == ([599, None, None], [False] * 3)


@pytest.mark.slow
def test_long_names_stay_apart(project):
    names = [f"customer_transactions_rolling_sum_{days}_days_before_the_application" for days in (7, 30)]
    rows = project.rows.rename(columns={"income": names[0], "debt": names[1]})
    booster(rows.drop(columns="id"), project.rows["income"] * rows["visits"]).save_model(project.folder / "model.json")
    for path in ("rows/part.parquet", "background.parquet"):
        rows.to_parquet(project.folder / path)
    project.set(interactions={"top": "all"}).run()
    assert len(dict(history_of(project)["samples"][0]["pairs"]["sizes"][0])) == 10
    assert len(set(distinct_labels(names))) == 2
    assert distinct_labels(["short", "short"]) == ["short", "short"]


@pytest.mark.parametrize("far", ["1970-01-01", "2023-06-01", "9999-12-31"])
@pytest.mark.slow
def test_a_far_off_date_does_not_stretch_the_report(daily, cli, far):
    daily.deliver(far, daily.rows[:50])
    daily.run()
    history = history_of(daily)
    assert ([day["date"].day for day in history["days"]], history["other_days"]) == ([1, 2, 3], 1)
    assert [cli("report", daily.job, *options)[0] for options in ([], ["--date", far])] == [0, 0]


def deliver_int96(daily, date):
    times = pd.Timestamp(date) + pd.to_timedelta(np.arange(50), "min")
    path = daily.folder / f"days/date={date}/part.parquet"
    table = pa.Table.from_pandas(daily.rows[:50].assign(at=times))
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)


def test_sparks_times_stay_instants(daily, cli):
    deliver_int96(daily, "2024-03-01")
    daily.set(input={"keys": ["at"], "filters": [["id", ">=", 0]]}, reasons={"adverse": "higher", "top": 1}).run(
        date="2024-03-01"
    )
    for table in ("explanations", "reasons", "rejected"):
        column = pq.read_metadata(next(daily.output.glob(f"{table}/*/*.parquet"))).schema.column(0)
        assert json.loads(column.logical_type.to_json())["isAdjustedToUTC"]
    assert daily.read()["at"][1].as_py() == dt.datetime(2024, 3, 1, 0, 1, tzinfo=dt.UTC)
    assert json.loads(cli("show", daily.job, "2024-03-01 00:01:00", "--json")[1])["rows"][0]["has_inputs"]


def test_days_that_have_them_without_a_zone_are_read_with_the_others(daily, monkeypatch):
    for day in (1, 2, 3):
        deliver_int96(daily, f"2024-03-0{day}")
    with monkeypatch.context() as patch:
        patch.setattr("shapjobs.output.tables.columns.INSTANT", b"never set")  # as version 0.1 wrote them
        daily.set(input={"keys": ["at"]}).run(date="2024-03-01")
    daily.run()
    assert (daily.read()["at"].type, daily.read()["at"][1].as_py().minute) == (pa.timestamp("us", "UTC"), 1)


@pytest.mark.parametrize(("objective", "link"), [("poisson", np.exp), ("binary", lambda x: 1 / (1 + np.exp(-x)))])
@pytest.mark.parametrize("output", ["raw", "response"])
def test_must_match_knows_a_score_with_its_offset(objective, link, output):
    rows, target = mixed_rows()
    offset = np.linspace(-1, 1, len(rows))
    model = lightgbm.train(
        {"objective": objective, "verbose": -1}, lightgbm.Dataset(rows, target > 1, init_score=offset), 5
    )
    margin = model.predict(rows, raw_score=True) + offset
    keys = {"offset_column": "start", "must_match": {"column": "score"}, "output": output, "background": rows[:3]}
    for score in (margin, link(margin)):
        result = shapjobs.explain(model, rows.assign(start=offset, score=score), "interventional", **keys)
        assert np.allclose(result.predictions, margin if output == "raw" else link(margin))
    with pytest.raises(BadRow, match=r"row 0 .*must_match"):
        shapjobs.explain(model, rows.assign(start=offset, score=link(margin + offset)), "interventional", **keys)
