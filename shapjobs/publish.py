"""The third stage: account for every row, then commit."""

import datetime as dt
import json

import numpy as np
import pyarrow as pa

from shapjobs.batch import empty_tables
from shapjobs.compute import DayRun
from shapjobs.errors import RunFailed
from shapjobs.plan import Plan, input_id, input_schema
from shapjobs.result import RunResult
from shapjobs.storage.commit import commit, sweep_abandoned
from shapjobs.storage.listing import list_data_files
from shapjobs.storage.locate import locate
from shapjobs.storage.records import Manifest, StoredFile
from shapjobs.storage.writer import write_part

TOP_FEATURES = 5


def publish(plan: Plan, runs: list[DayRun]) -> RunResult:
    (run,) = runs
    if run.error:
        raise run.error
    _check_complete(run)
    if not commit(plan.store, _manifest(run)):
        raise RunFailed(
            f"another run published to {plan.store.root} first. Its tables are whole; run again if need be."
        )
    sweep_abandoned(plan.store)
    labels = plan.prepared.labels(run.work.run_id)
    importance = sum((np.array(r.importance) for r in run.receipts.values()), np.zeros(len(labels.players)))
    importance /= max(run.counts.explained * len(labels.outputs), 1)
    return RunResult(
        name=plan.job.name,
        output=str(plan.store.root),
        fill=labels.fill,
        fill_id=labels.fill_id,
        background_size=labels.background_size,
        method=labels.method,
        rows_read=run.counts.read,
        rows_explained=run.counts.explained,
        rows_filtered=run.counts.filtered,
        rows_rejected=run.counts.rejected,
        rows_stopped_short=run.counts.stopped_short,
        top_features={labels.players[i]: float(importance[i]) for i in np.argsort(-importance)[:TOP_FEATURES]},
    )


def _check_complete(run: DayRun) -> None:
    counts, outputs = run.counts, len(run.plan.prepared.model.outputs)
    written = {"explanations": 0, "rejected": 0}
    for receipt in run.receipts.values():
        for table in written.keys() & receipt.files.keys():
            written[table] += receipt.files[table].rows
    adds_up = run.plan.rows == counts.read == counts.explained + counts.filtered + counts.rejected
    if not adds_up or written != {"explanations": counts.explained * outputs, "rejected": counts.rejected}:
        raise RunFailed(f"the rows do not add up: the input has {run.plan.rows:,}, and the workers report {counts}.")
    if input_id(list_data_files(locate(run.work.input_root))) != run.work.input_id:
        raise RunFailed(f"{run.work.input_root}: the input changed during the run. Run again once it is complete.")


def _manifest(run: DayRun) -> Manifest:
    work, now = run.work, dt.datetime.now(dt.UTC)
    receipts = [receipt for _, receipt in sorted(run.receipts.items())]
    tables: dict[str, list[StoredFile]] = {}
    # A table without rows still gets a file, so that readers find its columns.
    for name, empty in empty_tables(run.plan.prepared, input_schema(work)).items():
        parts = [receipt.files[name] for receipt in receipts if name in receipt.files]
        tables[name] = parts or [write_part(run.staging.new_part(name, 0), empty)]
    tables["runs"] = [write_part(run.staging.new_part("runs", 0), _run_row(run, now))]
    return Manifest(
        day=work.day,
        generation=work.generation,
        run_id=work.run_id,
        published_at=now,
        recipe=work.recipe,
        input_id=work.input_id,
        counts=run.counts,
        staging=run.staging.folder.name,
        tables=tables,
    )


def _run_row(run: DayRun, now: dt.datetime) -> pa.Table:
    work, receipts = run.work, run.receipts.values()
    labels, job = run.plan.prepared.labels(work.run_id), work.recipe.job
    steps = ("read", "convert", "predict", "solve", "check", "write")
    row = {
        "run_id": work.run_id,
        "job": job.name,
        "started_at": work.started_at,
        "finished_at": now,
        "seconds": (now - work.started_at).total_seconds(),
        **{f"rows_{name}": count for name, count in run.counts},
        **{
            name: getattr(labels, name)
            for name in ("scale", "fill", "fill_id", "background_size", "method", "model_id")
        },
        "model_format": job.model.format,
        "model_iterations": pa.scalar(job.model.iterations, pa.int64()),
        "input_id": work.input_id,
        "input_files": len(work.files),
        "shards": len(work.shards),
        "shards_resumed": run.resumed,
        **{f"{step}_seconds": float(sum(receipt.seconds.get(step, 0) for receipt in receipts)) for step in steps},
        "peak_worker_bytes": max((receipt.peak_memory for receipt in receipts), default=0),
        "versions": json.dumps(work.versions),
    }
    return pa.table({name: pa.repeat(value, 1) for name, value in row.items()})
