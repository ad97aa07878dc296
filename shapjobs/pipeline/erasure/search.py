"""Find the rows of some keys in a day's tables, and in those that it used to have."""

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
from shapjobs.output.store.key_lists import Key, KeyList, SaltedList
from shapjobs.output.store.keys import key_hashes
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest, StoredFile, Tables, files_of
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.registry import ROW_TABLES
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.input import Input, open_input
from shapjobs.sources.reader import scan

Matcher = Callable[[pa.Table], np.ndarray]


@dataclass
class Found:
    """Says where one day has the rows of some keys."""

    day: Day
    positions: dict[str, np.ndarray] = field(default_factory=dict)  # of the rows to erase, by their file's identity
    unreadable: set[str] = field(default_factory=set)  # replaced files that are damaged, and so cannot be cleared
    digests: list[np.ndarray] = field(default_factory=list)  # of the keys that were found
    unsearched: bool = False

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
    key: Key | None
    spelling: Callable[[Column], Column] = lambda column: column

    def in_day(self, day: Day) -> Found:
        found = Found(day)
        seen = set[str]()
        for edition in day.editions():
            files = files_of({name: edition.manifest.tables.get(name, []) for name in ROW_TABLES})
            self._in_edition(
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

    def _in_edition(self, found: Found, edition: Day, files: list[tuple[str, StoredFile]]) -> None:
        spec = edition.settings.input
        by_keys: Matcher | None = None
        for table, file in files:
            columns = spec.output_columns if table == "explanations" else spec.output_keys
            if columns.keys() >= set(self.keys.columns):
                wanted = [columns[name] for name in self.keys.columns]
                self._in_file(found, table, file, wanted, partial(self._by_own_columns, found))
            else:
                by_keys = by_keys or self._by_keys(found, edition)
                self._in_file(found, table, file, list(spec.output_keys.values()), by_keys)

    def _by_own_columns(self, found: Found, table: pa.Table) -> np.ndarray:
        rows, digests = self.matches(table.rename_columns(list(self.keys.columns)))
        found.digests.append(digests)
        return rows

    def _by_keys(self, found: Found, edition: Day) -> Matcher:
        """Return a matcher for a table that lacks the request's columns.

        It goes by the keys of the rows that have them.
        """
        then, spec = edition.manifest, edition.settings.input
        keys = list(spec.output_keys)
        is_kept = spec.output_columns.keys() >= set(self.keys.columns)
        tables = list(self._explained(edition)) if is_kept else []
        if then.counts.rejected or not is_kept:  # only the input says whose those rows are
            from_input = [
                table.select([*dict.fromkeys([*keys, *self.keys.columns])]) for table in self.input_rows(then, spec)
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
        doomed = np.concatenate(matching)
        if np.isin(doomed, np.concatenate(others)).any():
            raise JobRefused(
                f"on {then.partition.date or 'this output'}, one of these rows shares its key with somebody else's, so "
                "their reasons cannot be told apart. Make input.keys unique, and backfill that day."
            )
        return lambda table: np.flatnonzero(np.isin(key_hashes(table), doomed))

    def _explained(self, edition: Day) -> Iterator[pa.Table]:
        """Yield the keys and the request's columns of the explanations, under their names in the input."""
        spec = edition.settings.input
        names = list(dict.fromkeys([*spec.output_keys, *self.keys.columns]))
        shown = [spec.output_columns[name] for name in names]
        for file in edition.manifest.tables.get("explanations", ()):
            for table in edition.row_groups("explanations", file, shown):
                yield table.select(shown).rename_columns(names)

    def _in_file(self, found: Found, table: str, file: StoredFile, columns: list[str], match: Matcher) -> None:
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
        """Yield the request's columns in a day's input, with the keys of `spec` and `more`, unless that is gone."""
        with suppress(ShapjobsError):
            files = self.input.files_of(manifest.partition) if self.input else {}
            by_place = spec is not None and not spec.keys
            if self.input and files and not (by_place and input_id(files) != manifest.input_id):
                dataset = self.input.dataset(files)
                names = [*self.keys.columns, *(spec.output_keys if spec and spec.keys else ()), *more]
                yield from scan(dataset, dataset.schema(dict.fromkeys(names, "")), with_source=by_place)

    @cached_property
    def input(self) -> Input | None:
        with suppress(ShapjobsError):
            return open_input(self.job.input)
        return None
