"""Finds which input files have arrived for each partition, and whether they hold the rows that were explained."""

import datetime as dt
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property, partial
from threading import Lock

from shapjobs.common.partition import Partition
from shapjobs.config.data import InputSpec
from shapjobs.errors import JobRefused, RunFailed, ShapjobsError
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import Dataset, DayShare, all_files, nothing_in, open_dataset
from shapjobs.sources.day_reader import DayReader
from shapjobs.sources.day_rule import FIRST_DAY, LAST_DAY, Bounds, DayRule, date_of, day_number, folder_values
from shapjobs.sources.days import dayless
from shapjobs.sources.days.folders import Arrivals, list_partitions
from shapjobs.sources.days.survey import Survey
from shapjobs.sources.fingerprints import RowDigest, digests_by_day, file_digest
from shapjobs.sources.formats.parquet import ParquetSource
from shapjobs.sources.listing import Files, data_files, is_marker, unready
from shapjobs.sources.registry import open_source
from shapjobs.sources.sql.source import NO_DAY, SqlSource
from shapjobs.storage.local import LocalLocation
from shapjobs.storage.location import FileInfo

EXAMPLE_DAYS, EXAMPLE_FILES = 3, 100


class Input:
    """Finds the days of a job's input, and caches what it learns about their files, for one run."""

    shows_changes = True  # whether it is cheap to learn that a day's rows may have changed

    def __init__(self, spec: InputSpec, source: Source | None = None) -> None:
        self.source: Source = source or open_source(spec)
        self.root = self.source.root
        self.date_column = spec.date_column
        self._spec = spec
        if self.source.snapshot and spec.ready_marker:
            raise JobRefused(f"{self.source}: a table's rows arrive with its commits. Remove input.ready_marker.")
        columns = spec.date_from or ([spec.date_column] if spec.date_column and self.source.snapshot else [])
        self._rule = DayRule(tuple(columns), spec.cutting_zone, spec.source_timezone) if columns else None
        if self._rule:
            self.source.take_days_from(self._rule)
        self.finished: set[Partition] = set()  # days with a marker, which have arrived even if they have no rows
        self._unready: list[tuple[dt.date, dt.date]] = []  # ranges of days whose files are still being written
        self.dayless: list[dayless.Dayless] = []  # rows without a day, in the files that the run looks at
        self._survey = self._rule and Survey(self.source, self._rule)
        self._datasets: dict[tuple, Dataset] = {}
        self._digests: dict[tuple, dict[int | None, RowDigest]] = {}
        self._digesting: defaultdict[tuple, Lock] = defaultdict(Lock)

    @property
    def judged_by_rows(self) -> bool:
        """Say whether a day is compared by its rows, since days may share files or a table may rewrite them."""
        return bool(self._rule or self.source.snapshot)

    def partitions(self, first: dt.date | None = None, last: dt.date | None = None) -> dict[Partition, Files]:
        """Return the files of each day that has arrived from `first` to `last`, or of all, in order."""
        return self._arrivals(first, last).days

    def look_at(self, first: dt.date | None = None, last: dt.date | None = None) -> dict[Partition, Files]:
        """Return the files of a run's days, as `partitions` does, and set `finished` and `dayless` for those days."""
        arrived, self.finished, maybe_dayless, self._unready = self._arrivals(first, last)
        counts = self.root.map(partial(self._count_dayless, files=maybe_dayless), maybe_dayless)
        in_use = {name for files in arrived.values() for name in files} if counts else set()
        self.dayless = [count for count in counts if count.rows and (count.file in in_use or not count.dated_rows)]
        return arrived

    def _count_dayless(self, name: str, files: Files) -> dayless.Dayless:
        if self._rule:
            return dayless.in_columns(self.source, name, files[name], self._spec.filters)
        return dayless.in_folder(self.source, name, files[name], self._spec.filters, str(self.date_column))

    def watch(self, columns: Collection[str]) -> None:
        """Name the columns whose changes matter. A database needs them for its checksums, and files ignore them."""

    @cached_property
    def all_days(self) -> dict[Partition, Files]:
        """Return every day's files, so that a run of a few days can tell whether other days have lost rows.

        If `shows_changes` is false, the files have no versions and are good only for `row_count`.
        """
        arrived, _, _, self._unready = self._arrivals(None, dt.date.max)
        return arrived

    def row_count(self, files: Files) -> int:
        return self.dataset(files).rows if files else 0

    def is_being_written(self, partition: Partition) -> bool:
        return any(first <= partition.date <= last for first, last in self._unready if partition.date)

    def _arrivals(self, first: dt.date | None, last: dt.date | None) -> Arrivals:
        if self._survey:
            return self._arrivals_from_columns(
                self._survey, day_number(first or dt.date.min), day_number(last or dt.date.max)
            )
        if self.source.snapshot:
            return Arrivals(
                {Partition(): files} if (files := self.source.listing()) else {}, finished=set(), dayless={}, unready=[]
            )
        return list_partitions(self.source, self.date_column, self._spec.ready_marker, first, last)

    def files_of(self, partition: Partition) -> Files:
        return self.partitions(partition.date, partition.date).get(partition, {})

    def dataset(self, files: Files) -> Dataset:
        """Open some files. Their footers are read only the first time."""
        key = tuple(files.items())
        if key not in self._datasets:
            self._datasets[key] = open_dataset(self.source, files)
        return self._datasets[key]

    def examples(self, arrived: dict[Partition, Files], older_too: bool = False) -> list[Files]:
        """Return some files of each of the newest days in `arrived`, the newest first, as examples of the input.

        If `arrived` has no files, any of the input's will do. With `older_too`, the 4th, 8th, 16th ... newest days and
        the oldest day follow.
        """
        groups = list(filter(None, arrived.values()))
        if not (groups or self._rule):
            groups = list(filter(None, self.partitions().values()))
        if not groups and self._rule:
            groups = [
                {name: info} for name, info in sorted(all_files(self.source).items(), key=lambda f: f[1].modified)
            ]
        if not groups:
            marker = self._spec.ready_marker
            raise nothing_in(self.source, f", or wait for the input{f', or for its {marker}' if marker else ''}")
        doublings = range(len(groups).bit_length() + 1 if older_too else 0)
        ages = {min(age, len(groups)) for age in (*range(1, EXAMPLE_DAYS + 1), *(2**n for n in doublings))}
        return [dict(list(groups[-age].items())[:EXAMPLE_FILES]) for age in sorted(ages)]

    @property
    def rows_without_day(self) -> int | None:
        """Count the rows that have no day. Return None if days come from folders and every row is in a day's folder."""
        return sum(count.rows for count in self.dayless) if self._survey or self.dayless else None

    @property
    def warnings(self) -> list[str]:
        return [dayless.in_words(self.dayless, self.source)] if self.dayless else []

    def holds_instants(self, files: Files) -> bool:
        """Say whether the timestamps that give the days are stored as instants: with a zone, or as INT96."""
        return bool(self._rule and files) and DayReader(self.source, next(iter(files))).holds_instants

    def has_digest(self, files: Files, digest: str | None, columns: Sequence[str]) -> bool:
        """Say whether files match a stored digest: of their rows in `columns` or, with no columns, of their bytes."""
        if not (digest and columns):
            return digest is not None and digest == file_digest(self.root, files)
        try:
            return digest == str(sum((self._digest_rows(name, files, columns) for name in files), RowDigest()))
        except (JobRefused, RunFailed) as error:  # explaining them again will say what is wrong
            if error.is_transient:
                raise
            return False

    def _digest_rows(self, name: str, files: Files, columns: Sequence[str]) -> RowDigest:
        """Digest one day's rows in one file. One read of the file digests all its surveyed days, which are cached."""
        info = files[name]
        days = self._survey.known[name] if self._survey and isinstance(info, DayShare) else None
        key = name, info.version, tuple(columns), days and (days.first, days.last)
        with self._digesting[key]:
            if key not in self._digests:
                shares = list(days.shares(days.first, days.last)) if days else [info]
                self._digests[key] = digests_by_day(self.source, name, shares, columns)
        return self._digests[key].get(getattr(info, "day", None), RowDigest())

    def _arrivals_from_columns(self, survey: Survey, first: int, last: int) -> Arrivals:
        """Find the files of each day from `first` to `last`, where the days come from columns."""

        def wanted(folder: str) -> bool | None:  # as `Source.listing` defines it
            earliest, latest = self._day_range(folder)
            whole = (earliest, latest) == (FIRST_DAY, LAST_DAY) or first <= earliest <= latest <= last
            return None if whole else earliest <= last and first <= latest

        listing = self.source.listing(wanted if (first, last) != (FIRST_DAY, LAST_DAY) else None)
        files = listing if self.source.snapshot else data_files(listing)
        waiting = set() if self.source.snapshot else unready(listing, self._spec.ready_marker)
        # A day waits only for unready files in a folder of just that day. Other unready files will arrive as late rows.
        incomplete = {earliest for earliest, latest in map(self._day_range, waiting) if earliest == latest}
        marked = (self._day_range(name) for name in listing if is_marker(name, self._spec.ready_marker))
        finished = {earliest for earliest, latest in marked if first <= earliest == latest <= last} - incomplete
        shares_by_day: dict[int, dict[str, DayShare]] = {day: {} for day in finished}
        surveyed = survey.of({name: files[name] for name in files if name not in waiting}, first, last)
        for name, days in surveyed.items():
            for share in days.shares(first, last):
                shares_by_day.setdefault(share.day, {})[name] = share
        return Arrivals(
            {
                Partition(self.date_column, date_of(day)): shares_by_day[day]
                for day in sorted(shares_by_day.keys() - incomplete)
            },
            {Partition(self.date_column, date_of(day)) for day in finished},
            {name: files[name] for name, days in surveyed.items() if days.has_dayless},
            [
                (date_of(earliest), date_of(min(latest, LAST_DAY)))
                for earliest, latest in set(map(self._day_range, waiting))
            ],
        )

    def _day_range(self, name: str) -> tuple[int, int]:
        """Return the first and last day that a file's rows can have, going by its folders alone."""
        assert self._rule is not None
        folders = self.source.folders(name)
        if not any(column in folders for column in self._rule.columns):
            return FIRST_DAY, LAST_DAY
        ends = self._rule.reach([Bounds.of_constants(folder_values([folders.get(c)])) for c in self._rule.columns])
        return max(int(ends[0][0]), FIRST_DAY), int(ends[1][0])


