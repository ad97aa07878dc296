"""Make some row tables again from published explanations. That needs no model."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.common.stopwatch import Stopwatch
from shapjobs.config.settings import Settings
from shapjobs.pipeline.recipes.batch import BatchResult
from shapjobs.store.records import Counts, Recipe
from shapjobs.tables.base import RowTable
from shapjobs.tables.explanations import value_columns
from shapjobs.tables.registry import tables_for


class Rebuilder:
    def __init__(self, recipes: Sequence[Recipe], names: list[str]) -> None:
        self._keys = list(Settings.from_stored(recipes[0].settings).input.output_keys.values())
        self.tables: dict[str, list[RowTable]] = {}  # by the model's id
        columns = [*self._keys, "output", "prediction", "model_id"]
        for recipe in recipes:
            settings = Settings.from_stored(recipe.settings)
            tables = tables_for(settings, list(recipe.players), recipe.outputs)
            wanted = [table for table in tables if table.name in names and isinstance(table, RowTable)]
            if wanted:
                self.tables[recipe.row_model_id] = wanted
            columns += value_columns(settings.output.layout, list(recipe.players))
        self.columns = list(dict.fromkeys(columns))

    def __call__(self, explanations: pa.Table, watch: Stopwatch) -> list[BatchResult]:
        """One result, for all the models together."""
        pieces: dict[str, list[pa.Table]] = {}
        reasons = ReasonCounts()
        for model_id, tables in self.tables.items():
            own = explanations.filter(pc.equal(explanations["model_id"], model_id))
            for table in tables:
                rebuilt, counts = table.rebuild(own.select(self._keys), own)
                pieces.setdefault(table.name, []).append(rebuilt)
                reasons += counts
        rows = {name: pa.concat_tables(each, promote_options="default") for name, each in pieces.items()}
        return [BatchResult(rows, {}, Counts(read=len(explanations), reasons=reasons))]
