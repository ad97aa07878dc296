"""Implements `shapjobs verify`, which checks every published file, every frozen object and the mirror, read-only."""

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

ALWAYS_THERE = ("summary", "runs")  # the tables that every day with explained rows must have
BATCH_BYTES, BATCH_FILES = 2**28, 256  # the limits of one hashing task
FILES_AT_ONCE = 16  # each file may be fetched 16 MB at a time


@dataclass(frozen=True)
class Verification:
    days: int
    faults: list[str]
    has_mirror: bool


@dataclass
class _Listings:
    """Holds the faults that listing a day's folders has shown, and the files and frozen objects still to be hashed."""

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
    """Compare a day's manifest with the listings of its tables and its history, without reading the files."""
    try:
        manifest = store.manifest(partition)
    except RunFailed as error:
        return _Listings([str(error)])
    assert manifest is not None
    staged = staged_files(store, manifest)
    table_faults, files = compare_listings(store, manifest, staged)
    history_faults, replaced = ([], []) if staged else compare_history(store, manifest)
    faults = list(map(str, table_faults + history_faults))
    lost = [name for name in ALWAYS_THERE if name not in manifest.tables and manifest.counts.explained]
    faults += [f"{store.table(name, partition)} is lost" for name in lost]
    if staged:
        faults.append(f"{store.staging(partition)}: a run is publishing, or was stopped while it did")
    return _Listings(faults, files + replaced, [] if manifest.expired else manifest.object_ids)


def _strays(store: Store, partitions: list[Partition]) -> list[str]:
    """Return a fault for each entry in a table's folder that is not a published day."""
    expected = {MARKER, ".DS_Store", *(partition.folder for partition in partitions)}

    def strays_in(table: str) -> list[str]:
        folder = store.root / table
        others = [folder / name for name in folder.children() if name not in expected]
        return [f"{other} does not belong there" for other in others if other.info() or other.files()]

    return [fault for found in store.root.map(strays_in, [table.name for table in TABLES]) for fault in found]


def _hash_files(files: Sequence[Listed]) -> list[str]:
    """Return a fault for each file whose content does not match its manifest."""
    faults = files[0].location.map(Listed.fault, files, most=FILES_AT_ONCE) if files else []
    return [str(fault) for fault in faults if fault]


def _hash_on_worker(output: str, files: Sequence[Listed], cancelled: Callable[[], bool]) -> list[str]:
    """Hash some files on a worker.

    A file that is absent is taken to have just been moved, so a worker that cannot see the output would find no fault.
    That is refused first.
    """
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
