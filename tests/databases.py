"""Fixtures for a real PostgreSQL server."""

import uuid

import pandas as pd
import pyarrow as pa
import pytest

from tests.servers import Postgres


class Database:
    def __init__(self, server):
        self.server, self.name = server, f"d{uuid.uuid4().hex}"
        self.uri = server.uri()
        self(f"CREATE DATABASE {self.name}")
        self.uri = server.uri(self.name)

    def _connect(self):
        from adbc_driver_postgresql import dbapi  # Every test loads this file, also where the driver is not installed.

        return dbapi.connect(self.uri, autocommit=True)

    def __call__(self, *statements):
        with self._connect() as connection, connection.cursor() as cursor:
            for statement in ("SET lock_timeout = '20s'", *statements):
                cursor.executescript(statement)

    def query(self, query):
        with self._connect() as connection, connection.cursor() as cursor:
            cursor.execute(query)
            return cursor.fetch_arrow_table()

    def value(self, query):
        return self.query(query)[0][0].as_py()

    def load(self, table, rows):
        with self._connect() as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(table, pa.table(rows), "create_append")


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def db(postgres, monkeypatch):
    database = Database(postgres)
    monkeypatch.setenv("DB", database.uri)
    monkeypatch.setattr("shapjobs.storage.database.connection.RETRY_SECONDS", (0.2, 0.2))
    return database


@pytest.fixture
def scored(project, db):
    """The project's rows in a table, over 1 to 3 March 2024."""
    times = pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(project.rows["id"] * 432, unit="s")
    project.rows = project.rows.assign(at=times.dt.as_unit("us"), note="unused")
    db.load("scores", project.rows.astype({"city": object}))
    project.settings["input"] = {"sql": {"uri": "${DB}", "table": "scores"}, "keys": ["id"], "date_from": "at"}
    project.settings["input"]["retention_days"] = "forever"
    return project


@pytest.fixture
def mirrored(daily, db):
    return daily.set(output={"mirror": {"format": "sql", "uri": "${DB}", "schema": "m"}})
