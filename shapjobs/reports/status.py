"""Implements `shapjobs status`, which says what each day needs and what was replaced. It changes nothing."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from shapjobs.config.job import Job
from shapjobs.errors import JobRefused
from shapjobs.output.recipes.changes import changes_between
from shapjobs.output.store.history import history_of
from shapjobs.output.store.index import Entry
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Failure, Replaced
from shapjobs.output.store.staging import last_failures
from shapjobs.pipeline.output import open_store
from shapjobs.pipeline.plan.due import plan_days
from shapjobs.pipeline.plan.judge import Judge
from shapjobs.pipeline.plan.refusals import PublishedReasons
from shapjobs.pipeline.publish.outcome import planned_result
from shapjobs.pipeline.request import DayPlan, Request
from shapjobs.pipeline.result import DayResult
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.input import open_input


@dataclass(frozen=True)
class Replacement:
    """Describes one time that some of a day's tables were replaced. Their earlier rows are kept."""

    date: dt.date | None
    at: dt.datetime
    why: str
    tables: list[str]
    rows: int  # how many explained rows were replaced
    bytes: int


@dataclass(frozen=True)
class Status:
    name: str
    days: list[DayResult]
    warnings: list[str]
    replaced: list[Replacement]
    replaced_bytes: int


def status(job: Job) -> Status:
    job_input = open_input(job.input)
    store = open_store(job, job_input.root)
    planned = plan_days(job, job_input, store, Request(), to_freeze=False)
    failures = last_failures(store) if any(day.due for day in planned.days) else {}
    days = [planned_result(_with_failure(planned.judge, day, failures.get(day.partition))) for day in planned.days]
    with_history = [day for day in store.index.days.values() if day.first_replaced_at]
    replaced = list(chain(*store.root.map(partial(_replacements, store), with_history)))
    warnings = [*job_input.warnings, *job.lacking_keys]
    if unfinished := sorted(planned.unfinished):
        warnings.append(
            f"the commit of {len(unfinished):,} day(s), from {unfinished[0].date or 'all rows'} on, is under way or "
            "was stopped half way. Other readers may find old rows or only some rows there, until a run finishes it."
        )
    try:
        PublishedReasons(planned.models, store).check_next_night()
    except JobRefused as error:
        warnings.append(f"the next new day will be refused: {error}")
    return Status(job.name, days, warnings, replaced, sum(replacement.bytes for replacement in replaced))


def _replacements(store: Store, day: Entry) -> Iterable[Replacement]:
    def rows(replaced: Replaced) -> int:
        return sum(file.rows for file in replaced.tables.get("explanations", ())) // day.recipe.lines_per_row

    history = history_of(store, store.manifest_of(day))
    return [Replacement(day.partition.date, old.at, old.why, list(old.tables), rows(old), old.size) for old in history]


def _with_failure(judge: Judge, day: DayPlan, failure: Failure | None) -> DayPlan:
    """Add the last run's failure to a day's reason, unless the input or the job has changed since."""
    if not (day.due and failure):
        return day
    recipes = day.own_recipes
    changes = changes_between(failure.recipes, recipes) if recipes else judge.changes_since(failure.recipes, day)
    if changes or failure.input_id != input_id(day.files):
        return day
    return replace(day, reason=f"{day.reason}; the last run failed: {failure.cause}")
