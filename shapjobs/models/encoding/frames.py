"""Defines the encoder of models that take a pandas DataFrame with typed columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.common.columns import INSTANT, as_scalar, too_large
from shapjobs.models.encoding.codecs import ColumnCodec
from shapjobs.models.encoding.dtypes import MISSING_VALUES, PandasDtype
from shapjobs.models.encoding.encoder import Encoder
from shapjobs.models.encoding.rows import Problems, Rows, note_problem


@dataclass(frozen=True, kw_only=True, eq=False)
class FrameEncoder(Encoder):
    """Gives columns the types that they have in the fill's rows, which are usually the training data."""

    takes_frames: ClassVar[bool] = True

    def as_user_frame(self, table: pa.Table, rows: Rows, passed: pd.DataFrame | None) -> pd.DataFrame:
        passed = None if passed is None else passed.reset_index(drop=True)
        if passed is not None and all(map(ColumnCodec.keeps, rows.codecs, passed.dtypes.tolist())):
            return passed
        columns = {
            name: codec.as_user_frame(table[name], None if passed is None else passed[name])
            for name, codec in zip(self.features, rows.codecs, strict=True)
        }
        return pd.DataFrame(columns, copy=False)

    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        values = np.empty((len(self.features), table.num_rows))
        problems: Problems = {}
        codecs = []
        for i, name in enumerate(self.features):
            codec = like.codecs[i] if like else self._codec(table[name], table.field(name))
            if like:
                codec.check_zone(table.field(name))
            elif INSTANT in (table.field(name).metadata or {}):
                codec = replace(codec, holds_instants=True)
            values[i], codec = codec.encode(table[name], name)
            codecs.append(codec)
            if codec.levels is None and self.takes_frames:
                note_problem(
                    problems,
                    too_large(table[name]),
                    name,
                    f"{name!r} is an integer beyond 2^53, unlike the background's",
                )
            self._screen(values[i], name, problems)
        return Rows(values.T, self._offset(table, problems), problems, tuple(codecs), self.to_user_container)

    def _codec(self, column: pa.ChunkedArray, field: pa.Field) -> ColumnCodec:
        """Make a column's codec. Its pandas type comes from the job, the user's frames, the model or the file."""
        name = field.name
        if name in self.spec.levels:
            levels = [as_scalar(level, name, column.type).as_py() for level in self.spec.levels[name]]
            return ColumnCodec.of_categories(pa.array(levels))
        in_memory = self.dtypes.get(name)
        stated = PandasDtype.with_missing(MISSING_VALUES[self.spec.gaps[name]]) if name in self.spec.gaps else None
        if in_memory is None:
            return ColumnCodec.of(column, name, stated) if stated else self._stored_codec(column, field)
        # If the user's frames hold no missing value, the job or the fitted model may say how one is spelt.
        if not in_memory.is_certain and (known := stated or self._dtypes_in_training.get(name)):
            in_memory = known if known.dtype is object else replace(in_memory, is_certain=known.is_certain)
        return ColumnCodec.of(column, name, in_memory)

    @cached_property
    def _dtypes_in_training(self) -> dict[str, PandasDtype]:
        return {}

    def _stored_codec(self, column: pa.ChunkedArray, field: pa.Field) -> ColumnCodec:
        return ColumnCodec.of(column, field.name, PandasDtype.stored(field))


def as_frame(features: Sequence[str], rows: Rows) -> pd.DataFrame:
    """Decode rows into a pandas frame, which undoes `encode`."""
    columns = zip(features, rows.codecs, np.asarray(rows.values, order="F").T, strict=True)
    return pd.DataFrame({name: codec.decode(numbers) for name, codec, numbers in columns}, copy=False)
