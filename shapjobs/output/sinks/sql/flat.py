"""Flattens published tables for SQL: each list column becomes a table of its own."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.errors import JobRefused

# By published table: its column of lists, and the table that this becomes.
LISTS = {
    "explanations": ("attributions", "attributions"),
    "inputs": ("inputs", "inputs"),  # It has only keys beside the list, so the flat table replaces it.
    "summary": ("histogram", "histograms"),
    "scores": ("percentiles", "percentiles"),
}
ATTRIBUTION_COLUMNS = ("feature", "value", "std_error")
INPUT_COLUMNS = ("feature", "number", "text")
# These identify a line of an aggregate. Two versions whose files are the same have one model_id.
_LINE = ("output", "segment_column", "segment", "feature", "model_id", "model_version")


def names_for(table: str) -> list[str]:
    """List the mirror's tables that come from a published one."""
    return list(dict.fromkeys([table, *LISTS.get(table, ())[1:]]))


def flattened(table: str, rows: pa.Table, keys: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
    """Yield the name and the rows of each table of the mirror that comes from these published rows."""
    if table not in LISTS:
        yield table, rows
        return
    column, name = LISTS[table]
    if column not in rows.column_names:
        rows = _nested(rows)
    if name != table:
        yield table, rows.drop_columns(column)
    row_identity = {"explanations": [*keys, "output"], "inputs": list(keys)}
    identity = row_identity.get(table) or [part_of_key for part_of_key in _LINE if part_of_key in rows.column_names]
    lists = rows[column].combine_chunks()
    parents = pc.list_parent_indices(lists)
    items = pc.list_flatten(lists)
    inner = rows.select(identity).take(parents)
    if pa.types.is_struct(items.type):
        columns = dict(zip((field.name for field in items.type), items.flatten(), strict=True))
    else:  # the percentiles 1 to 99 of `scores`
        columns = {"percent": pa.array(np.arange(len(items), dtype=np.int32) % 99 + 1), "value": items}
    yield name, pa.Table.from_arrays([*inner.columns, *columns.values()], [*identity, *columns])


def _nested(wide: pa.Table) -> pa.Table:
    """Turn the wide layout into the nested one, so that the mirror is the same for both."""
    names = set(wide.column_names)
    players = [name[5:] for name in wide.column_names if name.startswith("shap_") and f"std_error_{name[5:]}" in names]
    values, errors = ([f"{kind}_{player}" for player in players] for kind in ("shap", "std_error"))
    features = pa.array(players).take(np.tile(np.arange(len(players)), len(wide)))
    numbers = (np.column_stack([wide[name] for name in of_players]).ravel() for of_players in (values, errors))
    items = pa.StructArray.from_arrays([features, *numbers], ATTRIBUTION_COLUMNS)
    lists = pa.ListArray.from_arrays(np.arange(len(wide) + 1, dtype=np.int32) * len(players), items)
    return wide.drop_columns([*values, *errors]).append_column("attributions", lists)


def converted(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | pa.Array:
    """Convert a column to the type that it has in the mirror."""
    is_uuid = getattr(column.type, "extension_name", None) == "arrow.uuid"
    if pa.types.is_nested(column.type) or (is_uuid and kind == pa.string()):
        as_text = str if is_uuid else lambda value: json.dumps(value, default=str)
        return pa.array([None if value is None else as_text(value) for value in column.to_pylist()], pa.string())
    column = column.cast(getattr(column.type, "storage_type", column.type))
    if pa.types.is_floating(column.type) and pa.types.is_decimal(kind):
        return _as_decimals(column, kind)
    column = column.cast(kind, safe=not (pa.types.is_temporal(kind) or pa.types.is_floating(kind)))
    if kind == pa.string() and any(_has_nul(chunk) for chunk in column.chunks):  # which no database's text can hold
        return pc.replace_substring(column, "\0", "\ufffd")
    return column


def _as_decimals(floats: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Convert floats by their digits, so that 0.1 stays 0.1."""
    floats = pc.if_else(pc.is_nan(floats), None, floats)
    if (pc.max(pc.abs(floats)).as_py() or 0) >= 10.0 ** (kind.precision - kind.scale):
        raise JobRefused("a column of whole numbers now has a float that is too large for it. Change its type to text.")
    return pc.if_else(pc.less(pc.abs(floats), 10.0**-kind.scale), 0, floats).cast(pa.string()).cast(kind, safe=False)


def _has_nul(texts: pa.Array) -> bool:
    content = texts.buffers()[2]
    return content is not None and not np.frombuffer(content, np.uint8).all()
