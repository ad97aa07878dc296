"""A model for each of 1,000 stores, each with its own background and 100 rows a day, on this machine's cores.

python benchmarks/versions.py [STORES [DAYS]]

The days before the last are the baseline of the night that is timed. The peer is a loop over shap's tree explainer.
"""

import shutil
import subprocess
import sys
import time

from common import WORK, print_header, print_row, print_setup  # isort: skip

import lightgbm
import numpy as np
import pandas as pd
import yaml

import shapjobs

ROWS, FEATURES = 100, [f"x{number}" for number in range(8)]
JOB = {
    "input": {"path": "days", "keys": ["store", "item"], "date_column": "date", "retention_days": "forever"},
    "model": {"path": "models/{version}.txt", "version_column": "store"},
    "fill": {"kind": "interventional", "background": {"path": "training/{version}.parquet"}},
    "output": {"path": "out"},
}


def rows_of(store, count, random):
    return pd.DataFrame(random.normal(store % 7, 1, (count, len(FEATURES))), columns=FEATURES)


def train(folder, stores):
    for name in ("models", "training"):
        (folder / name).mkdir(parents=True)
    for store in range(stores):
        rows = rows_of(store, 300, random := np.random.default_rng(store))
        sales = rows @ random.normal(size=len(FEATURES)) + rows["x0"] * rows["x1"]
        options = {"verbose": -1, "num_threads": 1, "num_leaves": 15, "min_data": 5}
        lightgbm.train(options, lightgbm.Dataset(rows, sales), 50).save_model(folder / f"models/{store}.txt")
        rows.to_parquet(folder / f"training/{store}.parquet")


def deliver(folder, stores, day):
    random = np.random.default_rng([day, 1])
    rows = pd.concat(rows_of(store, ROWS, random).assign(store=store, item=range(ROWS)) for store in range(stores))
    (folder / f"days/date=2026-11-{day:02}").mkdir(parents=True)
    rows.sample(frac=1, random_state=0).to_parquet(folder / f"days/date=2026-11-{day:02}/rows.parquet", index=False)
    return rows


def seconds_of(folder, command):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "shapjobs", command, folder / "job.yaml"], check=True, stdout=sys.stderr)
    return f"{time.perf_counter() - start:.0f}"


def with_shap(folder, rows, stores):
    """Time a tenth of the stores on one core, and scale that up."""
    import shap

    start = time.perf_counter()
    for store in range(0, stores, 10):
        background = shap.maskers.Independent(pd.read_parquet(folder / f"training/{store}.parquet"), 300)
        model = lightgbm.Booster(model_file=folder / f"models/{store}.txt")
        shap.TreeExplainer(model, background).shap_values(rows.loc[rows["store"] == store, FEATURES])
    return f"{10 * (time.perf_counter() - start):.0f}"


def main(stores=1000, days=29):
    print_setup("lightgbm", "shap")
    shutil.rmtree(folder := WORK / "versions", ignore_errors=True)
    train(folder, stores)
    (folder / "job.yaml").write_text(yaml.safe_dump(JOB))
    for day in range(1, days):
        deliver(folder, stores, day)
    backfill = seconds_of(folder, "run")
    rows = deliver(folder, stores, days)
    night, report = seconds_of(folder, "run"), seconds_of(folder, "report")
    runs = shapjobs.read(folder / "out", f"2026-11-{days:02}", table="runs")
    files = len(list(folder.glob(f"out/*/date=2026-11-{days:02}/*.parquet")))
    print_header(f"{days - 1} days, s", "the next night, s", "a worker's MB", "its files", "report, s", "shap, s")
    print_row(
        backfill, night, runs["peak_worker_bytes"][0].as_py() >> 20, files, report, with_shap(folder, rows, stores)
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
