"""Operations: 30 million rows, 10,000 files, a year's backfill, ten years of history, and a first run.

python benchmarks/operations.py [large] [planning] [backfill] [ten_years] [first_run]
"""

import datetime as dt
import os
import resource
import shutil
import sys
import tempfile
from unittest import mock

from common import WORK, figure, flights, print_header, print_row, print_setup  # isort: skip

import yaml
from pipeline import FOLDER, command, run, write_input, write_model

from shapjobs.demo.build import build_demo


def planning():
    if not (folder := FOLDER / "files").exists():
        folder.mkdir()
        content = flights()[0].head(100).assign(id=0).to_parquet()
        for number in range(10_000):
            (folder / f"{number:05d}.parquet").write_bytes(content)
    job = yaml.safe_load((FOLDER / "job.yaml").read_text())
    job |= {"input": {"path": "files"}, "output": {"path": "none"}, "cluster": {}}
    (FOLDER / "files.yaml").write_text(yaml.safe_dump(job))
    print(f"Planning 10,000 files: {three_times('plan', FOLDER / 'files.yaml')}")


def three_times(*arguments):
    seconds = [command("-m", "shapjobs", *arguments) for _ in range(3)]
    return f"{min(seconds):.1f} to {max(seconds):.1f} s"


def ten_years():
    """Every tenth day has been corrected once, and so has a history."""
    folder, rows = WORK / "ten-years", flights()[0].head(3650 * 50)
    is_new = not folder.exists()

    def deliver(days, count):
        for day in days if is_new else ():
            (path := folder / f"days/date={dt.date(2014, 1, 1) + dt.timedelta(day)}").mkdir(parents=True, exist_ok=True)
            rows[50 * day : 50 * day + count].reset_index(names="id").to_parquet(path / "part.parquet")

    deliver(range(3650), 50)
    job = {
        "input": {"path": "days", "keys": ["id"], "date_column": "date"},
        "model": {"path": str(FOLDER / "model.json")},
        "fill": {"kind": "interventional", "background": str(FOLDER / "background.parquet")},
        "output": {"path": "out"},
    }
    (path := folder / "job.yaml").write_text(yaml.safe_dump(job))
    command("-m", "shapjobs", "run", path)
    deliver(range(5, 3650, 10), 49)
    command("-m", "shapjobs", "run", path)
    print_header("3,650 published days", "takes")
    for name, *key in (["run"], ["status"], ["show", 0], ["show", len(rows) - 1]):
        print_row(" ".join(map(str, [name, *key])), three_times(name, path, *key))


def first_run():
    """The processor time of the command with an empty cache of kernels and then with that one."""
    used = []
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        for _ in range(2):
            before, _ = resource.getrusage(resource.RUSAGE_CHILDREN), run("1k")
            used.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]))
    print(f"Compiling, on a first run: {used[0] - used[1]:.1f} s")


def large():
    for name, count in {"3m": 3_000_000, "30m": 30_000_000}.items():
        write_input(name, count)
    print_header("2 workers", "seconds", "µs of a worker for a row", "shards", "a worker's peak MB")
    for name in ("3m", "30m"):
        seconds, row = run(name, 2)
        cost = sum(value for key, value in row.items() if key.endswith("_seconds")) / row["rows_read"] * 1e6
        print_row(
            f"{row['rows_read']:,} rows", figure(seconds), figure(cost), row["shards"], row["peak_worker_bytes"] >> 20
        )
    whole, (cut, row) = run("1k", 2)[0], run("1k", 2, shard_rows=1)
    print(f"\nA shard of one row, on 2 workers: {(cut - whole) / row['shards'] * 1e3:.1f} ms of wall time")


def backfill():
    job = build_demo(WORK / "demo")
    shutil.rmtree(job.parent / "explained", ignore_errors=True)
    year = "-m", "shapjobs", "backfill", job, "--from", "2013-01-01", "--to", "2013-12-31"
    print(f"A backfill of the demo's 365 days: {command(*year):.1f} s; again, unchanged: {command(*year):.1f} s")


if __name__ == "__main__":
    print_setup("xgboost", "pyarrow", "distributed")
    write_input("1k", 1000)
    write_model()
    run("1k")  # compiles the kernels
    for part in (large, planning, backfill, ten_years, first_run):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
