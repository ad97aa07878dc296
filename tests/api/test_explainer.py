"""`shapjobs.Explainer` gives what the night gives."""

import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import shapjobs
from shapjobs import BadRow, Explainer, JobRefused
from shapjobs.api import origins
from tests.examples import booster
from tests.solvers.joint.cases import RISK, ROWS

REASONS = {"adverse": "higher", "top": 2, "when": {"above": 0.5}}
REASONS["codes"] = {
    "R1": {"features": ["debt"], "text": {"low": "Little", "high": "Much", "missing": "Unknown", "otherwise": "Debt"}}
}


def as_a_classifier(project):
    rows = project.rows.drop(columns="id")
    model = booster(rows, rows["income"] + rows["debt"].fillna(1) * rows["noise"] > 0, objective="binary:logistic")
    model.save_model(project.folder / "model.json")
    return project.set(model={"output": "probability"}, method={"kind": "sampled", "samples": 32})


def comparable(table):
    return table.drop_columns([name for name in ("run_id", "date") if name in table.column_names])


@pytest.mark.parametrize("case", ["exact", "sampled", "settled"])
@pytest.mark.slow
def test_the_nights_own_tables_alone_or_in_any_batch(daily, case):
    daily.set(reasons=REASONS, input={"keep": {"visits": "seen"}})
    if case != "exact":
        as_a_classifier(daily).set(method={"settle_reasons": True, "max_samples": 600} if case == "settled" else {})
    daily.run()
    rows = daily.rows[200:400]
    from_output = Explainer.from_output(daily.output, "2024-03-02")
    for explainer in (Explainer.from_job(daily.job), from_output, pickle.loads(pickle.dumps(from_output))):
        for name in ("explanations", "reasons"):
            night = comparable(daily.read(date="2024-03-02", table=name))
            pieces = [rows[:1], rows[1:8], pl.from_pandas(rows[8:90]), pa.Table.from_pandas(rows[90:])]
            online = pa.concat_tables([explainer.explain(piece).to_arrow(name) for piece in pieces])
            assert comparable(online).to_pylist() == night.to_pylist()
            assert online.schema == explainer.schema(name)
            assert comparable(online).schema.types == night.schema.types


def test_from_objects_one_row_as_a_mapping_and_a_result_that_pickles(project):
    project.set(reasons=REASONS).run()
    night = project.read(table="reasons").to_pandas()
    night = night[night["id"] == night["id"][0]]
    row = project.rows.iloc[night["id"].iloc[0]].to_dict()
    for model in (project.model, project.folder / "model.json"):
        explainer = Explainer(
            model, "interventional", background=project.folder / "background.parquet", reasons=REASONS
        )
        result = pickle.loads(pickle.dumps(explainer.explain(row)))
        assert result.reasons == [[shapjobs.Reason(*each) for each in night[list(shapjobs.Reason._fields)].to_numpy()]]
        assert result.to_arrow("reasons")["row"].to_pylist() == [0] * len(night)
    assert [result.model_id, result.fill_id] == [project.read()[name][0].as_py() for name in ("model_id", "fill_id")]


def test_a_past_day_keeps_its_model(daily):
    daily.run()
    booster(daily.rows.drop(columns="id"), daily.rows["noise"]).save_model(daily.folder / "model.json")
    daily.run(date="2024-03-03", force=True)
    for date in ("2024-03-01", None):
        rows = daily.rows[:200] if date else daily.rows[400:]
        values = Explainer.from_output(daily.output, date).explain(rows).values
        assert np.array_equal(values, daily.values(date=date or "2024-03-03"))


IN_ANOTHER_PROCESS = """
import pickle, sys
explainers, rows = pickle.load(sys.stdin.buffer)
values = [explainer.explain(rows).values for explainer in explainers]
pickle.dump((values, {"dask", "distributed", "prefect"} & sys.modules.keys()), sys.stdout.buffer)
"""


@pytest.mark.slow
def test_a_pickle_needs_no_files_and_neither_dask_nor_prefect(project):
    in_memory = Explainer(
        project.folder / "model.json", "interventional", background=project.folder / "background.parquet"
    )
    explainers = [Explainer.from_job(project.job), in_memory]
    wanted = in_memory.explain(project.rows[:5]).values
    assert not project.output.exists()
    shutil.rmtree(project.folder)
    given = pickle.dumps((explainers, project.rows[:5]))
    done = subprocess.run([sys.executable, "-c", IN_ANOTHER_PROCESS], input=given, stdout=subprocess.PIPE, check=True)
    values, imported = pickle.loads(done.stdout)
    assert not imported
    assert np.array_equal(values, [wanted, wanted])


@pytest.mark.slow
def test_threads_share_one_preparation_and_change_nothing(project, monkeypatch):
    explainer = Explainer.from_job(as_a_classifier(project).set(reasons=REASONS).job)
    pickled, wanted = pickle.dumps(explainer), explainer.explain(project.rows[:120])
    loads, load = [], origins.load_recipe
    monkeypatch.setattr(origins, "load_recipe", lambda *arguments: loads.append(1) or load(*arguments))
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda i: pickle.loads(pickled).explain(project.rows[i : i + 3]), range(0, 120, 3)))
    assert len(loads) == 1
    assert np.array_equal(np.concatenate([each.values for each in found]), wanted.values)
    assert [reasons for each in found for reasons in each.reasons] == wanted.reasons
    assert pickle.dumps(explainer) == pickled


