"""Keeps a Delta table equal to each published table.

The manifests are the truth, and the mirror has no state but its logs. A run opens the logs, then reads the manifests,
and commits the difference as the very next version or not at all. So it never puts back what a rival has replaced,
and whatever a killed run left undone is a difference that the next one finds.
"""

import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused
from shapjobs.output.sinks.delta.held import HeldFiles, Published
from shapjobs.output.sinks.delta.table import MirrorTable
from shapjobs.output.sinks.mirror import Mirror
from shapjobs.output.store.layout import Store
from shapjobs.output.store.owner import output_id, relative_to
from shapjobs.storage.delta_log import address_of, deltalake, has_log, open_log
from shapjobs.storage.location import Location

ATTEMPTS = 10
JOB, OUTPUT_ID, OUTPUT_PATH = "shapjobs.job", "shapjobs.output.id", "shapjobs.output.path"  # a table's properties
CHANGES = "_change_data/"  # where an engine that has turned the change feed on copies rows


class DeltaMirror(Mirror):
    """Keeps a Delta table for each published table, in a folder of its own."""

    beyond_erasure = "the least and greatest keys in the mirror's log, if another program has compacted it."

    def __init__(self, root: Location, date_column: str | None, tables: Sequence[str]) -> None:
        self.root = root
        self.address = str(root)
        self._date_column = date_column
        self._names = tables

    def check(self, store: Store) -> None:
        """Refuse the mirror if deltalake is missing, or if it holds somebody else's tables.

        One that cannot be read is reported once the tables themselves are published.
        """
        deltalake()
        address_of(self.root)
        self.root.map(partial(self._check_table, store, self._owner(store)), self._names)

    def _check_table(self, store: Store, owner: dict[str, str], name: str) -> None:
        try:
            log = self._log(name)
            is_foreign = log is None and set((self.root / name).children()) - {"_delta_log"}
        except (OSError, JobRefused):
            return
        if is_foreign:
            raise self._not_ours(name, "holds data that is not a mirror")
        self._check_owner(store, owner, name, log)

    def _check_owner(self, store: Store, owner: Mapping[str, str], name: str, log: Any) -> None:
        """Refuse a Delta table that is not a mirror of this output."""
        if log is None:
            return
        properties = log.metadata().configuration
        if properties.items() & owner.items():
            return
        if JOB not in properties and OUTPUT_ID not in properties:
            raise self._not_ours(name, "holds data that is not a mirror")
        if OUTPUT_ID in properties or not self._has_copies_from(store, name, log):
            raise self._not_ours(
                name, f"is the mirror of another output, {properties.get(OUTPUT_PATH, '')}".rstrip(", ")
            )

    def _has_copies_from(self, store: Store, name: str, log: Any) -> bool:
        """Say whether a table holds this output's files. Up to format 3 it named only a job, which is not enough."""
        return HeldFiles(self.root / name, log, self._date_column, Published(store)).has_own_rows()

    def _not_ours(self, name: str, whose: str) -> JobRefused:
        return JobRefused(
            f"{self.root / name} {whose}. Set another output.mirror.path. To take it over on purpose, delete it: "
            "a mirror is written anew from its output."
        )

    def _owner(self, store: Store) -> dict[str, str]:
        """Return the table properties that name this output. Either may match, as an output may be moved or remade."""
        identity = output_id(store)
        return {OUTPUT_PATH: relative_to(self.root, store.root.url)} | ({OUTPUT_ID: identity} if identity else {})

    def _pauses(self) -> Iterable[float]:
        return (random.uniform(0, attempt / 10) for attempt in range(1, ATTEMPTS))

    def _catch_up(self, store: Store, thoroughly: Collection[Partition]) -> None:
        sizes = {day: sum(mark.size for mark in entry.tables.values()) for day, entry in store.index.days.items()}
        to_read = {day for day in thoroughly if self.root.is_cheap_to_read(sizes.get(day, 0))}
        owner = self._owner(store)

        def catch_up(held: HeldFiles) -> None:
            self._check_owner(store, owner, held.folder.name, held.log)
            MirrorTable(held, owner).catch_up(to_read)

        self.root.map(catch_up, self._tables(store))

    def purge(self, tables: Collection[str], partitions: Collection[Partition] | None = None) -> None:
        """Delete the files that only older versions have, so that no reader can go back to their rows."""
        folders = tuple(f"{partition.folder}/" for partition in partitions) if partitions is not None else ("",)
        for name in tables:
            files = (self.root / name).files()  # Listed before the log is read, so a newer commit's files are safe.
            if log := self._log(name):
                current = {unquote(path) for path in pa.table(log.get_add_actions())["path"].to_pylist()}
                old = (file for file in files.keys() - current if _holds_rows(file))
                (self.root / name).remove_files([f for f in old if f.removeprefix(CHANGES).startswith(folders)])

    def faults(self, store: Store) -> list[str]:
        return [fault for table in self._tables(store) for fault in table.faults()]

    def _tables(self, store: Store) -> list[HeldFiles]:
        logs = self.root.map(self._log, self._names)
        published = Published(store)  # only after the logs are open
        pairs = zip(self._names, logs, strict=True)
        return [HeldFiles(self.root / name, log, self._date_column, published) for name, log in pairs]

    def _log(self, name: str) -> Any:
        return open_log(self.root / name) if has_log(self.root / name) else None


def _holds_rows(name: str) -> bool:
    """Say whether a file has rows, unlike the log, deletion vectors and what other engines keep beside a table."""
    return name.endswith((".parquet", ".draft")) and not name.removeprefix(CHANGES).startswith("_")
