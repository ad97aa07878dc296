"""A typed column as float64 and back, so that rows of any types can be mixed as one matrix."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.errors import JobRefused
from shapjobs.models.columns import Column, as_codes, as_numbers, decoded, is_number, is_text, value_type

LARGEST_EXACT_INTEGER = 2**53


@dataclass(frozen=True)
class Coding:
    """A number stands for itself. Anything else is a position in `levels`, to which each batch may add."""

    kind: pa.DataType
    levels: pa.Array | None = None
    fixed: int = 0  # the levels that a pandas Categorical lists even where no row has them

    @classmethod
    def of(cls, column: pa.ChunkedArray, name: str) -> "Coding":
        kind = value_type(column.type)
        if pa.types.is_nested(kind):
            raise JobRefused(f"column {name!r} holds {kind}. A feature is one number, text, date or category.")
        if pa.types.is_dictionary(column.type):
            levels = decoded(column.combine_chunks().dictionary).drop_null()
            return cls.of_categories(levels, column.type.ordered)
        if kind == pa.null() or pa.types.is_decimal(kind):
            return cls(pa.float64())
        if not is_number(kind) or too_large(column).any():
            return cls(kind, pa.array([], kind))
        return cls(pa.float64() if pa.types.is_integer(kind) and column.null_count else kind)

    @classmethod
    def of_categories(cls, levels: pa.Array, ordered: bool = False) -> "Coding":
        return cls(pa.dictionary(pa.int32(), levels.type, ordered), levels, len(levels))

    def encode(self, column: Column, name: str) -> tuple[np.ndarray, "Coding"]:
        if self.levels is None:
            return as_numbers(column, name), self
        if pa.types.is_timestamp(column.type) and pa.types.is_timestamp(self.levels.type):
            column = column.cast(self.levels.type, safe=False)
        codes, unseen = as_codes(column, name, self.levels)
        if not unseen.any():
            return codes, self
        try:
            added = pc.unique(decoded(column).filter(unseen)).sort().cast(self.levels.type)
        except pa.ArrowException:
            raise JobRefused(f"column {name!r} holds {column.type}, but the model takes {self.levels.type}.") from None
        grown = replace(self, levels=pa.concat_arrays([self.levels, added]))
        return as_codes(column, name, grown.levels)[0], grown

    def decode(self, numbers: np.ndarray) -> Any:
        """The column as pandas would have read it."""
        gaps = np.isnan(numbers)
        if self.levels is None:
            return self._narrowed(numbers, gaps)
        codes = np.where(gaps, -1, numbers).astype(np.int32)
        if pa.types.is_dictionary(self.kind):
            return self._categorical(codes)
        if is_text(self.kind) or gaps.any():
            return self._index.array.take(codes, allow_fill=True)
        return self._index.array.take(codes)

    @cached_property
    def _index(self) -> Any:
        import pandas as pd

        assert self.levels is not None
        return pd.Index(self.levels.to_pandas())

    def _categorical(self, codes: np.ndarray) -> Any:
        """A level that the model may never have seen appears only in the frames that hold it."""
        import pandas as pd

        extra = codes >= self.fixed
        added, position = np.unique(codes[extra], return_inverse=True)
        codes[extra] = self.fixed + position
        levels = self._index[np.concatenate([np.arange(self.fixed), added])]
        return pd.Categorical.from_codes(codes, levels, self.kind.ordered, validate=False)

    def _narrowed(self, numbers: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """In the column's own type, unless that would change a value."""
        if self.kind == pa.bool_() and gaps.any():
            return np.where(gaps, np.array(None), numbers == 1)
        with np.errstate(all="ignore"):
            narrow = numbers.astype(self.kind.to_pandas_dtype())
        return narrow if self.kind == pa.float64() or np.array_equal(narrow, numbers, equal_nan=True) else numbers


def too_large(column: Column) -> np.ndarray:
    """The integers that a float64 would round."""
    if not pa.types.is_integer(column.type) or column.type.bit_width < 64:
        return np.zeros(len(column), np.bool_)
    return np.abs(as_numbers(column, "")) >= LARGEST_EXACT_INTEGER
