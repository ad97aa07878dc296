"""Whole jobs, on real Dask clusters."""

import shutil
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from shapjobs import JobRefused, RunFailed
from tests import oracle
from tests.examples import booster, margin_of
from tests.jobs import use_scripted_model, values_of

pytestmark = pytest.mark.cluster(afresh=True)

FEATURES = ["income", "debt", "visits", "city", "noise"]


@pytest.fixture
def project(project):
    return project.set(cluster={"executor": "dask"})


def test_every_column_of_the_output(project):
    result = project.set(input={"keep": {"visits": "calls", "city": "city"}}).run()
    table = project.read()
    text, double, whole = pa.string(), pa.float64(), pa.int64()
    expected = {"id": whole, "calls": whole, "city": text, "output": text, "scale": text, "prediction": double}
    expected |= {"base_value": double, "fill": text, "fill_id": text, "background_size": whole, "method": text}
    expected |= {"sample_count": whole, "std_error": pa.float32(), "model_id": text, "run_id": text}
    assert {name: table.schema.field(name).type for name in expected} == expected
    first = table.slice(0, 1).to_pylist()[0]
    constants = {"output": "value", "scale": "raw", "fill": "interventional", "background_size": 40, "method": "tree"}
    assert (constants | {"sample_count": 0, "std_error": 0, "fill_id": result.fill_id}).items() <= first.items()
    assert [(item["feature"], item["std_error"]) for item in first["attributions"]] == [(n, 0) for n in FEATURES]
    rows, predict = project.rows[FEATURES], margin_of(project.model)
    assert_array_equal(table["prediction"], predict(rows))
    assert_allclose(table["base_value"], predict(rows.head(40)).mean(), rtol=1e-6)
    assert_allclose(values_of(table)[:3], oracle.against_background(predict, rows.head(3), rows.head(40)), atol=1e-5)
    assert next(iter(result.top_features)) == FEATURES[np.abs(values_of(table)).mean(axis=0).argmax()]


@pytest.mark.parametrize("layout", ["nested", "wide"])
def test_other_tools_read_the_folders_as_they_are(project, layout):
    project.set(output={"layout": layout}, cluster={"shard_rows": 250}).run()
    for table, count in {"explanations": 600, "rejected": 0, "runs": 1}.items():
        folder = project.output / table
        assert {path.name for path in folder.iterdir() if path.suffix != ".parquet"} == {"_SUCCESS"}
        counts = [len(pd.read_parquet(folder)), len(polars.read_parquet(folder)), len(pq.read_table(folder))]
        assert [*counts, duckdb.sql(f"select count(*) from '{folder}/*.parquet'").fetchall()[0][0]] == [count] * 4


def test_several_outputs_in_both_layouts(project):
    rows = project.rows[FEATURES]
    model = booster(rows, rows["visits"] % 3, objective="multi:softprob", num_class=3)
    model.save_model(project.folder / "model.json")
    project.run()
    nested = project.read()
    assert nested["output"].to_pylist()[:4] == ["0", "1", "2", "0"]
    assert_allclose(
        nested["base_value"].to_numpy() + values_of(nested).sum(axis=1), margin_of(model)(rows).ravel(), atol=1e-5
    )
    project.set(output={"layout": "wide"}).run()
    wide = project.read().to_pandas()
    assert_array_equal(wide[[f"shap_{name}" for name in FEATURES]], values_of(nested))
    assert not wide[[f"std_error_{name}" for name in FEATURES]].any(axis=None)


def test_results_do_not_depend_on_files_shards_or_workers(project):
    project.run()
    expected = project.values()
    project.set(output={"path": "cut"}, cluster={"shard_rows": 37, "workers": 2}).run()
    assert project.read(table="runs")["shards"].to_pylist() == [17]
    assert_array_equal(project.values(), expected)
    (project.folder / "tiny").mkdir()
    for start in range(0, 600, 2):
        project.rows[::-1][start : start + 2].to_parquet(project.folder / "tiny" / f"{start}.parquet")
    project.set(input={"path": "tiny"}, output={"path": "bundled"}, cluster={"shard_rows": 200, "workers": None}).run()
    assert project.read(table="runs")["shards"].to_pylist() == [3]
    assert_array_equal(project.values(), expected)


def test_a_cluster_that_is_already_running(project):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, **options) as cluster, cluster.get_client() as client:
        project.set(cluster={"address": cluster.scheduler_address, "shard_rows": 200}).run()
        assert list(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) == [3]
        assert not any(client.run(lambda: "prefect" in sys.modules).values())
    assert project.read()["id"].to_pylist() == list(range(600))


