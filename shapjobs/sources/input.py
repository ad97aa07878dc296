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
    """Represents a job's input, for the length of one run."""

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
        self.finished: set[Partition] = set()  # these have arrived even if they have no rows
        self._unready: list[tuple[dt.date, dt.date]] = []
        self.dayless: list[dayless.Dayless] = []  # among the files of the days that a run looks at
        self._survey = self._rule and Survey(self.source, self._rule)
        self._datasets: dict[tuple, Dataset] = {}
        self._digests: dict[tuple, dict[int | None, RowDigest]] = {}
        self._digesting: defaultdict[tuple, Lock] = defaultdict(Lock)

    @property
    def judged_by_rows(self) -> bool:
        """Say whether new files need not mean new rows, as where days share files or a table rewrites them."""
        return bool(self._rule or self.source.snapshot)

    def partitions(self, first: dt.date | None = None, last: dt.date | None = None) -> dict[Partition, Files]:
        """Return the files of each day that has arrived from `first` to `last`, or of all, in order."""
        return self._arrivals(first, last).days

    def look_at(self, first: dt.date | None = None, last: dt.date | None = None) -> dict[Partition, Files]:
        """Return the files of a run's days, as `partitions` does, and note `finished` and `dayless` for them."""
        arrived, self.finished, suspects, self._unready = self._arrivals(first, last)
        found = self.root.map(partial(self._count_dayless, files=suspects), suspects)
        in_use = {name for files in arrived.values() for name in files} if found else set()
        self.dayless = [count for count in found if count.rows and (count.file in in_use or not count.dated_rows)]
        return arrived

    def _count_dayless(self, name: str, files: Files) -> dayless.Dayless:
        if self._rule:
            return dayless.in_columns(self.source, name, files[name], self._spec.filters)
        return dayless.in_folder(self.source, name, files[name], self._spec.filters, str(self.date_column))

    def watch(self, columns: Collection[str]) -> None:
        """Say which columns matter, to a database that has no files whose versions would show a change."""

    @cached_property
    def all_days(self) -> dict[Partition, Files]:
        """Return every day's files, for a run of a few days that must know whether others have lost rows.

        Unless the input `shows_changes`, they serve only for `row_count`.
        """
        arrived, _, _, self._unready = self._arrivals(None, dt.date.max)
        return arrived

    def row_count(self, files: Files) -> int:
        return self.dataset(files).rows if files else 0

    def is_being_written(self, partition: Partition) -> bool:
        return any(first <= partition.date <= last for first, last in self._unready if partition.date)

    def _arrivals(self, first: dt.date | None, last: dt.date | None) -> Arrivals:
        if self._survey:
            return self._days(self._survey, day_number(first or dt.date.min), day_number(last or dt.date.max))
        if self.source.snapshot:
            return Arrivals({Partition(): files} if (files := self.source.listing()) else {}, set(), {}, [])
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
        """Return some files of each of the newest days, the newest first, or of any where none has arrived.

        With `older_too`, days follow that lie ever further back.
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
        """Count the rows that have no day. Returns None if days come from folders and all rows are in one."""
        return sum(count.rows for count in self.dayless) if self._survey or self.dayless else None

    @property
    def warnings(self) -> list[str]:
        return [dayless.in_words(self.dayless, self.source)] if self.dayless else []

    def holds_instants(self, files: Files) -> bool:
        """Say whether the times from which its days come have a type with a zone."""
        return bool(self._rule and files) and DayReader(self.source, next(iter(files))).holds_instants

    def has_digest(self, files: Files, digest: str | None, columns: Sequence[str]) -> bool:
        """Say whether some files have this digest, of their rows in these columns or else of their bytes."""
        if not (digest and columns):
            return digest is not None and digest == file_digest(self.root, files)
        try:
            return digest == str(sum((self._digest(name, files, columns) for name in files), RowDigest()))
        except (JobRefused, RunFailed) as error:  # explaining them again will say what is wrong
            if error.passing:
                raise
            return False

    def _digest(self, name: str, files: Files, columns: Sequence[str]) -> RowDigest:
        """Digest one file's rows of a day. The file is read once for all the days that have been asked about."""
        info = files[name]
        days = self._survey.known[name] if self._survey and isinstance(info, DayShare) else None
        key = name, info.version, tuple(columns), days and (days.first, days.last)
        with self._digesting[key]:
            if key not in self._digests:
                shares = list(days.shares(days.first, days.last)) if days else [info]
                self._digests[key] = digests_by_day(self.source, name, shares, columns)
        return self._digests[key].get(getattr(info, "day", None), RowDigest())

    def _days(self, survey: Survey, first: int, last: int) -> Arrivals:
        """Find the files of each day from `first` to `last`, where the days come from columns."""

        def wanted(folder: str) -> bool | None:
            earliest, latest = self._reach(folder)
            whole = (earliest, latest) == (FIRST_DAY, LAST_DAY) or first <= earliest <= latest <= last
            return None if whole else earliest <= last and first <= latest

        listing = self.source.listing(wanted if (first, last) != (FIRST_DAY, LAST_DAY) else None)
        files = listing if self.source.snapshot else data_files(listing)
        waiting = set() if self.source.snapshot else unready(listing, self._spec.ready_marker)
        # A day waits for its own folders. Other files that are not ready will be late rows.
        incomplete = {earliest for earliest, latest in map(self._reach, waiting) if earliest == latest}
        marked = (self._reach(name) for name in listing if is_marker(name, self._spec.ready_marker))
        finished = {earliest for earliest, latest in marked if first <= earliest == latest <= last} - incomplete
        found: dict[int, dict[str, DayShare]] = {day: {} for day in finished}
        surveyed = survey.of({name: files[name] for name in files if name not in waiting}, first, last)
        for name, days in surveyed.items():
            for share in days.shares(first, last):
                found.setdefault(share.day, {})[name] = share
        return Arrivals(
            {Partition(self.date_column, date_of(day)): found[day] for day in sorted(found.keys() - incomplete)},
            {Partition(self.date_column, date_of(day)) for day in finished},
            {name: files[name] for name, days in surveyed.items() if days.has_dayless},
            [
                (date_of(earliest), date_of(min(latest, LAST_DAY)))
                for earliest, latest in set(map(self._reach, waiting))
            ],
        )

    def _reach(self, name: str) -> tuple[int, int]:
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
    """Represents an input in a database, which itself says which rows each day has."""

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
