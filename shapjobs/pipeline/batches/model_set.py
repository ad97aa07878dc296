"""Defines the models of a day, as the driver knows them: one, or one for each version that the day's rows name.

Of many versions, the driver holds only a few. Of the others it keeps a `Sketch`, and their files wait on its disk.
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

HELD_OF_MANY = 3


class Spool:
    """Keeps contents in a file that has no name, until they are frozen."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[int, int]] = {}  # the size and the offset, by the content's id
        self._end = 0
        self._lock = threading.Lock()

    @cached_property
    def _descriptor(self) -> int:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
        finalize(self, os.close, descriptor)
        return descriptor

    def keep(self, content: bytes) -> tuple[str, Callable[[], bytes]]:
        """Return the content's id, and a function that reads it back."""
        identity = object_id(content)
        with self._lock:
            if identity not in self._places:
                with open(self._descriptor, "ab", closefd=False) as file:
                    file.write(content)
                self._places[identity] = len(content), self._end
                self._end += len(content)
        return identity, partial(self._read, identity)

    def _read(self, identity: str) -> bytes:
        return os.pread(self._descriptor, *self._places[identity])


@dataclass(frozen=True, eq=False)
class Sketch:
    """Holds what it takes to plan and to publish one model's rows, without the model."""

    recipe: Recipe
    column_uses: Mapping[str, str]
    library_versions: Mapping[str, str]
    features: Sequence[str]  # in the model's order
    player_of: np.ndarray  # for each of those
    scale: str
    background_size: int
    files: Mapping[str, Callable[[], bytes]]  # to freeze, by their ids. A model that is held has its own
    held: Prepared | None

    @classmethod
    def of(cls, prepared: Prepared, spool: Spool | None = None) -> "Sketch":
        """Sketch a prepared recipe. With a spool, its files go there and the model is let go."""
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
    """Say how many of a day's first models the driver holds and tries."""
    return versions if versions <= FEW_VERSIONS else HELD_OF_MANY


@dataclass(frozen=True)
class ModelSet:
    """Holds the models for one day's rows."""

    sketches: Sequence[Sketch]
    unusable: Mapping[str, str] = field(default_factory=dict)  # why, for each version that could not be loaded

    @property
    def held(self) -> list[Prepared]:
        """Return the first models, which stand for the rest in what a row costs."""
        return [sketch.held for sketch in self.sketches[: count_to_hold(len(self.sketches))] if sketch.held]

    @property
    def first(self) -> Prepared:
        """Return the first model, which speaks for all in whatever does not depend on the model."""
        return self.held[0]

    @cached_property
    def recipes(self) -> list[Recipe]:
        return [sketch.recipe for sketch in self.sketches]

    def column_uses(self) -> dict[str, str]:
        return {name: use for sketch in self.sketches for name, use in sketch.column_uses.items()}

    def explain_no_rows(self, schema: pa.Schema) -> list[BatchResult]:
        """Return a result for each model that is held, and refuse columns that will not do.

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
        first, *others = (explain_batch(model, "", no_rows, Stopwatch()) for model in self.held)
        first = replace(first, rows=first.rows | {"explanations": self._widened(first.rows["explanations"])})
        refuse_clashing_names(first.rows, spec.date_column)
        return [first, *others]

    def _widened(self, explanations: pa.Table) -> pa.Table:
        """Add the columns that the other models have in the wide layout, and the first has not."""
        distinct = {tuple(recipe.players): recipe for recipe in self.recipes}.values()
        names = dict.fromkeys(name for recipe in distinct for name in value_columns([recipe]))
        for name in list(names)[len(value_columns(self.recipes[:1])) :]:
            explanations = explanations.append_column(name, pa.nulls(0, pa.float32()))
        return explanations
