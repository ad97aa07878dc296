"""The yardstick for pipeline.py: a plain Dask job that reads the rows, predicts, and writes the scores."""

import sys
from pathlib import Path

import pandas as pd
import xgboost
from distributed import Client, LocalCluster


def score(folder, file):
    model, rows = xgboost.Booster({"nthread": 1}, model_file=folder / "model.json"), pd.read_parquet(file)
    scores = model.inplace_predict(rows[model.feature_names], predict_type="margin")
    rows[["id"]].assign(score=scores).to_parquet(folder / "scores" / file.name)


if __name__ == "__main__":
    folder, data, processes = Path(sys.argv[1]), sys.argv[2], sys.argv[3] == "processes"
    (folder / "scores").mkdir(exist_ok=True)
    shape = {"n_workers": 2, "threads_per_worker": 1} if processes else {"n_workers": 1, "threads_per_worker": 2}
    options = {
        "processes": processes,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        **shape,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        client.gather([client.submit(score, folder, file) for file in sorted((folder / data).glob("*.parquet"))])
