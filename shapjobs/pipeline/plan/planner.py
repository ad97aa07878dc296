"""The first stage: validate everything and decide what to do. Nothing is written."""

import base64
import datetime as dt
from dataclasses import dataclass, replace

import pyarrow as pa

from shapjobs.common.log import Log
from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import JobRefused, NotReady, ShapjobsError, storage_faults
from shapjobs.pipeline.output import open_mirror, open_store
from shapjobs.pipeline.plan.due import Findings, find_statuses
from shapjobs.pipeline.plan.model_cache import DatedModels
from shapjobs.pipeline.plan.pilot import Pilot, check_first_rows, run_pilot
from shapjobs.pipeline.plan.refusals import PublishedReasons, refuse_two_day_rules, refuse_unseen_change
from shapjobs.pipeline.plan.resources import Resources, allocate
from shapjobs.pipeline.plan.tasks import ExplainTask, PartitionTask, RebuildTask
from shapjobs.pipeline.recipes.batch import refuse_clashing_names
from shapjobs.pipeline.recipes.model_set import ModelSet
from shapjobs.pipeline.recipes.prepare import Prepared, load_recipe
from shapjobs.pipeline.recipes.rebuild import Rebuilder
from shapjobs.pipeline.request import PartitionStatus, Request
from shapjobs.pipeline.result import State
from shapjobs.sinks.mirror import Mirror
from shapjobs.sources.dataset import Dataset, InputFile
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.formats.parquet import ParquetSource
from shapjobs.sources.input import Input
from shapjobs.sources.registry import source_notes
from shapjobs.sources.sql.input import input_if_any, open_input
from shapjobs.store.erasures import Erased, Erasures, unfinished
from shapjobs.store.layout import Store
from shapjobs.store.outbox import unacknowledged
from shapjobs.store.records import InputNote, Recipe, Work, new_run_id
from shapjobs.tables.day import Day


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
    todo: list[PartitionTask]
    to_empty: list[PartitionStatus]  # published days whose rows have all left the input
    idle: list[PartitionStatus]
    refused: list[tuple[PartitionStatus, ShapjobsError]]  # these do not stop the others
    warnings: list[str]

    @property
    def name(self) -> str:
        return self.job.name

    @property
    def to_explain(self) -> list[ExplainTask]:
        return [task for task in self.todo if isinstance(task, ExplainTask)]

    def works(self) -> list[Work]:
        """What to freeze for each partition that is to do."""
        total = sum(task.dataset.rows for task in self.todo)
        fixed = self.resources.cluster.shard_rows
        return [_work(self, task, fixed or task.shard_rows(total, self.resources.workers)) for task in self.todo]


@storage_faults(NotReady)
def plan_job(job: Job, request: Request, try_job: bool = False) -> Plan:
    """With `try_job`, today's job is tried on the newest rows even if no day is due for it."""
    rows = input_if_any(job.input) if request.only_reasons else open_input(job.input)
    try:
        try:
            return _plan(job, rows, request, try_job)
        finally:
            rows.source.raise_fault()  # it was no fault of the day that met it
    except BaseException:
        rows.source.release()
        raise


def _plan(job: Job, rows: Input, request: Request, try_job: bool) -> Plan:
    store = open_store(job, rows.root)
    mirror = open_mirror(job, rows.root)
    found = find_statuses(job, rows, store, request)
    statuses = found.statuses
    erasures = Erasures.load(store)
    prepared = (
        _newest_published(store, statuses) if request.only_reasons else _checked(job, rows, store, found, try_job)
    )
    scheduled = None if request.first else request.span(bool(rows.date_column), job.schedule)
    planner = _Planner(rows, store, found.models, erasures, [status for status in statuses if status.due])
    for status in statuses:
        planner.add(status)
    has_chores = mirror or job.output.keep_days or job.output.keep_replaced_days is not None
    if planner.refused and not (
        planner.todo or planner.to_empty or has_chores or unfinished(store) or unacknowledged(store)
    ):
        raise planner.first_refusal()
    if try_job and not any(each.status.takes_todays_job for each in planner.todo):
        allocate(job.cluster, [planner.trial().demand])
    resources = allocate(job.cluster, [each.demand for each in planner.todo])
    for each in planner.todo:
        Log(job.name, each.status.partition).info(
            f"{each.status.state}: {each.status.reason}; {each.dataset.rows:,} rows"
        )
    return Plan(
        job=job,
        input=rows,
        store=store,
        mirror=mirror,
        request=request,
        erasures=erasures,
        note=found.note,
        scheduled_day=scheduled[1] if scheduled else None,
        prepared=prepared,
        resources=resources,
        todo=planner.todo,
        to_empty=planner.to_empty,
        idle=planner.idle,
        refused=planner.refused,
        warnings=rows.warnings,
    )


def _checked(job: Job, rows: Input, store: Store, found: Findings, try_job: bool) -> Prepared:
    """Return the job's model for the newest rows, unless the job does not fit the days that are published."""
    if try_job or job.input.date_from or any(status.due for status in found.statuses):
        refuse_two_day_rules(job, rows, store, found.statuses)
    refuse_unseen_change(found.models.newest, store, found.statuses)
    if try_job:
        PublishedReasons(found.models, store).check_next_night()
    return found.models.newest.newest.first


def _newest_published(store: Store, statuses: list[PartitionStatus]) -> Prepared:
    manifests = [status.manifest for status in statuses if status.manifest and not status.manifest.expired]
    if not manifests:
        raise JobRefused(f"{store.root}: no rows are published for these days, so they have no reasons to redo.")
    return load_recipe(manifests[-1].recipe, store.frozen)


