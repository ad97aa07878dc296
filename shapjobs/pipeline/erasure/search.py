"""Finds the rows of some keys in a day's tables and in its history."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import Column
from shapjobs.config.data import InputSettings
from shapjobs.config.job import Job
from shapjobs.errors import Damaged, JobRefused, ShapjobsError
from shapjobs.output.store.key_lists import KeyList, SaltedList, SecretKey
from shapjobs.output.store.keys import key_hashes
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest, StoredFile, Tables, files_of
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.registry import ROW_TABLES
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.input import Input, open_input
from shapjobs.sources.reader import scan

Matcher = Callable[[pa.Table], np.ndarray]  # returns the positions of the rows to erase


@dataclass
class DayMatches:
    """Says where one day has the rows of some keys."""

    day: Day
    positions: dict[str, np.ndarray] = field(default_factory=dict)  # the rows to erase, by their file's identity
    unreadable: set[str] = field(default_factory=set)  # replaced files that are damaged, and so cannot be cleared
    digests: list[np.ndarray] = field(default_factory=list)  # the digests of the keys that were found
    unsearched: bool = False  # whether some rows lack the request's columns, and the input could not supply them

    @property
    def has_rows(self) -> bool:
        return bool(self.positions or self.unreadable)

    @property
    def files(self) -> list[tuple[str, StoredFile]]:
        """List the files of the day's tables and of its history."""
        return files_of(self.day.manifest.tables, *self.replaced)

    @property
    def replaced(self) -> list[Tables]:
        return [replaced.tables for replaced in self.day.history]

    @property
    def has_strays(self) -> bool:
        """Say whether the history has files that no manifest names any more. Any commit deletes those."""
        present = self.day.store.history(self.day.partition).files()
        return bool(present.keys() - {f"{table}/{file.name}" for table, file in self.files})

    def rows(self, *tables: Tables) -> Counter[str]:
        """Count the rows to erase in these files, by table."""
        counts = Counter[str]()
        for table, file in files_of(*tables):
            counts[table] += len(self.positions.get(file.identity, ()))
        return +counts


