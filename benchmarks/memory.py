"""Peak memory where rows are wide, segments are many, or the background is large.

python benchmarks/memory.py
"""

import json
import os
import shutil
import subprocess
import sys

from common import WORK, flights, print_header, print_row, print_setup  # isort: skip

import numpy as np
import pandas as pd
import xgboost
import yaml

import shapjobs

FOLDER = WORK / "memory"


def write_job(name, features, parts, background_rows=100, **sections):
    """`parts` yields the input's files."""
    (folder := FOLDER / name / "rows").mkdir(parents=True, exist_ok=True)
    if not (folder / "_SUCCESS").exists():
        for number, part in enumerate(parts):
            part.to_parquet(folder / f"{number:03}.parquet")
        target = np.sin(features).fillna(0).sum(axis=1)
        settings = {"max_depth": 4, "colsample_bynode": 0.1}
        xgboost.train(settings, xgboost.DMatrix(features, target), 300).save_model(folder.parent / "model.json")
        features.sample(background_rows, replace=True, random_state=0).to_parquet(folder.parent / "background.parquet")
        (folder / "_SUCCESS").touch()
    job = {
        "input": {"path": "rows"} | sections.pop("input", {}),
        "model": {"path": "model.json"},
        "fill": {"kind": "interventional", "background": "background.parquet"},
        "output": {"path": "out"},
    }
    (path := folder.parent / "job.yaml").write_text(yaml.safe_dump(job | sections))
    shutil.rmtree(folder.parent / "out", ignore_errors=True)
    return path


def peak_mb(*arguments):
    """Of the command's largest process. A small process starts it, or it would inherit this one's peak."""
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    line = [sys.executable, "-c", measure, sys.executable, "-m", "shapjobs", *map(str, arguments)]
    return int(subprocess.check_output(line)) >> (20 if sys.platform == "darwin" else 10)


def report(case, job):
    plan = subprocess.check_output([sys.executable, "-m", "shapjobs", "plan", job, "--json"])
    largest, projected = peak_mb("run", job), json.loads(plan)["worker_bytes"] >> 20
    print_row(
        case, projected, shapjobs.read(job.parent / "out", table="runs")["peak_worker_bytes"][0].as_py() >> 20, largest
    )


def main():
    print_setup("xgboost", "pyarrow")
    print_header("case", "projected", "a worker's peak MB", "the largest process's")
    features, random = flights()[0][:100_000], np.random.default_rng(0)
    for workers in (None, 2):
        noted = (features.assign(note=[os.urandom(2500).hex() for _ in range(len(features))]) for _ in range(2))
        job = write_job("text", features, noted, input={"keep": ["note"]}, cluster={"workers": workers})
        report(f"200,000 rows with 5 KB of kept text, {'2 workers' if workers else 'threads'}", job)

    def wide(rows):
        return pd.DataFrame(random.standard_normal((rows, 500), np.float32)).add_prefix("x")

    for shard_rows in (None, 300_000):
        parts = (wide(100_000).assign(segment=random.integers(500, size=100_000)) for _ in range(3))
        job = write_job(
            "segments", wide(5000), parts, monitor={"segments": ["segment"]}, cluster={"shard_rows": shard_rows}
        )
        report(f"300,000 rows, 500 segments by 500 features{', as one shard' if shard_rows else ''}", job)
    print_row("its report", "", "", peak_mb("report", job))
    job = write_job("background", features, [features[:1000]], background_rows=1_000_000)
    print_row("`status`, with a background of a million rows", "", "", peak_mb("status", job))


if __name__ == "__main__":
    main()
