"""The first stage: validate everything and decide what to do. Nothing is written."""

import base64
import datetime as dt
import uuid
from contextlib import suppress
from dataclasses import astuple, dataclass, replace

import pyarrow as pa

from shapjobs.common.columns import INSTANT
from shapjobs.common.log import Log
from shapjobs.common.stopwatch import Stopwatch
from shapjobs.config.job import Job
from shapjobs.errors import JobRefused, NotReady, RunFailed, ShapjobsError, listed, storage_faults
from shapjobs.filesystem.locate import locate
from shapjobs.pipeline.batch import BatchResult, Rebuilder, empty_batch, refuse_clashing_names
from shapjobs.pipeline.due import NOT_ARRIVED, Need, Request, find_needs
from shapjobs.pipeline.pilot import Pilot, check_first_rows, price_of_copying, run_pilot, shard_rows
from shapjobs.pipeline.prepare import Prepared, thaw
from shapjobs.pipeline.resources import Demand, Resources, allocate
from shapjobs.pipeline.result import State
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import Dataset, open_dataset
from shapjobs.sources.parquet import ParquetSource
from shapjobs.sources.registry import open_input
from shapjobs.sources.shards import cut_shards
from shapjobs.sources.versions import input_id
from shapjobs.store.layout import Store
from shapjobs.store.outbox import unannounced
from shapjobs.store.published import read_part
from shapjobs.store.records import Work
from shapjobs.tables.registry import TABLES


@dataclass(frozen=True)
class PartitionPlan:
    need: Need
    prepared: Prepared
    dataset: Dataset  # the input or, for a rebuild, the published explanations
    schema: pa.Schema
    pilot: Pilot
    empty: BatchResult

    @property
    def seconds(self) -> float:
        return self.dataset.rows * self.pilot.seconds_per_row

    @property
    def demand(self) -> Demand:
        if self.need.rebuilds:
            return Demand(self.seconds)
        merged = sum(table.memory(self.pilot.sample, self.dataset.rows) for table in self.prepared.tables)
        return Demand.of(self.prepared.explainer, self.dataset.rows, self.seconds, merged)


@dataclass(frozen=True)
class Plan:
    name: str
    source: Source
    store: Store
    request: Request
    prepared: Prepared  # today's job
    resources: Resources
    todo: list[PartitionPlan]
    idle: list[Need]
    refused: list[tuple[Need, ShapjobsError]]  # these do not stop the others
    warnings: list[str]

    def works(self) -> list[Work]:
        """What to freeze for each partition that is to do."""
        total, fixed = sum(each.dataset.rows for each in self.todo), self.resources.cluster.shard_rows
        sizes = (fixed or shard_rows(each.pilot, each.dataset, total, self.resources.workers) for each in self.todo)
        return [_work(self.name, each, rows) for each, rows in zip(self.todo, sizes, strict=True)]


@storage_faults(NotReady)
def plan_job(job: Job, request: Request) -> Plan:
    source, store = open_input(job.input), open_store(job)
    prepared, needs = find_needs(job, source, store, request)
    planner = _Planner(source, store, prepared, [need for need in needs if need.due])
    for need in needs:
        planner.add(need)
    if planner.refused and not planner.todo and not unannounced(store):
        raise planner.refused[0][1]
    resources = allocate(job.cluster, [each.demand for each in planner.todo])
    for each in planner.todo:
        Log(job.name, each.need.partition).info(f"{each.need.state}: {each.need.reason}; {each.dataset.rows:,} rows")
    warnings = list(dict.fromkeys([*prepared.model.warnings, *planner.warnings]))
    return Plan(
        job.name, source, store, request, prepared, resources, planner.todo, planner.idle, planner.refused, warnings
    )


