"""Defines the encoder of XGBoost and LightGBM, which read a matrix of numbers with codes for categories."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.common.columns import as_codes, as_numbers, decoded, is_text, retyped, value_type
from shapjobs.models.encoding.encoder import Encoder
from shapjobs.models.encoding.rows import Problem, Problems, Rows


@dataclass(frozen=True, kw_only=True, eq=False)
class NumberEncoder(Encoder):
    unseen_code: float | None = None  # the code of an unseen category. With None, its row is rejected

    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        values = np.empty((len(self.features), table.num_rows), self.dtype)
        problems: Problems = {}
        for name, numbers in zip(self.features, values, strict=True):
            numbers[:] = self._encode_column(table[name], name, problems)
        if self.spec.missing is not None:
            values[values == self.dtype(self.spec.missing)] = np.nan
        for feature in np.flatnonzero(~np.isfinite(values).all(axis=1)):
            self._screen(values[feature], self.features[feature], problems)
        return Rows(values.T, self._offset(table, problems), problems)

    def _encode_column(self, column: pa.ChunkedArray, name: str, problems: Problems) -> np.ndarray:
        if name not in self.levels:
            return as_numbers(column, name, self.dtype)
        codes, unseen = as_codes(column, name, self.levels[name])
        if self.unseen_code is not None:
            return np.where(unseen, self.unseen_code, codes)
        for row, value in zip(np.flatnonzero(unseen), column.filter(unseen).to_pylist(), strict=True):
            text = f"{name!r} has the category {value!r}, which the model has not seen"
            problems.setdefault(int(row), Problem(text, name))
        return codes

    def as_user_frame(self, table: pa.Table, rows: Rows, passed: pd.DataFrame | None) -> pd.DataFrame | None:
        """Return a frame in which numbers keep their types, and pandas codes the categories."""
        columns = {
            name: _categories(table[name], self.levels[name]) if name in self.levels else _numbers(table[name], name)
            for name in self.features
        }
        return pd.DataFrame(columns, copy=False)


def _numbers(column: pa.ChunkedArray, name: str) -> np.ndarray:
    kind = column.type
    plain = pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not column.null_count)
    return column.to_numpy() if plain and kind != pa.float16() else as_numbers(column, name, np.float64)


def _categories(column: pa.ChunkedArray, levels: pa.Array) -> Any:
    """Make a column categorical, with the levels of training in their order."""
    if column.null_count == len(column):
        return pd.Categorical.from_codes(np.full(len(column), -1), levels.to_pandas())
    kind = value_type(column.type)
    comparable_levels = levels
    if is_text(levels.type) and pa.types.is_binary(kind):
        column = decoded(column).cast(pa.string())
    elif is_text(levels.type) and not is_text(kind):
        comparable_levels = retyped(levels, kind)
    dictionary_array = (column if pa.types.is_dictionary(column.type) else column.dictionary_encode()).combine_chunks()
    level_of_entry = pd.Index(comparable_levels.to_pylist(), dtype=object).get_indexer(
        pd.Index(dictionary_array.dictionary.to_pylist(), dtype=object)
    )
    codes = np.append(level_of_entry, -1)[dictionary_array.indices.cast(pa.int32()).fill_null(-1).to_numpy()]
    return pd.Categorical.from_codes(codes, levels.to_pandas(), validate=False)
