"""Implements `shapjobs verify`: read every published file and frozen object, and the mirror. It changes nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from shapjobs.common.log import Log
from shapjobs.common.partition import Partition
from shapjobs.config.job import Job
from shapjobs.errors import JobRefused, RunFailed, ShapjobsError
from shapjobs.output.store.commit import DAYS_AT_ONCE
from shapjobs.output.store.damage import Listed, compare_history, compare_listings, staged_files
from shapjobs.output.store.erasures import unfinished
from shapjobs.output.store.layout import Store
from shapjobs.output.tables.published import published_partitions
from shapjobs.output.tables.registry import TABLES
from shapjobs.pipeline.executors.base import Task
from shapjobs.pipeline.output import mirror_of
from shapjobs.pipeline.plan.resources import Demand, allocate
from shapjobs.storage.locate import locate
from shapjobs.storage.location import MARKER

ALWAYS_THERE = ("summary", "runs")
BATCH_BYTES, BATCH_FILES = 2**28, 256  # that one task hashes
FILES_AT_ONCE = 16  # of which each may be fetched 16 MB at a time


@dataclass(frozen=True)
class Verification:
    days: int
    faults: list[str]
    has_mirror: bool


@dataclass
class _Listings:
    """Holds what a day's manifest and the listings of its folders show."""

    faults: list[str] = field(default_factory=list)
    files: list[Listed] = field(default_factory=list)
    object_ids: list[str] = field(default_factory=list)


def verify(job: Job, on_cluster: bool = False) -> Verification:
    store = Store(locate(job.output.path))
    partitions = published_partitions(store)
    days = store.root.map(partial(_list_day, store), partitions, most=DAYS_AT_ONCE)
    files = [file for day in days for file in day.files]
    faults = [fault for day in days for fault in day.faults]
    faults += _hash_on_cluster(job, files) if on_cluster else _hash_files(files)
    for identity in sorted({identity for day in days for identity in day.object_ids}):
        try:
            store.frozen(identity)
        except RunFailed as error:
            faults.append(str(error))
    faults += _strays(store, partitions) if partitions[0].date else []
    faults += [f"a forget was not finished ({name[:12]}); a run finishes it" for name in unfinished(store)]
    if mirror := mirror_of(job):
        faults += mirror.faults(store)
    return Verification(len(partitions), faults, bool(job.output.mirror))


def _list_day(store: Store, partition: Partition) -> _Listings:
    try:
        manifest = store.manifest(partition)
    except RunFailed as error:
        return _Listings([str(error)])
    assert manifest is not None
    waiting = staged_files(store, manifest)
    in_tables, files = compare_listings(store, manifest, waiting)
    in_history, replaced = ([], []) if waiting else compare_history(store, manifest)
    faults = list(map(str, in_tables + in_history))
    lost = [name for name in ALWAYS_THERE if name not in manifest.tables and manifest.counts.explained]
    faults += [f"{store.table(name, partition)} is lost" for name in lost]
    if waiting:
        faults.append(f"{store.staging(partition)}: a run is publishing, or was stopped while it did")
    return _Listings(faults, files + replaced, [] if manifest.expired else manifest.object_ids)


def _strays(store: Store, partitions: list[Partition]) -> list[str]:
    expected = {MARKER, ".DS_Store", *(partition.folder for partition in partitions)}

    def strays_in(table: str) -> list[str]:
        folder = store.root / table
        others = [folder / name for name in folder.children() if name not in expected]
        return [f"{other} does not belong there" for other in others if other.info() or other.files()]

    return [fault for found in store.root.map(strays_in, [table.name for table in TABLES]) for fault in found]


def _hash_files(files: Sequence[Listed]) -> list[str]:
    """Return a fault for each file that is not what its manifest says."""
    found = files[0].location.map(Listed.fault, files, most=FILES_AT_ONCE) if files else []
    return [str(fault) for fault in found if fault]


def _hash_on_worker(output: str, files: Sequence[Listed], cancelled: Callable[[], bool]) -> list[str]:
    """Hash some files. An absent one counts as just moved, so the worker must first show that it sees the output."""
    if not (locate(output) / "state").children():
        raise JobRefused(f"a worker cannot see {output}. It must be on storage that every worker shares.")
    return _hash_files(files)


def _hash_on_cluster(job: Job, files: list[Listed]) -> list[str]:
    output, log = str(locate(job.output.path)), Log(job.name)
    tasks = [Task(f"hashing {batch[0].location}", _hash_on_worker, (output, batch), log) for batch in _batches(files)]
    faults = []
    with allocate(job.cluster, [Demand(0)]).open(len(tasks)) as executor:
        for outcomes in executor.run(lambda: tasks.pop() if tasks else None):
            for _, outcome in outcomes:
                if isinstance(outcome, ShapjobsError):
                    raise outcome
                faults += outcome
    return sorted(faults)


def _batches(files: list[Listed]) -> Iterator[list[Listed]]:
    batch: list[Listed] = []
    size = 0
    for listed in files:
        batch.append(listed)
        size += listed.file.size
        if size >= BATCH_BYTES or len(batch) == BATCH_FILES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
