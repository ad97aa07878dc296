"""Provides PostgreSQL's dialect: its driver, its quoting, its types, and every statement that is not standard SQL."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from shapjobs.common.columns import is_text, value_type
from shapjobs.errors import JobRefused, needs_extra

# The mirror's column types, as the catalogue spells them, and how their values are sent.
_WIRE = {
    "boolean": pa.bool_(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "numeric": pa.decimal256(76, 38),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "text": pa.string(),
    "bytea": pa.binary(),
    "uuid": pa.binary(16),
    "date": pa.date32(),
    "time without time zone": pa.time64("us"),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}
# In each of these orders, a type holds every value of those before it.
_WIDENING = (
    ("integer", "bigint", "numeric"),
    ("integer", "double precision", "numeric"),
    ("real", "double precision", "numeric"),
    ("date", "timestamp without time zone"),
)
_ROW_ENTRIES = 1600  # about the most that one ROW takes
_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|[;\s]|(?P<code>[eE]'(\\.|[^'\\])*'|'[^']*'|"[^"]*"|(?P<tag>\$\w*\$).*?(?P=tag)|\w+|.)""",
    re.DOTALL,
)


class Postgres:
    longest_name = 63  # in bytes. The server silently truncates a longer name
    one_snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
    # The query planner cannot know how few days the rows have, and would sort all rows to group them.
    before_tallies = "SET LOCAL enable_sort = off"
    after_tallies = "RESET enable_sort"
    snapshot_id = "SELECT pg_current_snapshot()::text"
    all_rows = "SET LOCAL row_security = off"  # a query that a policy would cut short then fails
    # TRUNCATE and a swap of tables ignore snapshots. This finds the tables that we have locked and whose file is no
    # longer the one in the snapshot's catalogue. Ids below 16384 are the system's tables.
    reloaded_tables = """
        SELECT DISTINCT l.relation::regclass::text FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
        WHERE l.pid = pg_backend_pid() AND l.relation >= 16384
        AND c.relfilenode IS DISTINCT FROM coalesce(pg_relation_filenode(l.relation), 0)
        AND pg_identify_object('pg_class'::regclass, l.relation, 0)::text NOT LIKE '(index,%'"""
    quoted_table = "SELECT to_regclass($1)::text"
    lock = "SELECT pg_advisory_xact_lock(hashtextextended('shapjobs ' || $1, 0))::text"
    has_schema = "SELECT count(*) FROM pg_namespace WHERE nspname = $1"
    may_create = """
        SELECT coalesce(
            (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')
             FROM pg_namespace WHERE nspname = $1),
            has_database_privilege(current_database(), 'CREATE'))"""
    # For each column in a schema: its table, the table's comment, its name, its type, and whether the table lacks a
    # replica identity.
    catalogue = """
        SELECT c.relname::text, obj_description(c.oid, 'pg_class'), a.attname::text, format_type(a.atttypid, NULL),
            c.relreplident = 'd' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        WHERE n.nspname = $1 ORDER BY 1, a.attnum"""
    # Unlike a B-tree, a BRIN index hardly slows a load.
    day_index = "CREATE INDEX ON {table} USING brin ({day}) WITH (autosummarize = on)"
    retype = "ALTER TABLE {table} ALTER COLUMN {column} TYPE {kind} USING {column}::{kind}"
    # If logical replication publishes all tables, a table without a primary key needs this to allow DELETE.
    identify_rows = "ALTER TABLE {table} REPLICA IDENTITY FULL"
    # The views that depend on the column $2 of the table $1.
    views_on = """
        SELECT DISTINCT r.ev_class::regclass::text FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
        WHERE d.classid = 'pg_rewrite'::regclass AND d.refobjid = to_regclass($1) AND a.attname = $2 ORDER BY 1"""
    reclaim = "VACUUM (ANALYZE) {table}"

    def connect(self, uri: str) -> Any:
        with needs_extra("PostgreSQL", "postgres"):
            from adbc_driver_postgresql import dbapi
        address, _, options = uri.partition("?")
        # The user's own options come last, and so prevail. Without a timeout, a silent host hangs the night.
        defaults = "connect_timeout=30&keepalives_idle=60&fallback_application_name=shapjobs&client_encoding=UTF8"
        return dbapi.connect(f"{address}?{defaults}&{options}".rstrip("&"), autocommit=True)

    def why_not_connected(self, message: str) -> tuple[str, bool]:
        """Return the part of the driver's message that is safe to show, and whether the fault is transient."""
        match = re.search(r"(connection to server|could not translate host name).*", message)
        if not match:  # The message then quotes the address, which may hold a password.
            return "the address is not valid. Check its port and its options", False
        is_busy = re.search("starting up|shutting down|recovery|not yet accepting|too many|slots", message)
        return match[0], bool(is_busy or not re.search("FATAL|no password supplied|SSL|certificate", message))

    def is_transient(self, sqlstate: str | None, message: str) -> bool:
        """Say whether a fault is transient, as a lost connection, a conflict, a lock or a lack of resources is."""
        if sqlstate:
            return sqlstate.startswith(("08", "40", "53", "55P03", "57"))
        return "ERROR:" not in message or "canceling statement" in message

    def name(self, *parts: str) -> str:
        """Quote an identifier. Several parts are joined with dots, as in "schema"."table"."""
        return ".".join('"' + part.replace('"', '""') + '"' for part in parts)

    def literal(self, value: object) -> str:
        """Quote a value for a statement, since the driver streams only statements that have no parameters."""
        return "E'" + str(value).replace("\\", "\\\\").replace("'", "''") + "'"

    def selected(self, field: pa.Field, is_key: bool) -> tuple[str, pa.DataType]:
        """Return the expression with which to read a column, and its type in a Parquet file of the same rows."""
        column = self.name(field.name)
        metadata = field.metadata or {}
        kind = metadata.get(b"POSTGRESQL:type")
        if kind == b"money":
            return f"{column}::numeric::float8", pa.float64()
        if kind == b"numeric":
            modifier = int(metadata.get(b"POSTGRESQL:typmod", -1)) - 4  # the 4 is PostgreSQL's VARHDRSZ
            precision, scale = modifier >> 16, modifier & 0xFFFF
            if 0 <= scale <= precision <= 38:
                return f"nullif({column}, 'NaN')", pa.decimal128(precision, scale)
            return (f"trim_scale({column})::text", pa.string()) if is_key else (f"{column}::float8", pa.float64())
        if not _has_plain_arrow_type(field) and kind != b"uuid":  # enums, JSON and the like, and arrays of those
            return f"{column}::text", pa.string()
        return _without_infinity(column, field.type), field.type

    def quarter_hour(self, time: str) -> str:
        """Round a time down to its quarter of an hour.

        In every zone, a day begins on a quarter of an hour. So rows are grouped by that first, which is quicker than
        converting each row's time to its day.
        """
        return f"date_bin('15 minutes', {time}, '2000-01-01 00:00:00+00')"

    def day_of(self, column: str, zone: str | None, source_zone: str | None) -> str:
        """Return the expression for a column's day.

        `zone` is the zone whose midnight begins a day, or None to take the date as it is stored. `source_zone` is the
        zone in which times without a zone were written, if they need converting.
        """
        return f"({column}{self._at_time_zone(source_zone)}{self._at_time_zone(zone)})::date"

    def hashed(self, expression: str, kind: pa.DataType) -> list[str]:
        """Return expressions for a selected column whose hashes, taken together, tell any two of its values apart.

        By itself, the hash of a numeric ignores its sign, and that of a bigint folds its two halves into one. That of
        a text follows its collation, and that of an array ignores its shape.
        """
        if pa.types.is_decimal(kind):
            return [expression, f"{expression} < 0"]
        if kind == pa.int64():
            return [expression, f"{expression} >> 32"]
        if is_text(kind) or pa.types.is_nested(kind):
            return [f'CASE WHEN num_nulls({expression}) = 0 THEN concat({expression}) COLLATE "C" END']
        return [expression]

    def checksum(self, columns: Sequence[str]) -> str:
        """Return the expression for a checksum of some rows, in any order.

        A record's hash is linear, so it alone would miss values that swap rows. A null hashes to 0, and a zero to the
        seed or one less, so the seed must be far from 0.
        """
        return f"sum(hashint8extended({_row_hash(columns)}, 0))"

    def one_statement(self, query: str) -> str:
        """Return a query without the semicolons and comments at its end."""
        tokens = [token for token in _TOKEN.finditer(query) if token["code"]]
        end = tokens[-1].end() if tokens else len(query)
        return query[:end] if ";" in query[end:] else query

    def column_type(self, kind: pa.DataType) -> str:
        """Return the type that a column of the mirror gets for these values."""
        if getattr(kind, "extension_name", None) == "arrow.uuid":
            return "uuid"
        kind = value_type(getattr(kind, "storage_type", kind))
        if pa.types.is_timestamp(kind):
            return "timestamp with time zone" if kind.tz else "timestamp without time zone"
        if pa.types.is_decimal(kind) or kind == pa.uint64():
            return "numeric"
        if pa.types.is_integer(kind) or pa.types.is_duration(kind):
            return "bigint" if kind.bit_width == 64 or kind == pa.uint32() else "integer"
        tests = {"date": pa.types.is_date, "time without time zone": pa.types.is_time, "real": pa.types.is_float16}
        tests |= {"text": is_text, "bytea": lambda kind: "binary" in str(kind) and not pa.types.is_nested(kind)}
        exact = (name for name, wire in _WIRE.items() if wire == kind)
        return next((name for name, test in tests.items() if test(kind)), None) or next(exact, "text")

    def wider(self, first: str, second: str) -> str:
        """Return the narrowest type that holds the values of both."""
        return next((kind for kind in _types_holding(first) if kind in _types_holding(second)), "text")

    def wire_type(self, column_type: str) -> pa.DataType:
        """Return the Arrow type in which values are sent to a mirror's column of this type."""
        if column_type not in _WIRE:
            raise JobRefused(f"a column of the mirror has been changed to {column_type}. Undo that, or drop its table.")
        return _WIRE[column_type]

    def _at_time_zone(self, zone: str | None) -> str:
        """Return the clause that converts a time to a zone. The colon makes CET a zone with summer time."""
        return f" AT TIME ZONE {self.literal(f':{zone}')}" if zone else ""


