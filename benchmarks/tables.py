"""One day of a year, as a whole command: from its own folder, cut by timestamp, from Delta, and with a mirror.

python benchmarks/tables.py
"""

import shutil

from common import WORK, figure, flights, print_header, print_row, print_setup  # isort: skip

import numpy as np
import pandas as pd
import pipeline
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from deltalake import write_deltalake

FOLDER = WORK / "tables"
USUAL_ROWS = 20_000
DAYS = {"2013-10-15": USUAL_ROWS, "2013-07-15": 2_000_000}
CUT = {"date_from": "scored_at", "timezone": "America/New_York"}
CASES = {
    "its own folder": ({"path": "days"}, {}),
    "cut from monthly files": ({"path": "months", **CUT}, {}),
    "a Delta table": ({"path": "delta", **CUT}, {}),
    "its own folder, with a mirror": ({"path": "days"}, {"mirror": {"path": "mirror"}}),
}


def write_year():
    features, random, first = flights()[0], np.random.default_rng(0), 0
    for _, dates in (year := pd.Series(pd.date_range("2013-01-01", "2013-12-31", tz=CUT["timezone"]))).groupby(
        year.dt.month
    ):
        month = []
        for date in dates:
            rows = features.sample(count := DAYS.get(f"{date:%F}", USUAL_ROWS), replace=True, random_state=random)
            times = date + pd.to_timedelta(np.sort(random.integers(0, 22 * 3600, count)), "s")
            rows = rows.assign(
                id=np.arange(first, first := first + count), scored_at=times.tz_convert("UTC").as_unit("us")
            )
            month.append(pa.Table.from_pandas(rows, preserve_index=False))
            (folder := FOLDER / f"days/date={date:%F}").mkdir(parents=True)
            pq.write_table(month[-1], folder / "part.parquet", row_group_size=250_000)
        (FOLDER / "months").mkdir(exist_ok=True)
        pq.write_table(table := pa.concat_tables(month), FOLDER / f"months/{date:%m}.parquet", row_group_size=250_000)
        write_deltalake(FOLDER / "delta", table, mode="append")


def night(date, source, output):
    """After another day, so that the output and the mirror exist."""
    job = {
        "input": {"keys": ["id"], "date_column": "date", **source},
        "model": {"path": str(pipeline.FOLDER / "model.json")},
        "fill": {"kind": "interventional", "background": {"path": str(pipeline.FOLDER / "background.parquet")}},
        "output": {"path": "out", **output},
    }
    (FOLDER / "job.yaml").write_text(yaml.safe_dump(job))
    for name in ("out", "mirror"):
        shutil.rmtree(FOLDER / name, ignore_errors=True)
    return [
        pipeline.command("-m", "shapjobs", "run", FOLDER / "job.yaml", "--date", day) for day in ("2013-01-01", date)
    ][1]


def main():
    print_setup("deltalake", "pyarrow")
    pipeline.FOLDER.mkdir(exist_ok=True)
    pipeline.write_model()
    if not FOLDER.exists():
        write_year()
    best = {}
    for _ in range(3):  # in turns, so that a slow spell of the machine falls on all
        for key in ((name, date) for date in DAYS for name in CASES):
            best[key] = min(best.get(key, np.inf), night(key[1], *CASES[key[0]]))
    print_header("a day from", *(f"{rows:,} rows, s" for rows in DAYS.values()))
    for name in CASES:
        ratios = (best[name, date] / best["its own folder", date] - 1 for date in DAYS)
        print_row(
            name, *(f"{figure(best[name, date])} ({ratio:+.0%})" for date, ratio in zip(DAYS, ratios, strict=True))
        )


if __name__ == "__main__":
    main()
