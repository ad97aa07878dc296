"""Manages the mirror's tables in one schema: their owner, their columns, and the record of the days that they hold.

Here `published` names one or more tables of the output, and `table` mostly names a flat table in the database.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import pyarrow as pa

from shapjobs.common.partition import Partition
from shapjobs.errors import JobRefused, listed
from shapjobs.output.sinks.sql.flat import converted, names_for
from shapjobs.storage.database.connection import Connection

RECORD = "shapjobs_days"
OWNER = "A shapjobs mirror of the output "  # a table's comment, which goes when the table does


class MirrorTables:
    """Reads and changes the mirror's tables. It reads the catalogue once, and then tracks its own changes."""

    def __init__(self, connection: Connection, schema: str, day_column: str | None, output_id: str | None) -> None:
        self._connection = connection
        self._dialect = connection.dialect
        self._schema = schema
        self._day_column = day_column
        self._comment = f"{OWNER}{output_id}"
        self._comments: dict[str, str | None] = {}
        self.columns: dict[str, dict[str, str]] = {}  # each column's SQL type, by table
        self._unidentified: set[str] = set()  # tables from which replication would refuse to delete
        for table, comment, column, kind, lacks_identity in connection.rows(self._dialect.catalogue, schema):
            self._comments[table] = comment
            if lacks_identity:
                self._unidentified.add(table)
            self.columns.setdefault(table, {})[column] = kind

    def quoted(self, table: str) -> str:
        return self._dialect.name(self._schema, table)

    def refuse_foreign(self, published: Sequence[str]) -> None:
        """Refuse if a table that the mirror would write exists, and does not belong to this output."""
        for table in (RECORD, *(name for source in published for name in names_for(source))):
            comment = self._comments.get(table, self._comment) or ""
            if not comment.startswith(self._comment):
                whose = "is the mirror of another output" if comment.startswith(OWNER) else "is not part of a mirror"
                raise JobRefused(
                    f"the table {self._schema}.{table} {whose}. Set another output.mirror.schema. To take it over on "
                    "purpose, drop it: a mirror is written anew from its output."
                )

    def record(self, partition: Partition | None = None) -> dict[Partition, dict[str, tuple[str, int]]]:
        """Return, for each day and published table, a stamp of the files that were loaded and their number of rows."""
        by_day: dict[Partition, dict[str, tuple[str, int]]] = {}
        if RECORD in self.columns:
            query = f"SELECT day, source, stamp, row_count FROM {self.quoted(RECORD)}"
            where = f" WHERE day = {self._dialect.literal(partition)}" if partition else ""
            for day, table, stamp, rows in self._connection.rows(query + where):
                is_whole = all(name in self.columns for name in names_for(table))
                by_day.setdefault(Partition.parse(day) or Partition(), {})[table] = (stamp if is_whole else ""), rows
        return by_day

    def note(self, partition: Partition, table: str, stamp: str | None, rows: int) -> None:
        """Record which files of a table and day are loaded. A `stamp` of None removes the record."""
        day, source, text = map(self._dialect.literal, (partition, table, stamp))
        self._connection.run(f"DELETE FROM {self.quoted(RECORD)} WHERE day = {day} AND source = {source}")
        if stamp:
            self._connection.run(f"INSERT INTO {self.quoted(RECORD)} VALUES ({day}, {source}, {text}, {rows})")

    def begin(self, published: Sequence[str]) -> None:
        """Create the schema and the record, unless they exist.

        Without a record, nothing says which days the tables have, so they are emptied.
        """
        if RECORD in self.columns:
            return
        if not self._connection.value(self._dialect.has_schema, self._schema):
            self._connection.run(f"CREATE SCHEMA {self._dialect.name(self._schema)}")
        for table in published:
            self.delete(table, Partition())
        self._create(RECORD, {"day": "text", "source": "text", "stamp": "text", "row_count": "bigint"})
        self._connection.run(f"ALTER TABLE {self.quoted(RECORD)} ADD PRIMARY KEY (day, source)")

    def delete(self, published: str, partition: Partition) -> None:
        for table in filter(self.columns.__contains__, names_for(published)):
            if table in self._unidentified:
                self._connection.run(self._dialect.identify_rows.format(table=self.quoted(table)))
                self._unidentified.remove(table)
            self._connection.run(f"DELETE FROM {self.quoted(table)} WHERE {self._where(partition)}")

    def append(self, published: str, table: str, partition: Partition, rows: pa.Table) -> None:
        if self._widen(table, rows.schema):  # its other days must then be loaded again
            source = self._dialect.literal(published)
            self._connection.run(f"UPDATE {self.quoted(RECORD)} SET stamp = '' WHERE source = {source}")
        if len(rows):
            rows = self.as_stored(table, rows)
            if self._day_column:
                rows = rows.append_column(self._day_column, pa.repeat(partition.date, len(rows)))
            self._connection.append(self._schema, table, rows)

    def as_stored(self, table: str, rows: pa.Table) -> pa.Table:
        """Return those of the rows' columns that the table has, in the table's types."""
        kinds = self.columns[table]
        names = [field.name for field in rows.schema if field.name in kinds and field.type != pa.null()]
        return pa.table([converted(rows[name], self._dialect.wire_type(kinds[name])) for name in names], names)

    def read(self, table: str, partition: Partition, columns: Sequence[str]) -> Iterator[pa.Table]:
        selected = ", ".join(map(self._dialect.name, columns))
        query = f"SELECT {selected} FROM {self.quoted(table)} WHERE {self._where(partition)}"
        return (self.as_stored(table, pa.table(batch)) for batch in self._connection.batches(query))

    def count(self, table: str, partition: Partition) -> int:
        return self._connection.value(f"SELECT count(*) FROM {self.quoted(table)} WHERE {self._where(partition)}")

    def strays(self, published: Sequence[str], known: Collection[Partition], address: str) -> list[str]:
        """Return a fault for each table that has rows of a day that the output never had."""
        if not self._day_column:
            return []
        dates = {day.date for day in known}
        query = f"SELECT DISTINCT {self._dialect.name(self._day_column)} FROM "
        return [
            f"{address}: {table} has rows for {day}, which was never published. Delete them."
            for table in (name for source in published for name in names_for(source) if name in self.columns)
            for (day,) in self._connection.rows(query + self.quoted(table))
            if day not in dates
        ]

    def _where(self, partition: Partition) -> str:
        if not (partition.column and partition.date):
            return "TRUE"
        return f"{self._dialect.name(partition.column)} = {self._dialect.literal(partition.date)}"

    def _widen(self, table: str, schema: pa.Schema) -> bool:
        """Create or alter a table to hold rows of this schema. Say whether it is new or a column's type has changed."""
        dialect = self._dialect
        wanted = {field.name: dialect.column_type(field.type) for field in schema if field.type != pa.null()}
        if table not in self.columns:
            self._create(table, ({self._day_column: "date"} if self._day_column else {}) | wanted)
            self._connection.run(dialect.identify_rows.format(table=self.quoted(table)))
            if self._day_column:
                self._connection.run(
                    dialect.day_index.format(table=self.quoted(table), day=dialect.name(self._day_column))
                )
            return True
        present = self.columns[table]
        is_retyped = False
        for name, kind in wanted.items():
            if name not in present:
                self._connection.run(f"ALTER TABLE {self.quoted(table)} ADD COLUMN {dialect.name(name)} {kind}")
                present[name] = kind
            elif dialect.wider(present[name], kind) != present[name]:
                present[name] = dialect.wider(present[name], kind)
                self._refuse_views_on(table, name)
                self._connection.run(
                    dialect.retype.format(table=self.quoted(table), column=dialect.name(name), kind=present[name])
                )
                is_retyped = True
        return is_retyped

    def _refuse_views_on(self, table: str, column: str) -> None:
        if views := [name for (name,) in self._connection.rows(self._dialect.views_on, self.quoted(table), column)]:
            raise JobRefused(
                f"the column {column!r} of {self._schema}.{table} must become {self.columns[table][column]}, which the "
                f"view(s) {listed(views)} prevent. Drop them, run again, and then create them anew."
            )

    def holds(self, table: str, schema: pa.Schema) -> bool:
        """Say whether the table has each of these columns, in a type that loses nothing of it."""
        present, dialect = self.columns.get(table, {}), self._dialect
        wanted = {field.name: dialect.column_type(field.type) for field in schema if field.type != pa.null()}
        return all(
            name in present and dialect.wider(present[name], kind) == present[name] for name, kind in wanted.items()
        )

    def _create(self, table: str, columns: Mapping[str, str]) -> None:
        definitions = ", ".join(f"{self._dialect.name(name)} {kind}" for name, kind in columns.items())
        self._connection.run(f"CREATE TABLE {self.quoted(table)} ({definitions})")
        self._connection.run(f"COMMENT ON TABLE {self.quoted(table)} IS {self._dialect.literal(self._comment)}")
        self.columns[table] = dict(columns)