def _row_hash(columns: Sequence[str]) -> str:
    if len(columns) > _ROW_ENTRIES:
        columns = [_row_hash(columns[start : start + _ROW_ENTRIES]) for start in range(0, len(columns), _ROW_ENTRIES)]
    return f"hash_record_extended(ROW({', '.join(columns)}), 7046029254386353131)"


def _types_holding(kind: str) -> list[str]:
    """List the types that hold every value of this one, the narrowest first."""
    wider = {candidate for order in _WIDENING if kind in order for candidate in order[order.index(kind) :]}
    return sorted(wider | {kind}, key=lambda candidate: (candidate != kind, candidate == "numeric", candidate))


def _has_plain_arrow_type(field: pa.Field) -> bool:
    """Say whether the driver gives a column an Arrow type that we can use, so that it need not be read as text."""
    if pa.types.is_list(field.type):
        return _has_plain_arrow_type(field.type.value_field)
    if getattr(field.type, "extension_name", None) == "arrow.uuid":
        return True
    return not (isinstance(field.type, pa.BaseExtensionType) or pa.types.is_interval(field.type))


def _without_infinity(column: str, kind: pa.DataType) -> str:
    """Read the two infinities as days at the ends of Python's calendar. The driver would wrap them round."""
    values = kind.value_type if pa.types.is_list(kind) else kind
    if not (pa.types.is_date(values) or pa.types.is_timestamp(values)):
        return column
    first, last = "'0001-01-02 00:00+00'", "'9999-12-31 00:00+00'"
    if pa.types.is_list(kind):
        return f"array_replace(array_replace({column}, 'infinity', {last}), '-infinity', {first})"
    return f"CASE WHEN {column} = 'infinity' THEN {last} WHEN {column} = '-infinity' THEN {first} ELSE {column} END"
