"""`status` and `verify`: look at what is published, and change nothing."""

from dataclasses import dataclass, replace

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import RunFailed
from shapjobs.filesystem.locate import locate
from shapjobs.pipeline.changes import changes_between
from shapjobs.pipeline.due import Need, Request, changes_since, find_needs
from shapjobs.pipeline.lineup import Today
from shapjobs.pipeline.outcome import day_result
from shapjobs.pipeline.output import mirror_of, open_store
from shapjobs.pipeline.result import DayResult
from shapjobs.sources.input import Input
from shapjobs.sources.versions import input_id
from shapjobs.store.commit import damage, unsettled
from shapjobs.store.erasures import unfinished
from shapjobs.store.layout import Store
from shapjobs.store.published import published_partitions
from shapjobs.store.staging import last_failure
from shapjobs.tables.registry import TABLES


@dataclass(frozen=True)
class Status:
    name: str
    days: list[DayResult]
    warnings: list[str]


@dataclass(frozen=True)
class Verification:
    days: int
    faults: list[str]


def status(job: Job) -> Status:
    rows = Input(job.input)
    store = open_store(job, rows.root)
    today, needs = find_needs(job, rows, store, Request(), to_freeze=False)
    return Status(job.name, [day_result(_with_failure(store, today, need)) for need in needs], rows.warnings)


def _with_failure(store: Store, today: Today, need: Need) -> Need:
    """A failure is over once the input or the job has changed."""
    if not (need.due and (failure := last_failure(store, need.partition))):
        return need
    work, cause = failure
    own = need.own_recipe
    changes = changes_between(work.recipe, own) if own else changes_since(work.recipe, today, need.files)
    if changes or work.input_id != input_id(need.files):
        return need
    return replace(need, reason=f"{need.reason}; the last run failed: {cause}")


def verify(job: Job) -> Verification:
    """Reads every published file and frozen object, and the mirror."""
    store = Store(locate(job.output.path))
    partitions, checked = published_partitions(store), set[str]()
    faults = [fault for partition in partitions for fault in _faults(store, partition, checked)]
    if partitions[0].date:
        expected = {"_SUCCESS", ".DS_Store", *(partition.folder for partition in partitions)}
        for folder in (store.root / table.name for table in TABLES):
            strays = {name.partition("/")[0] for name in folder.files()} - expected
            faults += [f"{folder / name} does not belong there" for name in sorted(strays)]
    faults += [f"a forget was not finished ({name[:12]}); a run finishes it" for name in unfinished(store)]
    if mirror := mirror_of(job):
        faults += mirror.faults(store)
    return Verification(len(partitions), faults)


def _faults(store: Store, partition: Partition, checked: set[str]) -> list[str]:
    faults = []
    try:
        manifest = store.manifest(partition)
        assert manifest is not None
        faults += damage(store, manifest, thorough=True)
        if unsettled(store, manifest):
            faults.append(f"{store.staging(partition)}: a run is publishing, or was stopped while it did")
        for identity in set(manifest.recipe.object_ids) - checked:
            checked.add(identity)
            store.frozen(identity)
    except RunFailed as error:
        faults.append(str(error))
    return faults
