"""Runs the transaction that makes one table of the mirror equal to what is published."""

import json
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import pyarrow as pa

from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused, NotReady, RunFailed, gist
from shapjobs.output.sinks.delta.held import HeldFiles, application, batches
from shapjobs.output.sinks.delta.types import delta_schema, fits
from shapjobs.output.store.damage import staged
from shapjobs.output.store.records import StoredFile
from shapjobs.output.store.writer import write_part
from shapjobs.storage.delta_log import address_of, delta_faults, deltalake, open_log
from shapjobs.storage.location import Location

DAYS_AT_ONCE = 8  # each copies many files at once


class MirrorTable:
    """Writes to one table of the mirror."""

    def __init__(self, held: HeldFiles, owner: Mapping[str, str]) -> None:
        """Take what the table holds, and the properties that name its output as `owner`."""
        self._held = held
        self._owner = owner
        self._folder = held.folder
        self._date_column = held.date_column
        self._schemas: dict[Partition, pa.Schema] = {}

    @property
    def _log(self) -> Any:
        return self._held.log

    def catch_up(self, thoroughly: Collection[Partition]) -> None:
        """Replace each partition that differs from what is published, and widen the table's schema if need be."""
        held = self._held
        stale = [partition for partition in held.partitions if held.fault(partition, partition in thoroughly)]
        if self._log is None and (published := [day for day in held.partitions if held.mark(day).files]):
            self._create(self._schema_for(stale or published[-1:]))
        if self._log is not None and not self._owner.items() <= self._log.metadata().configuration.items():
            self._alter(partial(self._log.alter.set_table_properties, dict(self._owner), raise_if_not_exists=False))
        if not (stale or held.compared):
            return
        schema = self._widened(stale)
        retyped = schema is None  # that takes new files for every partition
        if schema is None:
            stale = held.partitions
            schema = self._schema_for(stale)
        self._allow_zoneless_times(schema)
        if not retyped and len(schema) > len(held.schema):
            added = deltalake().Schema.from_arrow(pa.schema(list(schema)[len(held.schema) :]))
            self._alter(partial(self._log.alter.add_columns, added.fields))
        # The log knows a file by its path and its deletion vector, and only an overwrite can name the vector.
        overwrite = retyped or any(file.has_vector for day in stale for file in held.files.get(day, []))
        copies = self._folder.map(partial(self._actions, schema, overwrite), stale, most=DAYS_AT_ONCE)
        self._commit(
            [action for actions in copies for action in actions], schema if retyped else None, overwrite, stale
        )

    def _stored_schema(self, partition: Partition) -> pa.Schema:
        if partition not in self._schemas:
            first = self._held.originals(partition)[0]
            self._schemas[partition] = self._held.read(partition, first, lambda file: file.schema_arrow)
        return self._schemas[partition]

    def _distinct_schemas(self, partitions: list[Partition]) -> list[pa.Schema]:
        published = [day for day in partitions if self._held.mark(day).files]
        schemas = self._held.published.store.root.map(self._stored_schema, published)
        return list({schema.remove_metadata().serialize().to_pybytes(): schema for schema in schemas}.values())

    def _schema_for(self, partitions: list[Partition]) -> pa.Schema:
        try:
            return delta_schema(self._distinct_schemas(partitions))
        except pa.ArrowException as error:
            raise RunFailed(
                f"{self._folder}: the days' columns differ: {gist(error)}. Take the column out of input.keep, and "
                "backfill the days that have one of its types."
            ) from None

    def _widened(self, partitions: list[Partition]) -> pa.Schema | None:
        """Return the table's schema with any new columns last, or None if a column that it has needs another type."""
        present = self._held.schema
        try:
            schema = delta_schema([present, *self._distinct_schemas(partitions)])
        except pa.ArrowException:
            return None
        if schema.types[: len(present)] != present.types:
            return None
        # A copy may hold a column that was all null, and so had no type. Readers would now expect the new one there.
        added = set(schema.names) - set(present.names)
        staying = [partition for partition in self._held.files if partition not in partitions] if added else []
        return None if any(added & set(kept.names) for kept in self._distinct_schemas(staying)) else schema

    def _actions(self, schema: pa.Schema, overwrite: bool, partition: Partition) -> list[Any]:
        """Copy a day's files, and return the log's add and remove actions.

        A copy that is already there stays if it is intact and cheap to check.
        """
        transaction = deltalake().transaction
        wanted = self._held.wanted(partition)
        now = int(time.time() * 1000)
        day_values = {partition.column: str(partition.date)} if partition.date else {}
        is_cheap = self._folder.is_cheap_to_read(self._held.mark(partition).size)
        removed = []
        for file in [] if overwrite else self._held.files.get(partition, []):
            if is_cheap and file.original in wanted and self._held.is_copy(file, wanted[file.original]):
                del wanted[file.original]
            else:
                removed.append(transaction.RemoveAction(file.name, True, now, file.size, day_values))

        def added(original: StoredFile) -> Any:
            name = f"{partition.folder}/{original.name.partition('.')[0]}.{uuid.uuid4().hex[:8]}.parquet".lstrip("/")
            size = self._copy(partition, original, self._folder / name, schema)
            return transaction.AddAction(name, size, day_values, now, True, json.dumps({"numRecords": original.rows}))

        is_rewritten = bool(wanted) and not fits(self._stored_schema(partition), schema)  # that takes memory
        return removed + self._folder.map(added, wanted.values(), most=1 if is_rewritten else None)

    def _copy(self, partition: Partition, file: StoredFile, target: Location, schema: pa.Schema) -> int:
        """Copy one published file into the mirror, converted to `schema` if need be, and return the copy's size."""
        if not fits(self._stored_schema(partition), schema):
            return self._held.read(partition, file, lambda parquet: write_part(target, batches(parquet, schema))).size
        published, table = self._held.published, self._folder.name
        installed = published.store.table(table, partition) / file.name
        for source in (installed, staged(published.store, published.days[partition], table, file), installed):
            with suppress(FileNotFoundError):
                target.copy_from(source, file.size)
                return file.size
        raise NotReady(f"{installed} is gone")

    def _with_day(self, schema: pa.Schema) -> Any:
        day = [pa.field(self._date_column, pa.date32())] if self._date_column else []
        return deltalake().Schema.from_arrow(pa.schema([*schema, *day]))

    def _create(self, schema: pa.Schema) -> None:
        with self._next_version() as no_retries:
            deltalake().DeltaTable.create(
                **address_of(self._folder),
                schema=self._with_day(schema),
                partition_by=self._date_column,
                configuration={**self._owner, "delta.checkpointInterval": "10"},
                raise_if_key_not_exists=False,
                commit_properties=no_retries(),
            )
        self._held.log = open_log(self._folder)
        if self._log.version():
            raise NotReady(f"{self._folder} has just been written")

    def _allow_zoneless_times(self, schema: pa.Schema) -> None:
        """Add the feature that times without a zone need. deltalake forgets it when it replaces a schema."""
        is_needed = '"timestamp_ntz"' in self._with_day(schema).to_json()
        if is_needed and "timestampNtz" not in (self._log.protocol().reader_features or ()):
            feature = deltalake().TableFeatures.TimestampWithoutTimezone
            self._alter(partial(self._log.alter.add_feature, feature, allow_protocol_versions_increase=True))

    def _alter(self, change: Callable[..., None]) -> None:
        """Commit a change of the table's metadata as the very next version, or raise NotReady."""
        version = self._log.version()
        with self._next_version() as no_retries:
            change(commit_properties=no_retries())
        if self._log.version() != version + 1:
            raise NotReady(f"{self._folder} has just been written")

    def _commit(
        self, actions: list[Any], new_schema: pa.Schema | None, overwrite: bool, partitions: list[Partition]
    ) -> None:
        only_some = overwrite and new_schema is None and self._date_column
        held, stamp = self._held, deltalake().Transaction
        # A compaction renames a day's files, so the log also records which published files the rows came from.
        stamps = [stamp(application(day), held.mark(day).names_id) for day in partitions]
        stamps += [stamp(application(day, "compared"), held.comparison(day)) for day in held.compared]
        with self._next_version() as no_retries:
            self._log.create_write_transaction(
                actions,
                "overwrite" if overwrite else "append",
                self._log.schema() if new_schema is None else self._with_day(new_schema),
                self._date_column,
                [(self._date_column, "in", [str(partition.date) for partition in partitions])] if only_some else None,
                commit_properties=no_retries(app_transactions=stamps),
            )

    @contextmanager
    def _next_version(self) -> Iterator[Callable[..., Any]]:
        """Yield a maker of commit properties that forbid retries, and raise NotReady if a rival takes the version.

        A retry would add our files beside the rival's.
        """
        library = deltalake()
        version = -1 if self._log is None else self._log.version()
        try:
            with delta_faults(self._folder):
                yield partial(library.CommitProperties, max_commit_retries=0)
        except (JobRefused, OSError) as error:
            if (self._folder / f"_delta_log/{version + 1:020d}.json").info():
                raise NotReady(gist(error)) from None
            raise
