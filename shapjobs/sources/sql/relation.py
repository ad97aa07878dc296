"""Queries a table, view or query within one snapshot of its database."""

import datetime as dt
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa

from shapjobs.config.database import SqlRows
from shapjobs.errors import JobRefused, NotReady, suggest
from shapjobs.sources.day_rule import DayRule
from shapjobs.storage.database.connection import Connection

FIRST_DAY, LAST_DAY = dt.date(1, 1, 3), dt.date(9999, 12, 28)  # so that no zone takes their ends out of range
CLOCK_CHANGE = dt.timedelta(hours=2)


class RowCount(NamedTuple):
    """Holds the number and the checksum of the rows of one day, or of all rows."""

    rows: int
    checksum: str | None


class Relation:
    """Holds a connection in a read-only snapshot, and builds the statements that count and read a day's rows."""

    def __init__(self, spec: SqlRows, keys: Sequence[str]) -> None:
        self._spec = spec
        self.connection = Connection(spec.uri)
        self._dialect = dialect = self.connection.dialect
        try:
            self.connection.begin()
            self.connection.run(dialect.one_snapshot)
            if not spec.row_security:
                self.connection.run(dialect.all_rows)
            self.snapshot: str = self.connection.value(dialect.snapshot_id)
            self._from = self._from_clause()
            fields = self.connection.schema(f"SELECT * FROM {self._from}")
            self._check_snapshot()
        except BaseException:
            self.connection.close()
            raise
        selected = [(field.name, *dialect.selected(field, field.name in keys)) for field in fields]
        self._expressions = {name: expression for name, expression, _ in selected}
        self.schema = pa.schema([(name, kind) for name, _, kind in selected])

    def _from_clause(self) -> str:
        if self._spec.query:
            return f"({self._dialect.one_statement(self._spec.query)}\n) AS selected"
        quoted = self.connection.value(self._dialect.quoted_table, self._spec.table)
        if not quoted:
            raise JobRefused(
                f"{self._spec.address}: there is no such table or view. Name it as a query would: with its schema, "
                "and with double quotes around a name that has capitals."
            )
        return quoted

    def _check_snapshot(self) -> None:
        """Raise NotReady, and end the snapshot, if a table was truncated or swapped since the snapshot began.

        That shows only once a query has locked the table, so this follows every query.
        """
        if reloaded := self.connection.rows(self._dialect.reloaded_tables):
            self.connection.fault = NotReady(f"{self._spec.address}: {reloaded[0][0]} was reloaded during the run.")
            raise self.connection.fault

    def batches(self, columns: Sequence[str], where: str | None, limit: int | None = None) -> Iterator[pa.Table]:
        schema = pa.schema([self.schema.field(name) for name in columns])
        selected = ", ".join(f"{self._expressions[name]} AS {self._dialect.name(name)}" for name in columns)
        query = f"SELECT {selected} FROM {self._from} WHERE {where or 'TRUE'}"
        for batch in self.connection.batches(query + (f" LIMIT {limit}" if limit else "")):
            yield pa.Table.from_arrays(list(map(_typed, batch.columns, schema.types)), schema=schema)
        self._check_snapshot()

    def tally(self, where: str | None, watched: Sequence[str]) -> RowCount:
        """Count the rows that meet a condition, and sum the checksums of their `watched` columns."""
        checksum = f"CAST({self._checksum(watched)} AS text)"
        rows, total = self.connection.rows(f"SELECT count(*), {checksum} FROM {self._from} WHERE {where or 'TRUE'}")[0]
        self._check_snapshot()
        return RowCount(rows, total)

    def tallies(self, rule: DayRule, first: dt.date, last: dt.date, watched: Sequence[str]) -> dict[dt.date, RowCount]:
        """Count the rows of each day that has some, and sum their checksums."""
        dialect = self._dialect
        column, zone, source_zone = self._day_column(rule)
        is_time = pa.types.is_timestamp(self.schema.field(rule.columns[0]).type)
        stretches = (
            f"SELECT {dialect.quarter_hour(column) if is_time else column} AS stretch, count(*) AS n, "
            f"{self._checksum(watched)} AS total "
            f"FROM {self._from} WHERE {self.within(rule, first, last)} GROUP BY 1"
        )
        self.connection.run(dialect.before_tallies)
        by_day = self.connection.rows(
            f"SELECT {dialect.day_of('stretch', zone, source_zone)}, CAST(sum(n) AS bigint), CAST(sum(total) AS text) "
            f"FROM ({stretches}) AS stretches GROUP BY 1"
        )
        self.connection.run(dialect.after_tallies)
        self._check_snapshot()
        return {day: RowCount(rows, total) for day, rows, total in by_day}

    def within(self, rule: DayRule, first: dt.date, last: dt.date) -> str:
        """Return the condition for the rows of these days. An index can serve it."""
        dialect = self._dialect
        column, zone, source_zone = self._day_column(rule)
        first, last = max(first, FIRST_DAY), min(last, LAST_DAY)
        low, high = (_midnight(day, zone, source_zone) for day in (first, last + dt.timedelta(1)))
        if source_zone:  # its clock may show an hour twice, or skip one, just where a day begins
            low, high = low - CLOCK_CHANGE, high + CLOCK_CHANGE
        condition = f"{column} >= {dialect.literal(low)} AND {column} < {dialect.literal(high)}"
        if source_zone:
            day = dialect.day_of(column, zone, source_zone)
            condition += f" AND {day} BETWEEN {dialect.literal(first)} AND {dialect.literal(last)}"
        return condition

    def without_day(self, rule: DayRule) -> str:
        """Return the condition for the rows whose time is null or infinite."""
        column, zone, source_zone = self._day_column(rule)
        ends = (_midnight(day, zone, source_zone) for day in (FIRST_DAY, LAST_DAY + dt.timedelta(1)))
        low, high = map(self._dialect.literal, ends)
        return f"({column} IS NULL OR {column} < {low} OR {column} >= {high})"

    def _checksum(self, watched: Sequence[str]) -> str:
        hashed = (self._dialect.hashed(self._expressions[name], self.schema.field(name).type) for name in watched)
        expressions = list(chain.from_iterable(hashed))
        return self._dialect.checksum(expressions) if expressions else "0"

    def _day_column(self, rule: DayRule) -> tuple[str, str | None, str | None]:
        """Return the quoted column, and the zones through which its values must pass to show their day."""
        name = rule.columns[0]
        if name not in self.schema.names:
            hint = suggest(name, self.schema.names)
            raise JobRefused(f"{self._spec.address}: has no column {name!r}, from which the days are to come.{hint}")
        kind = self.schema.field(name).type
        if len(rule.columns) > 1 or not (pa.types.is_date(kind) or pa.types.is_timestamp(kind)):
            raise JobRefused(
                f"in a database, input.date_from is one column of dates or timestamps, and {name!r} holds {kind}. "
                "Make such a column in input.sql.query."
            )
        column = self._dialect.name(name)
        if getattr(kind, "tz", None):
            return column, rule.timezone, None
        if pa.types.is_date(kind) or (rule.source_timezone or "UTC") == rule.timezone:
            return column, None, None
        rule.instants(pa.array([], kind))  # refuses times whose zone nobody has stated
        return column, rule.timezone, rule.source_timezone


def _midnight(day: dt.date, zone: str | None, source_zone: str | None) -> dt.datetime:
    """Return the time at which a day begins, as the column would show it."""
    start = dt.datetime.combine(day, dt.time(), ZoneInfo(zone) if zone else None)
    if source_zone:
        return start.astimezone(ZoneInfo(source_zone)).replace(tzinfo=None)
    return start.astimezone(dt.UTC) if zone else start


def _typed(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Give a column its type, since decimals arrive as text."""
    return column if column.type == kind else getattr(column, "storage", column).cast(kind)
