"""Read a table of several published days."""

import datetime as dt
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused, RunFailed, gist, listed
from shapjobs.store.layout import Store
from shapjobs.tables.day import Day, Read


def published_partitions(store: Store, date: dt.date | None = None) -> list[Partition]:
    found = [each for each in store.partitions() if date in (None, each.date) and store.generation(each)]
    if not found:
        raise JobRefused(f"{store.root}: nothing is published here{f' for {date}' if date else ''}.")
    return found


def published_features(store: Store) -> set[str]:
    """Return the names of all players of all published days, and of the features behind them."""
    players = (recipe.players for manifest in store.readable_manifests().values() for recipe in manifest.recipes)
    return {name for each in players for player, features in each.items() for name in (player, *features)}


def open_days(store: Store, partitions: Sequence[Partition]) -> list[Day]:
    return list(filter(None, store.root.map(partial(Day.open, store), partitions)))


def read_table(
    store: Store, name: str, partitions: Sequence[Partition], read: Read, as_of: dt.datetime | None = None
) -> pa.Table:
    """Join what `read` gives for each of the table's files. For a daily job, the day is a further column."""
    found = store.root.map(partial(_read_day, store, name, read, as_of), partitions)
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
        return pa.concat_tables(_with_zones(tables), promote_options="permissive")
    except pa.ArrowException as error:
        raise JobRefused(f"{store.root}: the days' columns differ: {gist(error)}. Read one day at a time.") from None


def _with_zones(tables: list[pa.Table]) -> list[pa.Table]:
    """Format 1 stored Spark's instants without their zone, which is UTC."""
    instant = pa.timestamp("us", "UTC")
    for name in {field.name for table in tables for field in table.schema if field.type == instant}:
        for number, table in enumerate(tables):
            if name in table.column_names and table[name].type == pa.timestamp("us"):
                tables[number] = table.set_column(table.column_names.index(name), name, table[name].cast(instant))
    return tables


def _read_day(store: Store, name: str, read: Read, as_of: dt.datetime | None, partition: Partition) -> pa.Table | None:
    while True:
        generation = store.generation(partition)
        day = Day.open(store, partition, as_of)
        if day is None or not day.files(name):
            return None
        try:
            parts = [day.read(name, file, read) for file in day.files(name)]
        except RunFailed:
            if store.generation(partition) == generation:
                raise
            continue  # a newer run replaced the files while we read
        if partition.date:
            parts = [part.append_column(partition.column, pa.repeat(partition.date, len(part))) for part in parts]
        return pa.concat_tables(parts)
