"""Reads a job's input, where that is in a database. The database itself says which rows each day has."""

import datetime as dt
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property

from shapjobs.common.partition import Partition
from shapjobs.config.data import InputSpec
from shapjobs.errors import ShapjobsError
from shapjobs.sources.days import dayless
from shapjobs.sources.days.folders import Arrivals
from shapjobs.sources.formats.parquet import ParquetSource
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.sources.sql.source import NO_DAY, SqlSource
from shapjobs.storage.local import LocalLocation
from shapjobs.storage.location import FileInfo


def open_input(spec: InputSpec) -> Input:
    return SqlInput(spec) if spec.sql else Input(spec)


def input_if_any(spec: InputSpec) -> Input:
    """Open the input for work that can do without it. One that cannot be read has no rows."""
    with suppress(ShapjobsError, OSError):
        rows = open_input(spec)
        rows.examples({})
        return rows
    return Input(spec, _NoRows(LocalLocation(os.devnull)))


class _NoRows(ParquetSource):
    def listing(self, wanted: Callable[[str], bool | None] | None = None) -> Files:
        return {}


class SqlInput(Input):
    source: SqlSource
    shows_changes = False

    def watch(self, columns: Collection[str]) -> None:
        self.source.watch(columns)

    @cached_property
    def all_days(self) -> dict[Partition, Files]:
        """Count each day's rows, since checksums would read the whole table."""
        counts = self.source.counts().items()
        return {Partition(self.date_column, day): {str(day): FileInfo(rows, "", 0)} for day, rows in counts}

    def row_count(self, files: Files) -> int:
        return sum(info.size for info in files.values())

    def _arrivals(self, first: dt.date | None, last: dt.date | None) -> Arrivals:
        if not self._rule:
            return super()._arrivals(first, last)
        days = self.source.days(first or dt.date.min, last or dt.date.max)
        arrived: dict[Partition, Files] = {
            Partition(self.date_column, day): {str(day): info} for day, info in days.items()
        }
        return Arrivals(arrived, set(), self.source.part(NO_DAY), [])

    def _count_dayless(self, name: str, files: Files) -> dayless.Dayless:
        assert self._rule is not None
        return dayless.in_folder(self.source, name, files[name], self._spec.filters, self._rule.columns[0])
