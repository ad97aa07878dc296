"""Validates a job and its input, and decides what a run is to do. Nothing is written."""

import base64
import datetime as dt
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from shapjobs.common.log import Log
from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import JobRefused, NotReady, ShapjobsError, listed, storage_faults
from shapjobs.output.recipes.prepare import Prepared, load_recipe
from shapjobs.output.sinks.mirror import Mirror
from shapjobs.output.store.erasures import Erased, Erasures, unfinished
from shapjobs.output.store.layout import Store
from shapjobs.output.store.outbox import unacknowledged
from shapjobs.output.store.records import InputNote, Recipe, Work, new_run_id
from shapjobs.output.tables.day import Day
from shapjobs.pipeline.batches.batch import refuse_clashing_names
from shapjobs.pipeline.batches.model_set import ModelSet, Sketch, Spool, count_to_hold
from shapjobs.pipeline.batches.rebuild import Rebuilder
from shapjobs.pipeline.output import open_mirror, open_store
from shapjobs.pipeline.plan.due import Findings, plan_days
from shapjobs.pipeline.plan.model_cache import DatedModels
from shapjobs.pipeline.plan.orders import Cut, ExplainOrder, RebuildOrder, WorkOrder
from shapjobs.pipeline.plan.pilot import Pilot, check_first_rows, run_pilot
from shapjobs.pipeline.plan.projection import SHARD_SECONDS, StorageCosts, best_shard_count
from shapjobs.pipeline.plan.refusals import PublishedReasons, refuse_two_day_rules, refuse_unseen_change
from shapjobs.pipeline.plan.resources import Resources, allocate
from shapjobs.pipeline.request import DayPlan, Request
from shapjobs.pipeline.result import State
from shapjobs.sources.dataset import Dataset, InputFile
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.formats.parquet import ParquetSource
from shapjobs.sources.input import Input, input_if_any, open_input
from shapjobs.sources.registry import source_notes


@dataclass(frozen=True)
class Plan:
    """Holds all that a run is to do, and all that it has opened in order to find that out."""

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
    todo: list[WorkOrder]  # in the order in which they are published
    to_empty: list[DayPlan]  # published days whose rows have all left the input
    idle: list[DayPlan]  # the days that need no work
    refused: list[tuple[DayPlan, ShapjobsError]]  # days that failed in planning, which do not stop the others
    unfinished: set[Partition]  # the days whose latest commit has still to be finished
    warnings: list[str]

    @property
    def name(self) -> str:
        return self.job.name

    @property
    def to_explain(self) -> list[ExplainOrder]:
        return [order for order in self.todo if isinstance(order, ExplainOrder)]

    @cached_property
    def work_seconds(self) -> float:
        return sum(order.seconds for order in self.todo)

    def cut_for(self, workers: int) -> Cut:
        """Return the shard size with which this many workers finish soonest."""
        shards = best_shard_count(self.work_seconds, workers, StorageCosts.of(self.store.root))
        return Cut(workers, self.work_seconds / shards or SHARD_SECONDS[0], self.job.cluster.shard_rows)

    def work_for(self, order: WorkOrder) -> Work:
        """Return the record of an order that is frozen for the workers. `DayRun.begin` adds its shards later."""
        now = dt.datetime.now(dt.UTC)
        source = order.dataset.source
        return Work(
            job=self.name,
            run_id=new_run_id(now),
            partition=order.day.partition,
            generation=order.day.generation + 1,
            started_at=now,
            recipes=order.recipes,
            **order.for_workers(),
            input_root=str(source.root),
            input_notes=source_notes(source, [file.name for file in order.dataset.files]),
            input_snapshot=source.snapshot,
            rows_without_day=self.input.rows_without_day,
            erasures=list(self.erasures.lists),
            input_id=input_id(order.day.files),
            input_schema=base64.b64encode(order.schema.serialize()).decode(),
            files=[tuple(vars(file).values()) for file in order.dataset.files],
            shards=[],
        )


@storage_faults(NotReady)
def plan_job(job: Job, request: Request, try_job: bool = False) -> Plan:
    """Plan a run. With `try_job`, today's job is tried on the newest rows even if no day is due for it."""
    rows = input_if_any(job.input) if request.only_reasons else open_input(job.input)
    try:
        try:
            return _plan(job, rows, request, try_job)
        finally:
            rows.source.raise_fault()  # a fault of the whole source fails the run, not just the day that met it
    except BaseException:
        rows.source.release()
        raise


