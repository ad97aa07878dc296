"""The first stage: validate everything and decide what to do. Nothing is written."""

import base64
import datetime as dt
import uuid
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa

from shapjobs.batch import BatchResult, empty_batch
from shapjobs.cluster.cores import usable_cores
from shapjobs.config.job import Job
from shapjobs.days import NOT_ARRIVED, Request, Verdict, survey
from shapjobs.errors import JobRefused, RunFailed, ShapjobsError, listed
from shapjobs.pilot import Pilot, check_first_rows, run_pilot, shard_rows
from shapjobs.recipe import Prepared, thaw
from shapjobs.storage.arrivals import input_id
from shapjobs.storage.dataset import INSTANT, Dataset, open_dataset
from shapjobs.storage.locate import locate
from shapjobs.storage.outbox import unannounced
from shapjobs.storage.published import read_part
from shapjobs.storage.records import Recipe, Work, date_of, day_of
from shapjobs.storage.shards import cut_shards
from shapjobs.storage.store import Store

TABLES = ("explanations", "rejected", "summary", "drift", "reasons", "interactions", "runs")
REMOTE_WORKERS = 32  # assumed where only the cluster knows


@dataclass(frozen=True)
class DayPlan:
    verdict: Verdict
    prepared: Prepared
    dataset: Dataset
    schema: pa.Schema
    pilot: Pilot
    empty: BatchResult

    @property
    def seconds(self) -> float:
        return self.dataset.rows * self.pilot.seconds_per_row


@dataclass
class Plan:
    job: Job
    store: Store
    request: Request
    prepared: Prepared
    todo: list[DayPlan] = field(default_factory=list)
    idle: list[Verdict] = field(default_factory=list)
    refused: list[tuple[Verdict, ShapjobsError]] = field(default_factory=list)  # these do not stop the others
    warnings: list[str] = field(default_factory=list)

    def works(self) -> list[Work]:
        """What to freeze for each day that is to do."""
        total, workers = sum(day.dataset.rows for day in self.todo), expected_workers(self.job)
        sizes = (self.job.cluster.shard_rows or shard_rows(d.pilot, d.dataset, total, workers) for d in self.todo)
        return [_work(day, rows) for day, rows in zip(self.todo, sizes, strict=True)]


def plan_job(job: Job, request: Request) -> Plan:
    store = open_store(job)
    prepared, verdicts = survey(job, store, request)
    plan = Plan(job, store, request, prepared, idle=[v for v in verdicts if not v.due and v.state != "failed"])
    plan.refused += [(verdict, RunFailed(verdict.reason)) for verdict in verdicts if verdict.state == "failed"]
    plan.warnings += prepared.model.warnings
    due = [verdict for verdict in verdicts if verdict.due]
    if any(verdict.recipe is None for verdict in due):
        _ = prepared.explainer  # a fault here is the job's, and no one day's
    for verdict in due:
        try:
            _add_day(plan, verdict, {each.date for each in due})
        except ShapjobsError as error:
            plan.refused.append((verdict, error))
    if plan.refused and not plan.todo and not unannounced(store):
        raise plan.refused[0][1]
    return plan


def _add_day(plan: Plan, verdict: Verdict, due: set[dt.date | None]) -> None:
    dataset = open_dataset(locate(plan.job.input.path), verdict.files)
    if verdict.date and not dataset.rows:
        state = "kept" if verdict.manifest else "no input"
        return plan.idle.append(replace(verdict, state=state, reason=f"{NOT_ARRIVED}: its files have no rows"))
    prepared = _thawed(plan, verdict.recipe) if verdict.recipe else plan.prepared
    schema = _like_other_days(plan, dataset.schema(prepared.column_uses()), due)
    measured = (day for day in plan.todo if day.prepared is prepared and day.pilot.rows)
    if alike := next((day for day in measured if day.schema.equals(schema, check_metadata=True)), None):
        return plan.todo.append(replace(alike, verdict=verdict, dataset=dataset))
    empty = empty_batch(prepared, schema)
    pilot = run_pilot(prepared, dataset, check_first_rows(prepared, dataset, schema))
    return plan.todo.append(DayPlan(verdict, prepared, dataset, schema, pilot, empty))


def _like_other_days(plan: Plan, schema: pa.Schema, due: set[dt.date | None]) -> pa.Schema:
    """Version 0.1 wrote INT96 times without a zone, and some readers refuse a table whose days differ in that."""
    instants = [field.name for field in schema if INSTANT in (field.metadata or {})]
    others = [day for day in plan.store.days() if date_of(day) not in due] if instants else []
    written = pa.schema([])
    with suppress(RunFailed):
        if manifest := others and plan.store.manifest(others[-1]):
            file = manifest.tables["explanations"][0]
            written = read_part(plan.store, manifest, "explanations", file, lambda parquet: parquet.schema_arrow)
    zoneless = {field.name for field in written if field.type == pa.timestamp("us")}
    names = [name for name in instants if plan.job.input.keep.get(name, name) in zoneless]
    warning = (
        f"published days hold {listed(names)} without a time zone, so new days do too, and Spark will not join on it. "
        "To mend that, redo every day with `run --force`."
    )
    if names and warning not in plan.warnings:
        plan.warnings.append(warning)
    return pa.schema([field.remove_metadata() if field.name in names else field for field in schema])


def _thawed(plan: Plan, recipe: Recipe) -> Prepared:
    known = (day.prepared for day in plan.todo if day.verdict.recipe == recipe)
    return next(known, None) or thaw(recipe, plan.store.frozen)


def open_store(job: Job) -> Store:
    """Refuses an output folder in which publishing would destroy something that is not ours."""
    root = locate(job.output.path)
    sources = [job.input.path, *([job.fill.background.path] if job.fill.background else [])]
    for source in map(locate, sources):
        if source.contains(root) or any((root / table).contains(source) for table in (*TABLES, "state")):
            raise JobRefused(f"output.path {root} overlaps the data in {source}. Choose a folder outside it.")
    if root.info():
        raise JobRefused(f"output.path {root} is a file. Name a folder.")
    store = Store(root)
    days = store.days()
    if not days and (foreign := [table for table in TABLES if (root / table).files()]):
        raise JobRefused(f"{root / foreign[0]} holds files that shapjobs has no record of. Move them away first.")
    if others := {day and day.partition("=")[0] for day in days} - {job.input.date_column}:
        raise JobRefused(f"{root} was written with input.date_column: {others.pop() or 'unset'}. Name another folder.")
    return store


def expected_workers(job: Job) -> int:
    cluster = job.cluster
    if cluster.adapt:
        return cluster.adapt.maximum
    return cluster.workers or (REMOTE_WORKERS if cluster.address else usable_cores())


def input_schema(work: Work) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(work.input_schema)))


def _work(day: DayPlan, rows: int) -> Work:
    now, prepared = dt.datetime.now(dt.UTC), day.prepared
    return Work(
        run_id=f"{now:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}",
        day=day_of(prepared.recipe.job.input.date_column, day.verdict.date),
        generation=day.verdict.generation + 1,
        started_at=now,
        recipe=prepared.recipe,
        fits_id=prepared.fits_id,
        versions=prepared.versions,
        input_root=str(day.dataset.root),
        input_id=input_id(day.verdict.files),
        input_schema=base64.b64encode(day.schema.serialize()).decode(),
        files=day.dataset.files,
        shards=cut_shards(day.dataset.files, rows),
    )
