"""Reads a table across several published days."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.partition import AsOf, Partition, as_of_in_words, as_span
from shapjobs.errors import JobRefused, RunFailed, ShapjobsError, gist, listed
from shapjobs.output.store.keys import as_text
from shapjobs.output.store.layout import Store
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.key_search import Wanted, spelled_values

Result = TypeVar("Result")


def published_partitions(store: Store, date: dt.date | None = None) -> list[Partition]:
    if date:
        partitions = [day for day in store.partitions() if day.date == date and store.generation(day)]
    else:
        partitions = [day for day, latest in store.index.latest.items() if latest.generation]
    if not partitions:
        raise JobRefused(f"{store.root}: nothing is published here{f' for {date}' if date else ''}.")
    return partitions


def partitions_in(store: Store, period: dt.date | str | None) -> list[Partition]:
    """List the published days of a day, a month, a year or FROM..TO. Without a period, it lists all."""
    span = None if period is None else as_span(period)
    if span is None or span.first == span.last:
        return published_partitions(store, span and span.first)
    published = published_partitions(store)
    if in_span := [day for day in published if day.date and span.first <= day.date <= span.last]:
        return in_span
    hint = f"The days run from {published[0].date} to {published[-1].date}" if published[0].date else "It has no days"
    raise JobRefused(f"{store.root}: nothing is published here for {span.text}. {hint}.")


def published_features(store: Store) -> set[str]:
    """Return the names of all players of all published days, and of the features behind them."""
    recipes = {id(recipe): recipe for day in store.index.days.values() for recipe in day.recipes}.values()
    return {name for recipe in recipes for player, features in recipe.players.items() for name in (player, *features)}


def read_days(
    store: Store, partitions: Sequence[Partition], read: Callable[[Day], Result], as_of: AsOf = None
) -> list[Result]:
    """Return what `read` gives for each edition that has rows of that time. Many days are read at once."""

    def read_day(partition: Partition) -> list[Result]:
        generation = store.index.latest[partition].generation if len(partitions) > 1 else store.generation(partition)
        while True:
            try:
                return list(map(read, Day(store, store.load_manifest(partition, generation)).as_of(as_of)))
            except RunFailed:
                if (latest := store.generation(partition)) == generation:
                    raise
                generation = latest  # a newer run has replaced the files while they were read

    return [result for results in store.root.map(read_day, partitions) for result in results]


def newest_first(
    store: Store, partitions: Sequence[Partition], read: Callable[[Day], Result], as_of: AsOf
) -> Iterator[Result]:
    """Yield what `read` gives for each day, the newest first, for a search that may end early.

    The number of days that are read at once starts at one and grows.
    """
    remaining, count = list(reversed(partitions)), 1
    results: Iterable[Result]
    while remaining:
        try:
            results = read_days(store, remaining[:count], read, as_of)
        except ShapjobsError:  # Read the days one by one, so that the error comes only if the search reaches its day.
            results = (result for day in remaining[:count] for result in read_days(store, [day], read, as_of))
        yield from results
        remaining, count = remaining[count:], min(4 * count, store.root.threads**2)


def read_table(
    store: Store, name: str, partitions: Sequence[Partition], wanted: Wanted, columns: Sequence[str] | None, as_of: AsOf
) -> pa.Table:
    """Concatenate a table's lines of these days, or those with the wanted keys. A daily job gets a date column too."""
    by_edition = read_days(store, partitions, partial(_read_day, name, wanted, columns), as_of)
    tables = [table for table in by_edition if table is not None]
    if not tables and as_of:
        raise JobRefused(f"{store.root}: no {name} were published{as_of_in_words(as_of)}, or they have expired.")
    if not tables:
        manifest = store.manifest(partitions[-1])
        if manifest and manifest.expired:
            raise JobRefused(
                f"{store.root}: there is no table {name!r} for {partitions[-1].date}, whose single rows have expired. "
                f"It still has {listed(manifest.tables)}."
            )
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
    """Give the zone UTC to Spark's timestamps, which format 1 stored without it."""
    instant = pa.timestamp("us", "UTC")
    for name in {field.name for table in tables for field in table.schema if field.type == instant}:
        for index, table in enumerate(tables):
            if name in table.column_names and table[name].type == pa.timestamp("us"):
                tables[index] = table.set_column(table.column_names.index(name), name, table[name].cast(instant))
    return tables


def _read_day(name: str, wanted: Wanted, columns: Sequence[str] | None, day: Day) -> pa.Table | None:
    """Return one day's wanted lines with its date column, or None if the day lacks the table."""
    partition = day.partition
    # Arrow loses count of the rows when it joins tables that have no columns.
    wants_only_the_day = columns is not None and set(columns) <= {partition.column} and bool(day.files(name))
    rows = day.find(name, wanted, day.schema(name).names[:1] if wants_only_the_day else columns)
    if rows is not None and partition.date:
        rows = rows.append_column(partition.column, pa.repeat(partition.date, len(rows)))
    return rows.drop_columns(rows.column_names[0]) if rows is not None and wants_only_the_day else rows


def absent_keys(wanted: Wanted, rows: pa.Table) -> Wanted:
    """Return those of the wanted values that none of these rows has."""
    absent = {}
    for name, values in wanted.items():
        is_there = pc.is_in(spelled_values(tuple(values), name, rows[name].type), as_text(rows[name])).to_pylist()
        absent[name] = [value for value, found in zip(values, is_there, strict=True) if not found]
    return {name: values for name, values in absent.items() if values}
