"""The third stage: account for every row, then commit each day."""

import datetime as dt
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain

import numpy as np
import pyarrow as pa

from shapjobs.compute import DayRun
from shapjobs.errors import Interrupted, RunFailed, ShapjobsError, storage_faults
from shapjobs.models.columns import is_number, pandas_categories
from shapjobs.monitoring.baselines import Baselines
from shapjobs.monitoring.drift import Profile
from shapjobs.monitoring.summary_table import summary_pieces
from shapjobs.plan import Plan
from shapjobs.recipe import differences
from shapjobs.stopwatch import STEPS
from shapjobs.storage.arrivals import DIGESTED_BYTES, Files, input_digest, input_id, list_arrivals
from shapjobs.storage.commit import commit, damage, settle, sweep_abandoned, unsettled
from shapjobs.storage.dataset import content_digest
from shapjobs.storage.local import LocalLocation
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
            with storage_faults():
                if run.error:
                    raise run.error
                _check_complete(run, arrivals.get(run.plan.verdict.date, {}))
                _commit(plan.store, run, digests[run.work.day], baselines)
        except ShapjobsError as error:
            run.error = error
            with suppress(OSError):  # the storage may be what failed
                _look_for_rival(plan.store, run, baselines)
            if run.error:
                run.staging.note_failure(str(run.error))
    refreshed = baselines.refresh()
    sweep_abandoned(plan.store)
    return refreshed


def _look_for_rival(store: Store, run: DayRun, baselines: Baselines) -> None:
    """A run that commits first cleans up under this one, which then fails in any number of ways."""
    if store.generation(run.work.day) < run.work.generation or not (manifest := store.manifest(run.work.day)):
        return
    if _agrees(store, run, manifest):
        settle(store, manifest.day)
        run.published = run.manifest is not None and run.manifest.published_at == manifest.published_at  # our own
        run.error, run.manifest, baselines.manifests[manifest.day] = None, manifest, manifest
    elif manifest.run_id != run.work.run_id:
        run.error = _overtaken(store)


def _overtaken(store: Store) -> Interrupted:
    return Interrupted(f"another run published to {store.root} first. Its tables are whole; run again if need be.")


def _digest(run: DayRun) -> str | None:
    with suppress(FileNotFoundError):
        return input_digest(run.plan.dataset.root, run.plan.verdict.files)
    return None


def _list_again(plan: Plan, runs: list[DayRun]) -> Mapping[dt.date | None, Files]:
    return list_arrivals(plan.job.input, runs[0].plan.verdict.date, runs[-1].plan.verdict.date) if runs else {}


def _agrees(store: Store, run: DayRun, manifest: Manifest) -> bool:
    """Whether another run has meanwhile published the very rows that this one would."""
    judged = run.plan.verdict.manifest
    if manifest.input_id != run.work.input_id or (judged and judged.run_id == manifest.run_id):
        return False
    return not (differences(manifest.recipe, run.work.recipe) or damage(store, manifest, False))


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
        raise Interrupted(f"{run.work.input_root}: the input changed during the run. Run again once it is complete.")


def _commit(store: Store, run: DayRun, digest: str | None, baselines: Baselines) -> None:
    work, prepared, now = run.work, run.plan.prepared, dt.datetime.now(dt.UTC)
    segments = summary_pieces(run.summary, prepared.labels(work.run_id), prepared.fill.players.of, _coded(run))
    drift = baselines.drift(work.day, work.recipe, profile := Profile.of(overall := next(segments)))
    tables: dict[str, Iterable[pa.Table]] = {name: [table] for name, table in run.plan.empty.tables.items()}
    tables |= {"summary": chain([overall], segments), "drift": [drift.table], "runs": [_run_row(run, now)]}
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
        tables=_files(run, tables),
    )
    _check_staged(run, manifest)
    run.manifest = manifest
    if not commit(store, manifest):
        raise _overtaken(store)
    run.published = True
    baselines.remember(manifest, profile)


def _coded(run: DayRun) -> np.ndarray:
    """True for each feature that is no quantity."""
    prepared, schema = run.plan.prepared, run.plan.schema
    model, categories = prepared.model, {*pandas_categories(schema), *prepared.model.categorical}
    is_label = [name in categories or not is_number(schema.field(name).type) for name in model.features]
    return np.array(is_label) | (model.coded(prepared.fill.rows) if prepared.fill.rows else False)


def _check_staged(run: DayRun, manifest: Manifest) -> None:
    """The workers' parts are read again only where that is cheap. A resumed run has read all that it took over."""
    folder = run.staging.folder
    staged = folder.files()
    parts = {f"{table}/{file.name}": file for table, files in manifest.tables.items() for file in files}
    cheap = isinstance(folder, LocalLocation) and sum(file.size for file in parts.values()) <= DIGESTED_BYTES
    for name, file in parts.items():
        if name not in staged:
            raise Interrupted(f"{folder / name} was removed before it could be published. Run again.")
        if staged[name].size != file.size or (cheap and content_digest(folder / name) != file.sha256):
            raise Interrupted(f"{folder / name} was damaged before it could be published. Run again.")


def _files(run: DayRun, tables: dict[str, Iterable[pa.Table]]) -> dict[str, list[StoredFile]]:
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
