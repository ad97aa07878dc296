"""A plan as `shapjobs plan` reports it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from shapjobs.outcome import day_result
from shapjobs.pilot import check_first_rows
from shapjobs.plan import Plan
from shapjobs.result import DayResult
from shapjobs.storage.locate import locate
from shapjobs.storage.records import Recipe
from shapjobs.views.stability import Stability, measure_stability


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


def outline(plan: Plan) -> Outline:
    for _, refusal in plan.refused:
        raise refusal
    if plan.job.cluster.manager:
        from shapjobs.cluster.client import cluster_manager

        cluster_manager(plan.job.cluster.manager)
    verdicts = sorted([*plan.idle, *(day.verdict for day in plan.todo)], key=lambda verdict: str(verdict.date))
    explainer, recipe = plan.prepared.explainer, plan.prepared.recipe
    rows, seconds = sum(day.dataset.rows for day in plan.todo), sum(day.seconds for day in plan.todo)
    return Outline(
        name=plan.job.name,
        model_format=recipe.job.model.format,
        model_iterations=recipe.job.model.iterations,
        model_id=recipe.model_id,
        features=len(explainer.model.features),
        players=len(recipe.players),
        outputs=len(explainer.model.outputs),
        scale=explainer.model.scale.name,
        fill=recipe.job.fill.kind,
        fill_id=recipe.fill_id,
        background_size=explainer.fill.size,
        method=explainer.solver.method,
        method_reason=explainer.reason,
        strategy=explainer.solver.strategy,
        rows=rows,
        files=sum(len(day.dataset.files) for day in plan.todo),
        shards=sum(len(work.shards) for work in plan.works()),
        seconds_per_row=seconds / max(rows, 1),
        core_hours=seconds / 3600,
        expected_std_error=max((day.pilot.std_error for day in plan.todo), default=0),
        interaction_rows=rows * len(recipe.outputs) * _pairs_written(recipe),
        output_bytes=rows * _bytes_per_row(recipe, explainer.solver.method == "sampled"),
        stability=_stability(plan),
        output=str(plan.store.root),
        days=list(map(day_result, verdicts)),
        warnings=list(_warnings(plan)),
    )


def _warnings(plan: Plan) -> Iterator[str]:
    spec, background = plan.job.input, plan.job.fill.background
    if (
        spec.date_column
        and background
        and not background.filters
        and locate(background.path).contains(locate(spec.path))
    ):
        yield "the background grows with the input, so no night can be compared with the last. Name fixed rows."
    points, reasons = plan.job.model.points, plan.job.reasons
    if points and points.factor < 0 and reasons and "adverse" not in reasons.model_fields_set:
        yield "reasons take more points to be adverse. If fewer points count against a row, set reasons.adverse: lower."
    if spec.filters and any(not len(check_first_rows(d.prepared, d.dataset, d.schema)) for d in plan.todo[-1:]):
        yield "none of the first rows passes input.filters, nor any other that was tried."
    yield from plan.warnings


def _pairs_written(recipe: Recipe) -> int:
    spec, pairs = recipe.job.interactions, math.comb(len(recipe.players), 2)
    return 0 if spec is None else pairs if spec.top == "all" else min(spec.top, pairs)


def _bytes_per_row(recipe: Recipe, sampled: bool) -> int:
    """Roughly: a float32 hardly compresses, and the labels beside it almost vanish."""
    value = 8 if sampled else 4
    each_output = 12 + value * len(recipe.players) + (value + 2) * _pairs_written(recipe)
    return len(recipe.outputs) * each_output + (7 * recipe.job.reasons.top if recipe.job.reasons else 0)


def _stability(plan: Plan) -> Stability | None:
    for day in reversed(plan.todo):
        if day.prepared is plan.prepared:
            sample = check_first_rows(day.prepared, day.dataset, day.schema)
            return measure_stability(day.prepared, sample, day.pilot.seconds_per_row)
    return None
