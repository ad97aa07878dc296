"""Build job folders, and run the command line on them."""

import base64
import gzip
import hashlib
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xgboost
import yaml

import shapjobs
from tests.examples import booster, mixed_rows


@dataclass
class Project:
    folder: Path
    rows: object
    model: object
    settings: dict

    @property
    def job(self):
        """Its shards run serially, unless its test asks for a cluster."""
        cluster = self.settings.get("cluster", {})
        if not any(map(cluster.get, ("executor", "workers", "address", "class"))):
            cluster = cluster | {"executor": "serial"}
        (self.folder / "job.yaml").write_text(yaml.safe_dump(self.settings | {"cluster": cluster}, sort_keys=False))
        return self.folder / "job.yaml"

    @property
    def output(self):
        return self.folder / self.settings["output"]["path"]

    def set(self, **sections):
        for name, keys in sections.items():
            self.settings[name] = self.settings.get(name, {}) | keys
        return self

    def run(self, **options):
        return shapjobs.run(self.job, **options)

    def read(self, **options):
        return shapjobs.read(self.output, **options)

    def values(self, **options):
        return values_of(self.read(**options).sort_by("id"))

    def deliver(self, date, rows):
        folder = self.folder / "days" / f"date={date}"
        folder.mkdir(parents=True, exist_ok=True)
        rows.to_parquet(folder / "part.parquet", index=False)

    def ids(self, date=None):
        """Sorted, once it is checked that a reader who lists files sees what the manifests say."""
        ids = sorted(self.read(date=date)["id"].to_pylist())
        files = (self.output / "explanations").glob(f"date={date}/*.parquet" if date else "**/*.parquet")
        assert ids == sorted(each for file in files for each in pq.ParquetFile(file).read(["id"])["id"].to_pylist())
        return ids

    def published(self):
        """The content of every file that a reader could see."""
        files = (path for path in self.output.rglob("*") if path.is_file() and "state" not in path.parts)
        return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


@cache
def _fitted(count):
    rows, target = mixed_rows(count)
    return rows, booster(rows, target)


def make_project(folder, count=600):
    rows, model = (each.copy() for each in _fitted(count))
    (folder / "rows").mkdir(parents=True)
    model.save_model(folder / "model.json")
    rows.head(40).to_parquet(folder / "background.parquet")
    rows = rows.assign(id=np.arange(count))
    rows.to_parquet(folder / "rows" / "part.parquet")
    settings = {
        "name": "test",
        "input": {"path": "rows", "keys": ["id"]},
        "model": {"path": "model.json"},
        "fill": {"kind": "interventional", "background": {"path": "background.parquet"}},
        "output": {"path": "out"},
    }
    if xgboost.__version__ < "3.1":  # it stores none
        settings["model"]["categories"] = {"city": list(rows["city"].cat.categories)}
    return Project(folder, rows, model, settings)


def make_daily_project(folder):
    """1 to 3 March 2024, with 200 rows each."""
    project = make_project(folder).set(input={"path": "days", "date_column": "date", "retention_days": "forever"})
    for day in range(3):
        project.deliver(f"2024-03-0{day + 1}", project.rows[200 * day : 200 * day + 200])
    return project


def states(result):
    return [day.state for day in result.days]


def explained_days(result):
    """The days of the month. A day whose drift was merely refreshed is not among them."""
    assert set(states(result)) <= {"published", "refreshed", "unchanged"}
    return [day.date.day for day in result.days if day.state == "published"]


def use_scripted_model(project, on_worker="pass"):
    """Use a Python model that, on a worker, notes its process and then runs the statement `on_worker`.

    A new process is also ready for this model two seconds sooner than for a booster.
    """
    (project.folder / "seen").mkdir()
    (project.folder / "model.py").write_text(SCRIPTED.format(folder=str(project.folder), on_worker=on_worker))
    project.settings["model"] = {"path": "model.py", "format": "python", "features": ["id", "income"]}
    project.settings["fill"] = {"kind": "reference", "reference": "zeros"}
    return project.set(cluster={"shard_rows": 100})


def workers_seen(project):
    return [int(path.name) for path in (project.folder / "seen").iterdir()]


SCRIPTED = """
import os, pathlib, time, traceback

folder = pathlib.Path({folder!r})

def first_time():
    try:
        (folder / "once").mkdir()
    except FileExistsError:
        return False
    return True

def wait_for(name):
    (folder / "waiting").touch()
    while not (folder / name).exists():
        time.sleep(0.05)

def predict(rows):
    if any(frame.f_code.co_name == "run_shard" for frame, _ in traceback.walk_stack(None)):
        (folder / "seen" / str(os.getpid())).touch()
        last = rows["id"].max()
        {on_worker}
    return rows["id"] * rows["income"]
"""


def values_of(table, field="value"):
    return pc.struct_field(pc.list_flatten(table["attributions"]), field).to_numpy().reshape(len(table), -1)


def report_facts(project):
    """What the written page holds."""
    packed = re.search(r'<script id="facts"[^>]*>([^<]*)', (project.output / "report.html").read_text())[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def command(*arguments, **options):
    line = [sys.executable, "-m", "shapjobs", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False, **options)
