"""Finds what one table of the mirror holds, and how each of its partitions differs from what is published."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.hashing import hash_columns
from shapjobs.common.partition import Partition
from shapjobs.errors import NotReady, RunFailed
from shapjobs.output.sinks.delta.types import conformed, delta_schema
from shapjobs.output.store.index import TableFingerprint, names_id
from shapjobs.output.store.layout import Store
from shapjobs.output.store.parts import read_part
from shapjobs.output.store.records import Manifest, StoredFile
from shapjobs.storage.delta_log import delta_faults
from shapjobs.storage.location import FileInfo, Location

# The Delta writer features under which adding a plain file keeps a table valid, unless a property matches _IN_USE.
_HARMLESS = {
    "timestampNtz",
    "deletionVectors",
    "changeDataFeed",
    "domainMetadata",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}
_HARMLESS |= {"appendOnly", "invariants", "checkConstraints", "generatedColumns", "identityColumns", "columnMapping"}
_HARMLESS |= {"variantType", "variantType-preview"}
_IN_USE = (
    r"delta\.(appendOnly=true|columnMapping\.mode=(?!none)|constraints\.|invariants|generationExpression|identity)"
)
BATCH_ROWS = 16_384
KEPT_MANIFESTS = 256


class DeltaFile(NamedTuple):
    """Describes a file of the Delta table."""

    name: str
    size: int
    rows: int | None  # None where the log does not say, or some are deleted
    has_vector: bool  # whether it has a deletion vector

    @property
    def original(self) -> str:
        """Return the name of the published file that this one copies.

        Each copy has a name of its own, since a log remembers the files that it has removed.
        """
        return self.name.rpartition("/")[2].partition(".")[0] + ".parquet"


class Published:
    """Holds a snapshot of the output's days. A manifest is read only when the mirror needs that day's files."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.days = store.index.refresh()
        self.unreadable = store.index.unreadable  # these are left as they are
        self.manifest: Callable[[Partition], Manifest] = lru_cache(KEPT_MANIFESTS)(
            lambda partition: store.manifest_of(self.days[partition])
        )


