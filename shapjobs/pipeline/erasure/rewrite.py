"""Writes a day's next generation, with rows removed from all its editions.

Only the files that change are written again.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.errors import Damaged
from shapjobs.output.store.records import FEW_VERSIONS, Counts, Manifest, Replaced, StoredFile, Tables, files_of
from shapjobs.output.store.staging import Staging
from shapjobs.output.tables.base import Remaining
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.registry import AGGREGATES, ROW_TABLES
from shapjobs.output.tables.rows import split_by_version
from shapjobs.pipeline.erasure.remaining import RemainingReader, remaining_rows
from shapjobs.pipeline.erasure.search import DayMatches, Search


class Revision:
    """Collects replacements for a day's files, whether those are in its tables or in its history."""

    def __init__(self, day: Day, history: list[Replaced]) -> None:
        """Begin to revise a day. `history` is the part of its history that is to be kept."""
        self._day = day
        self._history = history
        self._staging = Staging.after(day.store, day.manifest)
        self._changed: dict[str, StoredFile | None] = {}  # by the old file's identity; None drops the file

    @property
    def has_changes(self) -> bool:
        return bool(self._changed) or len(self._history) < len(self._day.history)

    def manifest(self, **changes: Any) -> Manifest:
        """Return the next generation. It lists its whole history, since earlier entries may have changed."""
        history = [replaced.model_copy(update={"tables": self._revised(replaced.tables)}) for replaced in self._history]
        changes |= {"history": [replaced for replaced in history if replaced.tables], "history_from": None}
        old = self._day.manifest
        return old.successor(self._staging.folder.name, tables=self._revised(old.tables), **changes)

    def _revised(self, tables: Tables) -> Tables:
        revised = {name: [self._changed.get(file.identity, file) for file in files] for name, files in tables.items()}
        return {name: list(filter(None, files)) for name, files in revised.items() if any(files)}

    def drop(self, file: StoredFile) -> None:
        self._changed[file.identity] = None

    def replace(self, table: str, file: StoredFile, pieces: Iterable[pa.Table]) -> None:
        """Replace a file with these pieces, or leave it if there are none. A damaged file in the history is dropped."""
        try:
            pieces = iter(pieces)
            if (first := next(pieces, None)) is not None:
                new = self._staging.write(table, chain([first], pieces))
                self._changed[file.identity] = new.model_copy(update={"first_name": file.identity})
        except Damaged:
            if file in self._day.manifest.tables.get(table, ()):
                raise
            self.drop(file)

    def aggregates(self) -> Iterator[tuple[Day, str, Sequence[int], StoredFile]]:
        """Yield each aggregate file as (the newest edition that has it, its table, its models' indices, the file)."""
        seen = set()
        for edition in Day(self._day.store, self.manifest()).editions():
            models = range(len(edition.manifest.recipes))
            for table in AGGREGATES:
                files = edition.manifest.tables.get(table, [])
                for index, file in enumerate(files):  # up to format 4, each model had a file of its own
                    if file.rows and file.identity not in seen:
                        seen.add(file.identity)
                        yield edition, table, [index] if len(files) == len(models) else models, file


def expired(day: Day, history: list[Replaced]) -> Manifest:
    """Return the day's next manifest, without row-level tables and with aggregates that reveal no single row."""
    revision = Revision(day, history)
    for table, file in files_of(day.manifest.tables, *(replaced.tables for replaced in history)):
        if table in ROW_TABLES:
            revision.drop(file)
    for edition, table, _, file in revision.aggregates():
        try:
            revision.replace(table, file, _anonymise_file(edition, table, file))
        except Damaged:  # the rows must expire all the same
            revision.drop(file)
    (day.store.resamples / str(day.partition)).remove()
    return revision.manifest(expired=True, input_changes={})


def without_rows(search: Search, found: DayMatches) -> Manifest | None:
    """Stage the day without the rows that were found, and return its next manifest, or None if nothing changes."""
    day = found.day
    revision = Revision(day, day.history)
    for table, file in found.files:
        if file.identity in found.unreadable:
            revision.drop(file)
        elif file.identity in found.positions:
            revision.replace(table, file, _other_rows(day, table, file, found.positions[file.identity]))
    recounter = _Recounter(search, found)
    for edition, table, models, file in revision.aggregates():
        revision.replace(table, file, recounter.without_their_share(edition, table, models, file))
    rows = found.rows(day.manifest.tables)
    explained, rejected = rows["explanations"] // day.manifest.recipe.lines_per_row, rows["rejected"]
    counts = day.manifest.counts + Counts(explained=-explained, rejected=-rejected, filtered=explained + rejected)
    return revision.manifest(counts=counts, input_changes={}) if revision.has_changes or found.has_strays else None


