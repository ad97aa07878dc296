"""A job whose published rows say which model explained them."""

import datetime as dt
import io
from contextlib import redirect_stderr, redirect_stdout

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import shapjobs
from shapjobs.cli import dispatch


def date_of(day):
    return dt.date(2024, 3, 1) + dt.timedelta(day - 1)


def now():
    return dt.datetime.now(dt.UTC)


class Ledger:
    """Model number `n` predicts `n * x`. Days are counted from 1 March 2024, and rows are {id: x}."""

    def __init__(self, folder, out=None):
        self.folder, self.out = folder, str(out / "out" if out else folder / "out")
        self.settings = {
            "input": {"path": "days", "keys": ["id"], "date_column": "date"},
            "model": self.model(1, "model.py"),
            "fill": {"kind": "reference", "reference": "zeros"},
            "output": {"path": self.out},
            "cluster": {"executor": "serial"},
        }

    def model(self, number, name="model.py"):
        (self.folder / name).write_text(f"def predict(rows):\n    return {number} * rows['x']\n")
        return {"path": name, "format": "python", "features": ["x"]}

    @property
    def job(self):
        (self.folder / "job.yaml").write_text(yaml.safe_dump(self.settings))
        return self.folder / "job.yaml"

    def deliver(self, day, rows):
        """No rows delete the day."""
        file = self.folder / f"days/date={date_of(day)}/part.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"id": list(rows), "x": list(map(float, rows.values()))}).to_parquet(file)
        if not rows:
            file.unlink()
            file.parent.rmdir()

    def deliver_columns(self, day, **columns):
        (folder := self.folder / f"days/date={date_of(day)}").mkdir(parents=True, exist_ok=True)
        pd.DataFrame(columns).to_parquet(folder / "part.parquet")

    def table(self, name, day=None, **options):
        return shapjobs.read(self.out, day and date_of(day), table=name, **options).to_pandas()

    def run(self, first=None, last=None, **options):
        return shapjobs.run(self.job, first and date_of(first), to=last and date_of(last), **options)

    def command(self, name, *flags):
        with redirect_stdout(text := io.StringIO()), redirect_stderr(text), pytest.raises(SystemExit) as ended:
            dispatch([name, str(self.job), *map(str, flags)])
        return ended.value.code, text.getvalue()

    def forget(self, *keys, flags=()):
        (self.folder / "keys.csv").write_text("\n".join(map(str, ["id", *keys])))
        return self.command("forget", "--keys", self.folder / "keys.csv", *flags)

    def read(self, day=None, **options):
        return lines(shapjobs.read(self.out, day and date_of(day), **options))


def lines(table):
    """(day, id, prediction), sorted."""
    days = [(date - date_of(0)).days for date in table["date"].to_pylist()]
    return sorted(zip(days, table["id"].to_pylist(), table["prediction"].to_pylist(), strict=True))


def text_of(file):
    content = file.read_bytes()
    is_parquet = content[:4] == content[-4:] == b"PAR1"
    return str(pq.read_table(pa.BufferReader(content)).to_pydict() if is_parquet else content)
