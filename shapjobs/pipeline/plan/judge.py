"""Gathers one partition's facts for `decide`, and turns its action into a plan. Content decides, never paths."""

from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused, RunFailed, ShapjobsError
from shapjobs.output.recipes.changes import Changes, changes_between, new_wording, same_model
from shapjobs.output.recipes.meaning import recipe_meaning
from shapjobs.output.store.damage import damage
from shapjobs.output.store.index import Entry
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Recipe
from shapjobs.output.tables.rows import MEMBERSHIP
from shapjobs.pipeline.plan.arrivals import InputCheck
from shapjobs.pipeline.plan.decision import Action, Arrived, Change, Facts, Neighbours, RowLoss, Stored, decide
from shapjobs.pipeline.plan.model_cache import DatedModels
from shapjobs.pipeline.plan.own_recipe import as_redone, with_jobs_reasons
from shapjobs.pipeline.request import EXPIRED, NOT_ARRIVED, DayPlan, Request
from shapjobs.pipeline.result import State
from shapjobs.sources.listing import Files

NO_RETENTION = (
    "the input has fewer rows for this day than when it was published, and the job does not say why. Set "
    "input.retention_days to the number of days that the input keeps whole, or to `forever` if it drops none for "
    "their age. `run --date D --force` makes one day hold just what the input has."
)
NEEDS_INPUT = (
    "these reasons or segments need the day's input, which has changed or gone. Texts with sides, a new "
    "`when` with filters, new monitor.segments and method.settle_reasons cannot be had from the published rows."
)


