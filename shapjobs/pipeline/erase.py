"""Take rows out of what is published: those of forgotten keys, and those of days that have expired."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.partition import Partition
from shapjobs.config.settings import job_of
from shapjobs.errors import Interrupted, RunFailed, ShapjobsError
from shapjobs.store import erasures
from shapjobs.store.commit import commit, settle
from shapjobs.store.erasures import Erasure
from shapjobs.store.layout import Store
from shapjobs.store.mirror import Mirror
from shapjobs.store.published import read_part
from shapjobs.store.records import Counts, Manifest, StoredFile
from shapjobs.store.staging import Staging
from shapjobs.tables.base import RowTable
from shapjobs.tables.registry import TABLES

ROW_TABLES = [table.name for table in TABLES if issubclass(table, RowTable)]
PAGES = ("report.html", "compare.html")
ATTEMPTS = 5


@dataclass
class Sweep:
    """What was done for one erasure."""

    rows: dict[str, int] = field(default_factory=dict)  # by table
    files: int = 0
    partitions: list[Partition] = field(default_factory=list)
    digests: set[bytes] = field(default_factory=set)  # of the keys that were found
    other_keys: list[Partition] = field(default_factory=list)  # published without these columns as keys
    faults: list[str] = field(default_factory=list)


def carry_out(store: Store, mirror: Mirror | None, name: str) -> Sweep:
    """It can be repeated, and is marked as done only once nothing is left."""
    erasure, sweep = Erasure.load(store, name), Sweep()
    _remove_pages(store)
    for partition in store.partitions():
        try:
            _erase_partition(store, partition, erasure, sweep)
        except ShapjobsError as error:
            sweep.faults.append(str(error))
    _remove_staging(store, name)
    if mirror:
        mirror.catch_up(store)
        mirror.purge(ROW_TABLES)
    _remove_pages(store)  # one may have been written meanwhile
    if not sweep.faults:
        erasures.mark(store, name, done=True)
    return sweep


def _remove_pages(store: Store) -> None:
    for page in PAGES:
        (store.root / page).remove()


def _erase_partition(store: Store, partition: Partition, erasure: Erasure, sweep: Sweep) -> None:
    for _ in range(ATTEMPTS):
        settle(store, partition)
        if not (old := store.manifest(partition)) or old.expired:
            return
        keys = job_of(old.recipe.settings).input.output_keys
        if not keys.keys() >= set(erasure.columns):
            return sweep.other_keys.append(partition)
        rewrite = _Rewrite(store, old, erasure, [keys[name] for name in erasure.columns])
        try:
            if (new := rewrite.successor()) is None:
                return
            if commit(store, new, new_drift=False):
                return rewrite.add_to(sweep)
        except (RunFailed, FileNotFoundError):
            if store.generation(partition) == old.generation:
                raise
    raise Interrupted(f"other runs keep publishing {partition}.")


class _Rewrite:
    def __init__(self, store: Store, old: Manifest, erasure: Erasure, columns: list[str]) -> None:
        self._store, self._old, self._erasure, self._columns = store, old, erasure, columns
        self._staging, self._done = Staging.after(store, old), Sweep()

    def successor(self) -> Manifest | None:
        """With new files in place of just those that hold a key. None if there are none."""
        old = self._old
        tables = {name: [self._file(name, f) for f in old.tables[name]] for name in ROW_TABLES if name in old.tables}
        if not self._done.files:
            return None
        explained = self._done.rows.get("explanations", 0) // len(old.recipe.outputs)
        rejected, counts = self._done.rows.get("rejected", 0), old.counts
        counts += Counts(explained=-explained, rejected=-rejected, filtered=explained + rejected)
        return old.successor(self._staging.folder.name, tables=old.tables | tables, counts=counts)

    def add_to(self, sweep: Sweep) -> None:
        sweep.rows = {
            name: sweep.rows.get(name, 0) + self._done.rows.get(name, 0) for name in sweep.rows | self._done.rows
        }
        sweep.files += self._done.files
        sweep.partitions.append(self._old.partition)
        sweep.digests |= self._done.digests

    def _file(self, table: str, file: StoredFile) -> StoredFile:
        return (
            read_part(self._store, self._old, table, file, partial(self._without, table, file)) if file.rows else file
        )

    def _without(self, table: str, file: StoredFile, parquet: pq.ParquetFile) -> StoredFile:
        doomed = []
        for group in range(parquet.num_row_groups):
            keys = parquet.read_row_group(group, self._columns)
            rows, digests = self._erasure.digests_of([keys[name] for name in self._columns])
            doomed.append(rows)
            self._done.digests.update(digests)
        if not (count := sum(map(len, doomed))):
            return file
        if (self._store.table(table, self._old.partition) / file.name).digest() != file.sha256:
            raise OSError("it is damaged")  # or the new file's hash would vouch for it
        self._done.files, self._done.rows[table] = self._done.files + 1, self._done.rows.get(table, 0) + count
        return self._staging.write(table, _other_rows(parquet, doomed))


def _other_rows(parquet: pq.ParquetFile, doomed: Sequence[np.ndarray]) -> Iterator[pa.Table]:
    for group, rows in enumerate(doomed):
        table = parquet.read_row_group(group)
        yield table.take(np.delete(np.arange(len(table)), rows))


def _remove_staging(store: Store, name: str) -> None:
    """Of the runs that were planned before this erasure. None of them can publish or be resumed."""
    root = store.staging(Partition()).parent
    for partition in filter(None, map(Partition.parse, root.children())):
        for folder in store.staging(partition).children():
            staging = Staging(store.staging(partition) / folder)
            if not folder.startswith(".") and not staging.knows_of(name):
                with suppress(ShapjobsError):
                    settle(store, partition)  # in case it has just been committed
                staging.folder.remove()


def expire(store: Store, manifests: Sequence[Manifest]) -> Iterator[Manifest]:
    for old in manifests:
        settle(store, old.partition)
        staging = Staging.after(store, old)
        staging.mark()
        tables = {name: files for name, files in old.tables.items() if name not in ROW_TABLES}
        if commit(store, new := old.successor(staging.folder.name, tables=tables, expired=True), new_drift=False):
            yield new