@dataclass
class HeldFiles:
    """Compares the files that one Delta table holds with the published ones."""

    folder: Location
    log: Any  # None until the table exists
    date_column: str | None
    published: Published
    compared: set[Partition] = field(default_factory=set)  # days just found to have the right rows in renamed files

    def faults(self) -> list[str]:
        by_partition = ((partition, self.fault(partition, thorough=True)) for partition in self.partitions)
        return [f"{self.folder / partition.folder}: the mirror {fault}" for partition, fault in by_partition if fault]

    def has_own_rows(self) -> bool:
        """Say whether the table is empty, or has a day that this output published in any generation."""
        for partition in self.files.keys() & self.published.days.keys():
            stamp = self.log.transaction_version(application(partition))
            for manifest in self.published.store.earlier_manifests(
                partition, self.published.days[partition].generation
            ):
                if stamp == TableFingerprint.of(manifest.tables.get(self.folder.name, [])).names_id:
                    return True
        return not self.files

    def _refuse_if_altered(self) -> None:
        """Refuse a table that another engine has altered in a way that our files and commits would break."""
        metadata = self.log.metadata()
        fields = self.log.schema().fields
        keys = [
            f"{key}={value}"
            for properties in (metadata.configuration, *(f.metadata for f in fields))
            for key, value in properties.items()
        ]
        changes = [
            *(set(self.log.protocol().writer_features or ()) - _HARMLESS),
            *filter(re.compile(_IN_USE).match, keys),
        ]
        if metadata.partition_columns != ([self.date_column] if self.date_column else []):
            changes.append("other partitions")
        if changes:
            raise RunFailed(
                f"{self.folder} has been given {min(changes)}. Undo that, or delete it to have it written anew."
            )

    @cached_property
    def partitions(self) -> list[Partition]:
        return sorted({*self.published.days, *self.files} - self.published.unreadable, key=str)

    @cached_property
    def files(self) -> dict[Partition, list[DeltaFile]]:
        by_partition: dict[Partition, list[DeltaFile]] = {}
        if self.log is not None:
            self._refuse_if_altered()
            with delta_faults(self.folder):
                actions = pa.table(self.log.get_add_actions())
            wanted = {"path", "size_bytes", "num_records", "partition", "deletion_vector"} & set(actions.column_names)
            for action in actions.select(sorted(wanted)).to_pylist():
                date = action["partition"][self.date_column] if self.date_column else None
                rows = None if action.get("deletion_vector") else action["num_records"]
                file = DeltaFile(
                    unquote(action["path"]), action["size_bytes"], rows, bool(action.get("deletion_vector"))
                )
                by_partition.setdefault(Partition(self.date_column, date), []).append(file)
        return by_partition

    @cached_property
    def _present(self) -> dict[str, FileInfo]:
        return self.folder.files()

    @property
    def schema(self) -> pa.Schema:
        """Return the schema of the table's files, which lack the day."""
        return delta_schema(
            [pa.schema([f for f in pa.schema(self.log.schema().to_arrow()) if f.name != self.date_column])]
        )

    def mark(self, partition: Partition) -> TableFingerprint:
        day = self.published.days.get(partition)
        return day.tables[self.folder.name] if day and self.folder.name in day.tables else TableFingerprint.of([])

    def originals(self, partition: Partition) -> list[StoredFile]:
        """List the published files of this table and day."""
        return self.published.manifest(partition).tables[self.folder.name] if self.mark(partition).files else []

    def wanted(self, partition: Partition) -> dict[str, StoredFile]:
        """Return the published files that the mirror must have for this day, by name. Empty files are left out."""
        return {file.name: file for file in self.originals(partition) if file.rows}

    def fault(self, partition: Partition, thorough: bool) -> str | None:
        """Say how a partition differs from what is published, or return None if it does not.

        Files that have the names of the published ones are hashed only if the check is `thorough`. Files that another
        engine has rewritten are compared row by row, and the log remembers the result.
        """
        held, mark = self.files.get(partition, []), self.mark(partition)
        if not (held and mark.rows):
            return "lacks these rows" if mark.rows else "has rows that are not published" if held else None
        are_copies = names_id(file.original for file in held) == mark.names_id
        if not are_copies and self.log.transaction_version(application(partition)) != mark.names_id:  # or compacted
            return "has the rows of another run"
        lost = [file.name for file in held if not self._is_there(file)]
        if lost:
            return f"has lost {lost[0]}, or holds it damaged"
        if sum(file.rows or 0 for file in held) != mark.rows:
            return "has another number of rows"
        if are_copies and not thorough:
            return None
        if are_copies and all(self.folder.map(self.is_copy, held, _originals(held, self.wanted(partition)))):
            return None
        was_compared = self.log.transaction_version(application(partition, "compared")) == self.comparison(partition)
        if (thorough or not was_compared) and not self._has_the_same_rows(partition):
            return "has rows that differ from the published ones"
        if not (are_copies or was_compared):
            self.compared.add(partition)
        return None

    def comparison(self, partition: Partition) -> int:
        """Return a fingerprint of a partition's present files, which the log stores once their rows are found right.

        An update or a restore renames files just as a compaction does, so the names alone say nothing.
        """
        return names_id([str(self.mark(partition).names_id), *(file.name for file in self.files[partition])])

    def _is_there(self, file: DeltaFile) -> bool:
        return file.name in self._present and self._present[file.name].size == file.size

    def is_copy(self, file: DeltaFile, original: StoredFile) -> bool:
        is_whole = self._is_there(file) and (file.size, file.rows) == (original.size, original.rows)
        return is_whole and (self.folder / file.name).digest() == original.sha256

    def _has_the_same_rows(self, partition: Partition) -> bool:
        """Compare a day's rows in the mirror with the published ones, by the sum of their hashes."""
        schema = self.schema

        def total(file: pq.ParquetFile) -> int:
            return sum(int(hash_columns(table.columns).sum()) for table in batches(file, schema))

        difference = sum(self.read(partition, file, total) for file in self.wanted(partition).values())
        try:
            for file in self.files[partition]:
                with (self.folder / file.name).open() as content:
                    difference -= total(pq.ParquetFile(content, page_checksum_verification=True))
        except (OSError, pa.ArrowException):
            return False
        return difference % 2**64 == 0

    def read(self, partition: Partition, file: StoredFile, read: Callable[[pq.ParquetFile], Any]) -> Any:
        """Read a published file of this table."""
        store, manifest = self.published.store, self.published.manifest(partition)
        try:
            return read_part(store, manifest, self.folder.name, file, read)
        except RunFailed:
            if store.generation(partition) != manifest.generation:
                raise NotReady(f"{partition} has been published again") from None
            raise


def _originals(copies: list[DeltaFile], published: dict[str, StoredFile]) -> list[StoredFile]:
    return [published[file.original] for file in copies]


def batches(file: pq.ParquetFile, schema: pa.Schema) -> Iterator[pa.Table]:
    return (conformed(pa.Table.from_batches([batch]), schema) for batch in file.iter_batches(BATCH_ROWS))


def application(partition: Partition, *more: str) -> str:
    """Return the Delta application id under which the log keeps a fingerprint for this partition."""
    return "/".join(["shapjobs", str(partition), *more])
