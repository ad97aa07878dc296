"""Records what a run does with each day, and turns that into its result or into one error for all failed days."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shapjobs.common.log import Log
from shapjobs.common.partition import Partition
from shapjobs.errors import Interrupted, NoInput, RunFailed, ShapjobsError, storage_faults
from shapjobs.monitoring.summary.totals import ABSOLUTE
from shapjobs.output.recipes.prepare import Prepared
from shapjobs.output.store import outbox
from shapjobs.output.store.records import Counts, ManifestHeader, Recipe
from shapjobs.output.tables.swaps import leading_features
from shapjobs.pipeline.compute.day_run import DayRun
from shapjobs.pipeline.plan.orders import ExplainOrder
from shapjobs.pipeline.plan.planner import Plan
from shapjobs.pipeline.request import DayPlan
from shapjobs.pipeline.result import DayResult, RunResult, State, alerts_in_words

TOP_FEATURES = 5
LISTED_FAILURES = 5


@dataclass(frozen=True)
class ModelSums:
    """Holds what a run's result needs of one model's rows in a day."""

    recipe: Recipe
    rows: int
    sizes: np.ndarray | float  # the sum of the absolute values, for each output and player
    swaps: pa.Table | None


@dataclass(frozen=True)
class Contribution:
    """Holds what a day adds to the run's result, if it is published."""

    counts: Counts
    models: list[ModelSums]  # empty if the day failed or was only rebuilt
    first_model: Prepared | None = None

    @classmethod
    def of(cls, run: DayRun) -> "Contribution":
        if run.error or not isinstance(run.order, ExplainOrder):
            return cls(run.counts, [])
        models = []
        for model, recipe in enumerate(run.order.recipes):
            totals = run.totals[model]
            rows = totals.counts.explained
            sizes = totals.parts["summary"].values[0, :, ABSOLUTE].copy() if rows else 0.0
            models.append(ModelSums(recipe, rows, sizes, totals.parts.get("swaps")))
        return cls(run.counts, models, run.order.model_set.first)


def day_result(partition: Partition, state: State, reason: str, published: ManifestHeader | None = None) -> DayResult:
    day = DayResult(partition.date, state, reason)
    if published is None:
        return day
    counts = published.counts
    rows = 0 if published.expired else counts.explained
    return replace(
        day,
        rows=rows,
        waiting=counts.waiting,
        alerts=published.alerts,
        input_changes=published.input_changes,
        drift_note=published.drift_note,
    )


def planned_result(day: DayPlan) -> DayResult:
    return day_result(day.partition, day.state, day.reason, day.published)


