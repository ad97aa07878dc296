"""Converts Arrow columns, however they are stored, to the numbers that models and filters work on."""

import json
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from shapjobs.errors import JobRefused, WrongType

Column: TypeAlias = pa.ChunkedArray | pa.Array

FEW_ROWS = 16
_PLAIN_NUMBERS = (pa.float64(), pa.float32(), pa.int64(), pa.int32())

PANDAS_TYPE = b"pandas_type"  # a key of a field's metadata, which gives the column's pandas dtype
INSTANT = b"instant"  # a key that marks times stored as INT96, which Spark and Hive take for moments in UTC
ZONELESS = b"zoneless"  # the value of INSTANT if the writer recorded that the times had no zone


_WITHOUT_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


def with_pandas_types(schema: pa.Schema) -> pa.Schema:
    """Move each column's pandas dtype from the schema's metadata to its field's, where it survives a `select`."""
    try:
        columns = json.loads((schema.metadata or {})[b"pandas"])["columns"]
        dtypes = {
            c["field_name"]: "category" if c["pandas_type"] == "categorical" else c["numpy_type"] for c in columns
        }
        fields = [f.with_metadata({PANDAS_TYPE: dtypes[f.name]}) if f.name in dtypes else f for f in schema]
    except (LookupError, TypeError, ValueError):  # another writer's file
        return schema.remove_metadata()
    return pa.schema(fields)


def without_pandas_types(table: pa.Table) -> pa.Table | None:
    """Remove the record of pandas' nullable and Arrow-backed dtypes, or return None if the table has no such dtype."""
    nullable = (b"Int", b"UInt", b"Float", b"boolean")
    dtypes = [(field.metadata or {}).get(PANDAS_TYPE, b"") for field in table.schema]
    to_strip = [dtype.startswith(nullable) or dtype.endswith(b"[pyarrow]") for dtype in dtypes]
    fields = [field.remove_metadata() if strip else field for field, strip in zip(table.schema, to_strip, strict=True)]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields)) if any(to_strip) else None


def pandas_categories(schema: pa.Schema) -> list[str]:
    """List the columns that pandas would read as categories."""
    categorical = [field.name for field in schema if (field.metadata or {}).get(PANDAS_TYPE) == b"category"]
    return [field.name for field in schema if field.name in categorical or pa.types.is_dictionary(field.type)]


def with_computable_types(table: pa.Table) -> pa.Table:
    """Convert pandas' periods to integers, and string and binary views to plain arrays, so that Arrow can compute."""
    for i, kind in enumerate(table.schema.types):
        if plain := _WITHOUT_VIEWS.get(kind.id):
            table = table.set_column(i, table.field(i).with_type(plain), table[i].cast(plain))
        if pa.types.is_dictionary(kind) and (plain := _WITHOUT_VIEWS.get(kind.value_type.id)):
            plain = pa.dictionary(kind.index_type, plain, kind.ordered)
            table = table.set_column(i, table.field(i).with_type(plain), table[i].cast(plain))
        if isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "pandas.period":
            ordinals = pa.chunked_array([chunk.storage for chunk in table[i].chunks], pa.int64())
            table = table.set_column(i, table.field(i).with_type(pa.int64()), ordinals)
    return table


def value_type(kind: pa.DataType) -> pa.DataType:
    """Return the type of the values, whichever of Arrow's encodings holds them."""
    if pa.types.is_dictionary(kind):
        return value_type(kind.value_type)
    return pa.string() if pa.types.is_large_string(kind) or pa.types.is_string_view(kind) else kind


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(value_type(kind)) for test in tests)


def is_text(kind: pa.DataType) -> bool:
    return value_type(kind) == pa.string()


def decoded(column: Column) -> Column:
    """Return a column's plain values, without a dictionary and with text in one type."""
    kind = value_type(column.type)
    if pa.types.is_dictionary(column.type) and column.type.value_type != kind:  # Arrow cannot decode string views
        column = column.cast(pa.dictionary(column.type.index_type, kind))
    return column if column.type == kind else column.cast(kind)


