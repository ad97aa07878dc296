"""From a finished run to its result, or to the one error that tells of the partitions that failed."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from shapjobs.common.partition import Partition
from shapjobs.errors import Interrupted, NoInput, RunFailed, ShapjobsError
from shapjobs.pipeline.compute import Computed
from shapjobs.pipeline.plan import Plan
from shapjobs.pipeline.prepare import Prepared
from shapjobs.pipeline.publish import Outcome, Published, failure
from shapjobs.pipeline.request import Need
from shapjobs.pipeline.result import DayResult, RunResult, State, alerts_in_words
from shapjobs.store import outbox
from shapjobs.store.records import Counts
from shapjobs.tables.summary.totals import ABSOLUTE

TOP_FEATURES = 5
LISTED_FAILURES = 5


def conclude(plan: Plan, computed: list[Computed], published: Published) -> RunResult:
    outcomes = [Outcome(need.partition, State.FAILED, str(error), error=error) for need, error in plan.refused]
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


def day_result(fared: Need | Outcome) -> DayResult:
    day, manifest = DayResult(fared.partition.date, fared.state, fared.reason), fared.manifest
    if manifest is None:
        return day
    rows = 0 if manifest.expired else manifest.counts.explained
    return replace(
        day, rows=rows, waiting=manifest.counts.waiting, alerts=manifest.alerts, drift_note=manifest.drift_note
    )


def _no_input(plan: Plan) -> Interrupted | None:
    """Days that were asked for by name, and of which none has any."""
    if not plan.request.first or plan.todo or plan.to_empty or any(need.state != State.NO_INPUT for need in plan.idle):
        return None
    span = " to ".join(dict.fromkeys(str(need.partition.date) for need in (plan.idle[0], plan.idle[-1])))
    warnings = "".join(f" {warning}" for warning in plan.input.warnings)
    return NoInput(f"no input has arrived for {span} in {plan.input.source}. Nothing was published.{warnings}")


def _one_error(plan: Plan, failures: list[Outcome], result: RunResult) -> ShapjobsError | None:
    errors = [each.error for each in failures if each.error]
    if not errors or not failures[0].partition.date:
        return next(iter(errors), None)
    needs = [*(need for need, _ in plan.refused), *(each.need for each in plan.todo)]
    restated = {need.partition for need in needs if need.own_recipe}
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
    published = [each for each in computed if days[each.work.partition].state == State.PUBLISHED]
    prepared = published[-1].plan.lineup.lead if published else plan.prepared
    recipes = [member for each in published for member in each.work.recipe.members.values()]
    return RunResult(
        name=plan.name,
        output=str(plan.store.root),
        fill=prepared.fill.spec.kind,
        fill_id=prepared.recipe.fill_id,
        background_size=prepared.fill.size,
        method=prepared.explainer.solver.method if published else None,
        **{f"rows_{name}": count for name, count in sum((each.counts for each in published), Counts())},
        top_features=_top_features(published, prepared),
        days=[days[partition] for partition in sorted(days)],
        warnings=plan.warnings,
        snapshot=plan.input.source.snapshot,
        rows_without_day=plan.input.rows_without_day or 0,
        models=list(dict.fromkeys(filter(None, (each.model_uri or each.version for each in recipes)))),
        mirror=str(plan.mirror.root) if plan.mirror else None,
    )


def _days(plan: Plan, outcomes: list[Outcome]) -> dict[Partition, DayResult]:
    days = {need.partition: day_result(need) for need in plan.idle}
    due = (*plan.to_empty, *(each.need for each in plan.todo))
    days |= {need.partition: DayResult(need.partition.date, State.FAILED, "the run stopped") for need in due}
    seen: dict[Partition, Outcome] = {}
    for outcome in outcomes:
        if (first := seen.setdefault(outcome.partition, outcome)).state != State.UNCHANGED:
            outcome = replace(outcome, state=first.state, reason=first.reason)  # a later refresh says less
        days[outcome.partition] = day_result(outcome)
    with suppress(OSError):  # they wait for a run that can read them
        for manifest in outbox.unannounced(plan.store):
            waiting = Outcome(manifest.partition, State.KEPT, "its alert had not been told", manifest)
            day = days.get(manifest.partition) or day_result(waiting)
            days[manifest.partition] = replace(day, alerts=manifest.alerts, alert_id=outbox.alert_id(manifest))
    return days


def _top_features(published: list[Computed], prepared: Prepared) -> dict[str, float]:
    """Of the rows that this model explained."""
    version, players = prepared.recipe.version, list(prepared.recipe.players)
    computed = [each for each in published if each.plan.lineup.members.get(version) is prepared]
    if not (rows := sum(each.by_version[version].explained for each in computed)):
        return {}
    sums = np.sum([each.totals["summary"][version].values[0, :, ABSOLUTE] for each in computed], axis=0)
    sizes = sums.reshape(-1, len(players)).mean(axis=0) / rows
    return {players[i]: float(sizes[i]) for i in np.argsort(-sizes)[:TOP_FEATURES]}
