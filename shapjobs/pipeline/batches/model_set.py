"""Defines the models of a day, as the driver knows them: one, or one for each version that the day's rows name.

If there are many versions, the driver holds only a few in memory. For the others it keeps a `Sketch`, and their files
wait in a temporary file on its disk.
"""

import os
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from weakref import finalize

import numpy as np
import pyarrow as pa

from shapjobs.common.fingerprint import object_id
from shapjobs.common.log import Stopwatch
from shapjobs.errors import JobRefused
from shapjobs.output.recipes.prepare import Prepared
from shapjobs.output.store.records import FEW_VERSIONS, Recipe
from shapjobs.output.tables.base import Provenance
from shapjobs.output.tables.rows import value_columns
from shapjobs.pipeline.batches.batch import BatchResult, explain_batch, refuse_clashing_names
from shapjobs.sources.reader import SOURCE

HELD_OF_MANY = 3  # the models that the driver keeps loaded, if a day has more than FEW_VERSIONS


class Spool:
    """Keeps model files in an anonymous temporary file until they are frozen in the output."""

    def __init__(self) -> None:
        self._extents: dict[str, tuple[int, int]] = {}  # the size and the offset, by the content's id
        self._end = 0
        self._lock = threading.Lock()

    @cached_property
    def _descriptor(self) -> int:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
        finalize(self, os.close, descriptor)
        return descriptor

    def keep(self, content: bytes) -> tuple[str, Callable[[], bytes]]:
        """Store the content, and return its id and a function that reads it back."""
        identity = object_id(content)
        with self._lock:
            if identity not in self._extents:
                with open(self._descriptor, "ab", closefd=False) as file:
                    file.write(content)
                self._extents[identity] = len(content), self._end
                self._end += len(content)
        return identity, partial(self._read, identity)

    def _read(self, identity: str) -> bytes:
        return os.pread(self._descriptor, *self._extents[identity])


@dataclass(frozen=True, eq=False)
class Sketch:
    """Holds what it takes to plan and to publish one model's rows, without the model."""

    recipe: Recipe
    column_uses: Mapping[str, str]
    library_versions: Mapping[str, str]
    features: Sequence[str]  # in the model's order
    player_of: np.ndarray  # the index of each feature's player
    scale: str
    background_size: int
    files: Mapping[str, Callable[[], bytes]]  # a reader of each spooled file, by its id. Empty if the model is held
    held: Prepared | None  # the loaded model, unless it was spooled

    @classmethod
    def of(cls, prepared: Prepared, spool: Spool | None = None) -> "Sketch":
        """Sketch a prepared recipe. With a spool, the model's files go there and the loaded model is not kept."""
        model, fill = prepared.model, prepared.explainer.fill
        return cls(
            recipe=prepared.recipe,
            column_uses=prepared.column_uses(),
            library_versions=prepared.versions,
            features=model.features,
            player_of=fill.players.of,
            scale=model.scale.name,
            background_size=fill.size,
            files=dict(map(spool.keep, prepared.files)) if spool else {},
            held=None if spool else prepared,
        )

    def provenance(self, method: str, run_id: str) -> Provenance:
        recipe = self.recipe
        return Provenance(
            outputs=tuple(recipe.outputs),
            players=tuple(recipe.players),
            scale=self.scale,
            fill=recipe.settings["fill"]["kind"],
            fill_id=recipe.fill_id,
            background_size=self.background_size,
            method=method,
            model_id=recipe.row_model_id,
            run_id=run_id,
        )


def count_to_hold(versions: int) -> int:
    """Return how many of a day's models the driver keeps loaded and runs a pilot on. It takes the first ones."""
    return versions if versions <= FEW_VERSIONS else HELD_OF_MANY


@dataclass(frozen=True)
class ModelSet:
    """Holds the models for one day's rows."""

    sketches: Sequence[Sketch]
    unusable: Mapping[str, str] = field(default_factory=dict)  # the error of each version that failed to load

    @property
    def held(self) -> list[Prepared]:
        """Return the models that are loaded. Their cost per row serves as the estimate for all the models."""
        return [sketch.held for sketch in self.sketches[: count_to_hold(len(self.sketches))] if sketch.held]

    @property
    def first(self) -> Prepared:
        """Return the first model, from which to read the settings that all the models share."""
        return self.held[0]

    @cached_property
    def recipes(self) -> list[Recipe]:
        return [sketch.recipe for sketch in self.sketches]

    def column_uses(self) -> dict[str, str]:
        return {name: use for sketch in self.sketches for name, use in sketch.column_uses.items()}

    def explain_no_rows(self, schema: pa.Schema) -> list[BatchResult]:
        """Explain an empty table with each held model to learn the output columns, and refuse unusable columns.

        The first result has each table's columns. In the wide layout, those are the columns of all the models.
        """
        spec = self.first.settings.input
        nested = [schema.field(key) for key in spec.keys if pa.types.is_nested(schema.field(key).type)]
        if nested:
            raise JobRefused(f"input.keys: column {nested[0].name!r} holds {nested[0].type}. A key is one plain value.")
        dropped = {*spec.keys, *spec.keep} - spec.output_columns.keys()
        if spec.date_from and (times := [name for name in dropped if pa.types.is_timestamp(schema.field(name).type)]):
            raise JobRefused(f"the day would take the place of the times in {times[0]!r}. Set input.date_column: date.")
        no_rows = pa.schema([*schema, *(() if spec.keys else SOURCE)]).empty_table()
        first, *others = (explain_batch(model, run_id="", table=no_rows, watch=Stopwatch()) for model in self.held)
        first = replace(first, rows=first.rows | {"explanations": self._add_wide_columns(first.rows["explanations"])})
        refuse_clashing_names(first.rows, spec.date_column)
        return [first, *others]

    def _add_wide_columns(self, explanations: pa.Table) -> pa.Table:
        """Add the wide layout's columns that the other models have and the first model lacks."""
        distinct = {tuple(recipe.players): recipe for recipe in self.recipes}.values()
        names = dict.fromkeys(name for recipe in distinct for name in value_columns([recipe]))
        for name in list(names)[len(value_columns(self.recipes[:1])) :]:
            explanations = explanations.append_column(name, pa.nulls(0, pa.float32()))
        return explanations
