"""Monitoring on the demo's year: what it costs, how often real days alert, and what it catches.

python benchmarks/monitoring.py
"""

import datetime as dt
import shutil
import time

from common import WORK, print_header, print_row, print_setup  # isort: skip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pipeline import command

import shapjobs
from shapjobs.config.monitoring import Alerts
from shapjobs.demo.build import build_demo
from shapjobs.demo.flights import FEATURES
from shapjobs.filesystem.local import LocalLocation
from shapjobs.store.staging import Staging
from shapjobs.tables.base import Labels
from shapjobs.tables.drift import Profile, drift_table
from shapjobs.tables.summary import summary_pieces
from shapjobs.tables.summary.totals import Summary

DEMO = WORK / "demo"
CALENDAR = ["month", "day", "weekday"]
UNITS = {"sched_dep_time": lambda x: x / 100, "distance": lambda x: x * 1.609, "temp": lambda x: (x - 32) / 1.8}
UNITS |= {"humid": lambda x: x / 100, "pressure": lambda x: x / 33.86}


def costs():
    """`summary` is timed by wrapping the functions that make, merge, write and install it.

    Those that run beside other threads count by CPU time, in full, as if each held up the whole run.
    """
    job = build_demo(DEMO)
    shutil.rmtree(WORK / "fresh", ignore_errors=True)
    print(f"shapjobs demo, with kernels cached: {command('-m', 'shapjobs', 'demo', WORK / 'fresh'):.0f} s")
    shutil.rmtree(DEMO / "explained", ignore_errors=True)
    spent = []

    def timing(function, counts=lambda *_: True, clock=time.perf_counter):
        def timed(*arguments):
            start, result = clock(), function(*arguments)
            spent.append((clock() - start) * counts(*arguments))
            return result

        return timed

    Staging.write = timing(Staging.write, lambda _, table, pieces: table == "summary")
    LocalLocation.replace_folder = timing(LocalLocation.replace_folder, lambda day, *_: day.parent.name == "summary")
    for name in ("of", "from_text", "absorb", "to_text"):
        setattr(Summary, name, timing(getattr(Summary, name), clock=time.thread_time))
    start, _ = time.perf_counter(), shapjobs.run(job)
    seconds, summing = time.perf_counter() - start, sum(spent)
    print(f"The year without Prefect: {seconds:.1f} s; summary adds {summing / (seconds - summing):.0%}")
    report = command("-m", "shapjobs", "report", job)
    print(f"report: {report:.1f} s, {(DEMO / 'explained/report.html').stat().st_size / 1e6:.2f} MB")
    print(
        "show, newest and oldest day:", [round(command("-m", "shapjobs", "show", job, key), 2) for key in (111039, 5)]
    )


def profile(rows):
    result = shapjobs.explain(DEMO / "model.json", rows, "interventional", background=DEMO / "background.parquet")
    return summarised(result.values, result.to_shap().data)


def summarised(values, inputs):
    labels = Labels(("value",), tuple(FEATURES), "", "", "", 0, "", "", "")
    summary = Summary.of(values[:, None], inputs, pa.table({}))
    return Profile.of(next(summary_pieces(summary, labels, np.arange(28), np.zeros(28, bool))))


def night_by_night(days, **alerts):
    """Whether each day alerts, from the first that has a whole baseline."""
    found = []
    for i, today in enumerate(days):
        found.append(alerted(today, days[max(i - 28, 0) : i], found[-28:], **alerts))
    return list(map(bool, found[28:]))


def alerted(today, baseline, earlier=((),) * 28, **alerts):
    table = drift_table(today, baseline, earlier, Alerts(**alerts), None)
    return table.filter(table["alert"])["feature"].to_pylist()


def alerts():
    days = [Profile.of(pq.read_table(path)) for path in sorted(DEMO.glob("explained/summary/*/*.parquet"))]
    print_header("real days with 28 before them", "alert")
    settings = {"defaults": {}, "ignoring the calendar": {"ignore": CALENDAR}}
    for name, options in (settings | {"and beyond_usual: 0": {"ignore": CALENDAR, "beyond_usual": 0}}).items():
        print_row(name, f"{np.mean(night_by_night(days, **options)):.0%}")

    print_header("named, of 12 days", "null", "constant", "another unit")
    for name, unit in UNITS.items():
        named = np.zeros(3, int)
        for i in range(40, 365, 28):
            rows = pd.read_parquet(DEMO / f"flights/date={dt.date(2013, 1, 1) + dt.timedelta(i)}")
            broken = (rows.assign(**{name: column}) for column in (np.nan, rows[name].median(), unit(rows[name])))
            named += [name in alerted(profile(each), days[i - 28 : i]) for each in broken]
        print_row(name, *named)

    random, rows = np.random.default_rng(0), pd.read_parquet(DEMO / "flights")
    result = shapjobs.explain(DEMO / "model.json", rows, "interventional", background=DEMO / "background.parquet")
    inputs = result.to_shap().data
    print_header("resamples of the year, rows a day", "alerts in 500 days")
    for size in (5, 30, 200, 900):
        picks = random.integers(len(rows), size=(528, size))
        drawn = [summarised(result.values[pick], inputs[pick]) for pick in picks]
        print_row(size, sum(night_by_night(drawn)))


if __name__ == "__main__":
    print_setup("xgboost", "matplotlib")
    costs()
    alerts()