class _Planner:
    """Partitions that are alike share their models and their pilots."""

    def __init__(
        self, rows: Input, store: Store, models: DatedModels, erasures: Erasures, due: list[PartitionStatus]
    ) -> None:
        self._input = rows
        self._store = store
        self._models = models
        self._erasures = erasures
        self._reasons = PublishedReasons(models, store)
        self._loaded: list[Prepared] = []
        self._pilots: list[tuple[Prepared, pa.Schema, Pilot]] = []
        self.todo: list[PartitionTask] = []
        self.to_empty: list[PartitionStatus] = []
        self.idle: list[PartitionStatus] = []
        self.refused: list[tuple[PartitionStatus, ShapjobsError]] = []
        if any(status.takes_todays_job for status in due):
            models.newest.newest.first.explainer.prepare()  # a fault here belongs to the job, and not to a day

    def add(self, status: PartitionStatus) -> None:
        try:
            if status.error and status.state == State.FAILED:
                raise status.error
            if not status.due:
                self.idle.append(status)
            elif status.to_empty:
                self.to_empty.append(status)
            elif status.rebuilds:
                self.todo.append(self._rebuild(status))
            elif self._input.row_count(status.files) or not status.partition.date:
                self.todo.append(self._explain(status, self._input.dataset(status.files)))
            else:  # a day that has arrived without rows takes its tables' columns from one that has some
                like = self._explain(status, self._models.on(status.partition).example)
                self.todo.append(replace(like, dataset=replace(like.dataset, files=(), schemas=())))
        except ShapjobsError as error:
            self.refused.append((status, error))

    def first_refusal(self) -> ShapjobsError:
        status, error = self.refused[0]
        if status.state != State.FAILED or not status.partition.date:
            return error
        alike = sum(str(other) == str(error) for _, other in self.refused[1:])
        return type(error)(f"{status.partition.date}{f' and {alike} more' if alike else ''}: {error}")

    def trial(self) -> ExplainTask:
        """Of today's job, on the newest rows."""
        today = self._models.newest
        return self._task(PartitionStatus(Partition(), State.MISSING, ""), today.newest, today.example, Erased())

    def _explain(self, status: PartitionStatus, dataset: Dataset) -> ExplainTask:
        if status.own_recipes:
            model_set = ModelSet([self._load(recipe) for recipe in status.own_recipes])
        else:
            model_set = self._models.on(status.partition).for_rows(dataset)
            self._reasons.check(status.partition, model_set.recipes)
        return self._task(status, model_set, dataset, self._erasures.on(status.partition))

    def _task(self, status: PartitionStatus, model_set: ModelSet, dataset: Dataset, erased: Erased) -> ExplainTask:
        schema = dataset.schema(model_set.column_uses() | dict.fromkeys(erased.columns, "has keys that are forgotten"))
        alike = (each for each in self.todo if isinstance(each, ExplainTask) and each.recipes == model_set.recipes)
        empty = next((each.empty for each in alike if each.schema.equals(schema, check_metadata=True)), None)
        return ExplainTask(
            status=status,
            recipes=model_set.recipes,
            dataset=dataset,
            schema=schema,
            empty=empty or model_set.explain_no_rows(schema),
            model_set=model_set,
            pilots=[self._pilot(model, dataset, schema) for model in model_set.models],
            erased=erased,
            digests_rows=self._input.judged_by_rows,
        )

    def _load(self, recipe: Recipe) -> Prepared:
        known = next((each for each in self._loaded if each.recipe == recipe), None)
        if known is None:
            known = load_recipe(recipe, self._store.frozen)
            self._loaded.append(known)
        return known

    def _pilot(self, prepared: Prepared, dataset: Dataset, schema: pa.Schema) -> Pilot:
        for other, other_schema, pilot in self._pilots:
            if other is prepared and other_schema.equals(schema, check_metadata=True):
                return pilot
        pilot = run_pilot(prepared, dataset, check_first_rows(prepared, dataset, schema))
        if pilot.rows:
            self._pilots.append((prepared, schema, pilot))
        return pilot

    def _rebuild(self, status: PartitionStatus) -> RebuildTask:
        assert status.manifest is not None
        recipes = status.own_recipes
        if recipes is None:
            recipes = self._models.on(status.partition).like(status.manifest.recipes, status.files).recipes
        day = Day(self._store, status.manifest)
        rebuilder = Rebuilder(day, recipes, status.rebuilds)
        empty = rebuilder.of_no_rows()
        refuse_clashing_names(empty.rows, status.partition.column)
        parts = day.parts if rebuilder.has_work else []
        files = tuple(InputFile(file.name, file.size, file.sha256, (file.rows,)) for file in parts)
        dataset = Dataset(ParquetSource(self._store.table("explanations", status.partition)), files, ())
        return RebuildTask(status, recipes, dataset, pa.schema([]), [empty], status.rebuilds)


def _work(whole: Plan, plan: PartitionTask, rows: int) -> Work:
    now = dt.datetime.now(dt.UTC)
    status = plan.status
    source = plan.dataset.source
    return Work(
        job=whole.name,
        run_id=new_run_id(now),
        partition=status.partition,
        generation=status.generation + 1,
        started_at=now,
        recipes=plan.recipes,
        **plan.for_workers(),
        input_root=str(source.root),
        input_notes=source_notes(source, [file.name for file in plan.dataset.files]),
        input_snapshot=source.snapshot,
        rows_without_day=whole.input.rows_without_day,
        erasures=list(whole.erasures.lists),
        input_id=input_id(status.files),
        input_schema=base64.b64encode(plan.schema.serialize()).decode(),
        files=[tuple(vars(file).values()) for file in plan.dataset.files],
        shards=[[(piece.file, piece.start, piece.stop) for piece in shard] for shard in plan.shards(rows)],
    )
