"""Reads the days of one file's rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import INSTANT, ZONELESS
from shapjobs.errors import JobRefused, suggest
from shapjobs.sources.base import Source
from shapjobs.sources.day_rule import Bounds, folder_values

STEP = 2**20  # rows decoded at a time


class DayReader:
    """Finds the day of each row of one file. `stored` lists the day's columns that are in the file, not its path."""

    def __init__(self, source: Source, name: str) -> None:
        assert source.day_rule is not None
        self._source = source
        self._name = name
        self._rule = source.day_rule
        self._schema, self.row_groups = source.describe(name)
        self._folders = source.folders(name)
        self.stored = [column for column in self._rule.columns if column not in self._folders]
        absent = [column for column in self.stored if column not in self._schema.names]
        if absent:
            hint = suggest(absent[0], [*self._schema.names, *self._folders])
            where = source if source.snapshot else source.file(name)
            raise JobRefused(f"{where}: has no column {absent[0]!r}, from which the days are to come.{hint}")

    @property
    def holds_instants(self) -> bool:
        """Say whether the file's timestamps are stored as instants: with a zone, or as INT96."""
        fields = [self._schema.field(column) for column in self.stored]
        return any(getattr(field.type, "tz", None) or _is_int96(field) for field in fields)

    def bounds(self) -> Sequence[Bounds]:
        """Return the bounds of each of the rule's columns, in each row group."""
        count = len(self.row_groups)
        return [
            self._stored_bounds(column) or Bounds.unknown(count)
            if column in self.stored
            else Bounds.of_constants(folder_values([self._folders[column]] * count))
            for column in self._rule.columns
        ]

    def _stored_bounds(self, column: str) -> Bounds | None:
        """Return the bounds that the file states, but none for INT96 times, on whose order writers disagree."""
        return None if _is_int96(self._schema.field(column)) else self._source.part_bounds(self._name, column)

    def of(self, stored: pa.Table) -> np.ndarray:
        """Return the day of each row of a table that was decoded with the `stored` columns."""
        if not self.stored:
            return np.repeat(
                self._rule.days([self._column(stored, name, 1) for name in self._rule.columns]), len(stored)
            )
        return self._rule.days([self._column(stored, name, len(stored)) for name in self._rule.columns])

    def between(self, start: int, stop: int) -> np.ndarray:
        """Return the days of the file's rows from `start` to `stop`."""
        if not self.stored:
            return self.of(pa.table({"": pa.nulls(stop - start)}))
        tables = self._source.decode(self._name, self.stored, start, stop, STEP)
        days = np.concatenate([np.zeros(0, np.int32), *(self.of(table).astype(np.int32) for table in tables)])
        if len(days) != stop - start:
            raise OSError("it has another number of rows than it says")
        return days

    def _column(self, stored: pa.Table, name: str, count: int) -> pa.Array:
        """Return one of the day's columns, from the decoded table or else as `count` copies of its folder's value."""
        if name not in self.stored:
            return pa.repeat(folder_values([self._folders[name]])[0], count)
        is_instant = (self._schema.field(name).metadata or {}).get(INSTANT, ZONELESS) != ZONELESS
        return stored[name].cast(pa.timestamp("us", "UTC")) if is_instant else stored[name]


def _is_int96(field: pa.Field) -> bool:
    return INSTANT in (field.metadata or {})