def _plan(job: Job, rows: Input, request: Request, try_job: bool) -> Plan:
    store = open_store(job, rows.root)
    mirror = open_mirror(job, rows.root, store)
    findings = plan_days(job, rows, store, request)
    days = findings.days
    erasures = Erasures.load(store)
    prepared = (
        _newest_published(store, days) if request.only_reasons else _check_job(job, rows, store, findings, try_job)
    )
    scheduled = None if request.first else request.span(bool(rows.date_column), job.schedule)
    planner = _Planner(rows, store, findings.models, erasures, [day for day in days if day.due])
    planner.add_all(days)
    has_chores = findings.unfinished or mirror or job.output.keep_days or job.output.keep_replaced_days is not None
    if planner.refused and not (
        planner.todo or planner.to_empty or has_chores or unfinished(store) or unacknowledged(store)
    ):
        raise planner.first_refusal()
    if try_job and not any(due.day.takes_todays_job for due in planner.todo):
        allocate(job.cluster, [planner.trial().demand])
    resources = allocate(job.cluster, [due.demand for due in planner.todo])
    for due in planner.todo:
        Log(job.name, due.day.partition).info(f"{due.day.state}: {due.day.reason}; {due.dataset.rows:,} rows")
    return Plan(
        job=job,
        input=rows,
        store=store,
        mirror=mirror,
        request=request,
        erasures=erasures,
        note=findings.note,
        scheduled_day=scheduled[1] if scheduled else None,
        prepared=prepared,
        resources=resources,
        # Days that lose rows go first, so that a kill cannot leave a moved row published twice. Days of equal growth
        # stay in date order, for their baselines.
        todo=sorted(planner.todo, key=lambda order: order.growth),
        to_empty=planner.to_empty,
        idle=planner.idle,
        refused=planner.refused,
        unfinished=findings.unfinished,
        warnings=[*rows.warnings, *_unusable_version_warnings(planner.todo)],
    )


def _check_job(job: Job, rows: Input, store: Store, findings: Findings, try_job: bool) -> Prepared:
    """Refuse a job that does not fit the published days, and return its model for the newest rows."""
    if try_job or job.input.date_from or any(day.due for day in findings.days):
        refuse_two_day_rules(job, rows, store, findings.days)
    refuse_unseen_change(findings.models.newest_cache, store, findings.days)
    if try_job:
        PublishedReasons(findings.models, store).check_next_night()
    return findings.models.newest_cache.newest_models.first


def _unusable_version_warnings(orders: list[WorkOrder]) -> list[str]:
    model_sets = (order.model_set for order in orders if isinstance(order, ExplainOrder))
    causes = {version: cause for model_set in model_sets for version, cause in model_set.unusable.items()}
    return [
        f"the rows of the model version(s) {listed(causes)} are rejected, since a model cannot be used: {cause}"
        for cause in list(causes.values())[:1]
    ]


def _newest_published(store: Store, days: list[DayPlan]) -> Prepared:
    """Load the frozen model of the newest of these days that has published rows."""
    published = [day.published for day in days if day.published and not day.published.expired]
    if not published:
        raise JobRefused(f"{store.root}: no rows are published for these days, so they have no reasons to redo.")
    return load_recipe(published[-1].recipe, store.frozen)


