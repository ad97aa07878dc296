"""The next generation of a day, without the rows that were found. Only the files that hold any are written again."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.errors import Damaged
from shapjobs.pipeline.erasure import summaries
from shapjobs.pipeline.erasure.search import Found, Search
from shapjobs.pipeline.recipes.recount import recounted_scores
from shapjobs.store.published import read_part
from shapjobs.store.records import Counts, Manifest, StoredFile, Tables
from shapjobs.store.staging import Staging


def without_rows(search: Search, found: Found) -> Manifest:
    old = found.manifest
    rewrite = _Rewrite(search, found)
    rows = found.rows([(table, file) for table, files in old.tables.items() for file in files])
    explained = rows["explanations"] // len(old.recipe.outputs)
    rejected = rows["rejected"]
    history = [each.model_copy(update={"tables": rewrite.tables(each.tables, True)}) for each in old.history]
    new = old.successor(
        rewrite.staging.folder.name,
        tables=rewrite.tables(old.tables, False),
        history=[each for each in history if each.tables],
        counts=old.counts + Counts(explained=-explained, rejected=-rejected, filtered=explained + rejected),
    )
    if explained or found.in_summary:
        new = new.model_copy(update={"tables": new.tables | {"summary": rewrite.summaries(new)}})
        new = new.model_copy(update={"tables": rewrite.with_scores(new)})
    return new


class _Rewrite:
    def __init__(self, search: Search, found: Found) -> None:
        self._search = search
        self._store = search.store
        self._found = found
        self._old = found.manifest
        self.staging = Staging.after(search.store, found.manifest)
        self._most_rows = max(found.rows(self._old.files)["explanations"], 1)  # that one summary can have of them

    def tables(self, tables: Tables, are_replaced: bool) -> Tables:
        kept = {
            name: [each for file in files for each in self._file(name, file, are_replaced)]
            for name, files in tables.items()
        }
        return {name: files for name, files in kept.items() if files}

    def _file(self, table: str, file: StoredFile, is_replaced: bool) -> list[StoredFile]:
        """A replaced file that is damaged is dropped, since it may hold the rows and cannot be made again."""
        try:
            if file.name in self._found.positions:
                return [self._without(table, file, self._found.positions[file.name])]
            if is_replaced and (self._found.positions or self._found.in_summary):
                if table == "summary":
                    return [self._without_extremes(file)]
                if table in ("scores", "swaps"):
                    return [self._without_few(table, file)]
        except Damaged:
            if not is_replaced:
                raise
            return []
        return [] if file.name in self._found.unreadable else [file]

    def _without(self, table: str, file: StoredFile, positions: np.ndarray) -> StoredFile:
        def others(parquet: pq.ParquetFile) -> Iterator[pa.Table]:
            start = 0
            for group in range(parquet.num_row_groups):
                rows = parquet.read_row_group(group)
                yield rows.filter(~np.isin(np.arange(start, start + len(rows)), positions))
                start += len(rows)

        def write(parquet: pq.ParquetFile) -> StoredFile:
            return self.staging.write(table, others(parquet))

        # Hashed first, or the new file's hash would vouch for any damage in the old one.
        return _in_place_of(file, read_part(self._store, self._old, table, file, write, hashed=True))

    def _without_extremes(self, file: StoredFile) -> StoredFile:
        summary = read_part(self._store, self._old, "summary", file)
        return _in_place_of(file, self.staging.write("summary", [summaries.without_extremes(summary, self._most_rows)]))

    def _without_few(self, table: str, file: StoredFile) -> StoredFile:
        rows = read_part(self._store, self._old, table, file)
        return _in_place_of(file, self.staging.write(table, [summaries.without_few(rows, self._most_rows)]))

    def with_scores(self, new: Manifest) -> Tables:
        """A day's percentiles and its swaps may be single rows' own numbers. `new` has the summary that remains."""
        tables = dict(new.tables)
        if "swaps" in tables:
            tables["swaps"] = [self._without_few("swaps", file) for file in tables["swaps"]]
        if "scores" in tables:
            tables["scores"] = [self._scores(new, number) for number in range(len(new.recipes))]
        return tables

    def _scores(self, new: Manifest, number: int) -> StoredFile:
        file = self._old.tables["scores"][number]
        before = read_part(self._store, self._old, "scores", file)
        bases = before["base_value"][: len(new.recipes[number].outputs)].to_numpy() if len(before) else None
        after = summaries.with_same_drift(recounted_scores(self._store, new, number, bases), before)
        return _in_place_of(file, self.staging.write("scores", [after]))

    def summaries(self, new: Manifest) -> list[StoredFile]:
        """One for each model. `new` has the rows that remain."""
        written = []
        for file, recipe in zip(self._old.tables["summary"], new.recipes, strict=True):
            before = read_part(self._store, self._old, "summary", file)
            pieces = None if new.expired else summaries.recounted(self._search, new, recipe, before)
            written.append(
                _in_place_of(file, self.staging.write("summary", pieces)) if pieces else self._without_extremes(file)
            )
        return written


def _in_place_of(old: StoredFile, new: StoredFile) -> StoredFile:
    return new.model_copy(update={"first_name": old.identity})
