"""Read published tables by way of their manifests, so that no read mixes two runs."""

import datetime as dt
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.partition import Partition
from shapjobs.errors import Damaged, Interrupted, JobRefused, RunFailed, gist, listed
from shapjobs.filesystem.location import Location
from shapjobs.store.commit import staged
from shapjobs.store.history import manifest_as_of
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, StoredFile


def published_partitions(store: Store, date: dt.date | None = None) -> list[Partition]:
    found = [each for each in store.partitions() if date in (None, each.date) and store.generation(each)]
    if not found:
        raise JobRefused(f"{store.root}: nothing is published here{f' for {date}' if date else ''}.")
    return found


def read_table(
    store: Store,
    name: str,
    partitions: Sequence[Partition],
    columns: Sequence[str] | None = None,
    read: Callable[..., pa.Table] = pq.ParquetFile.read,
    files: int | None = None,
    as_of: dt.datetime | None = None,
) -> pa.Table:
    """For a daily job, the day is a further column."""
    read_file = partial(read, columns=columns)
    found = store.root.map(partial(_read_partition, store, name, read_file, files, as_of), partitions)
    tables = [table for table in found if table is not None]
    if not tables and as_of:
        raise JobRefused(
            f"{store.root}: no {name} were published at {as_of.isoformat(' ', 'seconds')}, or they have expired."
        )
    if not tables:
        manifest = store.manifest(partitions[-1])
        raise JobRefused(
            f"{store.root}: there is no table {name!r}, only {listed(manifest.tables if manifest else [])}."
        )
    try:
        table = pa.concat_tables(_with_zones(tables), promote_options="permissive")
    except pa.ArrowException as error:
        raise JobRefused(f"{store.root}: the days' columns differ: {gist(error)}. Read one day at a time.") from None
    absent = sorted(set(columns or ()) - set(table.column_names))
    if absent:
        raise JobRefused(f"the table {name} has no column {absent[0]!r}.")
    return table


def _with_zones(tables: list[pa.Table]) -> list[pa.Table]:
    """Format 1 stored Spark's instants without their zone, which is UTC."""
    instant = pa.timestamp("us", "UTC")
    for name in {field.name for table in tables for field in table.schema if field.type == instant}:
        for number, table in enumerate(tables):
            if name in table.column_names and table[name].type == pa.timestamp("us"):
                tables[number] = table.set_column(table.column_names.index(name), name, table[name].cast(instant))
    return tables


def _read_partition(
    store: Store,
    name: str,
    read: Callable[[Any], pa.Table],
    files: int | None,
    as_of: dt.datetime | None,
    partition: Partition,
) -> pa.Table | None:
    while True:
        generation = store.generation(partition)
        manifest = manifest_as_of(store, partition, as_of, name)
        if manifest is None or name not in manifest.tables:
            return None
        try:
            parts = [read_part(store, manifest, name, file, read) for file in manifest.tables[name][:files]]
        except RunFailed:
            if store.generation(partition) == generation:
                raise
            continue  # a newer run replaced the files while we read
        if partition.date:
            parts = [part.append_column(partition.column, pa.repeat(partition.date, len(part))) for part in parts]
        return pa.concat_tables(parts)


def read_part(
    store: Store,
    manifest: Manifest,
    table: str,
    file: StoredFile,
    read: Callable[[Any], Any] = pq.ParquetFile.read,
    hashed: bool = False,
) -> Any:
    """A file moves from staging to its table and then to the history, so looking in this order cannot miss it."""
    installed = store.table(table, manifest.partition) / file.name
    for location in _places(store, manifest, table, file, installed):
        try:
            with location.open() as source:
                if source.seek(0, 2) != file.size:
                    raise OSError("its size is not the one in the manifest")
                if hashed and location.digest() != file.sha256:
                    raise OSError("it is damaged")
                return read(pq.ParquetFile(source, page_checksum_verification=True))
        except FileNotFoundError:
            continue
        except (OSError, pa.ArrowException) as error:
            fault = Interrupted if getattr(error, "errno", None) else Damaged  # a failure of the storage has a number
            raise fault(f"{location} cannot be read: {gist(error)}. Run the job again to repair it.") from None
    raise Damaged(f"{installed} is lost. Run the job again to repair it.")


def _places(store: Store, manifest: Manifest, table: str, file: StoredFile, installed: Location) -> Iterator[Location]:
    yield installed
    yield staged(store, manifest, table, file)
    yield installed
    yield store.history(manifest.partition) / table / file.name