def open_input(spec: InputSpec) -> Input:
    return SqlInput(spec) if spec.sql else Input(spec)


def input_if_any(spec: InputSpec) -> Input:
    """Open the input for work that can do without it. If it cannot be read, return an input with no rows."""
    with suppress(ShapjobsError, OSError):
        opened = open_input(spec)
        opened.examples({})  # raises if there is nothing to read
        return opened
    return Input(spec, _NoRows(LocalLocation(os.devnull)))


class _NoRows(ParquetSource):
    def listing(self, wanted: Callable[[str], bool | None] | None = None) -> Files:
        return {}


class SqlInput(Input):
    """Finds the days of an input in a database by querying it. Each day is one pseudo-file, sized in rows."""

    source: SqlSource
    shows_changes = False

    def watch(self, columns: Collection[str]) -> None:
        self.source.watch(columns)

    @cached_property
    def all_days(self) -> dict[Partition, Files]:
        """Return each day with its row count and no version, since checksums would read the whole table."""
        counts = self.source.counts().items()
        return {
            Partition(self.date_column, day): {str(day): FileInfo(rows, version="", modified=0)} for day, rows in counts
        }

    def row_count(self, files: Files) -> int:
        return sum(info.size for info in files.values())

    def _arrivals(self, first: dt.date | None, last: dt.date | None) -> Arrivals:
        if not self._rule:
            return super()._arrivals(first, last)
        days = self.source.days(first or dt.date.min, last or dt.date.max)
        arrived: dict[Partition, Files] = {
            Partition(self.date_column, day): {str(day): info} for day, info in days.items()
        }
        return Arrivals(arrived, finished=set(), dayless=self.source.part(NO_DAY), unready=[])

    def _count_dayless(self, name: str, files: Files) -> dayless.Dayless:
        assert self._rule is not None
        return dayless.in_folder(self.source, name, files[name], self._spec.filters, self._rule.columns[0])
