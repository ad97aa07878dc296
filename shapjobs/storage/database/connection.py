"""Provides a database connection, whose faults become shapjobs errors that never show a password."""

import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import pyarrow as pa
from pydantic import SecretStr

from shapjobs.config.database import shown
from shapjobs.errors import JobRefused, NotReady, ShapjobsError, retried
from shapjobs.storage.database.postgres import Postgres

DIALECTS = {"postgresql": Postgres, "postgres": Postgres}
RETRY_SECONDS = (1.0, 5.0, 15.0)

Result = TypeVar("Result")


def when_ready(work: Callable[[], Result]) -> Result:
    """Call `work`, and retry it a few times, after pauses, if it raises NotReady."""
    return retried(work, RETRY_SECONDS, NotReady)


def dialect_of(uri: SecretStr) -> Postgres:
    scheme = shown(uri).partition(":")[0]
    if scheme not in DIALECTS:
        raise JobRefused(f"there is no dialect for {scheme}://. PostgreSQL is the only database so far.")
    return DIALECTS[scheme]()


class Connection:
    """Wraps an ADBC connection, for one thread at a time.

    A transient fault raises NotReady, and any other fault raises JobRefused.
    """

    def __init__(self, uri: SecretStr) -> None:
        self.dialect = dialect_of(uri)
        self._address = shown(uri)
        self.fault: ShapjobsError | None = None  # the first fault, which every later statement raises again
        try:
            self._adbc = self.dialect.connect(uri.get_secret_value())
        except ShapjobsError:
            raise
        except Exception as error:
            message, is_transient = self.dialect.why_not_connected(str(error))
            verb = "cannot be reached" if is_transient else "refuses the connection"
            raise (NotReady if is_transient else JobRefused)(f"{self._address} {verb}: {message}.") from None
        self._is_in_transaction = False
        self.close = weakref.finalize(self, _close, self._adbc)

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run a block as one transaction. If the block raises, closing the connection rolls it back."""
        self.begin()
        yield
        with self._cursor():
            self._adbc.commit()
            self._adbc.adbc_connection.set_autocommit(True)
        self._is_in_transaction = False

    def begin(self) -> None:
        with self._cursor():
            self._adbc.adbc_connection.set_autocommit(False)
        self._is_in_transaction = True

    def run(self, statement: str) -> None:
        with self._cursor() as cursor:
            cursor.adbc_statement.set_sql_query(statement)
            cursor.adbc_statement.execute_update()

    def rows(self, query: str, *values: object) -> list[tuple]:
        """Return a query's rows.

        It runs in a transaction, or a pooler could send its two round trips different ways.
        """
        with nullcontext() if self._is_in_transaction else self.transaction(), self._cursor() as cursor:
            cursor.execute(query, values or None)
            return list(zip(*(column.to_pylist() for column in cursor.fetch_arrow_table()), strict=True))

    def value(self, query: str, *values: object) -> Any:
        return self.rows(query, *values)[0][0]

    def schema(self, query: str) -> pa.Schema:
        """Return a query's columns. The query is not run, so it needs no right to read them."""
        with self._cursor() as cursor:
            return cursor.adbc_execute_schema(query)

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        with self._cursor() as cursor:
            cursor.execute(query)
            yield from cursor.fetch_record_batch()

    def append(self, schema: str, table: str, rows: pa.Table) -> None:
        with self._cursor() as cursor:
            cursor.adbc_ingest(table, rows, "append", db_schema_name=schema)

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        """Yield a cursor, and turn the driver's errors into ours. After one fault, the connection is of no more use."""
        from adbc_driver_manager import Error

        if self.fault:
            raise self.fault
        try:
            with self._adbc.cursor() as cursor:
                yield cursor
        except (Error, OSError, pa.ArrowException) as error:  # in the middle of a stream, they are Arrow's
            self.fault = self._translate_error(error)
            raise self.fault from None

    def _translate_error(self, error: Exception) -> ShapjobsError:
        message = re.split(r"(?:ERROR|FATAL): +|\[libpq\] ", str(error).strip().partition("\n")[0])[-1].rstrip(". ")
        if self.dialect.is_transient(getattr(error, "sqlstate", None), str(error)):
            return NotReady(f"{self._address}: the connection was lost, or the database gave up: {message}.")
        remedy = " Use a user who sees all rows, or set row_security: true under `sql`."
        hint = remedy if "row-level security" in message else ""
        return JobRefused(f"{self._address} refuses: {message}.{hint}")


def _close(connection: Any) -> None:
    with suppress(Exception):  # it may be lost already
        connection.close()
