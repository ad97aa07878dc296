"""Writes the table `runs`: a line for each model that says how a partition was explained."""

import datetime as dt
import json
from collections.abc import Iterator

import pyarrow as pa

from shapjobs.common.log import STEPS
from shapjobs.output.tables.base import FinishedRun, MergedTable

_LABELS = ("scale", "fill", "fill_id", "background_size", "method", "model_id")


class Runs(MergedTable):
    name = "runs"

    def rows(self, total: pa.Table, run: FinishedRun) -> Iterator[pa.Table]:
        work = run.work
        model = run.recipe.settings["model"]
        row = {
            "run_id": work.run_id,
            "job": work.job,
            "started_at": work.started_at,
            "finished_at": run.finished_at,
            "seconds": (run.finished_at - work.started_at).total_seconds(),
            **{
                name: count
                for name, count in run.counts.of_rows.items()
                if name != "rows_waiting" or "label_column" in model
            },
            **{name: getattr(run.provenance, name) for name in _LABELS},
            "model_format": model["format"],
            "model_iterations": pa.scalar(model.get("iterations"), pa.int64()),
            "input_id": work.input_id,
            "input_files": len(work.files),
            "shards": len(work.shards),
            "shards_resumed": run.resumed,
            **{
                f"{step}_seconds": float(sum(receipt.seconds.get(step, 0) for receipt in run.receipts))
                for step in STEPS
            },
            "peak_worker_bytes": max((receipt.peak_memory for receipt in run.receipts), default=0),
            "versions": json.dumps(work.versions),
        }
        yield pa.table({name: pa.repeat(value, 1) for name, value in row.items()})


def without_rows(runs: pa.Table, run_id: str, time: dt.datetime) -> pa.Table:
    """Return a day's `runs` for a run that has emptied the day: with the new id and time, and every amount 0."""
    fresh = {"run_id": run_id, "started_at": time, "finished_at": time}
    for index, field in enumerate(runs.schema):
        is_amount = field.name.startswith(("rows_", "shards", "peak_", "input_files")) or field.name.endswith("seconds")
        if is_amount or field.name in fresh:
            runs = runs.set_column(index, field, pa.repeat(pa.scalar(fresh.get(field.name, 0), field.type), len(runs)))
    return runs