def test_a_bad_row_names_its_column_and_value(project):
    shutil.rmtree(project.folder / "rows")  # it reads no input
    rows = project.rows[:3].astype({"city": object})
    columns = (OneHotEncoder(), ["visits"]), ("passthrough", ["income"])
    pipeline = make_pipeline(make_column_transformer(*columns), Ridge()).fit(
        project.rows[["income", "visits"]], range(600)
    )
    trees, line = Explainer.from_job(project.job), Explainer(pipeline, "interventional", background=project.rows[:9])
    for explainer, column, values in (
        (trees, "city", ["Oslo", "Atlantis", "Oslo"]),
        (trees, "income", [0, np.inf, 0]),
        (trees, "noise", [None, "high", "low"]),
        (line, "visits", [1, 77, 1]),
        (line, "income", [0, None, 0]),
    ):
        with pytest.raises(BadRow, match=f"row 1 cannot be explained: .* Its '{column}' is {values[1]!r}") as raised:
            explainer.explain(rows.assign(**{column: values}))
        assert (raised.value.row, pickle.loads(pickle.dumps(raised.value)).column) == (1, column)
    with pytest.raises(JobRefused, match="no column 'debt'"):
        trees.explain(rows.drop(columns="debt"))


def test_batches_follow_bad_rows(project):
    rows = project.rows.assign(income=project.rows["income"].mask(project.rows["id"].isin([5, 450]), np.inf))
    batches = pa.Table.from_pandas(rows).to_batches(200)

    def mapped(allowed, table="explanations", given=batches):
        explainer = Explainer.from_job(project.set(input={"bad_rows": {"max_fraction": allowed}}).job)
        return pa.Table.from_batches(explainer.map_batches(given, table), explainer.schema(table, given[0].schema))

    assert len(mapped(0.004)) == 598
    assert mapped(0.004, "rejected")["id"].to_pylist() == [5, 450]
    assert mapped(0.004, "rejected", [batch.drop_columns(["id"]) for batch in batches])["row"].to_pylist() == [5, 450]
    for allowed in (0, 0.003):
        with pytest.raises(BadRow, match="row 5 "):
            mapped(allowed)


def test_polars(project):
    explainer = Explainer.from_job(project.set(reasons=REASONS).job)
    project.run()
    batches = pl.scan_parquet(project.folder / "rows/*.parquet").collect_batches(chunk_size=250)
    found = pl.from_arrow(explainer.map_batches(batches, "reasons"))
    assert found.equals(pl.from_arrow(project.read(table="reasons")))


@pytest.mark.parametrize("fill", [{"kind": "path_dependent"}, {"kind": "reference", "reference": "listed"}], ids=str)
def test_fills_without_a_background(project, fill):
    row = {"income": 0.5, "debt": None, "visits": 2, "city": "Oslo", "noise": 0}
    project.settings["fill"] = fill | ({"reference": row} if "reference" in fill else {})
    project.run()
    for explainer in (Explainer.from_job(project.job), Explainer(project.model, project.settings["fill"])):
        result = explainer.explain(project.rows)
        assert np.array_equal(result.values, project.values())
        assert result.fill_id == project.read()["fill_id"][0].as_py()


def test_what_only_the_input_could_say_is_asked_for(project):
    model = make_pipeline(make_column_transformer(("passthrough", ["income"])), Ridge())
    joblib.dump(model.fit(project.rows[["income", "noise"]], range(600)), project.folder / "model.joblib")
    project.settings["model"] = {"path": "model.joblib", "format": "sklearn"}
    with pytest.raises(JobRefused, match=r"drops 'noise'.*model\.features"):
        Explainer.from_job(project.job)
    assert Explainer.from_job(project.set(model={"features": ["income"]}).job).explain(project.rows[:1]).features == (
        "income",
    )


def test_one_of_several_versions(project):
    shutil.copy(project.folder / "model.json", project.folder / "a.json")
    booster(project.rows.drop(columns="id"), project.rows["noise"]).save_model(project.folder / "b.json")
    rows = project.rows.assign(by=["a", "b"] * 300)
    rows.to_parquet(project.folder / "rows/part.parquet")
    project.set(model={"path": "{version}.json", "version_column": "by"}).run()
    for make, source in ((Explainer.from_job, project.job), (Explainer.from_output, project.output)):
        with pytest.raises(JobRefused, match="`version`"):
            make(source)
        assert np.array_equal(make(source, version="b").explain(rows[1::2]).values, project.values()[1::2])
        with pytest.raises(BadRow, match="Its 'by' is 'a'"):
            make(source, version="b").explain(pd.DataFrame(rows))


@pytest.mark.parametrize("final", [Ridge(), LGBMRegressor(n_estimators=5, verbose=-1)], ids=["terms", "trees"])
@pytest.mark.slow
def test_one_row_goes_through_a_pipeline_once_and_gets_what_a_batch_does(final, monkeypatch):
    rows = ROWS.assign(age=ROWS["age"].astype("int16"), owns=ROWS["rate"] > 0.5, debt=ROWS["debt"].astype("float32"))
    columns = make_column_transformer((OneHotEncoder(sparse_output=False), ["town", "trade"]), remainder="passthrough")
    model = make_pipeline(columns, final).fit(rows, RISK)
    explainer = Explainer(model, "interventional", background=rows[-20:])
    batch = explainer.explain(rows[:40])
    calls, transform = [], OneHotEncoder.transform
    monkeypatch.setattr(OneHotEncoder, "transform", lambda *arguments: calls.append(1) or transform(*arguments))
    alone = [explainer.explain(row) for row in (rows[:1], rows[1:2][rows.columns[::-1]].assign(other="x"))]
    assert len(calls) == 2
    assert np.array_equal(np.concatenate([each.values for each in alone]), batch.values[:2])
    assert [each.predictions[0] for each in alone] == pytest.approx(model.predict(rows[:2]), abs=1e-12)
