"""Operations: 30 million rows, 10,000 files, a year's backfill, and the cost of a task.

python benchmarks/operations.py
"""

import shutil

from common import WORK, figure, flights, print_header, print_row, print_setup  # isort: skip

import yaml
from pipeline import FOLDER, command, run, write_input, write_model

from shapjobs.demo.build import build_demo


def many_files():
    if not (folder := FOLDER / "files").exists():
        folder.mkdir()
        content = flights()[0].head(100).assign(id=0).to_parquet()
        for number in range(10_000):
            (folder / f"{number:05d}.parquet").write_bytes(content)
    job = yaml.safe_load((FOLDER / "job.yaml").read_text())
    job |= {"input": {"path": "files"}, "output": {"path": "none"}, "cluster": {}}
    (FOLDER / "files.yaml").write_text(yaml.safe_dump(job))
    return command("-m", "shapjobs", "plan", FOLDER / "files.yaml")


def main():
    print_setup("xgboost", "pyarrow", "distributed")
    for name, count in {"1k": 1000, "3m": 3_000_000, "30m": 30_000_000}.items():
        write_input(name, count)
    write_model()
    run("1k")  # compiles the kernels
    print_header("2 workers", "seconds", "µs of a worker for a row", "shards", "a worker's peak MB")
    for name in ("3m", "30m"):
        seconds, row = run(name, 2)
        cost = sum(value for key, value in row.items() if key.endswith("_seconds")) / row["rows_read"] * 1e6
        print_row(
            f"{row['rows_read']:,} rows", figure(seconds), figure(cost), row["shards"], row["peak_worker_bytes"] >> 20
        )
    whole, (cut, row) = run("1k", 2)[0], run("1k", 2, shard_rows=1)
    print(f"\nA shard of one row, on 2 workers: {(cut - whole) / row['shards'] * 1e3:.1f} ms of wall time")
    print(f"Planning 10,000 files: {many_files():.1f} s")
    job = build_demo(WORK / "demo")
    shutil.rmtree(job.parent / "explained", ignore_errors=True)
    year = "-m", "shapjobs", "backfill", job, "--from", "2013-01-01", "--to", "2013-12-31"
    print(f"A backfill of the demo's 365 days: {command(*year):.1f} s; again, unchanged: {command(*year):.1f} s")


if __name__ == "__main__":
    main()
