"""The first stage: validate everything and decide what to do. Nothing is written."""

import base64
import datetime as dt
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from shapjobs.common.columns import INSTANT
from shapjobs.common.log import Log
from shapjobs.common.partition import Partition
from shapjobs.common.stopwatch import Stopwatch
from shapjobs.config.job import Job
from shapjobs.errors import NotReady, RunFailed, ShapjobsError, listed, storage_faults
from shapjobs.pipeline.batch import BatchResult, Rebuilder, empty_batch, refuse_clashing_names
from shapjobs.pipeline.due import find_needs, refuse_two_day_rules, refuse_unseen_change
from shapjobs.pipeline.lineup import Lineup, Models
from shapjobs.pipeline.output import open_mirror, open_store
from shapjobs.pipeline.pilot import Pilot, check_first_rows, price_of_copying, run_pilot, shard_rows
from shapjobs.pipeline.prepare import Prepared, thaw
from shapjobs.pipeline.request import NOT_ARRIVED, Need, Request
from shapjobs.pipeline.resources import Demand, Resources, allocate
from shapjobs.pipeline.result import State
from shapjobs.sources.dataset import Dataset, open_dataset
from shapjobs.sources.input import Input
from shapjobs.sources.parquet import ParquetSource
from shapjobs.sources.registry import source_notes
from shapjobs.sources.shards import cut_shards
from shapjobs.sources.versions import input_id
from shapjobs.store.erasures import Erased, Erasures, unfinished
from shapjobs.store.layout import Store
from shapjobs.store.mirror import Mirror
from shapjobs.store.outbox import unannounced
from shapjobs.store.published import read_part
from shapjobs.store.records import InputNote, Recipe, Work, new_run_id


@dataclass(frozen=True)
class PartitionPlan:
    need: Need
    lineup: Lineup
    dataset: Dataset  # the input or, for a rebuild, the published explanations
    schema: pa.Schema
    pilots: list[Pilot]  # one for each model
    empty: BatchResult
    erased: Erased  # the keys to leave out

    @property
    def pilot(self) -> Pilot:
        return max(self.pilots, key=lambda pilot: pilot.seconds_per_row)

    @property
    def seconds(self) -> float:
        return self.dataset.rows * self.pilot.seconds_per_row

    @property
    def demand(self) -> Demand:
        if self.need.rebuilds:
            return Demand(self.seconds)
        members, rows = list(self.lineup.members.values()), self.dataset.rows
        merged = sum(table.memory(self.pilots[0].sample, rows) for each in members for table in each.tables)
        return Demand.of([each.explainer for each in members], rows, self.seconds, merged)


@dataclass(frozen=True)
class Plan:
    job: Job
    input: Input
    store: Store
    mirror: Mirror | None
    request: Request
    erasures: Erasures
    note: InputNote | None
    scheduled_day: dt.date | None
    prepared: Prepared  # today's job, with the model of the newest rows
    resources: Resources
    todo: list[PartitionPlan]
    to_empty: list[Need]  # published days whose rows have all left the input
    idle: list[Need]
    refused: list[tuple[Need, ShapjobsError]]  # these do not stop the others
    warnings: list[str]

    @property
    def name(self) -> str:
        return self.job.name

    def works(self) -> list[Work]:
        """What to freeze for each partition that is to do."""
        total, fixed = sum(each.dataset.rows for each in self.todo), self.resources.cluster.shard_rows
        sizes = (fixed or shard_rows(each.pilot, each.dataset, total, self.resources.workers) for each in self.todo)
        return [_work(self, each, rows) for each, rows in zip(self.todo, sizes, strict=True)]


