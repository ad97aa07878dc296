"""Rebuilds some row tables from published rows, which needs no model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.config.settings import Settings
from shapjobs.output.store.records import Counts, Recipe
from shapjobs.output.tables.base import RowTable
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.registry import tables_for
from shapjobs.output.tables.rows import MEMBERSHIP, PublishedRows, selected_by_prediction, value_columns
from shapjobs.pipeline.batches.batch import BatchResult


class Rebuilder:
    """Makes some tables again from a day's published explanations."""

    def __init__(self, day: Day, recipes: Sequence[Recipe], names: list[str]) -> None:
        """Take a day, its recipes in their published order but with the new settings, and the tables to rebuild."""
        self._day = day
        self._recipes = recipes
        self._columns = [*day.keys, *value_columns(recipes)]
        names = [name for name in names if name != MEMBERSHIP or day.is_whole(MEMBERSHIP)]
        self._tables = [_row_tables(recipe, names) for recipe in recipes]

    @property
    def has_work(self) -> bool:
        return any(self._tables)

    def batches(self, part: int) -> Iterator[PublishedRows]:
        """Yield the published rows of the day's `explanations` file that has the index `part`."""
        return self._day.rows(self._columns, part)

    def of_no_rows(self) -> BatchResult:
        """Return the result for no rows, which shows each table's columns."""
        lines = self._day.schema("explanations").empty_table()
        return self.rebuild(PublishedRows(0, self._recipes[0], lines, segments=lines.select([]), selected=None))

    def rebuild(self, rows: PublishedRows) -> BatchResult:
        recipe = self._recipes[rows.model]
        if not Settings.from_stored(recipe.settings).selects_by_input:
            selected = selected_by_prediction(recipe, rows.amounts("prediction"))
            rows = replace(rows, selected=selected, selected_by_minus=None)
        rebuilt = {table.name: table.rebuild(rows.columns(self._day.keys), rows) for table in self._tables[rows.model]}
        counts = Counts(read=len(rows.lines), reasons=sum((reasons for _, reasons in rebuilt.values()), ReasonCounts()))
        return BatchResult({name: lines for name, (lines, _) in rebuilt.items()}, {}, counts)


def _row_tables(recipe: Recipe, names: list[str]) -> list[RowTable]:
    tables = tables_for(Settings.from_stored(recipe.settings), list(recipe.players), recipe.outputs)
    return [table for table in tables if table.name in names and isinstance(table, RowTable)]
