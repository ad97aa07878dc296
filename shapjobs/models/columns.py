"""From Arrow columns, however they are stored, to the numbers that models and filters work on."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from shapjobs.errors import JobRefused

Column: TypeAlias = pa.ChunkedArray | pa.Array


def value_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values, whichever of Arrow's encodings holds them."""
    if pa.types.is_dictionary(kind):
        return value_type(kind.value_type)
    return pa.string() if pa.types.is_large_string(kind) or pa.types.is_string_view(kind) else kind


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(value_type(kind)) for test in tests)


def is_text(kind: pa.DataType) -> bool:
    return value_type(kind) == pa.string()


def decoded(column: Column) -> Column:
    kind = value_type(column.type)
    if pa.types.is_dictionary(column.type) and column.type.value_type != kind:  # Arrow cannot decode string views
        column = column.cast(pa.dictionary(column.type.index_type, kind))
    return column.cast(kind)


def as_numbers(column: Column, name: str, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Null becomes NaN. Integers are rounded once, straight to `dtype`, as the libraries do it."""
    if not is_number(column.type) and column.null_count < len(column):
        raise JobRefused(f"column {name!r} holds {value_type(column.type)}, but the model takes a number there.")
    if column.null_count == len(column):
        return np.full(len(column), np.nan, dtype)
    column = decoded(column)
    if pa.types.is_decimal(column.type):
        # Arrow's direct cast misrounds many short decimals; by way of text none is misrounded.
        column = column.cast(pa.string()).cast(pa.float64())
    return column.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)


def as_codes(column: Column, name: str, levels: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each value's position in `levels` (NaN where missing or unknown), and which values are unknown."""
    column = decoded(column)
    if is_text(levels.type) and not is_text(column.type):
        levels = _retyped(levels, column.type)
    if is_number(levels.type) and (is_number(column.type) or column.null_count == len(column)):
        if not (pa.types.is_integer(levels.type) and pa.types.is_integer(column.type)):
            column = pa.array(as_numbers(column, name) + 0.0, from_pandas=True)
            levels = pa.array(as_numbers(levels, name))
    elif column.null_count == len(column) or (is_text(levels.type) and pa.types.is_binary(column.type)):
        column = column.cast(levels.type)
    elif column.type != levels.type:
        example = f", such as {levels[0].as_py()!r}" if len(levels) else ""
        raise JobRefused(f"column {name!r} holds {column.type}, but the model takes categories there{example}.")
    codes = pc.index_in(column, value_set=levels)
    unknown = pc.and_(pc.is_null(codes), pc.is_valid(column))
    return codes.cast(pa.float64()).to_numpy(zero_copy_only=False), unknown.to_numpy(zero_copy_only=False)


def _retyped(levels: pa.Array, kind: pa.DataType) -> pa.Array:
    """Levels listed in a job file are text until they meet their column."""
    try:
        typed = levels.cast(kind)
    except pa.ArrowException:
        return levels
    return typed if len(pc.unique(typed)) == len(levels) else levels


def as_scalar(value: Any, name: str, kind: pa.DataType) -> pa.Scalar:
    """A value from the job file, read as the type of the column that it meets."""
    kind = value_type(kind)
    try:
        if value is None:
            return pa.scalar(None, kind)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_null(kind):
            return pa.scalar(_number(value) if isinstance(value, str) else value + 0)
        if pa.types.is_timestamp(kind) and kind.tz:
            return _zoned(str(value), kind)
        return pa.scalar(str(value)).cast(kind)
    except (ValueError, OverflowError, pa.ArrowException):
        raise JobRefused(f"{value!r} is not a value for column {name!r}, which holds {kind}.") from None


def _number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text.lower().replace(".nan", "nan").replace(".inf", "inf"))


def _zoned(text: str, kind: pa.TimestampType) -> pa.Scalar:
    """A time without an offset is in the column's own zone."""
    try:
        return pa.scalar(text).cast(kind)
    except pa.ArrowInvalid:
        return pc.assume_timezone(pa.scalar(text).cast(pa.timestamp(kind.unit)), kind.tz)