def _other_rows(day: Day, table: str, file: StoredFile, positions: np.ndarray) -> Iterator[pa.Table]:
    """Yield a file's row groups without the rows at these positions."""
    start = 0
    # The old file's hash is verified first, or the new file's hash would vouch for any damage in it.
    for rows in day.row_groups(table, file, hashed=True):
        yield rows.filter(~np.isin(np.arange(start, start + len(rows)), positions))
        start += len(rows)


def _anonymise_file(edition: Day, table: str, file: StoredFile) -> Iterator[pa.Table]:
    """Yield an aggregate file's anonymised content, or nothing if that is the same as before."""
    before = edition.read(table, file)
    after = AGGREGATES[table].anonymise(before)
    if not after.equals(before):
        yield after


class _Recounter:
    """Takes the erased rows' share out of the tables that sum up rows."""

    def __init__(self, search: Search, found: DayMatches) -> None:
        self._search = search
        self._found = found
        self._remaining: dict[tuple[int, int], Remaining] = {}
        self._readers: dict[int, RemainingReader] = {}  # by generation

    def without_their_share(
        self, edition: Day, table: str, models: Sequence[int], file: StoredFile
    ) -> Iterator[pa.Table]:
        """Yield an aggregate file's content without the erased rows' share, or nothing if it does not change.

        It is recounted if the edition still has its rows, and otherwise anonymised.
        """
        can_count = edition.is_whole("explanations") and edition.is_whole(table)
        if can_count and not any(part.identity in self._found.positions for part in edition.files("explanations")):
            return
        kind, before = AGGREGATES[table], edition.read(table, file)
        after = self._recount(edition, table, models, before) if can_count else kind.anonymise(before)
        after = self._search.without_their_segments(after)
        if not after.equals(before):
            yield after

    def _recount(self, edition: Day, table: str, models: Sequence[int], before: pa.Table) -> pa.Table:
        """Recount an aggregate's lines for each model that has lost a row."""
        recipes, kind = edition.manifest.recipes, AGGREGATES[table]
        if len(models) == 1:
            return kind.recount(before, self._remaining_rows(edition, models[0]))
        after = pa.concat_tables(
            kind.recount(lines, self._remaining_rows(edition, model))
            if len(lines) and recipes[model].row_model_id in self._affected_model_ids
            else lines
            for model, lines in zip(models, split_by_version(before, recipes), strict=True)
        )
        if "segment_column" not in after.column_names:
            return after
        return after.take(np.argsort(after["segment_column"].is_valid(), kind="stable"))  # as `read_overall` needs

    @cached_property
    def _affected_model_ids(self) -> set[str]:
        """Return the `model_id` of each row that is erased."""
        day, positions = self._found.day, self._found.positions
        files = (file for table, file in self._found.files if table == "explanations" and file.identity in positions)
        read = partial(pq.ParquetFile.read, columns=["model_id"])
        erased = (day.read("explanations", file, read).take(positions[file.identity]) for file in files)
        return {identity for rows in erased for identity in rows["model_id"].unique().to_pylist()}

    def _remaining_rows(self, edition: Day, model: int) -> Remaining:
        """Return a model's remaining rows in an edition. The input is used only for editions of the newest run."""
        key = edition.manifest.generation, model
        if key not in self._remaining:
            is_current = edition.manifest.run_id == self._found.day.manifest.run_id
            self._remaining[key] = remaining_rows(self._reader(edition), model, with_inputs=is_current)
        return self._remaining[key]

    def _reader(self, edition: Day) -> RemainingReader:
        generation, recipes = edition.manifest.generation, edition.manifest.recipes
        if generation not in self._readers:
            models = range(len(recipes)) if len(recipes) > FEW_VERSIONS else ()
            affected = {model for model in models if recipes[model].row_model_id in self._affected_model_ids}
            self._readers[generation] = RemainingReader(self._search, edition, affected)
        return self._readers[generation]
