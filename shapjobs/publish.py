"""The third stage: account for every row, then commit each day."""

import datetime as dt
import json
from collections.abc import Mapping
from contextlib import suppress

import pyarrow as pa

from shapjobs.batch import empty_tables
from shapjobs.compute import DayRun
from shapjobs.errors import RunFailed, ShapjobsError
from shapjobs.plan import Plan
from shapjobs.recipe import differences
from shapjobs.storage.arrivals import Files, input_digest, input_id, list_arrivals
from shapjobs.storage.commit import commit, settle, sweep_abandoned, unsettled
from shapjobs.storage.records import Manifest, StoredFile
from shapjobs.storage.store import Store
from shapjobs.storage.writer import write_part


def publish(plan: Plan, runs: list[DayRun]) -> None:
    """Leaves in each run whether it was published, and if not, why."""
    for verdict in plan.idle:
        if verdict.manifest and unsettled(plan.store, verdict.manifest):
            settle(plan.store, verdict.manifest.day)
    digests = {run.work.day: _digest(run) for run in runs if not run.error}
    arrivals = _list_again(plan, runs)  # after the digests, so that they are of the input that was explained
    for run in runs:
        try:
            if run.error:
                raise run.error
            _check_complete(run, arrivals.get(run.plan.verdict.date, {}))
            run.published = commit(plan.store, _manifest(run, digests[run.work.day]))
            if not run.published:
                raise RunFailed(f"another run published to {plan.store.root} first. Its tables are whole; run again.")
        except (ShapjobsError, FileNotFoundError) as error:  # a rival's clean-up can take files from under us
            run.error = error if isinstance(error, ShapjobsError) else RunFailed(f"{error}. Run again.")
            if _rival_agrees(plan.store, run):
                run.error = None
                settle(plan.store, run.work.day)
    sweep_abandoned(plan.store)


def _digest(run: DayRun) -> str | None:
    with suppress(FileNotFoundError):
        return input_digest(run.plan.dataset.root, run.plan.verdict.files)
    return None


def _list_again(plan: Plan, runs: list[DayRun]) -> Mapping[dt.date | None, Files]:
    return list_arrivals(plan.job.input, runs[0].plan.verdict.date, runs[-1].plan.verdict.date) if runs else {}


def _rival_agrees(store: Store, run: DayRun) -> bool:
    """Whether another run has meanwhile published the very rows that this one would."""
    manifest = store.manifest(run.work.day) if store.generation(run.work.day) >= run.work.generation else None
    if manifest is None or manifest.input_id != run.work.input_id:
        return False
    return not differences(manifest.recipe, run.work.recipe)


def _check_complete(run: DayRun, files_now: Files) -> None:
    counts, rows, outputs = run.counts, run.plan.dataset.rows, len(run.plan.prepared.model.outputs)
    written = {"explanations": 0, "rejected": 0}
    for receipt in run.receipts.values():
        for table in written.keys() & receipt.files.keys():
            written[table] += receipt.files[table].rows
    adds_up = rows == counts.read == counts.explained + counts.filtered + counts.rejected
    if not adds_up or written != {"explanations": counts.explained * outputs, "rejected": counts.rejected}:
        raise RunFailed(f"the rows do not add up: the input has {rows:,}, and the workers report {counts}.")
    if input_id(files_now) != run.work.input_id:
        raise RunFailed(f"{run.work.input_root}: the input changed during the run. Run again once it is complete.")


def _manifest(run: DayRun, digest: str | None) -> Manifest:
    work, now = run.work, dt.datetime.now(dt.UTC)
    receipts = [receipt for _, receipt in sorted(run.receipts.items())]
    tables: dict[str, list[StoredFile]] = {}
    # A table without rows still gets a file, so that readers find its columns.
    for name, empty in empty_tables(run.plan.prepared, run.plan.schema).items():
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
        input_digest=digest,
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
