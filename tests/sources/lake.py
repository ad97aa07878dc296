"""Jobs on Delta and Iceberg tables."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa

import shapjobs
from tests.jobs import make_project

COLUMNS = "income double, debt double, visits bigint, city string, noise double, id bigint, ts timestamp"


def make_lake_project(folder):
    """Its rows lie in 1 to 3 March 2024, 200 in each. The test writes them to `lake`."""
    project = make_project(folder)
    project.rows["city"] = project.rows["city"].astype(object)
    project.rows["ts"] = pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(project.rows["id"] * 432, "s")
    project.rows["ts"] = project.rows["ts"].dt.as_unit("us")
    return project.set(input={"path": "lake", "date_from": "ts"})


def arrow(rows):
    return pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()


def run_sql(project, *statements):
    """`given` is a view of the project's rows."""
    project.rows.to_parquet(given := project.folder / "given.parquet", index=False)
    statements = [f"create temporary view given as select * from parquet.`{given}`", *statements]
    line = [sys.executable, Path(__file__).with_name("engine.py")]
    done = subprocess.run(line, input=json.dumps(statements), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]


def assert_explains(project, rows):
    """Just these, as `explain` does in memory."""
    rows, background = rows.sort_values("id"), project.folder / "background.parquet"
    assert project.ids() == rows["id"].tolist()
    expected = shapjobs.explain(project.model, rows, "interventional", background=background).values
    assert abs(project.values() - expected).max() < 1e-6
