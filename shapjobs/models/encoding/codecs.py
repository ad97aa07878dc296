"""Turns a typed column into float64 and back, so that rows of any types can be mixed as one matrix."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import (
    FEW_ROWS,
    INSTANT,
    Column,
    as_codes,
    as_numbers,
    decoded,
    is_number,
    is_text,
    too_large,
    value_type,
)
from shapjobs.errors import WrongType
from shapjobs.models.encoding.dtypes import PandasDtype, as_category, as_type
from shapjobs.models.encoding.row_hashes import row_hashes


@dataclass(frozen=True)
class ColumnCodec:
    """Encodes one column as float64. A number is kept, and any other value becomes its index in `levels`."""

    kind: pa.DataType
    levels: pa.Array | None = None
    fixed: int = 0  # how many of the first levels a pandas Categorical lists, even if no row has them
    pandas_dtype: PandasDtype = field(default_factory=lambda: PandasDtype(missing_value=None))
    holds_instants: bool = False  # whether its timestamps are UTC instants, although their type has no zone
    levels_guessed: bool = False  # True if the levels and their order may differ from those of training

    @classmethod
    def of(cls, column: pa.ChunkedArray, name: str, pandas_dtype: PandasDtype) -> "ColumnCodec":
        """Make the codec for one of the fill's columns."""
        kind = value_type(column.type)
        if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
            raise WrongType(
                f"column {name!r} holds {kind}. A feature is one number, text, date or category. Give a vector one "
                "column for each dimension, and join those in players.groups.",
                name,
            )
        if pa.types.is_dictionary(column.type) and pandas_dtype.dtype is not object:
            levels = decoded(column.combine_chunks().dictionary).drop_null()
            return replace(cls.of_categories(levels, column.type.ordered), pandas_dtype=pandas_dtype)
        if kind == pa.null() or (pa.types.is_decimal(kind) and pandas_dtype.dtype is None):
            return cls(pa.float64(), pandas_dtype=pandas_dtype)
        if not is_number(kind) or too_large(column).any():
            return cls(kind, pa.array([], kind), pandas_dtype=pandas_dtype)
        as_floats = pa.types.is_integer(kind) and column.null_count and pandas_dtype.dtype is None
        return cls(pa.float64() if as_floats else kind, pandas_dtype=pandas_dtype)

    @classmethod
    def of_categories(cls, levels: pa.Array, ordered: bool = False) -> "ColumnCodec":
        return cls(pa.dictionary(pa.int32(), levels.type, ordered), levels, len(levels))

    def check_zone(self, given: pa.Field) -> None:
        """Refuse timestamps that have a time zone when the fill's have none, or the reverse.

        The side without a zone is accepted if it is known to hold UTC instants.
        """
        expected, actual = value_type(self.kind), value_type(given.type)
        are_timestamps = pa.types.is_timestamp(expected) and pa.types.is_timestamp(actual)
        if not are_timestamps or bool(expected.tz) == bool(actual.tz):
            return
        if not (self.holds_instants if actual.tz else INSTANT in (given.metadata or {})):
            raise WrongType(
                f"column {given.name!r} holds {actual}, but the fill's rows hold {expected}. Give both a time zone, or "
                "neither, as the model had in training.",
                given.name,
            )

    def encode(self, column: Column, name: str) -> tuple[np.ndarray, "ColumnCodec"]:
        """Return a column as numbers, and the codec with any levels that this batch has added."""
        if self.levels is None:
            return as_numbers(column, name), self
        if len(column) <= FEW_ROWS and is_text(column.type) and is_text(self.levels.type):  # Arrow is slow to start
            known_codes = list(map(self._codes.get, column.to_pylist()))
            if None not in known_codes:
                return np.array(known_codes, np.float64), self
        if pa.types.is_timestamp(column.type) and pa.types.is_timestamp(self.levels.type):
            column = column.cast(self.levels.type, safe=False)
        codes, unseen = as_codes(column, name, self.levels)
        if not unseen.any():
            return codes, self
        try:
            added = pc.unique(decoded(column).filter(unseen)).sort().cast(self.levels.type)
        except pa.ArrowException:
            message = f"column {name!r} holds {column.type}, but the model takes {self.levels.type}."
            raise WrongType(message, name) from None
        grown = replace(self, levels=pa.concat_arrays([self.levels, added]))
        return as_codes(column, name, grown.levels)[0], grown

    def decode(self, numbers: np.ndarray) -> Any:
        """Turn encoded numbers back into a column of the pandas type that the user's code would pass."""
        missing = np.isnan(numbers)
        if self.levels is None:
            return self._decode_numbers(numbers, missing)
        codes = np.where(missing, -1, numbers).astype(np.int32)
        if pa.types.is_dictionary(self.kind):
            return self._decode_categories(codes)
        values = (self._values_then_missing if missing.any() else self._values).array.take(codes)
        return pd.Series(
            values, dtype=self._values_then_missing.dtype if missing.any() else self._values.dtype, copy=False
        )

    def keeps(self, dtype: Any) -> bool:
        """Say whether `as_user_frame` is certain to return a user's column of this dtype unchanged."""
        return not pa.types.is_dictionary(self.kind) and dtype == self._dtype

    def as_user_frame(self, column: Column, passed: pd.Series | None) -> pd.Series:
        """Return the column as the user's code would pass it to the model, without encoding it as numbers.

        `passed` is the column of the user's own frame. Without one, the Arrow `column` is converted.
        """
        categorical = pa.types.is_dictionary(self.kind)
        if passed is not None and passed.dtype == object and self.levels is None and self.pandas_dtype.dtype is None:
            passed = None  # These objects are numbers, so use the Arrow column, which has a numeric type.
        if passed is not None and (not categorical or isinstance(passed.dtype, pd.CategoricalDtype)):
            return as_type(passed, self._dtype) if pd.api.types.is_numeric_dtype(passed.dtype) else passed
        if categorical:
            if is_number(column.type) and self.levels is not None and is_number(self.levels.type):
                with suppress(pa.ArrowException):  # one row of a frame holds its integers as floats
                    column = decoded(column).cast(self.levels.type) if not column.null_count else column
            values = self.pandas_dtype.convert(column) if passed is None else passed
            return as_category(values, pd.Index(self._values[: self.fixed]), self.kind.ordered)
        if column.null_count == len(column):
            column = pa.nulls(len(column), self.kind)
        elif pa.types.is_decimal(value_type(column.type)) and self.pandas_dtype.dtype is None:
            column = pa.array(as_numbers(column, ""))
        elif pa.types.is_timestamp(self.kind) or pa.types.is_string(self.kind):
            column = decoded(column).cast(self.kind, safe=False)
        try:
            return as_type(self.pandas_dtype.convert(column), self._dtype)
        except (TypeError, pa.ArrowException):  # such as fractions, where the background has nullable integers
            return column.to_pandas()

    @cached_property
    def level_hashes(self) -> np.ndarray:
        """Return a 53-bit hash of each level as an exact float64, followed by NaN for the code -1."""
        return np.append(row_hashes(pa.table({"level": self.levels})) >> np.uint64(11), np.nan)

    @cached_property
    def listed_levels(self) -> tuple[Any, ...]:
        assert self.levels is not None
        return tuple(self.levels.to_pylist())

    @cached_property
    def _codes(self) -> dict[Any, int]:
        """Map each level to its code. A level that is listed twice gets the first of its codes."""
        return {level: code for code, level in reversed(list(enumerate(self.listed_levels))) if level is not None}

    @cached_property
    def _dtype(self) -> Any:
        return self.decode(np.zeros(0)).dtype

    @cached_property
    def _values(self) -> pd.Series:
        assert self.levels is not None
        return self.pandas_dtype.convert(self.levels)

    @cached_property
    def _values_then_missing(self) -> pd.Series:
        assert self.levels is not None
        return self.pandas_dtype.convert(pa.concat_arrays([self.levels, pa.nulls(1, self.levels.type)]))

    def _decode_categories(self, codes: np.ndarray) -> Any:
        """Decode categories. A level that the model may never have seen appears only in the frames that hold it."""
        extra = codes >= self.fixed
        added, position = np.unique(codes[extra], return_inverse=True)
        codes[extra] = self.fixed + position
        levels = pd.Index(self._values)[np.concatenate([np.arange(self.fixed), added])]
        return pd.Categorical.from_codes(codes, levels, self.kind.ordered, validate=False)

    def _decode_numbers(self, numbers: np.ndarray, missing: np.ndarray) -> Any:
        """Decode numbers into the column's own type, unless that would change a value."""
        if self.pandas_dtype.dtype is not None or (self.kind == pa.bool_() and missing.any()):
            try:
                return self.pandas_dtype.convert(pa.array(numbers, mask=missing).cast(self.kind))
            except (TypeError, pa.ArrowException):
                return numbers
        with np.errstate(all="ignore"):
            narrow = numbers.astype(self.kind.to_pandas_dtype())
        return narrow if self.kind == pa.float64() or np.array_equal(narrow, numbers, equal_nan=True) else numbers