@storage_faults(NotReady)
def plan_job(job: Job, request: Request, try_job: bool = False) -> Plan:
    """With `try_job`, today's job is tried on the newest rows even if no day is due for it."""
    rows = Input(job.input)
    store, mirror = open_store(job, rows.root), open_mirror(job, rows.root)
    found = find_needs(job, rows, store, request)
    needs, today, erasures = found.needs, found.models.newest, Erasures.load(store)
    if try_job or job.input.date_from or any(need.due for need in needs):
        refuse_two_day_rules(job, rows, store, needs)
    refuse_unseen_change(today, store, needs)
    scheduled = None if request.first else request.span(bool(rows.date_column), job.schedule)
    planner = _Planner(rows, store, found.models, erasures, [need for need in needs if need.due])
    for need in needs:
        planner.add(need)
    planner.hold_back()
    has_chores = mirror or job.output.keep_days or job.output.keep_replaced_days is not None
    if planner.refused and not (
        planner.todo or planner.to_empty or has_chores or unfinished(store) or unannounced(store)
    ):
        raise planner.first_refusal()
    if try_job and not any(each.need.takes_todays_job for each in planner.todo):
        allocate(job.cluster, [planner.trial().demand])
    resources = allocate(job.cluster, [each.demand for each in planner.todo])
    for each in planner.todo:
        Log(job.name, each.need.partition).info(f"{each.need.state}: {each.need.reason}; {each.dataset.rows:,} rows")
    return Plan(
        job=job,
        input=rows,
        store=store,
        mirror=mirror,
        request=request,
        erasures=erasures,
        note=found.note,
        scheduled_day=scheduled[1] if scheduled else None,
        prepared=today.newest.lead,
        resources=resources,
        todo=planner.todo,
        to_empty=planner.to_empty,
        idle=planner.idle,
        refused=planner.refused,
        warnings=list(dict.fromkeys([*rows.warnings, *planner.warnings])),
    )


class _Planner:
    """Partitions that are alike share their models and their pilots."""

    def __init__(self, rows: Input, store: Store, models: Models, erasures: Erasures, due: list[Need]) -> None:
        self._input, self._store, self._models, self._erasures = rows, store, models, erasures
        self._due = {need.partition for need in due}
        self._thawed: list[Prepared] = []
        self._pilots: list[tuple[Prepared, pa.Schema, Pilot]] = []
        self.todo: list[PartitionPlan] = []
        self.to_empty: list[Need] = []
        self.idle: list[Need] = []
        self.refused: list[tuple[Need, ShapjobsError]] = []
        self.warnings: list[str] = []
        if any(need.takes_todays_job for need in due):
            _ = models.newest.newest.lead.explainer  # a fault here belongs to the job, and not to a day

    def add(self, need: Need) -> None:
        try:
            if need.state == State.FAILED:
                raise RunFailed(need.reason)
            if not need.due:
                self.idle.append(need)
            elif need.rebuilds:
                self.todo.append(self._rebuild(need))
            elif need.files and ((dataset := self._input.dataset(need.files)).rows or not need.partition.date):
                self.todo.append(self._explain(need, dataset))
            elif need.manifest:
                self.to_empty.append(need)
            elif need.partition in self._input.finished:
                like = self._explain(replace(need, own_recipe=None), self._models.on(need.partition).example)
                self.todo.append(replace(like, dataset=replace(like.dataset, files=(), schemas=())))
            else:
                self.idle.append(replace(need, state=State.NO_INPUT, reason=f"{NOT_ARRIVED}: its files have no rows"))
        except ShapjobsError as error:
            self.refused.append((need, error))

    def hold_back(self) -> None:
        """Rows are not explained for a day that could not publish them."""
        refused = {need.partition for need, _ in self.refused}
        for each in [each for each in self.todo if each.need.waits_for & refused]:
            self.todo = [other for other in self.todo if other is not each]
            self.refused.append((each.need, held_back(each.need, refused)))

    def first_refusal(self) -> ShapjobsError:
        need, error = self.refused[0]
        return (
            type(error)(f"{need.partition.date}: {error}")
            if need.state == State.FAILED and need.partition.date
            else error
        )

    def trial(self) -> PartitionPlan:
        """Of today's job, on the newest rows."""
        today = self._models.newest
        return self._plan(Need(Partition(), State.MISSING, ""), today.newest, today.example, Erased())

    def _explain(self, need: Need, dataset: Dataset) -> PartitionPlan:
        lineup = self._own_lineup(need) or self._models.on(need.partition).for_rows(dataset)
        return self._plan(need, lineup, dataset, self._erasures.on(need.partition))

    def _own_lineup(self, need: Need) -> Lineup | None:
        return Lineup.of(map(self._thaw, need.own_recipe.members.values())) if need.own_recipe else None

    def _plan(self, need: Need, lineup: Lineup, dataset: Dataset, erased: Erased) -> PartitionPlan:
        uses = lineup.column_uses() | dict.fromkeys(erased.columns, "has keys that are forgotten")
        schema = self._like_other_days(dataset.schema(uses), lineup.lead.input.keep)
        alike = (each for each in self.todo if not each.need.rebuilds and each.lineup.recipe == lineup.recipe)
        empty = next((each.empty for each in alike if each.schema.equals(schema, check_metadata=True)), None)
        empty = empty or empty_batch(lineup, schema)
        pilots = [self._pilot(member, dataset, schema) for member in lineup.members.values()]
        return PartitionPlan(need, lineup, dataset, schema, pilots, empty, erased)

    def _thaw(self, recipe: Recipe) -> Prepared:
        if not (known := [each for each in self._thawed if each.recipe == recipe]):
            self._thawed += (known := [thaw(recipe, self._store.frozen)])
        return known[0]

    def _pilot(self, prepared: Prepared, dataset: Dataset, schema: pa.Schema) -> Pilot:
        for other, other_schema, pilot in self._pilots:
            if other is prepared and other_schema.equals(schema, check_metadata=True):
                return pilot
        pilot = run_pilot(prepared, dataset, check_first_rows(prepared, dataset, schema))
        if pilot.rows:
            self._pilots.append((prepared, schema, pilot))
        return pilot

    def _rebuild(self, need: Need) -> PartitionPlan:
        assert need.manifest is not None
        lineup = self._own_lineup(need) or self._models.on(need.partition).like(need.manifest.recipe, need.files)
        rebuilder = Rebuilder(lineup.recipe, need.rebuilds)
        dataset = open_dataset(ParquetSource(self._store.table("explanations", need.partition)))
        schema = dataset.schema(dict.fromkeys(rebuilder.columns, "its tables are rebuilt from"))
        empty = rebuilder(schema.empty_table(), Stopwatch())
        refuse_clashing_names(empty, need.partition.column)
        to_read = dataset if rebuilder.tables else replace(dataset, files=(), schemas=())
        return PartitionPlan(need, lineup, to_read, schema, [price_of_copying(lineup.recipe)], empty, Erased())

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
            if others and (manifest := self._store.manifest(others[-1])) and not manifest.expired:
                file = manifest.tables["explanations"][0]
                written = read_part(self._store, manifest, "explanations", file, lambda parquet: parquet.schema_arrow)
                return {field.name for field in written if field.type == pa.timestamp("us")}
        return set()


