"""Reads the keys to forget from Parquet or CSV, in the types of the job's key columns. No key's value is altered."""

import csv
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shapjobs.common.columns import Column, decoded, is_text, value_type
from shapjobs.errors import JobRefused, gist, listed, suggest
from shapjobs.output.store.keys import EXACT_FLOATS, parsed_key
from shapjobs.storage.location import Location

MOST_BYTES = 2**28
TITLE_CHARACTERS = 2000  # the header of a CSV file is looked for within about this many characters
CHUNK_LINES = 65_536
_DELIMITERS = ",;\t|"


def read_keys(file: Location, keys: pa.Schema, shown: Mapping[str, str], other_columns_too: bool) -> pa.Table:
    """Read the columns of the schema `keys` from a file.

    The file may call a column by its input name or by its output name, which `shown` gives. Other columns are refused,
    unless `other_columns_too` is set.
    """
    info = file.info()
    if info is None or info.size > MOST_BYTES:
        raise JobRefused(f"{file}: there is no such file, or it has over {MOST_BYTES // 2**20} MB.")
    content = file.read_bytes()
    names = {spelling.casefold(): name for name in keys.names for spelling in (shown[name], name)}
    try:
        table = (
            pq.read_table(pa.BufferReader(content)) if content.startswith(b"PAR1") else _read_csv(content, set(names))
        )
    except (ValueError, OSError, csv.Error, pa.ArrowException) as error:
        raise JobRefused(f"{file}: cannot be read as Parquet or as UTF-8 CSV: {gist(error)}") from None
    key_of_column = [names.get(heading.strip().casefold()) for heading in table.column_names]
    if not any(key_of_column):
        raise JobRefused(f"{file}: its first line must name key columns, of {listed(keys.names)}.")
    unknown = [
        heading
        for heading, name in zip(table.column_names, key_of_column, strict=True)
        if not name and _is_data_column(heading, table)
    ]
    if unknown and not other_columns_too:
        raise JobRefused(
            f"{file}: {unknown[0]!r} is not one of the keys, {listed(keys.names)}.{suggest(unknown[0], keys.names)} "
            "Rename or remove it, or name the columns to match with --by."
        )
    for name in keys.names:
        if key_of_column.count(name) != 1:
            raise JobRefused(
                f"{file}: it has {key_of_column.count(name) or 'no'} column(s) {name!r}. To erase every row that "
                "matches just some of the keys, name those with --by."
            )
    if not len(table):
        raise JobRefused(f"{file}: it has no keys.")
    return pa.table(
        {field.name: _cast_keys(table.column(key_of_column.index(field.name)), field, file) for field in keys}
    )


def _is_data_column(heading: str, table: pa.Table) -> bool:
    """Say whether a column is neither an empty one that a spreadsheet has left, nor pandas' index."""
    if heading.startswith("__index_level_"):
        return False
    columns = (column for name, column in zip(table.column_names, table.columns, strict=True) if name == heading)
    return bool(heading.strip()) or any(column.null_count < len(column) for column in columns)


def _read_csv(content: bytes, headings: set[str]) -> pa.Table:
    """Read a CSV file as text, so that 007 stays what it is.

    A title or Excel's `sep=` line may stand above the header.
    """
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    top = text.readlines(TITLE_CHARACTERS)
    start = next((index for index, line in enumerate(top) if headings & _cells(line)), None)
    if start is None:
        return pa.table({})
    delimiter = max(_DELIMITERS, key=top[start].count)
    is_padded = f"{delimiter} " in top[start]  # then a space after a delimiter is layout, and no part of a key
    lines = csv.reader(chain(top[start:], text), delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    names = next(lines)
    rows = (line for line in lines if any(map(str.strip, line)))
    batches = []
    while chunk := list(islice(rows, CHUNK_LINES)):
        ragged = [row for row in chunk if len(row) < len(names) or any(row[len(names) :])]
        if ragged:
            raise ValueError(f"a line has {len(ragged[0])} cells, and the header has {len(names)}")
        columns = [pa.array([row[i] or None for row in chunk], pa.string()) for i in range(len(names))]
        batches.append(pa.RecordBatch.from_arrays(columns, names))
    return pa.Table.from_batches(batches, pa.schema([(name, pa.string()) for name in names]))


def _cells(line: str) -> set[str]:
    return {cell.strip().strip('"').casefold() for cell in re.split(f"[{_DELIMITERS}]", line)}


def _cast_keys(column: pa.ChunkedArray, field: pa.Field, file: Location) -> Column:
    """Parse a column of text keys into the key's type. Refuse nulls, and floats that may have been rounded."""
    if column.null_count:
        raise JobRefused(f"{file}: some rows have no {field.name!r}.")
    kind = value_type(field.type)
    if pa.types.is_floating(column.type) and not pa.types.is_floating(kind):
        limit = EXACT_FLOATS if column.type == pa.float64() else 2**24  # the limit of exact integers in float32
        if len(column) and pc.max(pc.abs(column)).as_py() >= limit:
            raise JobRefused(f"{file}: {field.name!r} holds floats so large that they may have been rounded.")
    if not is_text(column.type) or is_text(kind) or pa.types.is_binary(kind):
        return column
    texts = pc.utf8_trim_whitespace(decoded(column))
    with suppress(pa.ArrowException):
        if not isinstance(kind, pa.BaseExtensionType) and kind != pa.binary(16):
            return texts.cast(kind)
    try:
        return pa.array([parsed_key(text, field.name, kind) for text in texts.to_pylist()])
    except JobRefused as error:
        raise JobRefused(f"{file}: {error}") from None
