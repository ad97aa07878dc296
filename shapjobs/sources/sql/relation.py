"""A table, view or query, read from one snapshot of its database."""

import datetime as dt
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from shapjobs.config.database import SqlRows
from shapjobs.database.connection import Connection
from shapjobs.errors import JobRefused, suggest
from shapjobs.sources.days.rule import DayRule


class Tally(NamedTuple):
    """Of the rows of one day, or of all."""

    rows: int
    checksum: str | None
    start: float | None  # the earliest time, in seconds


class Relation:
    def __init__(self, spec: SqlRows, keys: Sequence[str]) -> None:
        self._spec = spec
        self.connection = Connection(spec.uri)
        self._dialect = dialect = self.connection.dialect
        try:
            self.connection.begin()
            self.connection.run(dialect.one_snapshot)
            self.snapshot: str = self.connection.value(dialect.snapshot_id)
            self._from = self._relation()
            fields = self.connection.schema(f"SELECT * FROM {self._from}")
        except BaseException:
            self.connection.close()
            raise
        selected = [(field.name, *dialect.selected(field, field.name in keys)) for field in fields]
        self._expressions = {name: expression for name, expression, _ in selected}
        self.schema = pa.schema([(name, kind) for name, _, kind in selected])

    def _relation(self) -> str:
        if self._spec.query:
            return f"({self._spec.query.strip().rstrip(';')}\n) AS selected"
        quoted = self.connection.value(self._dialect.quoted_table, self._spec.table)
        if not quoted:
            raise JobRefused(
                f"{self._spec.address}: there is no such table or view. Name it as a query would: with its schema, "
                "and with double quotes around a name that has capitals."
            )
        return quoted

    def batches(self, columns: Sequence[str], where: str | None, limit: int | None = None) -> Iterator[pa.Table]:
        schema = pa.schema([self.schema.field(name) for name in columns])
        selected = ", ".join(f"{self._expressions[name]} AS {self._dialect.name(name)}" for name in columns)
        query = f"SELECT {selected} FROM {self._from} WHERE {where or 'TRUE'}"
        for batch in self.connection.batches(query + (f" LIMIT {limit}" if limit else "")):
            yield pa.Table.from_arrays(list(map(_typed, batch.columns, schema.types)), schema=schema)

    def tally(self, where: str | None, watched: Sequence[str]) -> Tally:
        query = f"SELECT count(*), {self._checksum(watched)} FROM {self._from} WHERE {where or 'TRUE'}"
        rows, checksum = self.connection.rows(query)[0]
        return Tally(rows, checksum, None)

    def tallies(self, rule: DayRule, first: dt.date, last: dt.date, watched: Sequence[str]) -> dict[dt.date, Tally]:
        """Of each day that has rows."""
        column, zone, source_zone = self._day_column(rule)
        is_time = pa.types.is_timestamp(self.schema.field(rule.columns[0]).type)
        start = self._dialect.seconds(f"min({column})") if is_time else "CAST(NULL AS real)"
        found = self.connection.rows(
            f"SELECT {self._dialect.day_of(column, zone, source_zone)}, count(*), {self._checksum(watched)}, {start} "
            f"FROM {self._from} WHERE {self.within(rule, first, last)} GROUP BY 1"
        )
        return {day: Tally(*numbers) for day, *numbers in found}

    def within(self, rule: DayRule, first: dt.date, last: dt.date) -> str:
        """The condition for the rows of these days."""
        dialect = self._dialect
        column, zone, source_zone = self._day_column(rule)
        conditions = [dialect.near_days(column, first, last, zone, source_zone)]
        if zone:
            day = dialect.day_of(column, zone, source_zone)
            conditions.append(f"{day} BETWEEN {dialect.literal(first)} AND {dialect.literal(last)}")
        if first == dt.date.min or last == dt.date.max:
            conditions.append(f"NOT {dialect.without_day(column)}")
        return " AND ".join(conditions)

    def without_day(self, rule: DayRule) -> str:
        return self._dialect.without_day(self._day_column(rule)[0])

    def _checksum(self, watched: Sequence[str]) -> str:
        expressions = [self._expressions[name] for name in watched]
        return self._dialect.checksum(expressions) if expressions else "CAST(NULL AS text)"

    def _day_column(self, rule: DayRule) -> tuple[str, str | None, str | None]:
        """Quoted, with the zones through which its values must pass to show their day."""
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


def _typed(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Decimals arrive as text."""
    return column if column.type == kind else getattr(column, "storage", column).cast(kind)
