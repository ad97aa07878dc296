"""From the days of a finished run to its result, or to the one error that tells of those that failed."""

import datetime as dt
from contextlib import suppress
from dataclasses import replace

import numpy as np

from shapjobs.compute import DayRun
from shapjobs.days import Verdict
from shapjobs.errors import Interrupted, RunFailed, ShapjobsError
from shapjobs.monitoring.summary import ABSOLUTE
from shapjobs.plan import Plan
from shapjobs.result import DayResult, RunResult, alerts_in_words
from shapjobs.storage import outbox
from shapjobs.storage.records import Counts, Manifest, date_of

TOP_FEATURES = 5
LISTED_FAILURES = 5
REFRESHED = "refreshed", "its drift was redone, since its baseline changed"


def conclude(plan: Plan, runs: list[DayRun], refreshed: list[Manifest], fault: ShapjobsError | None) -> RunResult:
    """`fault` is one that stopped the publishing, and is no one day's."""
    result = _result(plan, runs, refreshed)
    failures = [*plan.refused, *((run.plan.verdict, run.error) for run in runs if run.error)]
    error = _one_error(failures, result) if failures else fault
    if not error and plan.request.first and not plan.todo and all(day.state == "no input" for day in plan.idle):
        span = " to ".join(dict.fromkeys(str(day.date) for day in (plan.idle[0], plan.idle[-1])))
        error = Interrupted(f"no input has arrived for {span} in {plan.job.input.path}. Nothing was published.")
    if error:
        if result.drifted:
            error = type(error)(f"{error}\nDrift: {alerts_in_words(result.drifted)}")
        error.result = result
        raise error
    return result


def day_result(verdict: Verdict) -> DayResult:
    return _day(verdict.date, verdict.state, verdict.reason, verdict.manifest)


def _day(date: dt.date | None, state: str, reason: str, manifest: Manifest | None) -> DayResult:
    return DayResult(
        date, state, reason, *((manifest.counts.explained, manifest.alerts, manifest.drift_note) if manifest else ())
    )


def _one_error(failures: list[tuple[Verdict, ShapjobsError]], result: RunResult) -> ShapjobsError:
    first = failures[0][1]
    if not failures[0][0].date:
        return first
    by_cause: dict[str, list[str]] = {}
    for verdict, error in failures:
        frozen = " This day is redone with its own frozen job; --date uses today's." * bool(verdict.recipe)
        by_cause.setdefault(f"{error}{frozen}", []).append(str(verdict.date))
    lines = [
        f"{dates[0]}{f' and {len(dates) - 1} more' * (len(dates) > 1)}: {cause}"
        for cause, dates in list(by_cause.items())[:LISTED_FAILURES]
    ]
    published = sum(day.state == "published" for day in result.days)
    passing = [type(error) for _, error in failures if error.passing]  # then another attempt may do more
    kind = (Interrupted if passing else RunFailed) if published else (passing or [type(first)])[0]
    return kind("\n".join([f"{len(failures)} day(s) failed and {published} were published.", *lines]))


def _result(plan: Plan, runs: list[DayRun], refreshed: list[Manifest]) -> RunResult:
    published = [run for run in runs if run.published]
    counts = sum((run.counts for run in published), Counts())
    prepared = published[-1].plan.prepared if published else plan.prepared
    days = {day.date: day for day in [*map(day_result, plan.idle), *map(_ran, runs)]}
    days |= {verdict.date: DayResult(verdict.date, "failed", str(error)) for verdict, error in plan.refused}
    for manifest in refreshed:
        own = days.get(date := date_of(manifest.day))
        fared = (own.state, own.reason) if own and own.state in ("published", "failed") else REFRESHED
        days[date] = _day(date, *fared, manifest)
    with suppress(OSError):  # they wait for a run that can read them
        for manifest in outbox.unannounced(plan.store):
            day = days.get(date := date_of(manifest.day)) or _day(date, "kept", "its alert had not been told", manifest)
            days[date] = replace(day, alerts=manifest.alerts, alert_id=outbox.alert_id(manifest))
    return RunResult(
        name=plan.job.name,
        output=str(plan.store.root),
        fill=prepared.fill.spec.kind,
        fill_id=prepared.recipe.fill_id,
        background_size=prepared.fill.size,
        method=prepared.explainer.solver.method if published else None,
        **{f"rows_{name}": count for name, count in counts},
        top_features=_top_features([run for run in published if run.plan.prepared is prepared]),
        days=sorted(days.values(), key=lambda day: str(day.date)),
        warnings=plan.warnings,
    )


def _ran(run: DayRun) -> DayResult:
    verdict = run.plan.verdict
    if run.error:
        return DayResult(verdict.date, "failed", str(run.error))
    if run.manifest is None:
        return DayResult(verdict.date, "failed", "the run stopped before it was published")
    if run.published:
        return _day(verdict.date, "published", verdict.reason, run.manifest)
    return _day(verdict.date, "unchanged", "another run has just published the same rows", run.manifest)


def _top_features(runs: list[DayRun]) -> dict[str, float]:
    if not (rows := sum(run.counts.explained for run in runs)):
        return {}
    explainer = runs[0].plan.prepared.explainer
    sums = np.sum([run.summary.values[0, :, ABSOLUTE] for run in runs], axis=0)
    sizes = sums.reshape(-1, len(explainer.players)).mean(axis=0) / rows
    return {explainer.players[i]: float(sizes[i]) for i in np.argsort(-sizes)[:TOP_FEATURES]}
