"""The whole command, Parquet to Parquet: speed against Woodelf and against scoring, scaling, memory and start-up.

python benchmarks/pipeline.py [--no-peer]
"""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from common import WORK, figure, flights, print_header, print_row, print_setup, timed  # isort: skip

import numpy as np
import pandas as pd
import xgboost
import yaml

import shapjobs
from shapjobs.common.log import STEPS

FOLDER = WORK / "pipeline"
FILE_ROWS = 250_000


def write_input(name, count):
    """Flights with jittered weather, so that no two rows are the same."""
    if (FOLDER / name).exists():
        return
    (FOLDER / name).mkdir(parents=True)
    features, random = flights()[0], np.random.default_rng(0)
    for start in range(0, count, FILE_ROWS):
        rows = features.sample(min(FILE_ROWS, count - start), random_state=random, ignore_index=True)
        for column in ("temp", "dewp", "humid", "pressure"):
            rows[column] += random.normal(0, 1, len(rows)).round(2).astype(np.float32)
        rows.assign(id=np.arange(start, start + len(rows))).to_parquet(FOLDER / name / f"{start:09d}.parquet")


def write_model():
    features, late = flights()
    settings = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1}
    xgboost.train(settings, xgboost.DMatrix(features, late), 100).save_model(FOLDER / "model.json")
    features.tail(1000).to_parquet(FOLDER / "background.parquet")


def run(data, workers=None, layout="nested", shard_rows=None):
    """The command's wall time, and its row of the runs table."""
    job = {
        "input": {"path": data, "keys": ["id"]},
        "model": {"path": "model.json"},
        "fill": {"kind": "interventional", "background": {"path": "background.parquet"}},
        "output": {"path": "out", "layout": layout},
        "cluster": {"workers": workers, "shard_rows": shard_rows},
    }
    (FOLDER / "job.yaml").write_text(yaml.safe_dump(job))
    shutil.rmtree(FOLDER / "out", ignore_errors=True)
    seconds = command("-m", "shapjobs", "run", FOLDER / "job.yaml")
    return seconds, shapjobs.read(FOLDER / "out", table="runs").to_pylist()[0]


def best_run(*arguments, **options):
    return min((run(*arguments, **options) for _ in range(3)), key=lambda result: result[0])


def command(*arguments):
    return timed(lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True))[0]


def on_one_core():
    """The whole command for each further row, against Woodelf on rows that are in memory already."""
    from woodelf import WoodelfExplainer

    model, background = (
        xgboost.Booster(model_file=FOLDER / "model.json"),
        pd.read_parquet(FOLDER / "background.parquet"),
    )
    rows, cores = pd.read_parquet(FOLDER / "1m").drop(columns="id"), os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])  # the commands inherit it
    ours = (best_run("3m")[0] - best_run("1k")[0]) / 3
    explain = partial(WoodelfExplainer(model, background).shap_values, as_df=True, verbose=False)
    peer = min(timed(partial(explain, rows[:count]))[0] / count * 1e6 for count in (250_000, 1_000_000))
    os.sched_setaffinity(0, cores)
    print(f"\nOn one core, start-up aside: {ours:.2f} µs a row; Woodelf in memory {peer:.1f}: {peer / ours:.1f}×")


def against_scoring(turns=5):
    """In turns, since a shared machine's speed drifts."""
    script = Path(__file__).with_name("scoring_job.py")
    print_header("medians on", "shapjobs, s", "a plain scoring job, s", "ratio", "its range")
    for kind, workers in {"threads": None, "processes": 2}.items():
        times = np.array([(run("3m", workers)[0], command(script, FOLDER, "3m", kind)) for _ in range(turns)])
        ratios = times[:, 0] / times[:, 1]
        medians = map(figure, (*np.median(times, axis=0), np.median(ratios)))
        print_row(kind, *medians, f"{ratios.min():.2f} to {ratios.max():.2f}")


def main():
    print_setup("xgboost", "woodelf", "pyarrow", "distributed")
    for name, count in {"1k": 1000, "1m": 1_000_000, "3m": 3_000_000, "10m": 10_000_000}.items():
        write_input(name, count)
    write_model()
    run("1k")  # compiles the kernels
    print(f"--help: {min(command('-m', 'shapjobs', '--help') for _ in range(3)):.2f} s")
    print(f"1,000 rows: {best_run('1k')[0]:.1f} s")

    runs = {layout: best_run("3m", None, layout) for layout in ("nested", "wide")}
    runs["nested, in 2 processes"] = best_run("3m", 2)
    print_header("3 million rows, 2 cores", "seconds", *(f"{step} µs" for step in STEPS))
    for layout, (seconds, row) in runs.items():
        print_row(layout, figure(seconds), *(f"{row[f'{step}_seconds'] / 3:.2f}" for step in STEPS))
    against_scoring()
    if "--no-peer" not in sys.argv:
        on_one_core()
        script = Path(__file__).with_name("woodelf_job.py")
        peer = {tasks: command(script, FOLDER, "3m", 2, tasks) for tasks in (2, 12)}
        print(f"\nDask + Woodelf, by number of tasks: { ({n: round(s, 1) for n, s in peer.items()}) }")
        print(", ".join(f"{layout} {min(peer.values()) / run[0]:.1f}×" for layout, run in runs.items()))

    # Start-up is what a job of 1,000 rows takes on the same cluster.
    print_header("workers", "1,000 rows, s", "10 million rows, s", "rows a second", "peak MB, 1 and 10 million")
    for workers in (1, 2):
        start_up, small, (seconds, large) = (
            best_run("1k", workers)[0],
            run("1m", workers)[1],
            run("10m", workers),
        )
        memory = " and ".join(f"{row['peak_worker_bytes'] / 2**20:.0f}" for row in (small, large))
        print_row(workers, figure(start_up), figure(seconds), figure(1e7 / (seconds - start_up)), memory)


if __name__ == "__main__":
    main()