def held_back(need: Need, failed: Collection[Partition]) -> RunFailed:
    giver = min(need.waits_for.intersection(failed))
    return RunFailed(f"it has rows that {giver.date} still holds, so it waits for that day.")


def _work(whole: Plan, plan: PartitionPlan, rows: int) -> Work:
    now, need, members, source = dt.datetime.now(dt.UTC), plan.need, plan.lineup.members, plan.dataset.source
    return Work(
        job=whole.name,
        run_id=new_run_id(now),
        partition=need.partition,
        generation=need.generation + 1,
        started_at=now,
        recipe=plan.lineup.recipe,
        fits_ids={} if need.rebuilds else {version: each.fits_id for version, each in members.items()},
        versions={name: number for each in members.values() for name, number in each.versions.items()},
        rebuilds=need.rebuilds,
        input_root=str(source.root),
        input_notes=source_notes(source, [file.name for file in plan.dataset.files]),
        input_snapshot=source.snapshot,
        rows_without_day=whole.input.rows_without_day,
        digests_rows=whole.input.judged_by_rows and not need.rebuilds,
        erasures=list(whole.erasures.lists),
        input_id=input_id(need.files),
        input_schema=base64.b64encode(plan.schema.serialize()).decode(),
        files=[tuple(vars(file).values()) for file in plan.dataset.files],
        shards=[
            [(piece.file, piece.start, piece.stop) for piece in shard] for shard in cut_shards(plan.dataset.files, rows)
        ],
    )
