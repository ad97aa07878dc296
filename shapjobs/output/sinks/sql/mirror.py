"""Keeps a database's tables equal to the published ones.

A day is replaced in one transaction, which also records the files that it was loaded from. So whatever an outage or
a kill has left undone is a difference between that record and the manifests, which the next run finds. A transaction
takes a lock before it reads the day's manifest, so it never puts back what a rival has replaced.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import SecretStr

from shapjobs.common.hashing import hash_columns
from shapjobs.common.partition import Partition
from shapjobs.config.data import InputSettings
from shapjobs.config.database import shown
from shapjobs.config.settings import Settings
from shapjobs.errors import Damaged, JobRefused, NotReady
from shapjobs.output.sinks.mirror import Mirror
from shapjobs.output.sinks.sql.flat import ATTRIBUTION_COLUMNS, INPUT_COLUMNS, flattened, names_for
from shapjobs.output.sinks.sql.tables import RECORD, MirrorTables
from shapjobs.output.store.index import Entry, TableFingerprint
from shapjobs.output.store.layout import Store
from shapjobs.output.store.owner import output_id
from shapjobs.output.store.parts import read_part
from shapjobs.output.store.records import Manifest
from shapjobs.storage.database import connection as connections
from shapjobs.storage.database.connection import Connection, dialect_of

BATCH_CELLS = 500_000  # attributions that are flattened at once


class SqlMirror(Mirror):
    """Keeps flat copies of the published tables in one schema of a database."""

    beyond_erasure = "the database's write-ahead log, and the freed space in its files until that is used again."

    def __init__(self, uri: SecretStr, schema: str, spec: InputSettings, tables: Sequence[str]) -> None:
        self.address = f"{shown(uri)}/{schema}"
        self._uri = uri
        self._schema = schema
        self._spec = spec
        self._names = tables

    def check(self, store: Store) -> None:
        self._refuse_unfit_names()
        with suppress(NotReady), Connection(self._uri) as connection:
            is_new = RECORD not in self._tables(connection, store).columns
            if is_new and not connection.value(connection.dialect.may_create, self._schema):
                raise JobRefused(
                    f"{self.address}: this user may not create tables there. Grant it USAGE and CREATE on the schema."
                )

    def _refuse_unfit_names(self) -> None:
        longest = dialect_of(self._uri).longest_name
        for name in (self._schema, self._spec.date_column or "", *self._spec.output_columns.values()):
            if len(name.encode()) > longest or "\0" in name:
                raise JobRefused(f"output.mirror: {name!r} cannot be a name there, which has at most {longest} bytes.")
        for name in {*self._spec.output_keys.values()}.intersection(ATTRIBUTION_COLUMNS):
            raise JobRefused(f"the mirror's attributions have a column {name!r}. Rename that key in input.keep.")
        for name in {*self._spec.output_keys.values()}.intersection(INPUT_COLUMNS if self._spec.keep_features else ()):
            raise JobRefused(f"the mirror's inputs have a column {name!r}. Rename that key in input.keep.")

    def _tables(self, connection: Connection, store: Store) -> MirrorTables:
        tables = MirrorTables(connection, self._schema, self._spec.date_column, output_id(store))
        tables.refuse_foreign(self._names)
        return tables

    def _pauses(self) -> Iterable[float]:
        return connections.RETRY_SECONDS

    def _catch_up(self, store: Store, thoroughly: Collection[Partition]) -> None:
        with Connection(self._uri) as connection:
            for partition in thoroughly:
                self._replace_day(connection, store, partition, thorough=True)
            # Look again after each round, since a column that gets a wider type makes the other days stale.
            while stale := self._stale_days(self._tables(connection, store), store):
                for partition in stale:
                    self._replace_day(connection, store, partition, thorough=False)

    def _stale_days(self, tables: MirrorTables, store: Store) -> list[Partition]:
        """List the days on which the mirror differs from what is published.

        Those that lose rows come first, so that a row that has moved is never there twice.
        """
        record = tables.record()
        published = store.index.refresh()

        def growth(partition: Partition) -> int:
            held = record.get(partition, {}).get("explanations", ("", 0))[1]
            return _mark(published.get(partition), "explanations").rows - held

        days = {*record, *published} - store.index.unreadable
        stale = (day for day in days if self._stale_tables(record.get(day, {}), published.get(day)))
        return sorted(stale, key=lambda stale_day: (min(growth(stale_day), 0), str(stale_day)))

    def _stale_tables(self, held: dict[str, tuple[str, int]], day: Entry | None) -> list[str]:
        """List the published tables whose stamp in `held`, the mirror's record of one day, is out of date."""
        return [name for name in self._names if held.get(name, ("",))[0] != _mark(day, name).content_id]

    def _replace_day(self, connection: Connection, store: Store, partition: Partition, thorough: bool) -> None:
        """Reload a day's stale tables in one transaction. If `thorough`, also reload those whose rows differ."""
        with connection.transaction():
            connection.value(connection.dialect.lock, self._schema)
            tables = self._tables(connection, store)
            tables.begin(self._names)
            manifest = store.manifest(partition)
            stale = self._stale_tables(
                tables.record(partition).get(partition, {}), Entry.of(manifest) if manifest else None
            )
            try:
                for name in self._names:
                    if name in stale or (thorough and manifest and not _has_same_rows(tables, store, manifest, name)):
                        _load(tables, store, partition, manifest, name)
            except Damaged:
                if manifest and store.generation(partition) != manifest.generation:
                    raise NotReady(f"other runs keep publishing {partition}.") from None
                raise

    def purge(self, tables: Collection[str], partitions: Collection[Partition] | None = None) -> None:
        """Reclaim the space of deleted rows after an erasure. Expired rows are left to the database."""
        if partitions is None:
            with Connection(self._uri) as connection:
                mirrored = MirrorTables(connection, self._schema, day_column=None, output_id=None)
                for name in (name for table in tables for name in names_for(table) if name in mirrored.columns):
                    connection.run(connection.dialect.reclaim.format(table=mirrored.quoted(name)))

    def faults(self, store: Store) -> list[str]:
        with Connection(self._uri) as connection:
            connection.begin()
            connection.run(connection.dialect.one_snapshot)
            tables = self._tables(connection, store)
            stale = self._stale_days(tables, store)
            faults = [
                f"{self.address}: the mirror is behind for {stale_day}. A run brings it up to date."
                for stale_day in stale
            ]
            for manifest in (store.manifest_of(day) for day in store.index.days.values() if day.partition not in stale):
                named = f" --date {manifest.partition.date}" if manifest.partition.date else ""
                faults += [
                    f"{self.address}: the mirror has other {name} for {manifest.partition}. `run{named}` mends it."
                    for name in self._names
                    if not _has_same_rows(tables, store, manifest, name)
                ]
            return faults + tables.strays(self._names, store.index.latest.keys(), self.address)


