"""Defines a model with further columns that it never reads, so that they can be players."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.models.encoding.codecs import ColumnCodec
from shapjobs.models.encoding.dtypes import PandasDtype
from shapjobs.models.encoding.encoder import Encoder
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import FLOAT32_JITTER, Model, Predictor
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.models.structure.scores import Score


def widened(model: Model, extra: Sequence[str]) -> Model:
    """Add columns that it never reads to a model that has already been probed."""
    encoder = WidenedEncoder(spec=model.spec, features=(*model.features, *extra), inner=model.encoder, extra=extra)
    wide = replace(model, encoder=encoder, predictor=Widened(model.predictor, encoder))
    return replace(wide, predicts_in_float32=model.jitter == FLOAT32_JITTER).with_structure()


@dataclass(frozen=True, kw_only=True, eq=False)
class WidenedEncoder(Encoder):
    """Encodes the model's own columns first, and then the extra ones."""

    inner: Encoder
    extra: Sequence[str]

    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        rows = self.inner.encode(table, like and self.narrowed(like))
        codecs = self._extra_codecs(like) if like else [ColumnCodec.of(table[n], n, PandasDtype()) for n in self.extra]
        added = [codec.encode(table[name], name) for name, codec in zip(self.extra, codecs, strict=True)]
        values = np.column_stack([rows.values, *(numbers for numbers, _ in added)])
        return replace(rows, values=values, codecs=(*rows.codecs, *(codec for _, codec in added)))

    def as_user_frame(self, table: pa.Table, rows: Rows, passed: pd.DataFrame | None) -> pd.DataFrame | None:
        return self.inner.as_user_frame(table, self.narrowed(rows), passed)

    def is_categorical(self, rows: Rows) -> np.ndarray:
        extra = np.array([codec.levels is not None for codec in self._extra_codecs(rows)], np.bool_)
        return np.concatenate([self.inner.is_categorical(self.narrowed(rows)), extra])

    def narrowed(self, rows: Rows) -> Rows:
        """Return the rows without the extra columns, as the inner model takes them."""
        values = np.ascontiguousarray(rows.values[:, : len(self.inner.features)], self.inner.dtype)
        return replace(rows, values=values, codecs=rows.codecs[: len(rows.codecs) - len(self.extra)])

    def _extra_codecs(self, rows: Rows) -> Sequence[ColumnCodec]:
        return rows.codecs[len(rows.codecs) - len(self.extra) :]


@dataclass(frozen=True)
class Widened(Predictor):
    inner: Predictor
    encoder: WidenedEncoder

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        return self.inner.score(self.encoder.narrowed(rows), linked)

    def describe(self, linked: bool) -> list[Score]:
        raise Unsupported("it has columns that it never reads")
