"""From a finished run to its result, or to the one error that tells of the partitions that failed."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from shapjobs.common.partition import Partition
from shapjobs.errors import Interrupted, NoInput, RunFailed, ShapjobsError
from shapjobs.monitoring.summary.totals import ABSOLUTE
from shapjobs.pipeline.compute.dispatch import Computed
from shapjobs.pipeline.plan.planner import Plan
from shapjobs.pipeline.plan.tasks import ExplainTask
from shapjobs.pipeline.publish.publisher import Outcome, Published, failure
from shapjobs.pipeline.recipes.prepare import Prepared
from shapjobs.pipeline.request import PartitionStatus
from shapjobs.pipeline.result import DayResult, RunResult, State, alerts_in_words
from shapjobs.store import outbox
from shapjobs.store.records import Counts
from shapjobs.tables.swaps import leading_features

TOP_FEATURES = 5
LISTED_FAILURES = 5


def conclude(plan: Plan, computed: list[Computed], published: Published) -> RunResult:
    outcomes = [Outcome(status.partition, State.FAILED, str(error), error=error) for status, error in plan.refused]
    outcomes += published.outcomes
    reached = {outcome.partition for outcome in published.outcomes}
    outcomes += [failure(each, each.error) for each in computed if each.error and each.work.partition not in reached]
    result = _result(plan, computed, outcomes)
    error = _one_error(plan, [each for each in outcomes if each.error], result)
    if error and published.fault:
        error = type(published.fault)(f"{error}\nThen {published.fault}")
    error = error or published.fault or _no_input(plan)
    if error is None:
        return result
    if result.drifted:
        error = type(error)(f"{error}\nDrift: {alerts_in_words(result.drifted)}")
    error.result = result
    raise error


def day_result(fared: PartitionStatus | Outcome) -> DayResult:
    day = DayResult(fared.partition.date, fared.state, fared.reason)
    manifest = fared.manifest
    if manifest is None:
        return day
    rows = 0 if manifest.expired else manifest.counts.explained
    return replace(
        day, rows=rows, waiting=manifest.counts.waiting, alerts=manifest.alerts, drift_note=manifest.drift_note
    )


def _no_input(plan: Plan) -> Interrupted | None:
    """Days that were asked for by name, and of which none has any."""
    if (
        not plan.request.first
        or plan.todo
        or plan.to_empty
        or any(status.state != State.NO_INPUT for status in plan.idle)
    ):
        return None
    span = " to ".join(dict.fromkeys(str(status.partition.date) for status in (plan.idle[0], plan.idle[-1])))
    warnings = "".join(f" {warning}" for warning in plan.input.warnings)
    return NoInput(f"no input has arrived for {span} in {plan.input.source}. Nothing was published.{warnings}")


def _one_error(plan: Plan, failures: list[Outcome], result: RunResult) -> ShapjobsError | None:
    errors = [each.error for each in failures if each.error]
    if not errors or not failures[0].partition.date:
        return next(iter(errors), None)
    statuses = [*(status for status, _ in plan.refused), *(each.status for each in plan.todo)]
    restated = {status.partition for status in statuses if status.own_recipes and not plan.request.only_reasons}
    by_cause: dict[str, list[str]] = {}
    for failed in failures:
        cause = failed.reason
        if failed.partition in restated:
            cause += " This day is done with its own frozen job; backfill uses today's."
        by_cause.setdefault(cause, []).append(str(failed.partition.date))
    published = sum(day.state == State.PUBLISHED for day in result.days)
    refreshed = f", and {len(result.written) - published} refreshed" if len(result.written) > published else ""
    lines = [f"{len(failures)} day(s) failed and {published} were published{refreshed}."]
    for cause, (first, *others) in list(by_cause.items())[:LISTED_FAILURES]:
        lines.append(f"{first} and {len(others)} more: {cause}" if others else f"{first}: {cause}")
    passing = [error for error in errors if error.passing]  # then another attempt may do more
    if result.written:
        return (Interrupted if passing else RunFailed)("\n".join(lines))
    return type((passing or errors)[0])("\n".join(lines))


def _result(plan: Plan, computed: list[Computed], outcomes: list[Outcome]) -> RunResult:
    days = _days(plan, outcomes)
    firsts = {each.partition: each.state for each in reversed(outcomes)}  # a day may expire in the run that wrote it
    published = [each for each in computed if firsts.get(each.work.partition) == State.PUBLISHED]
    written = [each for each in computed if firsts.get(each.work.partition) in (State.PUBLISHED, State.REFRESHED)]
    tasks = [each.task for each in published if isinstance(each.task, ExplainTask)]
    prepared = tasks[-1].model_set.first if tasks else plan.prepared
    recipes = [member for each in published for member in each.work.recipes]
    return RunResult(
        name=plan.name,
        output=str(plan.store.root),
        fill=prepared.explainer.fill.spec.kind,
        fill_id=prepared.recipe.fill_id,
        background_size=prepared.explainer.fill.size,
        method=prepared.explainer.solver.method if published else None,
        **sum((each.counts for each in published), Counts()).of_rows,
        reasons=sum((each.counts for each in written), Counts()).reasons if prepared.settings.reasons else None,
        swapped_by=_swapped_by(published, prepared),
        top_features=_top_features(published, prepared),
        days=[days[partition] for partition in sorted(days)],
        warnings=plan.warnings,
        snapshot=plan.input.source.snapshot,
        rows_without_day=plan.input.rows_without_day or 0,
        models=list(dict.fromkeys(filter(None, (each.model_uri or each.version for each in recipes)))),
        mirror=plan.mirror.address if plan.mirror else None,
    )


def _swapped_by(published: list[Computed], prepared: Prepared) -> dict[str, list[str]]:
    pairs = (pair for each in published for pair in zip(each.work.recipes, each.totals, strict=True))
    parts = [totals.parts["swaps"] for recipe, totals in pairs if "swaps" in totals.parts and recipe == prepared.recipe]
    return leading_features(parts, prepared.explainer.players) if parts else {}


def _days(plan: Plan, outcomes: list[Outcome]) -> dict[Partition, DayResult]:
    days = {status.partition: day_result(status) for status in plan.idle}
    due = (*plan.to_empty, *(each.status for each in plan.todo))
    days |= {status.partition: DayResult(status.partition.date, State.FAILED, "the run stopped") for status in due}
    seen: dict[Partition, Outcome] = {}
    for outcome in outcomes:
        first = seen.setdefault(outcome.partition, outcome)
        if first.state == State.PUBLISHED and outcome.state == State.EXPIRED:
            outcome = replace(outcome, reason=f"it was explained, but {outcome.reason}")
        elif first.state == State.FAILED or (first.state != State.UNCHANGED and outcome.state != State.EXPIRED):
            outcome = replace(outcome, state=first.state, reason=first.reason)  # a later refresh says less
        days[outcome.partition] = day_result(outcome)
    with suppress(OSError):  # they wait for a run that can read them
        for manifest in outbox.unacknowledged(plan.store):
            waiting = Outcome(manifest.partition, State.KEPT, "its alert had not been acknowledged", manifest)
            day = days.get(manifest.partition) or day_result(waiting)
            days[manifest.partition] = replace(day, alerts=manifest.alerts, alert_id=outbox.alert_id(manifest))
    return days


def _top_features(published: list[Computed], prepared: Prepared) -> dict[str, float]:
    """Of the rows that this model explained."""
    players = prepared.explainer.players
    own = [
        totals
        for each in published
        if isinstance(each.task, ExplainTask)
        for model, totals in zip(each.task.model_set.models, each.totals, strict=True)
        if model is prepared
    ]
    rows = sum(totals.counts.explained for totals in own)
    if not rows:
        return {}
    sums = np.sum([totals.parts["summary"].values[0, :, ABSOLUTE] for totals in own], axis=0)
    sizes = sums.reshape(-1, len(players)).mean(axis=0) / rows
    return {players[i]: float(sizes[i]) for i in np.argsort(-sizes)[:TOP_FEATURES]}