def as_numbers(column: Column, name: str, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Convert a column to floats, with NaN for null. `name` is for the error message.

    Integers go straight to `dtype`, and so are rounded only once, as in the model libraries.
    """
    if column.type in _PLAIN_NUMBERS and not column.null_count and len(column) <= FEW_ROWS:  # a cast is slow to start
        with np.errstate(over="ignore"):
            return np.array(column.to_numpy(), dtype)
    if not is_number(column.type) and column.null_count < len(column):
        raise WrongType(f"column {name!r} holds {value_type(column.type)}, but the model takes a number there.", name)
    if column.null_count == len(column):
        return np.full(len(column), np.nan, dtype)
    column = decoded(column)
    if pa.types.is_decimal(column.type):
        # Arrow's direct cast misrounds many short decimals; by way of text none is misrounded.
        column = column.cast(pa.string()).cast(pa.float64())
    return column.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)


def too_large(column: Column) -> np.ndarray:
    """Mark the integers that a float64 would round."""
    if not pa.types.is_integer(column.type) or column.type.bit_width < 64:
        return np.zeros(len(column), np.bool_)
    return np.abs(as_numbers(column, "")) >= 2**53


def as_codes(column: Column, name: str, levels: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's index in `levels`, or NaN if it has none, and a mask of the non-null values with none."""
    column = decoded(column)
    if is_text(levels.type) and not is_text(column.type):
        levels = retyped(levels, column.type)
    if is_number(levels.type) and (is_number(column.type) or column.null_count == len(column)):
        if not (pa.types.is_integer(levels.type) and pa.types.is_integer(column.type)):
            column = pa.array(as_numbers(column, name) + 0.0, from_pandas=True)  # adding 0.0 turns -0.0 into 0.0
            levels = pa.array(as_numbers(levels, name))
    elif column.null_count == len(column) or (is_text(levels.type) and pa.types.is_binary(column.type)):
        column = column.cast(levels.type)
    elif column.type != levels.type:
        example = f", such as {levels[0].as_py()!r}" if len(levels) else ""
        raise WrongType(f"column {name!r} holds {column.type}, but the model takes categories there{example}.", name)
    codes = pc.index_in(column, value_set=levels)
    unknown = pc.and_(pc.is_null(codes), pc.is_valid(column))
    return codes.cast(pa.float64()).to_numpy(zero_copy_only=False), unknown.to_numpy(zero_copy_only=False)


def retyped(levels: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast levels that a job file lists as text to their column's type, unless that fails or merges two levels."""
    try:
        typed = levels.cast(kind)
    except pa.ArrowException:
        return levels
    return typed if len(pc.unique(typed)) == len(levels) else levels


def as_scalar(value: Any, name: str, kind: pa.DataType) -> pa.Scalar:
    """Convert a value from the job file to a scalar that can be compared with the column `name`, of type `kind`."""
    kind = value_type(kind)
    try:
        if value is None:
            return pa.scalar(None, kind)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_null(kind):
            return pa.scalar(_parse_number(value) if isinstance(value, str) else value + 0)
        if pa.types.is_timestamp(kind) and kind.tz:
            return _parse_zoned_time(str(value), kind)
        return pa.scalar(str(value)).cast(kind)
    except (ValueError, OverflowError, pa.ArrowException):
        raise JobRefused(f"{value!r} is not a value for column {name!r}, which holds {kind}.") from None


def _parse_number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text.lower().replace(".nan", "nan").replace(".inf", "inf"))


def _parse_zoned_time(text: str, kind: pa.TimestampType) -> pa.Scalar:
    """Parse a time for a column with a zone. A time without an offset is taken to be in that zone."""
    try:
        return pa.scalar(text).cast(kind)
    except pa.ArrowInvalid:
        return pc.assume_timezone(pa.scalar(text).cast(pa.timestamp(kind.unit)), kind.tz)


def is_present(column: pa.ChunkedArray) -> np.ndarray:
    """Mark the values that are neither null nor NaN."""
    return ~pc.is_null(decoded(column), nan_is_null=is_number(column.type)).to_numpy()


def packed(table: pa.Table) -> bytes:
    """Serialise a table as a compressed Arrow IPC stream, which `unpacked` reads back."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table.combine_chunks())
    return sink.getvalue().to_pybytes()


def unpacked(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()
