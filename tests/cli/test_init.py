"""`init` on the layouts that users have. The job that it writes must run as it is."""

import os
import shutil
import subprocess

import pandas as pd
import pytest
from deltalake import write_deltalake

import shapjobs
from shapjobs.config.load import load_job
from tests.examples import booster
from tests.servers import BIN
from tests.sources.catalogs import create, make_catalog
from tests.sources.lake import arrow, make_lake_project


@pytest.fixture
def lake(tmp_path):
    project = make_lake_project(tmp_path)
    project.rows = project.rows.assign(birth_date=pd.Timestamp("1980-01-01"), account=20240301)
    return project


def init(cli, project, data, background="background.parquet"):
    job, paths = (
        project.folder / "made.yaml",
        [each if ":" in each else project.folder / each for each in (data, background)],
    )
    status, _, said = cli(
        "init",
        job,
        "--model",
        project.folder / "model.json",
        "--data",
        paths[0],
        "--fill",
        "interventional",
        "--background",
        paths[1],
    )
    assert status == 0, said
    job.write_text(job.read_text() + "cluster: {executor: serial}\n")
    result = shapjobs.run(job)
    assert (result.rows_explained, len(result.days)) == (600, 3)
    return load_job(job).input, job.read_text()


@pytest.mark.slow
def test_a_timestamp_in_parquet_delta_and_iceberg(lake, cli, monkeypatch):
    rows = lake.rows.rename(columns={"ts": "scored_at"})
    rows.to_parquet(lake.folder / "one.parquet")
    write_deltalake(lake.folder / "delta", arrow(rows))
    create(make_catalog(lake.folder, monkeypatch), rows).append(arrow(rows))
    for data in ("one.parquet", "delta", "iceberg:lake.risk.scores"):
        spec, text = init(cli, lake, data, data)
        assert spec.date_from == ["scored_at"]
        assert "# timezone:" in text
        assert ("# mirror:" in text) == (data != "one.parquet")
        (lake.folder / "made.yaml").unlink()
        shutil.rmtree(lake.folder / "explained")


@pytest.mark.parametrize(
    ("folders", "expected"), [(["year", "month", "day"], ("date", ["year", "month", "day"])), (["dt"], ("dt", []))]
)
def test_folders(lake, cli, folders, expected):
    rows = lake.rows.assign(year=2024, month=3, day=lake.rows["ts"].dt.day, dt=lake.rows["ts"].dt.strftime("%Y%m%d"))
    rows.to_parquet(lake.folder / "parts", partition_cols=folders)
    spec, _ = init(cli, lake, "parts")
    assert (spec.date_column, spec.date_from) == expected


@pytest.mark.slow
def test_the_line_that_converts_a_csv_file_works(lake, cli):
    lake.rows.to_csv(path := lake.folder / "it's $HOME.csv", index=False, sep=";", encoding="utf-8-sig")
    status, _, said = cli("init", lake.folder / "made.yaml", "--model", lake.folder / "model.json", "--data", path)
    assert status == 2
    assert "this is a CSV file" in said
    subprocess.run(said.splitlines()[-1], shell=True, check=True, env=os.environ | {"PATH": str(BIN)})
    assert lake.set(input={"path": path.with_suffix(".parquet").name}).run().rows_explained == 600


@pytest.mark.slow
def test_it_asks_what_an_xgboost_file_leaves_open(project, cli):
    rows = project.rows.drop(columns="id").assign(debt=project.rows["debt"].fillna(-999))
    model = booster(rows, (rows["debt"] < -900) + 9.0 * (rows["debt"] > 0), missing=-999, objective="reg:squarederror")
    model.set_attr(best_iteration="2")
    model.save_model(project.folder / "model.json")
    rows.to_parquet(project.folder / "background.parquet")
    job = project.folder / "made.yaml"
    paths = {"--model": "model.json", "--data": "background.parquet", "--background": "background.parquet"}
    options = [each for name, path in paths.items() for each in (name, project.folder / path)]
    said = cli("init", job, *options, "--fill", "interventional")[1]
    assert "model.iterations" in said
    assert "model.missing" in said
    assert cli("plan", job)[0] == 2
    job.write_text(job.read_text().replace("# iterations:", "iterations:").replace("# missing: nan", "missing: -999"))
    assert (load_job(job).model.missing, cli("plan", job)[0]) == (-999, 0)
    job.write_text(job.read_text().replace("# reasons:", "reasons:"))
    assert "reasons.adverse: is missing" in cli("plan", job)[2]


def test_it_lists_the_files_that_a_function_uses(project, cli):
    (project.folder / "weight").write_text("2")
    (project.folder / "rules.py").write_text(
        "import pathlib\nW = pathlib.Path(__file__).with_name('weight').read_text()"
    )
    (model := project.folder / "score.py").write_text("import rules\npredict = len")
    cli(
        "init",
        job := project.folder / "made.yaml",
        "--model",
        model,
        "--data",
        project.folder / "rows",
        "--format",
        "python",
        "--fill",
        "path_dependent",
    )
    assert load_job(job).model.files == ["rules.py", "weight"]
