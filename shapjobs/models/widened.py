"""A model with further columns that it never reads, so that they can be players."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.models.base import Model, Rows
from shapjobs.models.coding import Coding
from shapjobs.models.forms import Form


class Widened(Model):
    """Its rows hold the model's own columns and codings first."""

    def __init__(self, model: Model, extra: Sequence[str]) -> None:
        super().__init__(model.spec, [*model.features, *extra], model.outputs)
        self._model, self._extra = model, extra
        self.obstacle, self.jitter = "it has columns that it never reads", model.jitter
        self.link, self.raw_scale = model.link, model.raw_scale

    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        rows = self._model.encode(table, like and self._narrowed(like))
        codings = self._extra_codings(like) if like else [Coding.of(table[n], n, Form()) for n in self._extra]
        added = [coding.encode(table[name], name) for name, coding in zip(self._extra, codings, strict=True)]
        values = np.column_stack([rows.values, *(numbers for numbers, _ in added)])
        return replace(rows, values=values, codings=(*rows.codings, *(coding for _, coding in added)))

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        return self._model.score(self._narrowed(rows), linked)

    def as_given(self, table: pa.Table, rows: Rows, own: pd.DataFrame | None) -> pd.DataFrame | None:
        return self._model.as_given(table, self._narrowed(rows), own)

    def coded(self, rows: Rows) -> np.ndarray:
        extra = np.array([coding.levels is not None for coding in self._extra_codings(rows)], np.bool_)
        return np.concatenate([self._model.coded(self._narrowed(rows)), extra])

    def _narrowed(self, rows: Rows) -> Rows:
        values = np.ascontiguousarray(rows.values[:, : len(self._model.features)], self._model.dtype)
        return replace(rows, values=values, codings=rows.codings[: len(rows.codings) - len(self._extra)])

    def _extra_codings(self, rows: Rows) -> Sequence[Coding]:
        return rows.codings[len(rows.codings) - len(self._extra) :]
