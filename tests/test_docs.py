"""The manual's commands, job files, queries and links work."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import jsonschema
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
from shapjobs.config.load import job_schema, load_job
from shapjobs.demo.build import build_demo
from tests.examples import margin_of
from tests.jobs import values_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("configs/*.yaml"))


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)]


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


PRINTS = {
    "init": "Wrote job.yaml",
    "plan": "tree",
    "run": "2013-01-02",
    "backfill": "2013-01-07",
    "status": "2013-07-01",
    "verify": "match",
    "show": "2013-01-01",
    "report": "report.html",
    "compare": "compare.html",
}


@pytest.mark.cluster
def test_commands(checkout, cli):
    lines = [shlex.split(line, comments=True) for block in blocks("sh") for line in block.splitlines()]
    commands = [line[1:] for line in lines if line[:1] == ["shapjobs"]]
    assert {name for name, *_ in commands} == {*PRINTS, "serve", "deploy"}
    for name, *arguments in commands:
        if name in ("serve", "deploy"):  # they need a server, and have tests with one
            typer.main.get_command(app).commands[name].make_context(name, arguments)
        else:
            status, printed, _ = cli(name, *arguments)
            assert (status, PRINTS[name] in printed) == (0, True), printed


def flights_on(day):
    return pd.read_parquet(f"demo/flights/date={day}")


def run_example(page):
    """The names that a page's Python leaves behind."""
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S):
        exec(block, names)
    return names


def test_every_page_with_python_has_a_test():
    assert {page.name for page in PAGES if "```python" in page.read_text()} == {"jobs.md", "from-shap.md"}


@pytest.mark.cluster
def test_running_a_job_from_python(checkout):
    names = run_example("jobs.md")
    assert [day.date.day for day in names["result"].days] == [1, 2, 3, 4, 5, 6, 7]
    assert sorted(names["table"]["flight_id"].to_pylist()) == sorted(flights_on("2013-01-02")["flight_id"])
    assert names["reasons"].column_names == ["flight_id", "code", "date"]


@pytest.mark.cluster
def test_explaining_in_memory(checkout):
    names = run_example("from-shap.md")
    model, result = xgboost.Booster(model_file="demo/model.json"), names["result"]
    margins = margin_of(model)(names["rows"][model.feature_names])
    np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), margins, atol=1e-4)


@pytest.mark.cluster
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


@pytest.mark.cluster
def test_sources_for_dbt(checkout):
    (source,) = next(yaml.safe_load(block) for block in blocks("yaml") if block.startswith("sources"))["sources"]
    for table in source["tables"]:
        found = duckdb.connect().sql(f"select count(*) from {source['meta']['external_location'].format(**table)}")
        assert found.fetchall() == [(len(shapjobs.read("demo/explained", table=table["name"])),)]


def test_job_sections(tmp_path):
    whole = yaml.safe_load((ROOT / "shapjobs/demo/job.yaml").read_text())
    sections = [
        text for block in blocks("yaml") for text in re.split(r"\n(?=\w)", block) if not text.startswith("sources")
    ]
    assert len(sections) > 20
    for text in sections:
        others = {key: value for key, value in whole.items() if not text.startswith(f"{key}:")}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(others) + text)
        assert load_job(tmp_path / "job.yaml").name


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.cluster
def test_example_jobs(checkout, example):
    with (job := checkout / "configs" / example.name).open("a") as file:
        file.write("cluster: {executor: serial}\n")
    assert shapjobs.run(job).rows_explained > 100


@pytest.mark.cluster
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


def test_the_published_schema_is_current_and_takes_the_examples():
    schema = json.loads((ROOT / "docs/job.schema.json").read_text())
    assert schema == job_schema(), "run: shapjobs schema > docs/job.schema.json"
    jsonschema.Draft202012Validator.check_schema(schema)
    validate = jsonschema.Draft202012Validator(schema).validate
    for path in [*ROOT.glob("configs/**/*.yaml"), ROOT / "shapjobs/demo/job.yaml"]:
        validate(job := yaml.safe_load(path.read_text()))
    with pytest.raises(jsonschema.ValidationError, match="fill"):
        validate({key: job[key] for key in job if key != "fill"})


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w ]", "", heading).replace(" ", "-") for heading in headings]
