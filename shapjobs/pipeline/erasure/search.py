"""Find the rows of some keys in a day's tables, and in those that it used to have."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.columns import Column
from shapjobs.common.hashing import hash_columns
from shapjobs.config.data import InputSettings
from shapjobs.config.job import Job
from shapjobs.config.settings import Settings
from shapjobs.errors import Damaged, JobRefused, ShapjobsError
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.input import Input
from shapjobs.sources.reader import scan
from shapjobs.sources.sql.input import open_input
from shapjobs.store.key_lists import Key, KeyList, SaltedList, as_text
from shapjobs.store.layout import Store
from shapjobs.store.published import read_part
from shapjobs.store.records import Manifest, StoredFile, Tables
from shapjobs.tables.registry import ROW_TABLES

Matcher = Callable[[pa.Table], np.ndarray]


@dataclass
class Found:
    manifest: Manifest
    positions: dict[str, np.ndarray] = field(default_factory=dict)  # of the rows to erase, by their file's name
    unreadable: set[str] = field(default_factory=set)  # replaced files that are damaged, and so cannot be cleared
    digests: list[np.ndarray] = field(default_factory=list)  # of the keys that were found
    in_summary: bool = False  # of an expired day, whose input shows that it had such a row
    unsearched: bool = False

    @property
    def has_rows(self) -> bool:
        return bool(self.positions or self.unreadable or self.in_summary)

    def rows(self, files: Sequence[tuple[str, StoredFile]]) -> Counter[str]:
        """By table."""
        counts = Counter[str]()
        for table, file in files:
            counts[table] += len(self.positions.get(file.name, ()))
        return +counts


@dataclass
class Search:
    job: Job
    store: Store
    keys: KeyList | SaltedList
    key: Key | None
    spelling: Callable[[Column], Column] = lambda column: column

    def in_day(self, manifest: Manifest) -> Found:
        found = Found(manifest)
        if manifest.expired:
            found.in_summary = any(len(self.matches(table)[0]) for table in self.input_rows(manifest))
        self._in_version(found, manifest, manifest.tables)
        for replaced in manifest.history:
            if replaced.tables.keys() & set(ROW_TABLES):
                then = next(self.store.earlier_manifests(manifest.partition, replaced.generation), manifest)
                self._in_version(found, then, replaced.tables)
        return found

    def matches(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """The positions and digests, in a table whose columns have their names in the input."""
        return self.keys.find([self.spelling(table[name]) for name in self.keys.columns], self.key)

    def _in_version(self, found: Found, then: Manifest, tables: Tables) -> None:
        """`then` is the generation that published these tables."""
        spec = Settings.from_stored(then.recipe.settings).input
        files = [(name, file) for name in ROW_TABLES for file in tables.get(name, ()) if file.rows]
        by_keys: Matcher | None = None
        for table, file in files:
            columns = spec.output_columns if table == "explanations" else spec.output_keys
            if columns.keys() >= set(self.keys.columns):
                wanted = [columns[name] for name in self.keys.columns]
                self._in_file(found, table, file, wanted, partial(self._by_own_columns, found))
            else:
                by_keys = by_keys or self._by_keys(found, then, spec)
                self._in_file(found, table, file, list(spec.output_keys.values()), by_keys)

    def _by_own_columns(self, found: Found, table: pa.Table) -> np.ndarray:
        rows, digests = self.matches(table.rename_columns(self.keys.columns))
        found.digests.append(digests)
        return rows

    def _by_keys(self, found: Found, then: Manifest, spec: InputSettings) -> Matcher:
        """A table that lacks the request's columns is matched by the keys of the rows that have them."""
        keys = list(spec.output_keys)
        is_kept = spec.output_columns.keys() >= set(self.keys.columns)
        tables = list(self._explained(found.manifest, then, spec)) if is_kept else []
        if then.counts.rejected or not is_kept:  # only the input says whose those rows are
            from_input = [
                table.select([*dict.fromkeys([*keys, *self.keys.columns])]) for table in self.input_rows(then, spec)
            ]
            found.unsearched |= not from_input
            tables += from_input
        theirs = [np.zeros(0, np.uint64)]
        others = [np.zeros(0, np.uint64)]
        for table in tables:
            rows, digests = self.matches(table)
            hashes = key_hashes(table.select(keys))
            found.digests.append(digests)
            theirs.append(hashes[rows])
            others.append(np.delete(hashes, rows))
        doomed = np.concatenate(theirs)
        if np.isin(doomed, np.concatenate(others)).any():
            raise JobRefused(
                f"on {then.partition.date or 'this output'}, one of these rows shares its key with somebody else's, so "
                "their reasons cannot be told apart. Make input.keys unique, and backfill that day."
            )
        return lambda table: np.flatnonzero(np.isin(key_hashes(table), doomed))

    def _explained(self, latest: Manifest, then: Manifest, spec: InputSettings) -> Iterator[pa.Table]:
        """The keys and the request's columns of that generation's explanations, under their names in the input."""
        names = list(dict.fromkeys([*spec.output_keys, *self.keys.columns]))
        shown = [spec.output_columns[name] for name in names]
        kept = {file.identity: file for _, file in latest.files}
        for file in filter(None, (kept.get(file.identity) for file in then.tables["explanations"])):
            table = read_part(self.store, latest, "explanations", file, lambda parquet: parquet.read(shown))
            yield table.select(shown).rename_columns(names)

    def _in_file(self, found: Found, table: str, file: StoredFile, columns: list[str], match: Matcher) -> None:
        def read(parquet: pq.ParquetFile) -> np.ndarray:
            start = 0
            positions = []
            for group in range(parquet.num_row_groups):
                keys = parquet.read_row_group(group, columns, use_threads=False).select(columns)
                positions.append(start + match(keys))
                start += len(keys)
            return np.concatenate(positions)

        try:
            positions = read_part(self.store, found.manifest, table, file, read)
        except Damaged:
            if file in found.manifest.tables.get(table, ()):
                raise
            return found.unreadable.add(file.name)
        if len(positions):
            found.positions[file.name] = positions

    def input_rows(
        self, manifest: Manifest, spec: InputSettings | None = None, more: Sequence[str] = ()
    ) -> Iterator[pa.Table]:
        """The request's columns in the day's input, with the keys of `spec` and `more`. None if it is gone."""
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


def key_hashes(keys: pa.Table) -> np.ndarray:
    return hash_columns(list(map(as_text, keys.columns)))
