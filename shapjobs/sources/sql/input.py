"""A job's input, where that is in a database. The database itself says which rows each day has."""

import datetime as dt
from collections.abc import Collection, Mapping
from functools import cached_property

from shapjobs.common.partition import Partition
from shapjobs.config.data import InputSpec
from shapjobs.sources.days import dayless
from shapjobs.sources.days.folders import Arrivals
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.sources.sql.source import NO_DAY, SqlSource


def open_input(spec: InputSpec) -> Input:
    return SqlInput(spec) if spec.sql else Input(spec)


class SqlInput(Input):
    source: SqlSource

    def watch(self, columns: Collection[str]) -> None:
        self.source.watch(columns)

    def recounted(self, published: Mapping[Partition, int]) -> set[Partition]:
        return {day for day in {*published, *self._counts} if published.get(day) != self._counts.get(day)}

    @cached_property
    def _counts(self) -> dict[Partition, int]:
        return {Partition(self.date_column, day): rows for day, rows in self.source.counts().items()}

    def files_of(self, partition: Partition) -> Files:
        """Days that retention has emptied need no query each."""
        is_empty = "_counts" in vars(self) and partition not in self._counts
        return {} if is_empty else super().files_of(partition)

    def start_of(self, files: Files) -> float | None:
        return next(map(self.source.start_of, files), None)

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
