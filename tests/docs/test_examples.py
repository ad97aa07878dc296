"""The manual's examples run, and print what it shows."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.compute as pc
import pytest
import typer
import xgboost
import yaml
from pyiceberg.utils.config import Config

import shapjobs
from shapjobs.cli import app
from shapjobs.config.load import load_job
from shapjobs.demo.build import build_demo
from tests.docs.pages import PAGES, ROOT, blocks, blocks_of, follow
from tests.examples import margin_of
from tests.jobs import values_of

pytestmark = pytest.mark.cluster

EXAMPLES = sorted(ROOT.glob("configs/*.yaml"))


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """As after `make demo`, but with only the days that the manual uses."""
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "configs", folder / "configs")
    job = build_demo(folder / "demo")
    for day in (folder / "demo/flights").iterdir():
        if not re.search("01-0[1-7]|07-01", day.name):
            shutil.rmtree(day)
    shapjobs.run(job)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder


WITH_TESTS_OF_THEIR_OWN = ("README", "tutorial", "reasons", "online", "python", "shap")
OTHERS = [
    page
    for page in PAGES
    if page.stem not in WITH_TESTS_OF_THEIR_OWN and {"console", "python", "pycon"} & dict(blocks_of(page)).keys()
]


@pytest.mark.parametrize("page", OTHERS, ids=lambda path: path.stem)
def test_a_guide_prints_what_it_shows(checkout, cli, page):
    follow(page, cli)


def test_the_tutorial_and_the_readme(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    follow("docs/tutorial.md", cli)
    assert load_job("job.yaml").schedule.cron
    shutil.rmtree("explained")
    Path("job.yaml").unlink()
    follow("README.md", cli)


def test_commands_that_need_a_server_parse():
    lines = [shlex.split(line, comments=True) for block in blocks("sh") for line in block.splitlines()]
    commands = [line[1:] for line in lines if line[:1] == ["shapjobs"]]
    assert {name for name, *_ in commands} == {"serve", "deploy"}
    for name, *arguments in commands:
        typer.main.get_command(app).commands[name].make_context(name, arguments)


def test_reasons_at_night_and_from_the_service(checkout, cli):
    from fastapi.testclient import TestClient

    runpy.run_path("configs/credit/build.py")
    follow("docs/guides/reasons.md", cli)
    client = TestClient(runpy.run_path(str(checkout / "configs/credit/service.py"))["app"])
    row = pd.read_parquet("demo/credit/applications/date=2026-11-01").set_index("application").loc[7003].to_dict()
    night = shapjobs.read("demo/credit/explained", table="reasons").filter(pc.field("application") == 7003)
    answer = client.post("/decision", json=row).json()["reasons"]
    assert [each["text"] for each in answer] == night["text"].to_pylist()
    assert [each["value"] for each in answer] == pytest.approx(night["value"].to_pylist())
    refused = client.post("/decision", json=row | {"annual_inc": "plenty"})
    assert refused.status_code == 422
    assert "annual_inc" in refused.text


def test_explaining_online(checkout, cli):
    names = follow("docs/guides/online.md", cli)
    night = shapjobs.read("demo/explained", "2013-01-01", table="reasons").drop_columns("date")
    assert names["reasons"].to_dicts() == night.to_pylist()


def flights_on(day):
    return pd.read_parquet(f"demo/flights/date={day}")


def test_running_a_job_from_python(checkout, cli):
    names = follow("docs/reference/python.md", cli)
    assert [day.date.day for day in names["result"].days] == [1, 2, 3, 4, 5, 6, 7]
    assert sorted(names["table"]["flight_id"].to_pylist()) == sorted(flights_on("2013-01-02")["flight_id"])
    assert names["reasons"].column_names == ["flight_id", "code", "date"]


def test_explaining_in_memory(checkout, cli):
    names = follow("docs/coming-from/shap.md", cli)
    model, result = xgboost.Booster(model_file="demo/model.json"), names["result"]
    margins = margin_of(model)(names["rows"][model.feature_names])
    np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), margins, atol=1e-4)


def test_queries(checkout):
    queries = [query for block in blocks("sql") for query in block.split(";") if query.strip()]
    drivers, alerts, first_reasons, one_row = (duckdb.connect().sql(query).df() for query in queries)
    latest = values_of(shapjobs.read("demo/explained", "2013-07-01"))
    np.testing.assert_allclose(drivers["mean_abs"], np.sort(np.abs(latest).mean(axis=0))[::-1][:10], rtol=1e-4)
    drift, reasons = (shapjobs.read("demo/explained", table=name).to_pandas() for name in ("drift", "reasons"))
    assert len(alerts) == drift["alert"].sum() > 0
    assert first_reasons["flights"].sum() == reasons["flight_id"].nunique()
    (prediction,) = shapjobs.read("demo/explained").filter(pc.field("flight_id") == 5)["prediction"].to_pylist()
    assert one_row["base_value"][0] + one_row["value"].sum() == pytest.approx(prediction, abs=1e-4)


def test_sources_for_dbt(checkout):
    (source,) = next(yaml.safe_load(block) for block in blocks("yaml") if block.startswith("sources"))["sources"]
    for table in source["tables"]:
        found = duckdb.connect().sql(f"select count(*) from {source['meta']['external_location'].format(**table)}")
        assert found.fetchall() == [(len(shapjobs.read("demo/explained", table=table["name"])),)]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_jobs(checkout, example):
    with (job := checkout / "configs" / example.name).open("a") as file:
        file.write("cluster: {executor: serial}\n")
    assert shapjobs.run(job).rows_explained > 100


def test_lake_examples(checkout, monkeypatch):
    script = (
        "import runpy, sys; sys.modules['pyspark'] = None; runpy.run_path('configs/lake/build.py', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    for name, value in re.findall(r"^export (\w+)=(.*)", done.stdout, re.M):
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG", Config())
    results = {}
    for job in checkout.glob("configs/lake/*.yaml"):
        job.write_text(job.read_text() + "cluster: {executor: serial}\n")
        results[job.stem] = shapjobs.run(job, "2013-07-01" if "date_from" in job.read_text() else None)
    assert [results[name].rows_explained for name in ("timestamps", "iceberg", "delta")] == [
        len(pd.read_parquet("demo/flights/date=2013-07-01"))
    ] * 3
    assert [results[name].method for name in ("mlflow", "onnx")] == ["tree"] * 2
    assert pl.read_delta("demo/lake/mirror/explanations")["model_id"].n_unique() == 2
