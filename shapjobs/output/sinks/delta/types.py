"""Converts the published tables' column types to those that Delta has."""

from collections.abc import Collection, Sequence

import pyarrow as pa

_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}


def delta_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Return a schema that holds all of these, or raise ArrowException. A column with no type yet is left out."""
    converted = [
        pa.schema([(field.name, _delta_type(field.type, rewriting=True)) for field in schema]) for schema in schemas
    ]
    texts = {field.name for schema in converted for field in schema if field.type == pa.string()}
    unified = pa.unify_schemas([_with_text(schema, texts) for schema in converted], promote_options="permissive")
    return pa.schema([field for field in unified if field.type != pa.null()])


def _with_text(schema: pa.Schema, names: Collection[str]) -> pa.Schema:
    """Make these columns text, since an id that was a number on some days and text on others is text on all."""
    plain = (f.name for f in schema if not (pa.types.is_nested(f.type) or pa.types.is_binary(f.type)))
    changed = set(plain).intersection(names)
    return pa.schema([field.with_type(pa.string()) if field.name in changed else field for field in schema])


def fits(stored: pa.Schema, schema: pa.Schema) -> bool:
    """Say whether a file with the stored schema can be copied into the table as it is."""
    return all(
        f.name in schema.names and _delta_type(f.type, rewriting=False) == schema.field(f.name).type for f in stored
    )


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give a table this schema, with nulls in the columns that it lacks."""

    def column(field: pa.Field) -> pa.ChunkedArray | pa.Array:
        if field.name not in table.column_names:
            return pa.nulls(len(table), field.type)
        stored = table[field.name]
        stored = stored.cast(getattr(stored.type, "storage_type", stored.type))
        return stored.cast(field.type, safe=not pa.types.is_timestamp(field.type))  # Delta has no nanoseconds

    return pa.Table.from_arrays(list(map(column, schema)), schema=schema)


def _delta_type(kind: pa.DataType, rewriting: bool) -> pa.DataType:
    """Return Delta's type for a column. Without `rewriting`, it changes only what a Parquet file does not record."""
    if pa.types.is_dictionary(kind):
        return _delta_type(kind.value_type, rewriting)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _delta_type(field.type, rewriting)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_delta_type(kind.key_type, rewriting), _delta_type(kind.item_type, rewriting))
    if pa.types.is_nested(kind):
        return pa.list_(_delta_type(kind.value_type, rewriting))
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us" if rewriting else kind.unit, kind.tz and "UTC")
    if str(kind) in ("large_string", "string_view") or (rewriting and pa.types.is_time(kind)):
        return pa.string()
    if str(kind) in ("large_binary", "binary_view") or (rewriting and pa.types.is_fixed_size_binary(kind)):
        return pa.binary()
    if rewriting and isinstance(kind, pa.BaseExtensionType):
        return _delta_type(kind.storage_type, rewriting)
    if rewriting and pa.types.is_duration(kind):
        return pa.int64()
    return _WIDER.get(kind, kind) if rewriting else kind