class Ledger:
    """Notes what becomes of each day, and sums that up in the end."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._days = {day.partition: planned_result(day) for day in plan.idle}
        self._days |= {day.partition: day_result(day.partition, State.FAILED, str(e)) for day, e in plan.refused}
        self._errors = {day.partition: error for day, error in plan.refused}
        self._fault: ShapjobsError | None = None  # the first error that belongs to no day
        self._explained: dict[Partition, Contribution] = {}
        self._rebuilt = Counts()

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        """Catch an error that belongs to no day, and keep it for `conclude`, so that it hides no day's error."""
        try:
            with storage_faults():
                yield
        except ShapjobsError as fault:
            self._fault = self._fault or fault

    def fail(self, partition: Partition, error: ShapjobsError) -> None:
        Log(self._plan.name, partition).error(f"{State.FAILED}: {error}")
        if partition in self._days:  # its rows are dealt with, and only its drift could not be redone
            self._fault = self._fault or type(error)(f"{partition.date}: {error}")
        else:
            self._errors[partition] = error
            self._days[partition] = day_result(partition, State.FAILED, str(error))

    def record(self, day: ManifestHeader, state: State, reason: str, contribution: Contribution | None = None) -> None:
        """Record a day's new generation.

        If this run has already written or failed the day, that state usually stays.
        """
        Log(self._plan.name, day.partition).info(f"{state}: {reason}")
        if contribution and state == State.PUBLISHED:
            self._explained[day.partition] = contribution
        elif contribution and state == State.REFRESHED:
            self._rebuilt += contribution.counts
        earlier = self._days.get(day.partition)
        if earlier and earlier.state == State.PUBLISHED and state == State.EXPIRED:
            reason = f"it was explained, but {reason}"
        elif earlier and (earlier.state == State.FAILED or (earlier.is_written and state != State.EXPIRED)):
            state, reason = earlier.state, earlier.reason
        self._days[day.partition] = day_result(day.partition, state, reason, day)

    def conclude(self) -> RunResult:
        """Return the run's result.

        If anything failed, raise one error that lists the failures and carries the result.
        """
        result = self._result()
        error = self._combined_error(result)
        if error and self._fault:
            error = type(self._fault)(f"{error}\nThen {self._fault}")
        error = error or self._fault or _no_input_error(self._plan)
        if error is None:
            return result
        if result.drifted:
            error = type(error)(f"{error}\nDrift: {alerts_in_words(result.drifted)}")
        error.result = result
        raise error

    def _combined_error(self, result: RunResult) -> ShapjobsError | None:
        """Return one error for all the failed days, grouped by cause, or None if no day failed."""
        plan, errors = self._plan, list(self._errors.values())
        if not errors or not next(iter(self._errors)).date:
            return next(iter(errors), None)
        days = [*(day for day, _ in plan.refused), *(order.day for order in plan.todo)]
        with_own_model = {day.partition for day in days if day.own_recipes and not plan.request.only_reasons}
        by_cause: dict[str, list[str]] = {}
        for partition, error in self._errors.items():
            cause = str(error)
            if partition in with_own_model:
                cause += " The day was tried with the model that it was published with. `backfill` uses the job's."
            by_cause.setdefault(cause, []).append(str(partition.date))
        published = sum(day.state == State.PUBLISHED for day in result.days)
        refreshed = f", and {len(result.written) - published} refreshed" if len(result.written) > published else ""
        lines = [f"{len(errors)} day(s) failed and {published} were published{refreshed}."]
        for cause, (first, *others) in list(by_cause.items())[:LISTED_FAILURES]:
            lines.append(f"{first} and {len(others)} more: {cause}" if others else f"{first}: {cause}")
        transient = [error for error in errors if error.is_transient]  # then another attempt may do more
        if result.written:
            return (Interrupted if transient else RunFailed)("\n".join(lines))
        return type((transient or errors)[0])("\n".join(lines))

    def _result(self) -> RunResult:
        plan = self._plan
        explained = [contribution for _, contribution in sorted(self._explained.items())]
        prepared = (explained[-1].first_model if explained else None) or plan.prepared
        all_sums = [sums for day in explained for sums in day.models]
        recipes = [sums.recipe for sums in all_sums]
        counts = sum((day.counts for day in explained), Counts())
        swaps = [sums.swaps for sums in all_sums if sums.swaps and sums.recipe == prepared.recipe]
        return RunResult(
            name=plan.name,
            output=str(plan.store.root),
            fill=prepared.explainer.fill.spec.kind,
            fill_id=prepared.recipe.fill_id,
            background_size=prepared.explainer.fill.size,
            method=prepared.explainer.solver.method if explained else None,
            **counts.of_rows,
            reasons=(counts + self._rebuilt).reasons if prepared.settings.reasons else None,
            swapped_by=leading_features(swaps, prepared.explainer.players) if swaps else {},
            top_features=_top_features(all_sums, prepared.recipe),
            days=[day for _, day in sorted(self._days_with_unacknowledged_alerts().items())],
            warnings=plan.warnings,
            snapshot=plan.input.source.snapshot,
            rows_without_day=plan.input.rows_without_day or 0,
            models=list(dict.fromkeys(filter(None, (recipe.model_uri or recipe.version for recipe in recipes)))),
            mirror=plan.mirror.address if plan.mirror else None,
        )

    def _days_with_unacknowledged_alerts(self) -> dict[Partition, DayResult]:
        """Return the days' results, with every alert that no run has reported yet."""
        days = dict(self._days)
        with suppress(OSError):  # the alerts wait for a run that can read them
            for manifest in outbox.unacknowledged(self._plan.store):
                waiting = day_result(manifest.partition, State.KEPT, "its alert had not been acknowledged", manifest)
                day = days.get(manifest.partition, waiting)
                days[manifest.partition] = replace(
                    day,
                    alerts=manifest.alerts,
                    input_changes=manifest.input_changes,
                    alert_id=outbox.alert_id(manifest),
                )
        return days


def _no_input_error(plan: Plan) -> Interrupted | None:
    """Return the error for days that were asked for by name, and of which none has any input."""
    if not plan.request.first or plan.todo or plan.to_empty or any(day.state != State.NO_INPUT for day in plan.idle):
        return None
    span = " to ".join(dict.fromkeys(str(day.partition.date) for day in (plan.idle[0], plan.idle[-1])))
    warnings = "".join(f" {warning}" for warning in plan.input.warnings)
    return NoInput(f"no input has arrived for {span} in {plan.input.source}. Nothing was published.{warnings}")


def _top_features(all_sums: list[ModelSums], newest: Recipe) -> dict[str, float]:
    """Rank the features by mean absolute value, over the newest model and other versions with the same features."""
    players = list(newest.players)

    def is_counted(recipe: Recipe) -> bool:
        is_alike = (list(recipe.players), recipe.outputs, recipe.meaning) == (players, newest.outputs, newest.meaning)
        return recipe == newest or (is_alike and recipe.version != newest.version)

    comparable_sums = [sums for sums in all_sums if is_counted(sums.recipe)]
    rows = sum(sums.rows for sums in comparable_sums)
    if not rows:
        return {}
    sizes = np.reshape(sum(sums.sizes for sums in comparable_sums), (-1, len(players))).mean(axis=0) / rows
    return {players[i]: float(sizes[i]) for i in np.argsort(-sizes)[:TOP_FEATURES]}
