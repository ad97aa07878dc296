"""Converts keys to a canonical text, so that they match whichever type a day, the input or a request has them in."""

import re
from collections.abc import Iterator, Sequence
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import Column, as_scalar, decoded, value_type
from shapjobs.errors import JobRefused

EXACT_FLOATS = 2**53  # From here on, a float64 may have rounded a whole number.
_ZEROS_TO_NANOSECONDS = {"s": "000000000", "ms": "000000", "us": "000", "ns": ""}


def as_text(column: Column, whole_decimals: bool = False) -> Column:
    """Spell each value of a key column as bytes. A decimal loses its trailing zeros, unless `whole_decimals`."""
    column = decoded(column.cast(getattr(column.type, "storage_type", column.type)))
    if pa.types.is_timestamp(column.type):
        zeros = _ZEROS_TO_NANOSECONDS[column.type.unit]
        ticks = column.cast(pa.int64())
        column = pc.if_else(pc.equal(ticks, 0), "0", pc.binary_join_element_wise(ticks.cast(pa.string()), zeros, ""))
    if pa.types.is_floating(column.type):  # whole numbers that a missing value has turned into floats
        whole = pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 2.0**63))
        column = pc.if_else(whole, column.cast(pa.int64(), safe=False).cast(pa.string()), column.cast(pa.string()))
    if pa.types.is_decimal(column.type) and not whole_decimals:
        column = pc.replace_substring_regex(column.cast(pa.string()), r"^(0)E-\d+$|\.0+$|(\.\d*[1-9])0+$", r"\1\2")
    is_bytes = "binary" in str(column.type)
    return (column if is_bytes else column.cast(pa.string())).cast(pa.binary())


def spelling_family(kind: pa.DataType) -> str:
    """Name the family of types that `as_text` spells alike. Numbers and text are one family."""
    kind = value_type(getattr(kind, "storage_type", kind))
    if pa.types.is_timestamp(kind):
        return "time"
    return "uuid" if kind == pa.binary(16) else "plain"


def spellings(columns: Sequence[Column]) -> Iterator[list[Column]]:
    """Yield each way in which a stored request may spell these keys. Up to format 4, decimals kept their zeros."""
    yield [as_text(column) for column in columns]
    if any(pa.types.is_decimal(value_type(column.type)) for column in columns):
        yield [as_text(column, whole_decimals=True) for column in columns]


def encode_keys(keys: pa.Table) -> Column:
    """Spell each row's whole key as one value, in which a null equals a null."""
    texts = [as_text(column).fill_null(b"\x01") for column in keys.columns]
    return pc.binary_join_element_wise(*texts, b"\x00") if len(texts) > 1 else texts[0]


def key_hashes(keys: pa.Table) -> np.ndarray:
    """Return a 64-bit hash of each row's key, for sets that are too large to hold as text."""
    from shapjobs.common.hashing import hash_columns  # Its kernels are slow to load, and `show` does not need them.

    return hash_columns([encode_keys(keys)])


def parsed_key(text: str, name: str, kind: pa.DataType) -> pa.Scalar:
    """Read a key that somebody has typed, as a value of the column `name`."""
    kind = value_type(getattr(kind, "storage_type", kind))
    try:
        if kind == pa.binary(16):
            return pa.scalar(UUID(text).bytes, kind)
        if not pa.types.is_integer(kind):
            return as_scalar(text, name, kind).cast(kind) if kind != pa.null() else pa.scalar(text)
    except (ValueError, pa.ArrowException):
        what = "a UUID, which" if kind == pa.binary(16) else f"a value of the type {kind}, which"
        raise JobRefused(f"{text!r} is not {what} column {name!r} holds.") from None
    whole = re.fullmatch(r"([-+]?\d+)(\.0*)?", text.strip())
    if not whole or (whole[2] and abs(int(whole[1])) >= EXACT_FLOATS):
        raise JobRefused(f"{text!r} is not a whole number, which column {name!r} holds. A spreadsheet may round keys.")
    return pa.scalar(str(int(whole[1])))
