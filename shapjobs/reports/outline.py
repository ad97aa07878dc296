"""Implements `shapjobs plan`: it plans a run, and estimates the run's time, memory and output."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.config.data import Data
from shapjobs.config.job import Job
from shapjobs.output.store.records import Recipe
from shapjobs.pipeline.plan import projection
from shapjobs.pipeline.plan.orders import ExplainOrder
from shapjobs.pipeline.plan.planner import Plan, plan_job
from shapjobs.pipeline.publish.outcome import planned_result
from shapjobs.pipeline.request import Request
from shapjobs.pipeline.result import DayResult
from shapjobs.reports.stability import Stability, measure_stability
from shapjobs.storage.locate import locate

ASKING_SECONDS = 3  # how long `plan` waits for the scheduler at cluster.address to count its workers


@dataclass(frozen=True)
class Outline:
    """Holds what a run would do and cost."""

    name: str
    model_format: str | None
    model_iterations: int | str | None
    model_id: str
    features: int
    players: int
    outputs: int
    scale: str
    fill: str
    fill_id: str
    background_size: int
    method: str
    method_reason: str
    strategy: str
    rows: int
    files: int
    shards: int
    seconds_per_row: float
    core_hours: float
    expected_std_error: float
    interaction_rows: int
    output_bytes: int
    input_bytes: int  # the size of the files that hold the rows
    copied_bytes: int  # by an object store itself: each new file into its table, and each replaced one into the history
    requests: int  # to an object store, by the driver and the workers together
    workers: int  # how many shards run at once
    workers_are_assumed: bool
    explaining_seconds: float
    publishing_seconds: float
    stability: Stability | None
    output: str
    days: list[DayResult]
    warnings: list[str]
    worker_bytes: int
    snapshot: str | None
    models: list[str]  # the registered models, or the versions, that the rows need
    minus_format: str | None
    scored_class: str | None  # the class that a binary classifier's score is for
    rises_with_class: bool  # False where more points mean that the class is less likely
    adverse: str | None
    tried_rows: int  # how many rows the pilot tried
    reasons: ReasonCounts | None  # counted over the pilot's rows
    uncoded: list[str]  # in a job that has codes: the players that would be a reason under their own names


def outline(job: Job, request: Request) -> Outline:
    """Plan the run without writing anything, and return its outline. Raise the first refusal, if there is one."""
    plan = plan_job(job, request, try_job=True)
    if plan.refused:
        raise plan.refused[0][1]
    if job.cluster.manager:
        from shapjobs.pipeline.executors.cluster import cluster_manager

        cluster_manager(job.cluster.manager)
    days = sorted([*plan.idle, *plan.to_empty, *(order.day for order in plan.todo)], key=lambda day: day.partition)
    orders = sorted(plan.to_explain, key=lambda order: order.day.partition)
    explainer, recipe = plan.prepared.explainer, plan.prepared.recipe
    rows = sum(day.dataset.rows for day in orders)
    seconds = sum(day.seconds for day in orders)
    recipes = [member for day in orders for member in day.recipes] or [recipe]
    pilot = orders[-1].pilots[0] if orders else None
    return Outline(
        name=job.name,
        model_format=explainer.model.spec.format,
        model_iterations=explainer.model.spec.iterations,
        model_id=recipe.row_model_id,
        features=len(explainer.model.features),
        players=len(recipe.players),
        outputs=len(recipe.outputs),
        scale=explainer.model.scale.name,
        fill=job.fill.kind,
        fill_id=recipe.fill_id,
        background_size=explainer.fill.size,
        method=explainer.solver.method,
        method_reason=explainer.prepare().reason,
        strategy=explainer.solver.strategy,
        rows=rows,
        files=len({file.name for day in orders for file in day.dataset.files}),
        seconds_per_row=seconds / max(rows, 1),
        core_hours=seconds / 3600,
        expected_std_error=max((day.pilot.std_error for day in orders), default=0),
        interaction_rows=rows * recipe.lines_per_row * _pairs_written(job, recipe),
        **_projection(plan, rows * _bytes_per_row(job, recipe, sampled=explainer.solver.method == "sampled")),
        stability=_measure_on_last_day([day for day in orders if day.model_set.first is plan.prepared]),
        output=str(plan.store.root),
        days=list(map(planned_result, days)),
        warnings=[*_warnings(job, orders), *job.lacking_keys, *plan.warnings],
        worker_bytes=plan.resources.memory,
        snapshot=plan.input.source.snapshot,
        models=list(dict.fromkeys(filter(None, (used.model_uri or used.version for used in recipes)))),
        scored_class=explainer.model.scored_class,
        adverse=job.reasons.adverse if job.reasons else None,
        tried_rows=pilot.rows if pilot else 0,
        reasons=pilot.reasons if pilot else None,
        uncoded=explainer.reasons.uncoded if explainer.reasons and explainer.reasons.spec.codes else [],
        rises_with_class=explainer.model.scale.factor > 0,
        minus_format=minus.format if (minus := explainer.model.spec.minus) else None,
    )


def _projection(plan: Plan, output_bytes: int) -> dict[str, Any]:
    """Return the fields of an outline that depend on the cluster and the storage."""
    counted_workers = _count_workers(plan)
    workers, storage = counted_workers or plan.resources.workers, projection.StorageCosts.of(plan.store.root)
    cut = plan.cut_for(workers)
    shards = [len(order.shards(cut)) for order in plan.to_explain]
    files = sum(count * _tables_with_rows(order) for count, order in zip(shards, plan.to_explain, strict=True))
    replaced = [
        mark for order in plan.to_explain if order.day.published for mark in order.day.published.tables.values()
    ]
    inputs = {file.name: file.size for order in plan.to_explain for file in order.dataset.files}
    is_in_a_store = storage is projection.OBJECT_STORE
    copied = output_bytes + sum(mark.size for mark in replaced) if is_in_a_store else 0
    replaced_files = sum(mark.files for mark in replaced)
    requests = projection.request_count(len(plan.todo), _baseline_days(plan), sum(shards), files, replaced_files)
    explaining = projection.explaining_seconds(plan.work_seconds, workers, sum(shards), storage) if any(shards) else 0
    return {
        "shards": sum(shards),
        "output_bytes": output_bytes,
        "input_bytes": 0 if plan.job.input.sql else sum(inputs.values()),
        "copied_bytes": copied,
        "requests": requests if is_in_a_store else 0,
        "workers": workers,
        "workers_are_assumed": bool(plan.job.cluster.address) and not counted_workers,
        "explaining_seconds": float(explaining),
        "publishing_seconds": projection.publishing_seconds(len(plan.todo), copied, storage),
    }


def _count_workers(plan: Plan) -> int:
    """Ask the cluster at cluster.address how many shards it can run at once. Return 0 if that is not known."""
    if not (plan.job.cluster.address and plan.todo):
        return 0
    from shapjobs.pipeline.executors.dask import count_slots  # Dask is slow to import

    return count_slots(plan.job.cluster, ASKING_SECONDS)


def _baseline_days(plan: Plan) -> int:
    """Count the published days with which the first day that is due will be compared."""
    first = min(filter(None, (order.day.partition.date for order in plan.todo)), default=None)
    dates = set(plan.job.monitor.baseline.dates(first)) if first else set()
    return sum(day.date in dates for day in plan.store.index.days)


def _tables_with_rows(order: ExplainOrder) -> int:
    """Count the tables of which each shard writes a file. Few shards reject a row."""
    return len(order.empty[0].rows.keys() - {"rejected"})


def _warnings(job: Job, orders: list[ExplainOrder]) -> Iterator[str]:
    spec, background = job.input, job.fill.background
    if spec.date_column and background and not background.filters and _contains(background, spec):
        yield "the background grows with the input, so each night has another fill and base value. Name fixed rows."
    if spec.filters and orders and not len(orders[-1].pilot.sample):
        yield "none of the first rows passes input.filters, nor any other that was tried."


def _contains(outer: Data, inner: Data) -> bool:
    """Say whether `outer` holds all the rows of `inner`, as the same table or as a folder above it."""
    if outer.path and inner.path:
        return locate(outer.path).contains(locate(inner.path))
    return (outer.iceberg, outer.sql) == (inner.iceberg, inner.sql)


def _pairs_written(job: Job, recipe: Recipe) -> int:
    """Count the interactions that are written for each row and output."""
    spec = job.interactions
    pairs = math.comb(len(recipe.players), 2)
    return 0 if spec is None else pairs if spec.top == "all" else min(spec.top, pairs)


def _bytes_per_row(job: Job, recipe: Recipe, sampled: bool) -> int:
    """Estimate a row's size in the output. A float32 hardly compresses, and the labels beside it almost vanish."""
    value_bytes = 8 if sampled else 4  # a sampled value has a standard error too
    each_output = 12 + value_bytes * len(recipe.players) + (value_bytes + 2) * _pairs_written(job, recipe)
    inputs = 8 * len(recipe.players) if job.input.keep_features else 0
    return recipe.lines_per_row * each_output + inputs + (7 * job.reasons.top if job.reasons else 0)


def _measure_on_last_day(days: list[ExplainOrder]) -> Stability | None:
    if not days:
        return None
    pilot = days[-1].pilots[0]
    return measure_stability(days[-1].model_set.first.explainer, pilot.sample, pilot.seconds_per_row)
