"""`status` and `verify`: look at what is published, and change nothing."""

from dataclasses import dataclass, replace

from shapjobs.config.job import Job
from shapjobs.days import Request, Verdict, survey
from shapjobs.errors import RunFailed
from shapjobs.outcome import day_result
from shapjobs.plan import TABLES, open_store
from shapjobs.recipe import differences
from shapjobs.result import DayResult
from shapjobs.storage.arrivals import input_id
from shapjobs.storage.commit import damage, unsettled
from shapjobs.storage.locate import locate
from shapjobs.storage.published import published_days
from shapjobs.storage.records import Day, Recipe, day_of
from shapjobs.storage.staging import last_failure
from shapjobs.storage.store import Store


@dataclass(frozen=True)
class Status:
    name: str
    days: list[DayResult]


@dataclass(frozen=True)
class Verification:
    days: int
    faults: list[str]


def status(job: Job) -> Status:
    store = open_store(job)
    prepared, verdicts = survey(job, store, Request(), to_freeze=False)
    return Status(job.name, [day_result(_with_failure(job, store, prepared.recipe, each)) for each in verdicts])


def _with_failure(job: Job, store: Store, recipe: Recipe, verdict: Verdict) -> Verdict:
    """A failure is over once the input or the job is no longer the one that failed."""
    if not (verdict.due and (failure := last_failure(store, day_of(job.input.date_column, verdict.date)))):
        return verdict
    work, cause = failure
    if work.input_id != input_id(verdict.files) or differences(work.recipe, verdict.recipe or recipe):
        return verdict
    return replace(verdict, reason=f"{verdict.reason}; the last run failed: {cause}")


def verify(job: Job) -> Verification:
    """Reads every published file and frozen object."""
    store, checked = Store(locate(job.output.path)), set[str]()
    days = published_days(store)
    faults = [fault for day in days for fault in _faults(store, day, checked)]
    if days != [None]:
        for table in set(store.root.children()) & set(TABLES):
            strays = {name.partition("/")[0] for name in (store.root / table).files()} - {
                *days,
                "_SUCCESS",
                ".DS_Store",
            }
            faults += [f"{store.root / table / str(name)} does not belong there" for name in sorted(map(str, strays))]
    return Verification(len(days), faults)


def _faults(store: Store, day: Day, checked: set[str]) -> list[str]:
    faults = []
    try:
        manifest = store.manifest(day)
        assert manifest is not None
        faults += damage(store, manifest, thorough=True)
        if unsettled(store, manifest):
            faults.append(f"{store.staging(day)}: a run is publishing, or was stopped while it did")
        recipe = manifest.recipe
        for identity in {recipe.model_id, recipe.background_id, recipe.helpers_id} - checked - {None}:
            checked.add(str(identity))
            store.frozen(str(identity))
    except RunFailed as error:
        faults.append(str(error))
    return faults
