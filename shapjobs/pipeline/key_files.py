"""Read the keys to forget, from Parquet or CSV, in the types of the job's own."""

import csv
import io
import re
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.common.columns import as_scalar, decoded, is_text, value_type
from shapjobs.errors import JobRefused, gist, listed
from shapjobs.filesystem.location import Location

MOST_BYTES = 2**28
EXACT_FLOATS = 2**53
TITLE_CHARACTERS = 2000
_CELLS = r"[,;\t|]"


def read_keys(file: Location, keys: pa.Schema, renamed: dict[str, str], date_column: str | None) -> pa.Table:
    """Those of the columns of `keys` that the file has, under these names or the `renamed` ones."""
    if (info := file.info()) is None or info.size > MOST_BYTES:
        raise JobRefused(f"{file}: there is no such file, or it has over {MOST_BYTES // 2**20} MB.")
    content = file.read_bytes()
    spellings = {field.name: {field.name.casefold(), renamed.get(field.name, field.name).casefold()} for field in keys}
    headings = set().union(*spellings.values())
    try:
        table = pq.read_table(pa.BufferReader(content)) if content.startswith(b"PAR1") else _csv(content, headings)
    except (ValueError, OSError, csv.Error, pa.ArrowException) as error:
        raise JobRefused(f"{file}: cannot be read as Parquet or as UTF-8 CSV: {gist(error)}") from None
    present = {name.strip().casefold(): place for place, name in enumerate(table.column_names)}
    if date_column and date_column.casefold() in present:
        raise JobRefused(f"{file}: a key is forgotten on every day. Remove the column {date_column!r}.")
    places = {name: present[min(found)] for name, own in spellings.items() if (found := own & present.keys())}
    if not places:
        raise JobRefused(f"{file}: its first line must name key columns, of {listed(keys.names)}.")
    if not len(table):
        raise JobRefused(f"{file}: it has no keys.")
    return pa.table({name: _typed(table.column(place), keys.field(name), file) for name, place in places.items()})


def _csv(content: bytes, headings: set[str]) -> pa.Table:
    """As text, so that 007 stays what it is. A title or Excel's `sep=` line may stand above the header."""
    text = content.decode("utf-8-sig").lstrip()
    top = io.StringIO(text, newline="").readlines(TITLE_CHARACTERS)
    named = (
        i for i, line in enumerate(top) if headings & {c.strip().strip('"').casefold() for c in re.split(_CELLS, line)}
    )
    header = next(named, 0)
    delimiter = max(",;\t|", key="".join(top[header : header + 1]).count)
    body = io.StringIO(text[sum(map(len, top[:header])) :], newline="")
    lines = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    names, *rows = [[cell.strip() for cell in line] for line in lines if any(map(str.strip, line))] or [[]]
    if not headings & {name.casefold() for name in names}:
        rows = []  # the missing header is the cause, whatever the lines below look like
    if ragged := [row for row in rows if len(row) < len(names) or any(row[len(names) :])]:
        raise ValueError(f"a line has {len(ragged[0])} cells, and the first has {len(names)}")
    return pa.table([pa.array([row[i] or None for row in rows], pa.string()) for i in range(len(names))], names)


def _typed(column: pa.ChunkedArray, field: pa.Field, file: Location) -> pa.ChunkedArray | pa.Array:
    if column.null_count:
        raise JobRefused(f"{file}: some rows have no {field.name!r}.")
    kind = value_type(field.type)
    if not is_text(column.type) or is_text(kind):
        return column
    try:
        return pa.array(
            [_parsed(text, field.name, kind) for text in decoded(column).to_pylist()],
            getattr(kind, "storage_type", kind),
        )
    except (JobRefused, ValueError, OverflowError, pa.ArrowException) as error:
        raise JobRefused(f"{file}: {gist(error)}") from None


def _parsed(text: str, name: str, kind: pa.DataType) -> object:
    if getattr(kind, "storage_type", kind) == pa.binary(16):
        return UUID(text).bytes
    value = as_scalar(text, name, kind).as_py()
    if pa.types.is_integer(kind) and isinstance(value, float):
        if "e" in text.lower() or not value.is_integer() or abs(value) >= EXACT_FLOATS:
            raise ValueError(f"{text!r} is not a whole {name!r}. A spreadsheet may have rounded it.")
        return int(value)
    return value