def _mark(day: Entry | None, table: str) -> TableFingerprint:
    return day.tables.get(table, TableFingerprint()) if day else TableFingerprint()


def _load(tables: MirrorTables, store: Store, partition: Partition, manifest: Manifest | None, published: str) -> None:
    """Replace one day of the table named `published` in the mirror. Without a manifest, only delete the day."""
    tables.delete(published, partition)
    for name, rows in _flat_rows(store, manifest, published) if manifest else ():
        tables.append(published, name, partition, rows)
    mark = _mark(Entry.of(manifest) if manifest else None, published)
    tables.note(partition, published, mark.content_id or None, mark.rows)


def _flat_rows(store: Store, manifest: Manifest, table: str) -> Iterator[tuple[str, pa.Table]]:
    """Yield each batch with the name of its table in the mirror. A file without rows gives an empty batch."""
    keys = list(Settings.from_stored(manifest.recipe.settings).input.output_keys.values())
    step = (
        max(BATCH_CELLS // len(manifest.recipe.players), 1) if table in ("explanations", "inputs") else BATCH_CELLS // 4
    )
    for file in manifest.tables.get(table, ()):
        read = partial(read_part, store, manifest, table, file)
        groups, schema = read(lambda parquet: (parquet.num_row_groups, parquet.schema_arrow))
        if not file.rows:
            yield from flattened(table, schema.empty_table(), keys)
        for group in range(groups):
            rows = read(partial(pq.ParquetFile.read_row_group, i=group))
            for start in range(0, len(rows), step):
                yield from flattened(table, rows.slice(start, step), keys)


def _has_same_rows(tables: MirrorTables, store: Store, manifest: Manifest, published: str) -> bool:
    """Compare a day's rows in the mirror with the published ones, by their number and the sum of their hashes."""
    counts, hashes = Counter[str](), defaultdict[str, int](int)
    columns: dict[str, list[str]] = {}
    for name, rows in _flat_rows(store, manifest, published):
        typed = [field.name for field in rows.schema if field.type != pa.null()]
        if name not in tables.columns or not tables.holds(name, rows.schema):
            return False
        columns.setdefault(name, typed)
        counts[name] += len(rows)
        hashes[name] += _hash(tables.as_stored(name, rows.select(columns[name])))
    for name in filter(tables.columns.__contains__, names_for(published)):
        if tables.count(name, manifest.partition) != counts[name]:
            return False
        stored = sum(map(_hash, tables.read(name, manifest.partition, columns[name]))) if counts[name] else 0
        if stored % 2**64 != hashes[name] % 2**64:
            return False
    return True


def _hash(rows: pa.Table) -> int:
    return int(hash_columns(rows.columns).sum()) if len(rows) else 0