@dataclass
class Search:
    """Looks for the keys of one request."""

    job: Job
    store: Store
    keys: KeyList | SaltedList
    key: SecretKey | None  # the secret with which a `KeyList` was hashed
    spelling: Callable[[Column], Column] = lambda column: column  # applied to each column before it is matched

    def in_day(self, day: Day) -> DayMatches:
        """Search the row tables of every edition of a day. A file that editions share is searched once."""
        found = DayMatches(day)
        seen = set[str]()
        for edition in day.editions():
            files = files_of({name: edition.manifest.tables.get(name, []) for name in ROW_TABLES})
            self._search_edition(
                found, edition, [named for named in files if named[1].rows and named[1].identity not in seen]
            )
            seen |= {file.identity for _, file in files}
        return found

    def without_their_segments(self, table: pa.Table) -> pa.Table:
        """Drop the lines of a summary whose segment is named by one of the request's values."""
        if "segment" not in table.column_names or len(self.keys.columns) > 1:
            return table
        is_named = np.zeros(len(table), np.bool_)
        is_named[self.keys.find([table["segment"]], self.key)[0]] = True
        in_that_column = pc.equal(table["segment_column"], self.keys.columns[0]).fill_null(False).to_numpy()
        return table.filter(~(is_named & in_that_column))

    def matches(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and digests of the request's rows, in a table with the input's column names."""
        return self.keys.find([self.spelling(table[name]) for name in self.keys.columns], self.key)

    def _search_edition(self, found: DayMatches, edition: Day, files: list[tuple[str, StoredFile]]) -> None:
        spec = edition.settings.input
        key_matcher: Matcher | None = None
        for table, file in files:
            columns = spec.output_columns if table == "explanations" else spec.output_keys
            if columns.keys() >= set(self.keys.columns):
                wanted = [columns[name] for name in self.keys.columns]
                self._search_file(found, table, file, wanted, partial(self._match_columns, found))
            else:
                key_matcher = key_matcher or self._matcher_by_keys(found, edition)
                self._search_file(found, table, file, list(spec.output_keys.values()), key_matcher)

    def _match_columns(self, found: DayMatches, table: pa.Table) -> np.ndarray:
        """Return the matching rows of a table that has just the request's columns, and record their digests."""
        rows, digests = self.matches(table.rename_columns(list(self.keys.columns)))
        found.digests.append(digests)
        return rows

    def _matcher_by_keys(self, found: DayMatches, edition: Day) -> Matcher:
        """Return a matcher for a table that lacks the request's columns.

        The matching rows are first found in `explanations` or the input, and the matcher then goes by their
        `input.keys`.
        """
        manifest, spec = edition.manifest, edition.settings.input
        keys = list(spec.output_keys)
        is_kept = spec.output_columns.keys() >= set(self.keys.columns)
        tables = list(self._read_explanations(edition)) if is_kept else []
        if manifest.counts.rejected or not is_kept:  # only the input says whose those rows are
            from_input = [
                table.select([*dict.fromkeys([*keys, *self.keys.columns])]) for table in self.input_rows(manifest, spec)
            ]
            found.unsearched |= not from_input
            tables += from_input
        matching = [np.zeros(0, np.uint64)]
        others = [np.zeros(0, np.uint64)]
        for table in tables:
            rows, digests = self.matches(table)
            hashes = key_hashes(table.select(keys))
            found.digests.append(digests)
            matching.append(hashes[rows])
            others.append(np.delete(hashes, rows))
        erased_hashes = np.concatenate(matching)
        if np.isin(erased_hashes, np.concatenate(others)).any():
            raise JobRefused(
                f"on {manifest.partition.date or 'this output'}, one of these rows shares its key with somebody "
                "else's, so their reasons cannot be told apart. Make input.keys unique, and backfill that day."
            )
        return lambda table: np.flatnonzero(np.isin(key_hashes(table), erased_hashes))

    def _read_explanations(self, edition: Day) -> Iterator[pa.Table]:
        """Yield the keys and the request's columns of the explanations, under their names in the input."""
        spec = edition.settings.input
        names = list(dict.fromkeys([*spec.output_keys, *self.keys.columns]))
        output_names = [spec.output_columns[name] for name in names]
        for file in edition.manifest.tables.get("explanations", ()):
            for table in edition.row_groups("explanations", file, output_names):
                yield table.select(output_names).rename_columns(names)

    def _search_file(self, found: DayMatches, table: str, file: StoredFile, columns: list[str], match: Matcher) -> None:
        """Record the positions of a file's matching rows. A damaged file raises, unless it is in the history."""
        start, positions = 0, []
        try:
            for keys in found.day.row_groups(table, file, columns):
                positions.append(start + match(keys.select(columns)))
                start += len(keys)
        except Damaged:
            if file in found.day.manifest.tables.get(table, ()):
                raise
            return found.unreadable.add(file.identity)
        if any(map(len, positions)):
            found.positions[file.identity] = np.concatenate(positions)

    def input_rows(
        self, manifest: Manifest, spec: InputSettings | None = None, more: Sequence[str] = ()
    ) -> Iterator[pa.Table]:
        """Yield a day's input rows, with the request's columns, the keys of `spec` and the columns in `more`.

        Nothing is yielded if the input is gone, or if it has changed and rows have no keys but their positions.
        """
        with suppress(ShapjobsError):
            files = self.input.files_of(manifest.partition) if self.input else {}
            by_position = spec is not None and not spec.keys
            if self.input and files and not (by_position and input_id(files) != manifest.input_id):
                dataset = self.input.dataset(files)
                names = [*self.keys.columns, *(spec.output_keys if spec and spec.keys else ()), *more]
                yield from scan(dataset, dataset.schema(dict.fromkeys(names, "")), with_source=by_position)

    @cached_property
    def input(self) -> Input | None:
        with suppress(ShapjobsError):
            return open_input(self.job.input)
        return None