class _Planner:
    """Turns each day that is due into a work order. Days that are alike share their models and their pilots."""

    def __init__(self, rows: Input, store: Store, models: DatedModels, erasures: Erasures, due: list[DayPlan]) -> None:
        self._input = rows
        self._store = store
        self._models = models
        self._erasures = erasures
        self._reasons = PublishedReasons(models, store)
        self._frozen: dict[str, Sketch] = {}  # by the recipe's JSON
        self._pilots: list[tuple[Prepared, pa.Schema, Pilot]] = []
        self.todo: list[WorkOrder] = []
        self.to_empty: list[DayPlan] = []
        self.idle: list[DayPlan] = []
        self.refused: list[tuple[DayPlan, ShapjobsError]] = []
        if any(day.takes_todays_job for day in due):
            # A fault here belongs to the job, and not to a day.
            models.newest_cache.newest_models.first.explainer.prepare()

    def add_all(self, days: list[DayPlan]) -> None:
        """Sort the days into `todo`, `to_empty`, `idle` and `refused`. Their footers are first read in parallel."""
        self._input.root.map(self._read_footers, [day for day in days if day.due and day.files and not day.rebuilds])
        for day in days:
            self._add(day)

    def _read_footers(self, day: DayPlan) -> None:
        with suppress(ShapjobsError):  # `_add` meets the error again, and records it
            self._input.row_count(day.files)

    def _add(self, day: DayPlan) -> None:
        try:
            if day.error and day.state == State.FAILED:
                raise day.error
            if not day.due:
                self.idle.append(day)
            elif day.to_empty:
                self.to_empty.append(day)
            elif day.rebuilds:
                self.todo.append(self._rebuild_order(day))
            elif self._input.row_count(day.files) or not day.partition.date:
                self.todo.append(self._explain_order(day, self._input.dataset(day.files)))
            else:  # a day that has arrived without rows takes its tables' columns from one that has some
                example_order = self._explain_order(day, self._models.on(day.partition).example)
                self.todo.append(replace(example_order, dataset=replace(example_order.dataset, files=(), schemas=())))
        except ShapjobsError as error:
            self.refused.append((day, error))

    def first_refusal(self) -> ShapjobsError:
        """Return the first refused day's error. If `decide` failed the day, the message starts with its date."""
        day, error = self.refused[0]
        if day.state != State.FAILED or not day.partition.date:
            return error
        alike = sum(str(other) == str(error) for _, other in self.refused[1:])
        return type(error)(f"{day.partition.date}{f' and {alike} more' if alike else ''}: {error}")

    def trial(self) -> ExplainOrder:
        """Return an order for today's job on the newest rows, which is only tried and never carried out."""
        today = self._models.newest_cache
        return self._make_explain_order(
            DayPlan(Partition(), State.MISSING, ""), today.newest_models, today.example, Erased()
        )

    def _explain_order(self, day: DayPlan, dataset: Dataset) -> ExplainOrder:
        if day.own_recipes:
            model_set = self._own_models(day.own_recipes, day.published.unusable if day.published else {})
        else:
            model_set = self._models.on(day.partition).for_rows(dataset)
            self._reasons.check(day.partition, model_set.recipes)
        return self._make_explain_order(day, model_set, dataset, self._erasures.on(day.partition))

    def _make_explain_order(self, day: DayPlan, model_set: ModelSet, dataset: Dataset, erased: Erased) -> ExplainOrder:
        schema = dataset.schema(model_set.column_uses() | dict.fromkeys(erased.columns, "has keys that are forgotten"))
        alike = (order for order in self.todo if isinstance(order, ExplainOrder) and order.recipes == model_set.recipes)
        empty = next((order.empty for order in alike if order.schema.equals(schema, check_metadata=True)), None)
        return ExplainOrder(
            day=day,
            recipes=model_set.recipes,
            dataset=dataset,
            schema=schema,
            empty=empty or model_set.explain_no_rows(schema),
            model_set=model_set,
            pilots=[self._pilot(model, dataset, schema) for model in model_set.held],
            erased=erased,
            digests_rows=self._input.judged_by_rows,
        )

    def _own_models(self, recipes: list[Recipe], unusable: dict[str, str]) -> ModelSet:
        """Load a day's frozen models."""
        sketches = []
        for index, recipe in enumerate(recipes):
            key, to_hold = recipe.model_dump_json(), index < count_to_hold(len(recipes))
            if key not in self._frozen or (to_hold and not self._frozen[key].held):
                self._frozen[key] = Sketch.of(load_recipe(recipe, self._store.frozen), None if to_hold else Spool())
            sketches.append(self._frozen[key])
        return ModelSet(sketches, unusable)

    def _pilot(self, prepared: Prepared, dataset: Dataset, schema: pa.Schema) -> Pilot:
        """Run a pilot, or reuse an earlier one of the same model and schema."""
        for other, other_schema, pilot in self._pilots:
            if other is prepared and other_schema.equals(schema, check_metadata=True):
                return pilot
        pilot = run_pilot(prepared, dataset, check_first_rows(prepared, dataset, schema))
        if pilot.rows:
            self._pilots.append((prepared, schema, pilot))
        return pilot

    def _rebuild_order(self, day: DayPlan) -> RebuildOrder:
        assert day.published is not None
        recipes = day.own_recipes
        if recipes is None:
            recipes = self._models.on(day.partition).like(day.published.recipes, day.files).recipes
        published = Day(self._store, self._store.manifest_of(day.published))
        rebuilder = Rebuilder(published, recipes, day.rebuilds)
        empty = rebuilder.of_no_rows()
        refuse_clashing_names(empty.rows, day.partition.column)
        parts = published.parts if rebuilder.has_work else []
        files = tuple(InputFile(file.name, file.size, file.sha256, (file.rows,)) for file in parts)
        dataset = Dataset(ParquetSource(self._store.table("explanations", day.partition)), files, ())
        return RebuildOrder(day, recipes, dataset, pa.schema([]), [empty], day.rebuilds)
