"""Put the demo's flights and model where a team would keep them. Run `make demo` first, and then this file.

It needs the extras delta, iceberg, mlflow and onnx, and onnxmltools. It writes only in demo/lake.
"""

import os
import shutil
from pathlib import Path

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

import mlflow
import numpy as np
import onnxmltools
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost
from deltalake import write_deltalake
from onnxmltools.convert.common.data_types import FloatTensorType
from pyiceberg.catalog import load_catalog

DEMO = Path(__file__).absolute().parents[2] / "demo"
LAKE = DEMO / "lake"
RELEASE = pd.Timestamp("2013-07-01 12:00", tz="America/New_York")
IN_THE_GRAPH = ["sched_dep_time", "distance", "humid", "visib"]


def read_flights() -> pd.DataFrame:
    """Each was scored at its scheduled departure."""
    flights = pd.read_parquet(DEMO / "flights")
    clock = pd.to_timedelta(flights["sched_dep_time"] // 100 * 60 + flights["sched_dep_time"] % 100, "min")
    times = (pd.to_datetime(flights.pop("date").astype(str)) + clock).dt.tz_localize(RELEASE.tz)
    flights["scored_at"] = times.dt.tz_convert("UTC").dt.as_unit("us")
    return flights.sort_values("scored_at", ignore_index=True)


def register_and_score(flights: pd.DataFrame, first: xgboost.Booster) -> None:
    """The second version has ten more trees, and takes over at noon."""
    matrix = xgboost.DMatrix(flights[first.feature_names], flights["late"], enable_categorical=True)
    second = xgboost.train({"objective": "binary:logistic", "eta": 0.1}, matrix, 10, xgb_model=first)
    mlflow.set_tracking_uri(f"sqlite:///{LAKE}/mlflow.db")
    experiment = mlflow.create_experiment("late-arrivals", artifact_location=str(LAKE / "artifacts"))
    for booster in (first, second):
        with mlflow.start_run(experiment_id=experiment):
            mlflow.xgboost.log_model(booster, name="model", registered_model_name="late-arrivals", pip_requirements=[])
    mlflow.MlflowClient().set_registered_model_alias("late-arrivals", "champion", "2")
    released = flights["scored_at"] >= RELEASE
    flights["model_version"] = np.where(released, 2, 1)
    flights["score"] = np.where(released, second.predict(matrix), first.predict(matrix))


def write_tables(flights: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(flights)
    pq.write_table(table, LAKE / "flights.parquet", row_group_size=20_000)
    text = flights.select_dtypes("category").columns
    table = pa.Table.from_pandas(flights.astype(dict.fromkeys(text, object)))
    for month in flights.groupby("month").indices.values():
        write_deltalake(LAKE / "flights", table.take(month), mode="append")
    catalog = load_catalog("demo", uri=f"sqlite:///{LAKE}/catalog.db", warehouse=f"file://{LAKE}/iceberg")
    catalog.create_namespace("travel")
    catalog.create_table("travel.flights", table.schema).append(table)


def write_graph(flights: pd.DataFrame) -> None:
    model = xgboost.XGBClassifier(n_estimators=20, max_depth=4).fit(flights[IN_THE_GRAPH].to_numpy(), flights["late"])
    graph = onnxmltools.convert_xgboost(model, initial_types=[("input", FloatTensorType([None, len(IN_THE_GRAPH)]))])
    (LAKE / "model.onnx").write_bytes(graph.SerializeToString())


if __name__ == "__main__":
    shutil.rmtree(LAKE, ignore_errors=True)
    LAKE.mkdir()
    booster, flights = xgboost.Booster(model_file=DEMO / "model.json"), read_flights()
    register_and_score(flights, booster)
    write_tables(flights)
    write_graph(flights)
    print(f"export MLFLOW_TRACKING_URI=sqlite:///{LAKE}/mlflow.db")
    print(f"export PYICEBERG_CATALOG__DEMO__URI=sqlite:///{LAKE}/catalog.db")
