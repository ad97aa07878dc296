"""The third stage: account for every row, then commit each day."""

import datetime as dt
import json
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from shapjobs.compute import DayRun
from shapjobs.errors import RunFailed, ShapjobsError
from shapjobs.models.base import Rows
from shapjobs.monitoring.baselines import Baselines
from shapjobs.monitoring.drift import Profile
from shapjobs.monitoring.summary_table import summary_table
from shapjobs.plan import Plan
from shapjobs.recipe import differences
from shapjobs.stopwatch import STEPS
from shapjobs.storage.arrivals import Files, input_digest, input_id, list_arrivals
from shapjobs.storage.commit import commit, damage, settle, sweep_abandoned, unsettled
from shapjobs.storage.records import Manifest, StoredFile
from shapjobs.storage.store import Store
from shapjobs.storage.writer import write_part


def publish(plan: Plan, runs: list[DayRun]) -> list[Manifest]:
    """Leaves in each run whether it was published, and if not, why. Returns the days whose drift was refreshed."""
    for verdict in plan.idle:
        if verdict.manifest and unsettled(plan.store, verdict.manifest):
            settle(plan.store, verdict.manifest.day)
    digests = {run.work.day: _digest(run) for run in runs if not run.error}
    arrivals = _list_again(plan, runs)  # after the digests, so that they are of the input that was explained
    baselines = Baselines(plan.store)
    for run in runs:  # in date order, since a day is in the baseline of those after it
        try:
            if run.error:
                raise run.error
            _check_complete(run, arrivals.get(run.plan.verdict.date, {}))
            _commit(plan.store, run, digests[run.work.day], baselines)
        except (ShapjobsError, FileNotFoundError) as error:  # a rival's clean-up can take files from under us
            run.error = error if isinstance(error, ShapjobsError) else RunFailed(f"{error}. Run again.")
            if rival := _agreeing_rival(plan.store, run):
                run.error, run.manifest, baselines.manifests[rival.day] = None, rival, rival
                settle(plan.store, rival.day)
            else:
                run.staging.note_failure(str(run.error))
    refreshed = baselines.refresh()
    sweep_abandoned(plan.store)
    return refreshed


def _digest(run: DayRun) -> str | None:
    with suppress(FileNotFoundError):
        return input_digest(run.plan.dataset.root, run.plan.verdict.files)
    return None


def _list_again(plan: Plan, runs: list[DayRun]) -> Mapping[dt.date | None, Files]:
    return list_arrivals(plan.job.input, runs[0].plan.verdict.date, runs[-1].plan.verdict.date) if runs else {}


def _agreeing_rival(store: Store, run: DayRun) -> Manifest | None:
    """The manifest of another run that has meanwhile published the very rows that this one would."""
    manifest = store.manifest(run.work.day) if store.generation(run.work.day) >= run.work.generation else None
    judged = run.plan.verdict.manifest
    if manifest is None or manifest.input_id != run.work.input_id or (judged and judged.run_id == manifest.run_id):
        return None
    return None if differences(manifest.recipe, run.work.recipe) or damage(store, manifest, False) else manifest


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


def _commit(store: Store, run: DayRun, digest: str | None, baselines: Baselines) -> None:
    work, prepared, now = run.work, run.plan.prepared, dt.datetime.now(dt.UTC)
    coded = prepared.model.coded(prepared.fill.rows or Rows(np.zeros(0)))
    summary = summary_table(run.summary, prepared.labels(work.run_id), prepared.fill.players.of, coded)
    drift = baselines.drift(work.day, work.recipe, profile := Profile.of(summary))
    tables = {"summary": summary, "drift": drift.table, "runs": _run_row(run, now)}
    manifest = Manifest(
        day=work.day,
        generation=work.generation,
        run_id=work.run_id,
        published_at=now,
        recipe=work.recipe,
        input_id=work.input_id,
        input_digest=digest,
        counts=run.counts,
        **drift.for_manifest,
        staging=run.staging.folder.name,
        tables=_files(run, run.plan.empty.tables | tables),
    )
    staged = run.staging.folder.files()
    for name in (f"{table}/{file.name}" for table, files in manifest.tables.items() for file in files):
        if name not in staged and store.generation(work.day) < work.generation:
            raise RunFailed(f"{run.staging.folder / name} was removed before it could be published. Run again.")
    if not commit(store, manifest):
        raise RunFailed(f"another run published to {store.root} first. Its tables are whole; run again if need be.")
    run.published, run.manifest = True, manifest
    baselines.remember(manifest, profile)


def _files(run: DayRun, tables: dict[str, pa.Table]) -> dict[str, list[StoredFile]]:
    """The workers' parts of each table or, where they wrote none, the table given. So even an empty one has a file."""
    receipts = [receipt for _, receipt in sorted(run.receipts.items())]
    parts = {name: [receipt.files[name] for receipt in receipts if name in receipt.files] for name in tables}
    return {name: parts[name] or [write_part(run.staging.new_part(name, 0), tables[name])] for name in tables}


def _run_row(run: DayRun, now: dt.datetime) -> pa.Table:
    work, receipts = run.work, run.receipts.values()
    labels, job = run.plan.prepared.labels(work.run_id), work.recipe.job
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
        **{f"{step}_seconds": float(sum(receipt.seconds.get(step, 0) for receipt in receipts)) for step in STEPS},
        "peak_worker_bytes": max((receipt.peak_memory for receipt in receipts), default=0),
        "versions": json.dumps(work.versions),
    }
    return pa.table({name: pa.repeat(value, 1) for name, value in row.items()})
