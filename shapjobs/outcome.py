"""From the days of a finished run to its result, or to the one error that tells of those that failed."""

import numpy as np

from shapjobs.compute import DayRun
from shapjobs.days import Verdict
from shapjobs.errors import RunFailed, ShapjobsError
from shapjobs.plan import Plan
from shapjobs.result import DayResult, RunResult
from shapjobs.storage.records import Counts

TOP_FEATURES = 5
LISTED_FAILURES = 5


def conclude(plan: Plan, runs: list[DayRun]) -> RunResult:
    result = _result(plan, runs)
    failures = [*plan.refused, *((run.plan.verdict, run.error) for run in runs if run.error)]
    if failures:
        error = _one_error(failures, result)
        error.result = result
        raise error
    if plan.request.first and all(day.state == "no input" for day in result.days):
        span = dict.fromkeys(str(day.date) for day in (result.days[0], result.days[-1]))
        raise RunFailed(
            f"no input has arrived for {' to '.join(span)} in {plan.job.input.path}. Nothing was published."
        )
    return result


def day_result(verdict: Verdict) -> DayResult:
    rows = verdict.manifest.counts.explained if verdict.manifest else 0
    return DayResult(verdict.date, verdict.state, verdict.reason, rows)


def _one_error(failures: list[tuple[Verdict, ShapjobsError]], result: RunResult) -> ShapjobsError:
    first = failures[0][1]
    if not failures[0][0].date:
        return first
    by_cause: dict[str, list[str]] = {}
    for verdict, error in failures:
        by_cause.setdefault(str(error), []).append(str(verdict.date))
    lines = [
        f"{dates[0]}{f' and {len(dates) - 1} more' * (len(dates) > 1)}: {cause}"
        for cause, dates in list(by_cause.items())[:LISTED_FAILURES]
    ]
    published = sum(day.state == "published" for day in result.days)
    kind = RunFailed if published else type(first)
    return kind("\n".join([f"{len(failures)} day(s) failed and {published} were published.", *lines]))


def _result(plan: Plan, runs: list[DayRun]) -> RunResult:
    published = [run for run in runs if run.published]
    counts = sum((run.counts for run in published), Counts())
    prepared = published[-1].plan.prepared if published else plan.prepared
    days = [*map(day_result, plan.idle), *map(_ran, runs)]
    days += [DayResult(verdict.date, "failed", str(error)) for verdict, error in plan.refused]
    return RunResult(
        name=plan.job.name,
        output=str(plan.store.root),
        fill=prepared.fill.spec.kind,
        fill_id=prepared.recipe.fill_id,
        background_size=prepared.fill.size,
        method=prepared.explainer.solver.method if published else None,
        **{f"rows_{name}": count for name, count in counts},
        top_features=_top_features([run for run in published if run.plan.prepared is prepared]),
        days=sorted(days, key=lambda day: str(day.date)),
    )


def _ran(run: DayRun) -> DayResult:
    verdict = run.plan.verdict
    if run.error:
        return DayResult(verdict.date, "failed", str(run.error))
    if run.published:
        return DayResult(verdict.date, "published", verdict.reason, run.counts.explained)
    return DayResult(verdict.date, "unchanged", "another run has just published the same rows")


def _top_features(runs: list[DayRun]) -> dict[str, float]:
    if not (rows := sum(run.counts.explained for run in runs)):
        return {}
    explainer = runs[0].plan.prepared.explainer
    sizes = np.sum([receipt.importance for run in runs for receipt in run.receipts.values()], axis=0)
    sizes /= rows * len(explainer.model.outputs)
    return {explainer.players[i]: float(sizes[i]) for i in np.argsort(-sizes)[:TOP_FEATURES]}
