"""Read a table of several published days."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import pyarrow as pa

from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused, RunFailed, ShapjobsError, gist, listed
from shapjobs.store.layout import Store
from shapjobs.tables.day import FILES_AT_ONCE, Day, Read

Result = TypeVar("Result")


def published_partitions(store: Store, date: dt.date | None = None) -> list[Partition]:
    if date:
        found = [day for day in store.partitions() if day.date == date and store.generation(day)]
    else:
        found = [day for day, latest in store.index.latest.items() if latest.generation]
    if not found:
        raise JobRefused(f"{store.root}: nothing is published here{f' for {date}' if date else ''}.")
    return found


def published_features(store: Store) -> set[str]:
    """Return the names of all players of all published days, and of the features behind them."""
    recipes = {id(recipe): recipe for day in store.index.days.values() for recipe in day.recipes}.values()
    return {name for recipe in recipes for player, features in recipe.players.items() for name in (player, *features)}


def read_days(
    store: Store, partitions: Sequence[Partition], read: Callable[[Day], Result], as_of: dt.datetime | None = None
) -> list[Result]:
    """Return what `read` gives for each day that was published at that time. Many days are read at once."""

    def read_day(partition: Partition) -> list[Result]:
        generation = store.index.latest[partition].generation if len(partitions) > 1 else store.generation(partition)
        while True:
            try:
                day = Day(store, store.load_manifest(partition, generation)).as_of(as_of)
                return [read(day)] if day else []
            except RunFailed:
                if (latest := store.generation(partition)) == generation:
                    raise
                generation = latest  # a newer run has replaced the files while they were read

    return [result for found in store.root.map(read_day, partitions) for result in found]


def newest_first(
    store: Store, partitions: Sequence[Partition], read: Callable[[Day], Result], as_of: dt.datetime | None
) -> Iterator[Result]:
    """Yield what `read` gives for each day, for a search that may end early. Ever more days are read at once."""
    remaining, count = list(reversed(partitions)), 1
    found: Iterable[Result]
    while remaining:
        try:
            found = read_days(store, remaining[:count], read, as_of)
        except ShapjobsError:  # it counts only if the search gets as far as that day
            found = (result for day in remaining[:count] for result in read_days(store, [day], read, as_of))
        yield from found
        remaining, count = remaining[count:], min(4 * count, store.root.threads**2)


def read_table(
    store: Store, name: str, partitions: Sequence[Partition], read: Read, as_of: dt.datetime | None = None
) -> pa.Table:
    """Join what `read` gives for each of the table's files. For a daily job, the day is a further column."""
    found = read_days(store, partitions, partial(_read_day, name, read), as_of)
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
    return joined_days(store, tables)


def joined_days(store: Store, tables: list[pa.Table]) -> pa.Table:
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


def _read_day(name: str, read: Read, day: Day) -> pa.Table | None:
    partition = day.partition
    parts = day.store.root.map(lambda file: day.read(name, file, read), day.files(name), most=FILES_AT_ONCE)
    if partition.date:
        parts = [part.append_column(partition.column, pa.repeat(partition.date, len(part))) for part in parts]
    return pa.concat_tables(parts) if parts else None