class Judge:
    """Makes a `DayPlan` for each partition."""

    def __init__(
        self, arrivals: InputCheck, store: Store, models: DatedModels, faults: Mapping[Partition, str]
    ) -> None:
        """Take the sources of the facts. `faults` has the message for each day whose input is known to be faulty."""
        self._arrivals = arrivals
        self._store = store
        self._models = models
        self._faults = faults

    def plan(self, request: Request, partition: Partition, files: Files, may_be_damaged: bool = True) -> DayPlan:
        """Gather a day's facts, let `decide` choose its action, and return the plan for that."""
        day, stored = self._check_stored(request, partition, files, may_be_damaged)
        day, arrived = self._check_arrived(request, day, stored)
        facts = Facts(stored, arrived, early=bool(day.published and day.published.early))
        changes = Changes([], [])
        if arrived in (Arrived.FEWER, Arrived.GONE):
            facts = replace(facts, loss=self._arrivals.loss(partition))
        if day.published is None:
            facts = replace(facts, neighbours=self._neighbours(partition))
        elif stored != Stored.EXPIRED and (arrived == Arrived.SAME or request.replaces_model(partition)):
            day, changes, change = self._compare_with_job(request, day, day.published)
            facts = replace(facts, change=change)
        return self._plan_for_action(decide(facts, request, partition), day, facts, changes)

    def _check_stored(
        self, request: Request, partition: Partition, files: Files, may_be_damaged: bool
    ) -> tuple[DayPlan, Stored]:
        """Say what the output holds of a day, and begin its plan accordingly."""
        try:
            published = self._store.index.entry(partition)
        except RunFailed as error:
            generation = self._store.index.latest[partition].generation
            return DayPlan(partition, State.DAMAGED, str(error), files=files, generation=generation), Stored.UNREADABLE
        if published is None:
            return DayPlan(partition, State.MISSING, "new input", files=files), Stored.NOTHING
        day = DayPlan(partition, State.UNCHANGED, "nothing changed", published, files, published.generation)
        if published.expired:
            return replace(day, state=State.EXPIRED, reason=EXPIRED), Stored.EXPIRED
        is_named = request.asks_for(partition)
        if may_be_damaged and (faults := damage(self._store, self._store.manifest_of(published), is_named)):
            return replace(day, state=State.DAMAGED, reason=str(faults[0]), is_damaged=True), Stored.DAMAGED
        return day, Stored.WHOLE

    def _check_arrived(self, request: Request, day: DayPlan, stored: Stored) -> tuple[DayPlan, Arrived]:
        """Say what the input holds of a day. If the input is faulty, the returned plan has the error."""
        if stored == Stored.EXPIRED and not request.first:  # its input does not matter, and may be costly to look at
            return day, Arrived.NOTHING
        try:
            if day.partition in self._faults:
                raise RunFailed(self._faults[day.partition])
            return day, self._arrivals.of(day.partition, day.published, day.files)
        except ShapjobsError as error:
            return replace(day, error=error), Arrived.FAULTY

    def _compare_with_job(self, request: Request, day: DayPlan, published: Entry) -> tuple[DayPlan, Changes, Change]:
        """Say how today's job differs from the one with which a day was published."""
        if not request.only_reasons:
            changes = self._newly_usable_model(published, day) or self.changes_since(published.recipes, day)
        elif other_meaning := self._other_meaning(published):
            return day, Changes([other_meaning], []), Change.MEANING
        else:
            job = self._models.job.on(day.partition.date)
            wanted = [with_jobs_reasons(recipe, job) for recipe in published.recipes]
            day = replace(day, own_recipes=wanted)
            changes = changes_between(published.recipes, wanted)
            changes = new_wording(wanted[0]) if request.force and not changes else changes
        if not changes:
            return day, changes, Change.NONE
        can_rebuild = changes.rebuilds and (MEMBERSHIP in published.tables or not changes.reads_selection)
        return day, changes, Change.TABLES if can_rebuild else Change.VALUES

    def _other_meaning(self, published: Entry) -> str | None:
        """Say how the score that the job's reasons are for differs from the day's, if it does."""
        for recipe in published.recipes if self._models.job.on(published.partition.date).reasons else ():
            days_meaning, jobs_meaning = (
                recipe_meaning(recipe, self._store),
                self._models.meaning_on(published.partition, recipe),
            )
            if days_meaning != jobs_meaning:
                return (
                    f"its score is {days_meaning or 'of a model that cannot be loaded'}, and the job's reasons are for "
                    f"{jobs_meaning}. List the day's model under `model`, with `reasons` of its own."
                )
        return None

    def _newly_usable_model(self, published: Entry, day: DayPlan) -> Changes | None:
        """Return a change if a model version that failed to load when the day was published now loads."""
        with suppress(JobRefused):
            if published.unusable and self._models.on(day.partition).can_load_any(published.unusable, day.files):
                return Changes(["a model whose rows were rejected has become usable"], [])
        return None

    def changes_since(self, recipes: list[Recipe], day: DayPlan) -> Changes:
        """Compare these recipes with those that today's job would use for the day."""
        try:
            new = self._models.on(day.partition).like(recipes, day.files).recipes
        except JobRefused:  # an old version may have left the registry
            return Changes(["one of its models has become unavailable"], [])
        return changes_between(recipes, new)

    def _neighbours(self, partition: Partition) -> Neighbours:
        job = self._models.job
        if job.lists_models or job.model.version_column or not (around := self._around(partition)):
            return Neighbours.NONE
        return Neighbours.ALIKE if same_model(around[0].recipe, around[1].recipe) else Neighbours.DIFFERENT

    def _around(self, partition: Partition) -> list[Entry]:
        """Return the published days just before and after a late day, or an empty list if no later day is published.

        If no earlier day is published, the later day is returned twice.
        """
        days = self._possible_neighbours
        position = bisect_left(days, partition, key=lambda entry: entry.partition)
        return [days[max(position - 1, 0)], days[position]] if position < len(days) else []

    @cached_property
    def _possible_neighbours(self) -> list[Entry]:
        return [entry for entry in self._store.index.days.values() if not entry.early]

    def _plan_for_action(self, action: Action, day: DayPlan, facts: Facts, changes: Changes) -> DayPlan:
        """Return the plan that asks for this action, and says why."""
        if action == Action.WAIT:
            return replace(day, state=State.NO_INPUT, reason=NOT_ARRIVED)
        if action == Action.LEAVE:
            return day
        if action == Action.KEEP:
            return replace(day, state=State.KEPT, reason=_why_kept(day, facts, changes))
        if action == Action.EMPTY:
            return replace(day, state=State.STALE, reason="its rows have left the input", to_empty=True)
        if action == Action.REBUILD:
            tables = " and ".join(name for name in changes.rebuilds if name != MEMBERSHIP)
            reason = f"{changes}; that reaches only {tables}"
            return replace(day, state=State.STALE, reason=reason, rebuilds=changes.rebuilds)
        if action in (Action.EXPLAIN_WITH_JOBS_MODEL, Action.EXPLAIN_WITH_OWN_MODEL):
            return self._plan_to_explain(day, facts, changes, with_own=action == Action.EXPLAIN_WITH_OWN_MODEL)
        if action == Action.EXPLAIN_WITH_NEIGHBOURS_MODEL:
            return self._plan_like_neighbour(day)
        error = self._failure(action, day, facts, changes)
        return replace(day, state=State.FAILED, reason=str(error), error=error, own_recipes=None)

    def _plan_to_explain(self, day: DayPlan, facts: Facts, changes: Changes, with_own: bool) -> DayPlan:
        """Return the plan to explain a day's rows, with every cause in its reason. `with_own` keeps the day's model."""
        if day.published is None:
            return day
        causes = {
            "it had expired, and was asked for by date": facts.stored == Stored.EXPIRED,
            "the input changed": facts.stored != Stored.EXPIRED and facts.arrived != Arrived.SAME,
            day.reason: day.is_damaged,
            str(changes): bool(changes and (day.own_recipes or not with_own)),
        }
        reason = ", and ".join(cause for cause, holds in causes.items() if holds) or "forced"
        state = State.DAMAGED if day.is_damaged and facts.arrived == Arrived.SAME else State.STALE
        recipes = (day.own_recipes or self._own_recipes_if_different(day, day.published.recipes)) if with_own else None
        reason = f"{reason}; redone with the day's own model" if recipes else reason
        stays_early = with_own and facts.early
        return replace(day, state=state, reason=reason, own_recipes=recipes, stays_early=stays_early)

    def _plan_like_neighbour(self, day: DayPlan) -> DayPlan:
        """Return the plan to explain a late day with the model of its published neighbour."""
        before, _ = self._around(day.partition)
        recipes = self._own_recipes_if_different(day, before.recipes)
        reason = f"{day.reason}, which takes the model of {before.partition.date}" if recipes else day.reason
        return replace(day, own_recipes=recipes, reason=reason)

    def _own_recipes_if_different(self, day: DayPlan, recipes: list[Recipe]) -> list[Recipe] | None:
        """Return the recipes with which to redo a day, or None if today's job would use the same ones."""
        wanted = [as_redone(recipe, self._models.job_for(day.partition)) for recipe in recipes]
        return wanted if self.changes_since(wanted, day) else None

    def _failure(self, action: Action, day: DayPlan, facts: Facts, changes: Changes) -> ShapjobsError:
        if action == Action.ASK_FOR_RETENTION:
            return RunFailed(NO_RETENTION)
        if action == Action.REFUSE_REASONS:
            return JobRefused(str(changes) if facts.change == Change.MEANING else NEEDS_INPUT)
        if action == Action.ASK_FOR_MODEL:
            before, after = (neighbour.partition.date for neighbour in self._around(day.partition))
            date = day.partition.date
            return RunFailed(
                f"it has come late, and {before} and {after} were explained with different models. List the models by "
                "date under `model`, each with its `from`, or give it the job's own with "
                f"`backfill --from {date} --to {date}`."
            )
        if day.is_damaged and facts.arrived in (Arrived.UNFINISHED, Arrived.FEWER, Arrived.GONE):
            return RunFailed(_why_kept(day, facts, changes))
        return day.error or RunFailed(day.reason)


def _why_kept(day: DayPlan, facts: Facts, changes: Changes) -> str:
    if facts.loss == RowLoss.PAST_RETENTION:
        reason = "the input no longer reaches back so far"
    elif facts.arrived != Arrived.UNFINISHED:
        reason = f"{changes} since; backfill redoes it"
    elif day.partition.date:
        reason = "its input is being written again, or the whole input is empty"
    else:
        reason = "its input is gone"
    return f"{reason}; {day.reason}" if day.is_damaged else reason