def test_every_row_is_accounted_for(project):
    rows = project.rows.astype({"city": object})
    rows.loc[[101, 102], "city"], rows.loc[103, "income"] = "Atlantis", np.inf
    rows.to_parquet(project.folder / "rows" / "part.parquet")
    project.set(input={"filters": [["id", ">=", 100]]}, cluster={"shard_rows": 100})
    with pytest.raises(RunFailed, match=r"max_fraction.*The first: .*'(city|income)'"):
        project.run()
    assert not project.published()
    result = project.set(input={"bad_rows": {"max_fraction": 0.01}}).run()
    counts = {"rows_read": 600, "rows_explained": 497, "rows_filtered": 100, "rows_rejected": 3}
    assert {name: getattr(result, name) for name in counts} == counts
    assert counts.items() <= project.read(table="runs").to_pylist()[0].items()
    rejected = project.read(table="rejected").to_pydict()
    assert rejected["id"] == [101, 102, 103]
    assert "Atlantis" in rejected["reason"][0]
    assert "infinite" in rejected["reason"][2]
    assert project.read()["id"].to_pylist() == [100, *range(104, 600)]


def test_rows_without_keys_name_their_source(project):
    project.set(input={"keys": None, "filters": [["id", "in", [5, 400]]]}, cluster={"shard_rows": 250}).run()
    expected = {"source_file": ["part.parquet"] * 2, "source_row": [5, 400]}
    assert project.read(columns=list(expected)).to_pydict() == expected


def test_a_seeded_sample_of_the_background(project):
    background = {"path": "rows", "rows": 25, "filters": [["visits", "==", 1]]}
    results = [project.set(fill={"background": background | {"seed": seed}}).run() for seed in (0, 0, 1)]
    assert results[0].fill_id == results[1].fill_id != results[2].fill_id
    assert results[0].background_size == 25


def test_a_stored_score_must_be_this_models(project):
    rows = project.rows[FEATURES]
    model = booster(rows, rows["income"] > 0, objective="binary:logistic")
    model.save_model(project.folder / "model.json")
    scored = project.rows.assign(score=1 / (1 + np.exp(-margin_of(model)(rows))))
    scored.to_parquet(project.folder / "rows" / "part.parquet")
    project.set(model={"must_match": {"column": "score"}}).run()
    before = project.published()
    scored.loc[599, "score"] += 0.01
    scored.to_parquet(project.folder / "rows" / "part.parquet")
    with pytest.raises(RunFailed, match="another model"):
        project.run()
    assert project.published() == before


def test_damage_deep_in_a_file_fails_the_run_and_leaves_the_table_whole(project):
    project.run()
    before = project.published()
    shutil.rmtree(project.folder / "rows")
    (project.folder / "rows").mkdir()
    pd.concat([project.rows] * 20).assign(id=range(12_000)).to_parquet(project.folder / "rows" / "a.parquet")
    project.rows.to_parquet(path := project.folder / "rows" / "b.parquet", write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[2000] ^= 1
    path.write_bytes(content)
    with pytest.raises(RunFailed, match=r"b\.parquet.*damaged"):
        project.run()
    assert project.published() == before


def test_output_never_replaces_what_is_not_ours(project):
    with pytest.raises(JobRefused, match="overlaps"):
        project.set(output={"path": "rows/out"}).run()
    (project.folder / "mine" / "runs").mkdir(parents=True)
    (project.folder / "mine" / "runs" / "notes").touch()
    with pytest.raises(JobRefused, match="no record of"):
        project.set(output={"path": "mine"}).run()


def test_a_script_needs_no_main_guard_and_no_prefect(project):
    script = project.folder / "nightly.py"
    job = use_scripted_model(project).set(cluster={"workers": 1}).job
    script.write_text(
        f"import sys, shapjobs\nprint(shapjobs.run({str(job)!r}).rows_explained, 'prefect' in sys.modules)"
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout == "600 False\n"


@pytest.mark.cluster(afresh=True)
def test_workers_start_inside_a_daemon_as_under_airflow(project):
    script = (
        "import multiprocessing as mp, shapjobs, sys\n"
        "task = mp.get_context('fork').Process(target=lambda: shapjobs.run(sys.argv[1]), daemon=True)\n"
        "task.start(), task.join(), sys.exit(task.exitcode)"
    )
    job = use_scripted_model(project).set(cluster={"workers": 1}).job
    subprocess.run([sys.executable, "-c", script, job], check=True)
    assert project.ids() == list(range(600))
