"""Build job folders, and run the command line on them."""

import hashlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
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
        (self.folder / "job.yaml").write_text(yaml.safe_dump(self.settings, sort_keys=False))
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

    def published(self):
        """The content of every file that a reader could see."""
        files = (path for path in self.output.rglob("*") if path.is_file() and "state" not in path.parts)
        return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def make_project(folder, count=600):
    rows, target = mixed_rows(count)
    model = booster(rows, target)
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
    return Project(folder, rows, model, settings)


def values_of(table, field="value"):
    return pc.struct_field(pc.list_flatten(table["attributions"]), field).to_numpy().reshape(len(table), -1)


def command(*arguments, **options):
    line = [sys.executable, "-m", "shapjobs", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False, **options)
