"""A plan as `shapjobs plan` reports it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.config.data import Data
from shapjobs.config.job import Job
from shapjobs.filesystem.locate import locate
from shapjobs.pipeline.plan.planner import plan_job
from shapjobs.pipeline.plan.tasks import ExplainTask
from shapjobs.pipeline.publish.outcome import day_result
from shapjobs.pipeline.request import Request
from shapjobs.pipeline.result import DayResult
from shapjobs.reports.stability import Stability, measure_stability
from shapjobs.store.records import Recipe


@dataclass(frozen=True)
class Outline:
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
    stability: Stability | None
    output: str
    days: list[DayResult]
    warnings: list[str]
    worker_bytes: int
    snapshot: str | None
    models: list[str]  # the registered models, or the versions, that the rows need
    minus_format: str | None
    scored_class: str | None  # of a binary classifier
    rises_with_class: bool  # False where more points mean that it is less likely
    adverse: str | None
    tried_rows: int
    reasons: ReasonCounts | None  # of those
    uncoded: list[str]  # in a job that has codes: the players that would be a reason under their own names


def outline(job: Job, request: Request) -> Outline:
    plan = plan_job(job, request, try_job=True)
    if plan.refused:
        raise plan.refused[0][1]
    if job.cluster.manager:
        from shapjobs.pipeline.executors.cluster import cluster_manager

        cluster_manager(job.cluster.manager)
    statuses = sorted(
        [*plan.idle, *plan.to_empty, *(day.status for day in plan.todo)], key=lambda status: status.partition
    )
    explained = plan.to_explain
    explainer, recipe = plan.prepared.explainer, plan.prepared.recipe
    rows = sum(day.dataset.rows for day in explained)
    seconds = sum(day.seconds for day in explained)
    recipes = [member for day in explained for member in day.recipes] or [recipe]
    pilot = explained[-1].pilots[0] if explained else None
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
        files=len({file.name for day in explained for file in day.dataset.files}),
        shards=sum(len(work.shards) for work in plan.works() if not work.rebuilds),
        seconds_per_row=seconds / max(rows, 1),
        core_hours=seconds / 3600,
        expected_std_error=max((day.pilot.std_error for day in explained), default=0),
        interaction_rows=rows * len(recipe.outputs) * _pairs_written(job, recipe),
        output_bytes=rows * _bytes_per_row(job, recipe, explainer.solver.method == "sampled"),
        stability=_stability([day for day in explained if day.model_set.first is plan.prepared]),
        output=str(plan.store.root),
        days=list(map(day_result, statuses)),
        warnings=[*_warnings(job, explained), *job.lacking_keys, *plan.warnings],
        worker_bytes=plan.resources.memory,
        snapshot=plan.input.source.snapshot,
        models=list(dict.fromkeys(filter(None, (each.model_uri or each.version for each in recipes)))),
        scored_class=explainer.model.scored_class,
        adverse=job.reasons.adverse if job.reasons else None,
        tried_rows=pilot.rows if pilot else 0,
        reasons=pilot.reasons if pilot else None,
        uncoded=explainer.reasons.uncoded if explainer.reasons and explainer.reasons.spec.codes else [],
        rises_with_class=explainer.model.scale.factor > 0,
        minus_format=minus.format if (minus := explainer.model.spec.minus) else None,
    )


def _warnings(job: Job, explained: list[ExplainTask]) -> Iterator[str]:
    spec, background = job.input, job.fill.background
    if spec.date_column and background and not background.filters and _holds(background, spec):
        yield "the background grows with the input, so each night has another fill and base value. Name fixed rows."
    if spec.filters and explained and not len(explained[-1].pilot.sample):
        yield "none of the first rows passes input.filters, nor any other that was tried."


def _holds(one: Data, other: Data) -> bool:
    return (
        one.iceberg == other.iceberg if one.iceberg or other.iceberg else locate(one.path).contains(locate(other.path))
    )


def _pairs_written(job: Job, recipe: Recipe) -> int:
    spec = job.interactions
    pairs = math.comb(len(recipe.players), 2)
    return 0 if spec is None else pairs if spec.top == "all" else min(spec.top, pairs)


def _bytes_per_row(job: Job, recipe: Recipe, sampled: bool) -> int:
    """Roughly: a float32 hardly compresses, and the labels beside it almost vanish."""
    value = 8 if sampled else 4
    each_output = 12 + value * len(recipe.players) + (value + 2) * _pairs_written(job, recipe)
    return len(recipe.outputs) * each_output + (7 * job.reasons.top if job.reasons else 0)


def _stability(days: list[ExplainTask]) -> Stability | None:
    if not days:
        return None
    pilot = days[-1].pilots[0]
    return measure_stability(days[-1].model_set.first.explainer, pilot.sample, pilot.seconds_per_row)
