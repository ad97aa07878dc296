"""`status` and `verify`: look at what is published, and change nothing."""

import datetime as dt
from dataclasses import dataclass, replace

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.filesystem.locate import locate
from shapjobs.pipeline.output import mirror_of, open_store
from shapjobs.pipeline.plan.due import find_statuses
from shapjobs.pipeline.plan.judge import Judge
from shapjobs.pipeline.plan.refusals import PublishedReasons
from shapjobs.pipeline.publish.outcome import day_result
from shapjobs.pipeline.recipes.changes import changes_between
from shapjobs.pipeline.request import PartitionStatus, Request
from shapjobs.pipeline.result import DayResult
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.sql.input import open_input
from shapjobs.store.commit import damage, damage_in_history, unsettled
from shapjobs.store.erasures import unfinished
from shapjobs.store.history import history_of
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Replaced
from shapjobs.store.staging import last_failure
from shapjobs.tables.published import published_partitions
from shapjobs.tables.registry import TABLES

ALWAYS_THERE = ("summary", "runs")


@dataclass(frozen=True)
class Replacement:
    """Of some of a day's tables. Their earlier rows are kept."""

    date: dt.date | None
    at: dt.datetime
    why: str
    tables: list[str]
    rows: int  # that had been explained
    bytes: int


@dataclass(frozen=True)
class Status:
    name: str
    days: list[DayResult]
    warnings: list[str]
    replaced: list[Replacement]
    replaced_bytes: int


@dataclass(frozen=True)
class Verification:
    days: int
    faults: list[str]
    has_mirror: bool


def status(job: Job) -> Status:
    rows = open_input(job.input)
    store = open_store(job, rows.root)
    found = find_statuses(job, rows, store, Request(), to_freeze=False)
    days = [day_result(_with_failure(store, found.judge, day)) for day in found.statuses]
    replaced = [
        Replacement(day.partition.date, each.at, each.why, list(each.tables), _rows(day.manifest, each), each.size)
        for day in found.statuses
        if day.manifest
        for each in history_of(store, day.manifest)
    ]
    warnings = [*rows.warnings, *job.lacking_keys]
    try:
        PublishedReasons(found.models, store).check_next_night()
    except JobRefused as error:
        warnings.append(f"the next new day will be refused: {error}")
    return Status(job.name, days, warnings, replaced, sum(each.bytes for each in replaced))


def _rows(manifest: Manifest, replaced: Replaced) -> int:
    return sum(file.rows for file in replaced.tables.get("explanations", ())) // len(manifest.recipe.outputs)


def _with_failure(store: Store, judge: Judge, day: PartitionStatus) -> PartitionStatus:
    """A failure is over once the input or the job has changed."""
    if not (day.due and (failure := last_failure(store, day.partition))):
        return day
    work, cause = failure
    own = day.own_recipes
    changes = changes_between(work.recipes, own) if own else judge.changes_since(work.recipes, day)
    if changes or work.input_id != input_id(day.files):
        return day
    return replace(day, reason=f"{day.reason}; the last run failed: {cause}")


def verify(job: Job) -> Verification:
    """Reads every published file and frozen object, and the mirror."""
    store = Store(locate(job.output.path))
    partitions = published_partitions(store)
    checked = set[str]()
    faults = [fault for partition in partitions for fault in _faults(store, partition, checked)]
    if partitions[0].date:
        expected = {"_SUCCESS", ".DS_Store", *(partition.folder for partition in partitions)}
        for folder in (store.root / table.name for table in TABLES):
            strays = {name.partition("/")[0] for name in folder.files()} - expected
            faults += [f"{folder / name} does not belong there" for name in sorted(strays)]
    faults += [f"a forget was not finished ({name[:12]}); a run finishes it" for name in unfinished(store)]
    if mirror := mirror_of(job):
        faults += mirror.faults(store)
    return Verification(len(partitions), faults, bool(job.output.mirror))


def _faults(store: Store, partition: Partition, checked: set[str]) -> list[str]:
    faults = []
    try:
        manifest = store.manifest(partition)
        assert manifest is not None
        faults += damage(store, manifest, thorough=True) + damage_in_history(store, manifest)
        lost = [name for name in ALWAYS_THERE if name not in manifest.tables and manifest.counts.explained]
        faults += [f"{store.table(name, partition)} is lost" for name in lost]
        if unsettled(store, manifest):
            faults.append(f"{store.staging(partition)}: a run is publishing, or was stopped while it did")
        for identity in set() if manifest.expired else set(manifest.object_ids) - checked:
            checked.add(identity)
            store.frozen(identity)
    except RunFailed as error:
        faults.append(str(error))
    return faults
