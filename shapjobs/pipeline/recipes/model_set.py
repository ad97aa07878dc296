"""The models that explain a partition: one, or one for each version that its rows name.

This is the layer that splits rows among versions and joins their tables. The code around it sees a list of models.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapjobs.common.stopwatch import Stopwatch
from shapjobs.errors import JobRefused
from shapjobs.pipeline.recipes.batch import BatchResult, LeftOut, explain_batch, refuse_clashing_names
from shapjobs.pipeline.recipes.prepare import Prepared
from shapjobs.sources.filters import apply_filters
from shapjobs.sources.model_versions import fault_of, versions_of
from shapjobs.sources.reader import SOURCE
from shapjobs.store.erasures import Erased
from shapjobs.store.records import Recipe


@dataclass(frozen=True)
class ModelSet:
    models: Sequence[Prepared]  # the commonest first

    @property
    def first(self) -> Prepared:
        """It speaks for all in whatever does not depend on the model."""
        return self.models[0]

    @property
    def recipes(self) -> list[Recipe]:
        return [each.recipe for each in self.models]

    def column_uses(self) -> dict[str, str]:
        return {name: use for each in self.models for name, use in each.column_uses().items()}

    def explain(self, erased: Erased, run_id: str, table: pa.Table, watch: Stopwatch) -> list[BatchResult]:
        """One result for each model. Rows that reach none count with the first, and erased ones as filtered out."""
        with watch.timing("read"):
            chosen = erased.without(apply_filters(table, self.first.settings.input.filters))
            shares, strays, faults = self._split(chosen)
        left_out = LeftOut(len(table) - len(chosen), strays, faults)
        return [
            explain_batch(model, run_id, share, left_out if model is self.first else LeftOut(), watch)
            for model, share in zip(self.models, shares, strict=True)
        ]

    def _split(self, table: pa.Table) -> tuple[list[pa.Table], pa.Table, list[str]]:
        """Each model's rows, and the rest with what is wrong with each."""
        column = self.first.settings.model.version_column
        if not (column and len(table)):
            return [table] * len(self.models), table[:0], []
        own = [recipe.version for recipe in self.recipes]
        versions, numbers = versions_of(table, column)
        faults = list(map(fault_of, versions))
        unknown = [each for each, fault in zip(versions, faults, strict=True) if not fault and each not in own]
        if unknown:
            raise JobRefused(
                f"some rows have the model version {unknown[0]!r}, which is not among this day's frozen models."
            )
        shares = [table.filter(np.array([each == version for each in versions])[numbers]) for version in own]
        faulty = np.array([fault is not None for fault in faults])[numbers]
        return shares, table.filter(faulty), [str(faults[number]) for number in numbers[faulty]]

    def explain_no_rows(self, schema: pa.Schema) -> list[BatchResult]:
        """That gives each table's columns, and refuses those that will not do."""
        spec = self.first.settings.input
        nested = [schema.field(key) for key in spec.keys if pa.types.is_nested(schema.field(key).type)]
        if nested:
            raise JobRefused(f"input.keys: column {nested[0].name!r} holds {nested[0].type}. A key is one plain value.")
        dropped = {*spec.keys, *spec.keep} - spec.output_columns.keys()
        if spec.date_from and (times := [name for name in dropped if pa.types.is_timestamp(schema.field(name).type)]):
            raise JobRefused(f"the day would take the place of the times in {times[0]!r}. Set input.date_column: date.")
        source = [] if spec.keys else list(SOURCE)
        results = self.explain(Erased(), "", pa.schema([*schema, *source]).empty_table(), Stopwatch())
        refuse_clashing_names(joined_rows(results), spec.date_column)
        return results


def joined_rows(results: Sequence[BatchResult]) -> dict[str, pa.Table]:
    """Each row table, of all the models. In the wide layout, a feature that one lacks is null in its rows."""
    if len(results) == 1:
        return results[0].rows
    return {
        name: pa.concat_tables([each.rows[name] for each in results], promote_options="default")
        for name in results[0].rows
    }
