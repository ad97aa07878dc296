"""The peer for pipeline.py: what a careful user would write with Dask and Woodelf, Parquet to Parquet.

One process for each core and one large task for each, since Woodelf prepares the trees on every call.
It writes the cheaper wide layout, and neither predicts nor checks.
"""

import sys
from pathlib import Path

import dask
from distributed import Client, LocalCluster


def explain(folder, files, part):
    import pandas as pd
    import xgboost
    from woodelf import WoodelfExplainer

    model = xgboost.Booster(model_file=folder / "model.json")
    rows = pd.read_parquet(files)
    explainer = WoodelfExplainer(model, pd.read_parquet(folder / "background.parquet"))
    values = explainer.shap_values(rows[model.feature_names], as_df=True, verbose=False)
    values.astype("float32").assign(id=rows["id"].to_numpy()).to_parquet(
        folder / "woodelf" / f"{part}.parquet", use_dictionary=False, compression="zstd"
    )


if __name__ == "__main__":
    folder, data, workers, tasks = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    (folder / "woodelf").mkdir(exist_ok=True)
    files = sorted((folder / data).glob("*.parquet"))
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    # Dask's default malloc setting would cost Woodelf more than half of its speed.
    malloc = {"MALLOC_TRIM_THRESHOLD_": 2**32, "MALLOC_MMAP_THRESHOLD_": 2**25}
    dask.config.set({f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in malloc.items()})
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        client.gather([client.submit(explain, folder, files[part::tasks], part) for part in range(tasks)])
