"""Reads a database's rows as a source. Each day stands in for a file, whose size is its number of rows.

Only the driver talks to the database. It stages each day that is due as Parquet, and workers read that.
"""

import datetime as dt
import mmap
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import RLock
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.fingerprint import fingerprint
from shapjobs.config.data import Data
from shapjobs.errors import NotReady
from shapjobs.sources.base import Source
from shapjobs.sources.formats import parquet_rows
from shapjobs.sources.formats.parquet import ParquetSource
from shapjobs.sources.listing import Files
from shapjobs.sources.sql.relation import Relation, RowCount
from shapjobs.storage.local import LocalLocation
from shapjobs.storage.locate import locate
from shapjobs.storage.location import FileInfo, Location, Readable

ALL, NO_DAY = "all", "no-day"  # pseudo-files for all rows of a job without days, and for the rows that have no day
PART_ROWS = 131_072  # the rows in a nominal part of a day, and the most in a row group of a staged file
PROBE_ROWS = 65_536  # up to this many of a day's first rows are read with LIMIT, without spooling the whole day


class SqlSource(Source):
    name = "sql"
    has_order = False

    def __init__(self, spec: Data) -> None:
        assert spec.sql is not None
        super().__init__(self.root_at(spec.address))
        self._spec = spec.sql
        self._keys = getattr(spec, "keys", ())
        self._lock = RLock()
        self._open: Relation | None = None
        self.snapshot = self._relation.snapshot
        self.schema = self._relation.schema
        self._watched: list[str] = []
        self._salt = uuid.uuid4().hex  # random until `watch`, so that no version matches a stored one
        self._tallies: dict[str, RowCount] = {}  # by pseudo-file
        self._tallied_ranges: list[tuple[dt.date, dt.date]] = []  # the ranges of days that `_tallies` covers
        self._held: dict[str, _Spool] = {}  # the days that `hold` has spooled
        self._latest: dict[str, _Spool] = {}  # the one day that `decode` spooled last

    @classmethod
    def open(cls, spec: Data) -> "SqlSource":
        return cls(spec)

    @classmethod
    def root_at(cls, address: str) -> Location:
        """Return a location that only names the table. Nothing is opened there."""
        return LocalLocation(address)

    @property
    def _relation(self) -> Relation:
        if self._open is None:
            self._open = Relation(self._spec, self._keys)
        return self._open

    def release(self) -> None:
        """End the snapshot, which holds locks and keeps the database from reclaiming space."""
        with self._lock:
            relation, self._open = self._open, None
            if relation:
                relation.connection.close()

    def raise_fault(self) -> None:
        if self._open and self._open.connection.fault:
            raise self._open.connection.fault

    def watch(self, columns: Collection[str]) -> None:
        """Make each day's version a checksum of these columns, which the database computes."""
        watched = sorted(name for name in columns if self.schema.names.count(name) == 1)
        if watched == self._watched:
            return
        self._watched = watched
        self._salt = fingerprint([(name, str(self.schema.field(name).type)) for name in self._watched])
        self._tallies, self._tallied_ranges = {}, []

    def listing(self, wanted: Callable[[str], bool | None] | None = None) -> Files:
        if self.day_rule:
            return {str(day): info for day, info in self.days(dt.date.min, dt.date.max).items()}
        return self.part(ALL)

    def part(self, name: str) -> Files:
        """List ALL or NO_DAY as one file, if it has rows."""
        with self._lock:
            if name not in self._tallies:
                self._tallies[name] = self._relation.tally(self._where(name), self._watched if name == ALL else ())
        return {name: self._info(name)} if self._tallies[name].rows else {}

    def days(self, first: dt.date, last: dt.date) -> dict[dt.date, FileInfo]:
        """Return a pseudo-file, whose version is a checksum, for each day from `first` to `last` that has rows."""
        assert self.day_rule is not None
        with self._lock:
            if not any(low <= first and last <= high for low, high in self._tallied_ranges):
                tallies = self._relation.tallies(self.day_rule, first, last, self._watched)
                self._tallies = {str(day): tally for day, tally in tallies.items()} | self._tallies
                self._tallied_ranges.append((first, last))
            names = sorted(name for name in self._tallies if str(first) <= name <= str(last))
        return {dt.date.fromisoformat(name): self._info(name) for name in names}

    def counts(self) -> dict[dt.date, int]:
        """Count each day's rows. For days that have no checksum yet, it reads only the column that gives the day."""
        assert self.day_rule is not None
        with self._lock:
            first, last = self._tallied_ranges[0] if self._tallied_ranges else (dt.date.max, dt.date.max)
            counts = {day: info.size for day, info in self.days(first, last).items()} if self._tallied_ranges else {}
            other_ranges = [(dt.date.min, first - dt.timedelta(1))] if first > dt.date.min else []
            other_ranges += [(last + dt.timedelta(1), dt.date.max)] if last < dt.date.max else []
            for day_range in other_ranges:
                counts |= {
                    day: tally.rows for day, tally in self._relation.tallies(self.day_rule, *day_range, ()).items()
                }
        return counts

    def _info(self, name: str) -> FileInfo:
        tally = self._tallies[name]
        return FileInfo(tally.rows, fingerprint(self._salt, tally.checksum)[:16], 0)

    def _where(self, name: str) -> str | None:
        if not self.day_rule:
            return None
        if name == NO_DAY:
            return self._relation.without_day(self.day_rule)
        day = dt.date.fromisoformat(name)
        return self._relation.within(self.day_rule, day, day)

    def file(self, name: str) -> Readable:
        return _Day(str(self), self._info(name))

    def is_unchanged(self, now: FileInfo, size: int, version: str) -> bool:
        return True

    def describe(self, name: str) -> tuple[pa.Schema, Sequence[int]]:
        whole, rest = divmod(self._tallies[name].rows, PART_ROWS)
        return self.schema, [PART_ROWS] * whole + ([rest] if rest else [])

    def hold(self, files: Files, columns: Sequence[str]) -> None:
        with self._lock:
            self._held |= {name: self._spool_day(name, columns) for name in files}

    def decode(self, name: str, columns: Sequence[str], start: int, stop: int, step: int) -> Iterator[pa.Table]:
        """Yield some of a day's rows. The day is spooled to a file, so that no reader keeps the one connection busy."""
        with self._lock:
            known = (kept[name] for kept in (self._held, self._latest) if name in kept)
            spool = next((kept_spool for kept_spool in known if kept_spool.columns >= set(columns)), None)
            if spool is None and not start and stop <= PROBE_ROWS and stop < self._tallies[name].rows:
                return iter(list(self._relation.batches(columns, self._where(name), stop)))
            if spool is None:
                spool = self._spool_day(name, columns)
                self._latest = {name: spool}
        return parquet_rows.decode(pa.BufferReader(spool.content), columns, start, stop, step)

    def _spool_day(self, name: str, columns: Sequence[str]) -> "_Spool":
        """Copy a day's rows into a file without a name, which not even a kill can leave behind."""
        with tempfile.TemporaryFile() as file:
            self._write(name, columns, file)
            file.flush()
            return _Spool(set(columns), pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))

    def stage(self, name: str, columns: Sequence[str], folder: Location) -> dict[str, Any]:
        """Copy a day's rows for the workers. Each run has its own file, since another may get another row order."""
        target = folder / f"input-{uuid.uuid4().hex[:12]}.parquet"
        with self._lock, target.writer() as file:
            self._write(name, columns, file)
        return {"staged": target.url}

    def _write(self, name: str, columns: Sequence[str], file: IO[bytes]) -> None:
        schema = pa.schema([self.schema.field(column) for column in dict.fromkeys(columns)])
        options = {"compression": "lz4", "use_dictionary": False, "write_statistics": False}
        rows = 0
        with self._releasing_on_error(), pq.ParquetWriter(file, schema, write_page_checksum=True, **options) as writer:
            for table in self._relation.batches(schema.names, self._where(name)):
                writer.write_table(table, PART_ROWS)
                rows += len(table)
        if rows != self._tallies[name].rows:
            raise NotReady(f"{self}: its rows changed while they were read. A query must give the same rows each time.")

    @contextmanager
    def _releasing_on_error(self) -> Iterator[None]:
        """Drop the connection if a stream is left half read, since that would block it."""
        try:
            yield
        except (OSError, KeyboardInterrupt):
            self.release()
            raise

    @classmethod
    def from_worker_state(cls, root: Location, notes: Mapping[str, Any]) -> Any:
        return _Staged(locate(notes["staged"]))


@dataclass(frozen=True)
class _Spool:
    """Holds some columns of a day, as a Parquet file that is mapped into memory."""

    columns: set[str]
    content: pa.Buffer


@dataclass(frozen=True)
class _Day(Readable):
    """Stands in for a day's file where a size and a version are needed. It cannot be opened."""

    listed: FileInfo

    def info(self) -> FileInfo:
        return self.listed

    def open(self) -> Any:
        raise OSError(f"{self} is in a database")


class _Staged(ParquetSource):
    """Reads the staged Parquet file that a worker gets in place of the database."""

    def file(self, name: str) -> Readable:
        return self.root

    def is_unchanged(self, now: FileInfo, size: int, version: str) -> bool:
        return True
