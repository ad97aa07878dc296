"""`status` and `verify`: look at what is published, and change nothing."""

from dataclasses import dataclass, replace

from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import RunFailed
from shapjobs.pipeline.changes import changes_between
from shapjobs.pipeline.due import Need, Request, find_needs
from shapjobs.pipeline.outcome import day_result
from shapjobs.pipeline.plan import open_store
from shapjobs.pipeline.result import DayResult
from shapjobs.sources.registry import open_input
from shapjobs.sources.versions import input_id
from shapjobs.store.commit import damage, unsettled
from shapjobs.store.layout import Store
from shapjobs.store.published import published_partitions
from shapjobs.store.records import Recipe
from shapjobs.store.staging import last_failure
from shapjobs.tables.registry import TABLES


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
    prepared, needs = find_needs(job, open_input(job.input), store, Request(), to_freeze=False)
    return Status(job.name, [day_result(_with_failure(store, prepared.recipe, need)) for need in needs])


def _with_failure(store: Store, recipe: Recipe, need: Need) -> Need:
    """A failure is over once the input or the job has changed."""
    if not (need.due and (failure := last_failure(store, need.partition))):
        return need
    work, cause = failure
    if work.input_id != input_id(need.files) or changes_between(work.recipe, need.own_recipe or recipe):
        return need
    return replace(need, reason=f"{need.reason}; the last run failed: {cause}")


def verify(store: Store) -> Verification:
    """Reads every published file and frozen object."""
    partitions, checked = published_partitions(store), set[str]()
    faults = [fault for partition in partitions for fault in _faults(store, partition, checked)]
    if partitions[0].date:
        expected = {"_SUCCESS", ".DS_Store", *(partition.folder for partition in partitions)}
        for folder in (store.root / table.name for table in TABLES):
            strays = {name.partition("/")[0] for name in folder.files()} - expected
            faults += [f"{folder / name} does not belong there" for name in sorted(strays)]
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
