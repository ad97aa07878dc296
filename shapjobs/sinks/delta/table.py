"""One table of the mirror: how each partition differs from its manifest, and the transaction that mends that."""

import json
import re
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.fingerprint import fingerprint
from shapjobs.common.hashing import hash_columns
from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused, RunFailed, gist
from shapjobs.filesystem.delta_log import address_of, delta_faults, deltalake, open_log
from shapjobs.filesystem.location import FileInfo, Location
from shapjobs.sinks.delta.types import conformed, delta_schema, fits
from shapjobs.store.commit import staged
from shapjobs.store.layout import Store
from shapjobs.store.parts import read_part
from shapjobs.store.records import Manifest, StoredFile
from shapjobs.store.writer import write_part

# The features under which a plain file, added to the log, keeps a table valid. Some matter only once they are in use.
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


class Overtaken(Exception):
    """Another run has committed, to the mirror or to the output."""


class Held(NamedTuple):
    """A file of the Delta table."""

    name: str
    size: int
    rows: int | None  # None where the log does not say, or some are deleted
    has_vector: bool

    @property
    def original(self) -> str:
        """The published file that it copies. Each copy has a name of its own, since a log remembers removed ones."""
        return self.name.rpartition("/")[2].partition(".")[0] + ".parquet"


@dataclass
class MirrorTable:
    folder: Location
    log: Any  # None until the table exists
    owner: Mapping[str, str]  # the properties that name its output
    date_column: str | None
    store: Store
    manifests: Mapping[Partition, Manifest]
    unread: Collection[Partition]  # their manifests are damaged, so they are left as they are
    _compared: set[Partition] = field(default_factory=set)  # just found to have the right rows in other files

    def faults(self) -> list[str]:
        found = ((partition, self._fault(partition, thorough=True)) for partition in self._partitions)
        return [f"{self.folder / partition.folder}: the mirror {fault}" for partition, fault in found if fault]

    def catch_up(self, thoroughly: Collection[Partition]) -> None:
        stale = [partition for partition in self._partitions if self._fault(partition, partition in thoroughly)]
        if self.log is None and (published := [each for each in self._partitions if self._published(each)]):
            self._create(self._schema_for(stale or published[-1:]))
        if self.log is not None and not self.owner.items() <= self.log.metadata().configuration.items():
            self._alter(partial(self.log.alter.set_table_properties, dict(self.owner), raise_if_not_exists=False))
        if not (stale or self._compared):
            return
        schema = self._widened(stale)
        retyped = schema is None  # that takes new files for every partition
        if schema is None:
            stale = self._partitions
            schema = self._schema_for(stale)
        self._allow_zoneless_times(schema)
        if not retyped and len(schema) > len(self._schema):
            added = deltalake().Schema.from_arrow(pa.schema(list(schema)[len(self._schema) :]))
            self._alter(partial(self.log.alter.add_columns, added.fields))
        # The log knows a file by its path and its deletion vector, and only an overwrite can name the vector.
        overwrite = retyped or any(file.has_vector for each in stale for file in self.held.get(each, []))
        copies = self.folder.map(partial(self._actions, schema, overwrite), stale)
        self._commit([action for each in copies for action in each], schema if retyped else None, overwrite, stale)

    def has_own_rows(self) -> bool:
        """Whether it is empty, or has a day that this output published, now or in an earlier generation."""
        for partition in self.held.keys() & self.manifests.keys():
            stamp = self.log.transaction_version(_application(partition))
            for manifest in self.store.earlier_manifests(partition, self.manifests[partition].generation):
                if stamp == _stamp([file.name for file in manifest.tables.get(self.folder.name, []) if file.rows]):
                    return True
        return not self.held

    def _refuse_if_altered(self) -> None:
        """By another engine, in a way that the files and commits of a mirror would break."""
        metadata = self.log.metadata()
        fields = self.log.schema().fields
        keys = [
            f"{key}={value}"
            for each in (metadata.configuration, *(f.metadata for f in fields))
            for key, value in each.items()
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
    def _partitions(self) -> list[Partition]:
        return sorted({*self.manifests, *self.held} - set(self.unread), key=str)

    @cached_property
    def held(self) -> dict[Partition, list[Held]]:
        found: dict[Partition, list[Held]] = {}
        if self.log is not None:
            self._refuse_if_altered()
            with delta_faults(self.folder):
                actions = pa.table(self.log.get_add_actions())
            wanted = {"path", "size_bytes", "num_records", "partition", "deletion_vector"} & set(actions.column_names)
            for action in actions.select(sorted(wanted)).to_pylist():
                date = action["partition"][self.date_column] if self.date_column else None
                rows = None if action.get("deletion_vector") else action["num_records"]
                file = Held(unquote(action["path"]), action["size_bytes"], rows, bool(action.get("deletion_vector")))
                found.setdefault(Partition(self.date_column, date), []).append(file)
        return found

    @cached_property
    def _present(self) -> dict[str, FileInfo]:
        return self.folder.files()

    @property
    def _schema(self) -> pa.Schema:
        """Of its files, which lack the day."""
        return delta_schema(
            [pa.schema([f for f in pa.schema(self.log.schema().to_arrow()) if f.name != self.date_column])]
        )

    def _published(self, partition: Partition) -> list[StoredFile]:
        manifest = self.manifests.get(partition)
        return manifest.tables.get(self.folder.name, []) if manifest else []

    def _wanted(self, partition: Partition) -> dict[str, StoredFile]:
        return {file.name: file for file in self._published(partition) if file.rows}

    def _fault(self, partition: Partition, thorough: bool) -> str | None:
        held = self.held.get(partition, [])
        wanted = self._wanted(partition)
        if not (held and wanted):
            return "lacks these rows" if wanted else "has rows that are not published" if held else None
        copies = sorted(file.original for file in held) == sorted(wanted)
        if not copies and self.log.transaction_version(_application(partition)) != _stamp(wanted):  # or compacted
            return "has the rows of another run"
        lost = [file.name for file in held if not self._is_there(file)]
        if lost:
            return f"has lost {lost[0]}, or holds it damaged"
        if sum(file.rows or 0 for file in held) != sum(file.rows for file in wanted.values()):
            return "has another number of rows"
        if copies and not (thorough and not all(self._is_copy(file, wanted[file.original]) for file in held)):
            return None
        known = self.log.transaction_version(_application(partition, "compared")) == self._comparison(partition)
        if (thorough or not known) and not self._has_the_same_rows(partition):
            return "has rows that differ from the published ones"
        if not (copies or known):
            self._compared.add(partition)
        return None

    def _comparison(self, partition: Partition) -> int:
        """An update or a restore renames files as a compaction does. The log keeps which were found to be right."""
        return _stamp([*self._wanted(partition), *(file.name for file in self.held[partition])])

    def _is_there(self, file: Held) -> bool:
        return file.name in self._present and self._present[file.name].size == file.size

    def _is_copy(self, file: Held, original: StoredFile) -> bool:
        whole = self._is_there(file) and (file.size, file.rows) == (original.size, original.rows)
        return whole and (self.folder / file.name).digest() == original.sha256

    def _has_the_same_rows(self, partition: Partition) -> bool:
        schema = self._schema

        def total(file: pq.ParquetFile) -> int:
            return sum(int(hash_columns(table.columns).sum()) for table in _batches(file, schema))

        difference = sum(self._read(partition, file, total) for file in self._wanted(partition).values())
        try:
            for file in self.held[partition]:
                with (self.folder / file.name).open() as content:
                    difference -= total(pq.ParquetFile(content, page_checksum_verification=True))
        except (OSError, pa.ArrowException):
            return False
        return difference % 2**64 == 0

    def _read(self, partition: Partition, file: StoredFile, read: Callable[[pq.ParquetFile], Any]) -> Any:
        manifest = self.manifests[partition]
        try:
            return read_part(self.store, manifest, self.folder.name, file, read)
        except RunFailed:
            if self.store.generation(partition) != manifest.generation:
                raise Overtaken(f"{partition} has been published again") from None
            raise

    def _stored_schema(self, partition: Partition) -> pa.Schema:
        if partition not in self._schemas:
            self._schemas[partition] = self._read(partition, self._published(partition)[0], lambda f: f.schema_arrow)
        return self._schemas[partition]

    @cached_property
    def _schemas(self) -> dict[Partition, pa.Schema]:
        return {}

    def _distinct_schemas(self, partitions: list[Partition]) -> list[pa.Schema]:
        schemas = self.store.root.map(self._stored_schema, filter(self._published, partitions))
        return list({schema.remove_metadata().serialize().to_pybytes(): schema for schema in schemas}.values())

    def _schema_for(self, partitions: list[Partition]) -> pa.Schema:
        try:
            return delta_schema(self._distinct_schemas(partitions))
        except pa.ArrowException as error:
            raise RunFailed(
                f"{self.folder}: the days' columns differ: {gist(error)}. Take the column out of input.keep, and "
                "backfill the days that have one of its types."
            ) from None

    def _widened(self, partitions: list[Partition]) -> pa.Schema | None:
        """The table's schema, with any new columns last. None if one that it has will not do."""
        own = self._schema
        try:
            schema = delta_schema([own, *self._distinct_schemas(partitions)])
        except pa.ArrowException:
            return None
        if schema.types[: len(own)] != own.types:
            return None
        # A copy may hold a column that was all null, and so had no type. Readers would now expect the new one there.
        added = set(schema.names) - set(own.names)
        staying = [each for each in self.held if each not in partitions] if added else []
        return None if any(added & set(each.names) for each in self._distinct_schemas(staying)) else schema

    def _actions(self, schema: pa.Schema, overwrite: bool, partition: Partition) -> list[Any]:
        """Sound copies stay."""
        kinds = deltalake().transaction
        wanted = self._wanted(partition)
        now = int(time.time() * 1000)
        values = {partition.column: str(partition.date)} if partition.date else {}
        actions = []
        for file in [] if overwrite else self.held.get(partition, []):
            if file.original in wanted and self._is_copy(file, wanted[file.original]):
                del wanted[file.original]
            else:
                actions.append(kinds.RemoveAction(file.name, True, now, file.size, values))
        for original in wanted.values():
            name = f"{partition.folder}/{original.name.partition('.')[0]}.{uuid.uuid4().hex[:8]}.parquet".lstrip("/")
            size = self._copy(partition, original, self.folder / name, schema)
            actions.append(kinds.AddAction(name, size, values, now, True, json.dumps({"numRecords": original.rows})))
        return actions

    def _copy(self, partition: Partition, file: StoredFile, target: Location, schema: pa.Schema) -> int:
        if not fits(self._stored_schema(partition), schema):
            return self._read(partition, file, lambda parquet: write_part(target, _batches(parquet, schema))).size
        manifest = self.manifests[partition]
        installed = self.store.table(self.folder.name, partition) / file.name
        for source in (installed, staged(self.store, manifest, self.folder.name, file), installed):
            with suppress(FileNotFoundError):
                target.copy_from(source)
                return file.size
        raise Overtaken(f"{installed} is gone")

    def _with_day(self, schema: pa.Schema) -> Any:
        day = [pa.field(self.date_column, pa.date32())] if self.date_column else []
        return deltalake().Schema.from_arrow(pa.schema([*schema, *day]))

    def _create(self, schema: pa.Schema) -> None:
        with self._next_version() as once:
            deltalake().DeltaTable.create(
                **address_of(self.folder),
                schema=self._with_day(schema),
                partition_by=self.date_column,
                configuration={**self.owner, "delta.checkpointInterval": "10"},
                raise_if_key_not_exists=False,
                commit_properties=once(),
            )
        self.log = open_log(self.folder)
        if self.log.version():
            raise Overtaken(f"{self.folder} has just been written")

    def _allow_zoneless_times(self, schema: pa.Schema) -> None:
        """deltalake does not add the feature that they need when it replaces a schema."""
        is_needed = '"timestamp_ntz"' in self._with_day(schema).to_json()
        if is_needed and "timestampNtz" not in (self.log.protocol().reader_features or ()):
            feature = deltalake().TableFeatures.TimestampWithoutTimezone
            self._alter(partial(self.log.alter.add_feature, feature, allow_protocol_versions_increase=True))

    def _alter(self, change: Callable[..., None]) -> None:
        version = self.log.version()
        with self._next_version() as once:
            change(commit_properties=once())
        if self.log.version() != version + 1:
            raise Overtaken(f"{self.folder} has just been written")

    def _commit(
        self, actions: list[Any], new_schema: pa.Schema | None, overwrite: bool, partitions: list[Partition]
    ) -> None:
        only_some = overwrite and new_schema is None and self.date_column
        stamps = [deltalake().Transaction(_application(each), _stamp(self._wanted(each))) for each in partitions]
        stamps += [deltalake().Transaction(_application(p, "compared"), self._comparison(p)) for p in self._compared]
        with self._next_version() as once:
            self.log.create_write_transaction(
                actions,
                "overwrite" if overwrite else "append",
                self.log.schema() if new_schema is None else self._with_day(new_schema),
                self.date_column,
                [(self.date_column, "in", [str(each.date) for each in partitions])] if only_some else None,
                commit_properties=once(app_transactions=stamps),
            )

    @contextmanager
    def _next_version(self) -> Iterator[Callable[..., Any]]:
        """With retries, deltalake would add our files beside a rival's."""
        library = deltalake()
        version = -1 if self.log is None else self.log.version()
        try:
            with delta_faults(self.folder):
                yield partial(library.CommitProperties, max_commit_retries=0)
        except (JobRefused, OSError) as error:
            if (self.folder / f"_delta_log/{version + 1:020d}.json").info():
                raise Overtaken(gist(error)) from None
            raise


def _batches(file: pq.ParquetFile, schema: pa.Schema) -> Iterator[pa.Table]:
    return (conformed(pa.Table.from_batches([batch]), schema) for batch in file.iter_batches(BATCH_ROWS))


def _application(partition: Partition, *more: str) -> str:
    return "/".join(["shapjobs", str(partition), *more])


def _stamp(files: Collection[str]) -> int:
    """Which files a partition's rows came from. The log keeps it through a compaction, which renames them."""
    return int(fingerprint(sorted(files))[:15], 16)