class _Planner:
    """Partitions that are alike share their model and their pilot."""

    def __init__(self, source: Source, store: Store, prepared: Prepared, due: list[Need]) -> None:
        self._source, self._store, self._prepared = source, store, prepared
        self._due = {need.partition for need in due}
        self.todo: list[PartitionPlan] = []
        self.idle: list[Need] = []
        self.refused: list[tuple[Need, ShapjobsError]] = []
        self.warnings: list[str] = []
        if any(need.own_recipe is None and not need.rebuilds for need in due):
            _ = prepared.explainer  # a fault here belongs to the job, and not to a day

    def add(self, need: Need) -> None:
        try:
            if need.state == State.FAILED:
                raise RunFailed(need.reason)
            if not need.due:
                self.idle.append(need)
            elif need.rebuilds:
                self.todo.append(self._rebuild(need))
            elif (dataset := open_dataset(self._source, need.files)).rows or not need.partition.date:
                self.todo.append(self._explain(need, dataset))
            else:
                state = State.KEPT if need.manifest else State.NO_INPUT
                self.idle.append(replace(need, state=state, reason=f"{NOT_ARRIVED}: its files have no rows"))
        except ShapjobsError as error:
            self.refused.append((need, error))

    def _explain(self, need: Need, dataset: Dataset) -> PartitionPlan:
        prepared = self._prepared
        if need.own_recipe:
            known = (each.prepared for each in self.todo if each.need.own_recipe == need.own_recipe)
            prepared = next(known, None) or thaw(need.own_recipe, self._store.frozen)
        schema = self._like_other_days(dataset.schema(prepared.column_uses()), prepared.input.keep)
        measured = (each for each in self.todo if each.prepared is prepared and each.pilot.rows)
        if alike := next((each for each in measured if each.schema.equals(schema, check_metadata=True)), None):
            return replace(alike, need=need, dataset=dataset)
        empty = empty_batch(prepared, schema)
        pilot = run_pilot(prepared, dataset, check_first_rows(prepared, dataset, schema))
        return PartitionPlan(need, prepared, dataset, schema, pilot, empty)

    def _rebuild(self, need: Need) -> PartitionPlan:
        rebuilder = Rebuilder(self._prepared.recipe, need.rebuilds)
        dataset = open_dataset(ParquetSource(self._store.table("explanations", need.partition)))
        schema = dataset.schema(dict.fromkeys(rebuilder.columns, "its tables are rebuilt from"))
        empty = rebuilder(schema.empty_table(), Stopwatch())
        refuse_clashing_names(empty, need.partition.column)
        to_read = dataset if rebuilder.tables else replace(dataset, files=(), schemas=())
        return PartitionPlan(need, self._prepared, to_read, schema, price_of_copying(self._prepared.recipe), empty)

    def _like_other_days(self, schema: pa.Schema, renamed: dict[str, str]) -> pa.Schema:
        """Version 0.1 wrote INT96 times without a zone, and some readers refuse a table whose days differ in that."""
        instants = [field.name for field in schema if INSTANT in (field.metadata or {})]
        zoneless = self._zoneless_columns() if instants else set()
        if names := [name for name in instants if renamed.get(name, name) in zoneless]:
            self.warnings.append(
                f"published days hold {listed(names)} without a time zone, so new days do too, and Spark will not "
                "join on it. To mend that, redo every day with `run --force`."
            )
        return pa.schema([field.remove_metadata() if field.name in names else field for field in schema])

    def _zoneless_columns(self) -> set[str]:
        """Of the newest partition that stays as it is."""
        others = [partition for partition in self._store.partitions() if partition not in self._due]
        with suppress(RunFailed):
            if others and (manifest := self._store.manifest(others[-1])):
                file = manifest.tables["explanations"][0]
                written = read_part(self._store, manifest, "explanations", file, lambda parquet: parquet.schema_arrow)
                return {field.name for field in written if field.type == pa.timestamp("us")}
        return set()


def open_store(job: Job) -> Store:
    """Refuses an output folder in which publishing would destroy something that is not ours."""
    root, tables = locate(job.output.path), [table.name for table in TABLES]
    sources = [job.input.path, *([job.fill.background.path] if job.fill.background else [])]
    for source in map(locate, sources):
        if source.contains(root) or any((root / table).contains(source) for table in (*tables, "state")):
            raise JobRefused(f"output.path {root} overlaps the data in {source}. Choose a folder outside it.")
    if root.info():
        raise JobRefused(f"output.path {root} is a file. Name a folder.")
    store = Store(root)
    partitions = store.partitions()
    if not partitions and (foreign := [table for table in tables if (root / table).files()]):
        raise JobRefused(f"{root / foreign[0]} holds files that shapjobs has no record of. Move them away first.")
    if others := {partition.column for partition in partitions} - {job.input.date_column}:
        raise JobRefused(f"{root} was written with input.date_column: {others.pop() or 'unset'}. Name another folder.")
    return store


def _work(job: str, plan: PartitionPlan, rows: int) -> Work:
    now, need, prepared = dt.datetime.now(dt.UTC), plan.need, plan.prepared
    return Work(
        job=job,
        run_id=f"{now:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}",
        partition=need.partition,
        generation=need.generation + 1,
        started_at=now,
        recipe=prepared.recipe,
        fits_id=None if need.rebuilds else prepared.fits_id,
        versions=prepared.versions,
        rebuilds=need.rebuilds,
        input_format=plan.dataset.source.name,
        input_root=str(plan.dataset.root),
        input_id=input_id(need.files),
        input_schema=base64.b64encode(plan.schema.serialize()).decode(),
        files=[astuple(file) for file in plan.dataset.files],
        shards=[[astuple(piece) for piece in shard] for shard in cut_shards(plan.dataset.files, rows)],
    )
