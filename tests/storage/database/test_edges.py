"""Changes and values that PostgreSQL hides, and databases that are set up in the less usual ways."""

import datetime as dt
import threading
from urllib.parse import urlsplit

import pytest
from adbc_driver_postgresql import dbapi

from shapjobs import JobRefused, RunFailed
from shapjobs.config.database import SqlRows
from shapjobs.sources.sql.relation import Relation
from tests.jobs import states
from tests.pipeline.record import Ledger
from tests.servers import PgBouncer, until

pytestmark = [pytest.mark.cluster, pytest.mark.services]

ROWS = "SELECT g AS id, date '2024-03-01' + g / 10 AS at, g::float8 AS x FROM generate_series(0, 19) AS g"
MIRROR = {"mirror": {"format": "sql", "uri": "${DB}", "schema": "m"}}

# For each type, values that differ in the smallest ways.
VALUES = {
    "float8": ["0", "1", "-1", "5e-324", "NaN", "Infinity", "-Infinity"],
    "float4": ["0", "1", "-1", "1.0000001", "NaN"],
    "numeric(12,2)": ["0", "5", "-5", "0.05", "500", "50000"],
    "numeric": ["0", "5", "-5", "0.0005", "50000"],
    "money": ["0", "5", "-5"],
    "int2": ["0", "1", "-1"],
    "int4": ["0", "1", "-1"],
    "int8": ["0", "1", "-1", "4294967296", "4294967297", "-4294967297"],
    "bool": ["true", "false"],
    "text": ["", " ", "a", "A", "a ", "NULL"],
    "bpchar": ["", "a", "a "],
    "varchar(5)": ["", "a", "A", "a "],
    "bytea": ["", "\\x00", "\\x0000"],
    "uuid": ["0" * 32, "0" * 31 + "1"],
    "date": ["2000-01-01", "2000-01-02", "infinity", "-infinity"],
    "time": ["00:00", "00:00:00.000001"],
    "timestamp": ["2000-01-01", "2000-01-01 00:00:00.000001", "infinity"],
    "timestamptz": ["2000-01-01 00:00Z", "2000-01-01 00:00+01", "-infinity"],
    "interval": ["0", "1 day", "24 hours"],
    "jsonb": ["null", "0", "{}", "[]"],
    "inet": ["10.0.0.1", "10.0.0.1/8"],
    "float8[]": ["{}", "{0}", "{NULL}", "{0,0}", "{0,NULL}", "{NULL,0}"],
    "numeric[]": ["{}", "{5}", "{-5}"],
    "text[]": ["{}", '{""}', "{NULL}", '{"NULL"}'],
}


@pytest.fixture
def ledger(tmp_path, db):
    ledger = Ledger(tmp_path)
    ledger.settings["input"] = {"sql": {"uri": "${DB}", "table": "scores"}, "keys": ["id"], "date_from": "at"}
    ledger.settings["input"]["retention_days"] = "forever"
    return ledger


def checksum(db, query):
    relation = Relation(SqlRows(uri=db.uri, query=query), ())
    with relation.connection:
        return relation.tally(None, relation.schema.names).checksum


@pytest.mark.parametrize("kind", VALUES)
def test_the_checksum_tells_any_two_values_apart_and_notices_a_swap(db, kind):
    values = [f"NULL::{kind}", *(f"'{each}'::{kind}" for each in VALUES[kind])]
    found = {checksum(db, f"SELECT {value} AS v, 1 AS id") for value in values}
    first, second = values[:2]
    for rows in (f"({first}, {second}, 1), ({first}, {first}, 2)", f"({second}, {first}, 1), ({first}, {first}, 2)"):
        found.add(checksum(db, f"SELECT * FROM (VALUES {rows}) AS t (v, w, id)"))
    found.add(checksum(db, f"SELECT * FROM (VALUES ({first}, {first}, 1), ({second}, {first}, 2)) AS t (v, w, id)"))
    assert len(found) == len(values) + 3


def test_the_checksum_ignores_no_case_whatever_the_collation(db):
    db("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    assert len({checksum(db, f"SELECT '{text}' COLLATE loose AS v") for text in "aA"}) == 2


def test_the_checksum_takes_as_many_columns_as_a_table_does(db):
    columns = ", ".join(f"1::int8 AS c{number}" for number in range(900))
    assert len({checksum(db, f"SELECT {columns}, {last}::int8 AS last") for last in (1, 2)}) == 2


def test_another_checksum_redoes_no_day(ledger, db, monkeypatch):
    db(f"CREATE TABLE scores AS {ROWS}")
    with monkeypatch.context() as patch:
        patch.setattr("shapjobs.storage.database.postgres.Postgres.checksum", lambda *_: "sum(1)")
        ledger.run()
    db("UPDATE scores SET x = -x WHERE id = 15")
    assert states(ledger.run()) == ["unchanged", "published"]


@pytest.mark.parametrize(
    ("tables", "reload"),
    [
        (
            [
                "CREATE TABLE scores (id int, at date, x float8) PARTITION BY RANGE (id)",
                "CREATE TABLE low PARTITION OF scores FOR VALUES FROM (0) TO (10)",
                "CREATE TABLE part PARTITION OF scores FOR VALUES FROM (10) TO (20)",
                f"INSERT INTO scores {ROWS}",
            ],
            f"TRUNCATE part; INSERT INTO part {ROWS} WHERE g >= 10",
        ),
        (
            [
                f"CREATE TABLE part AS {ROWS}",
                f"CREATE VIEW scores AS SELECT id, r.at, p.x FROM ({ROWS}) r LEFT JOIN part p USING (id)",
            ],
            f"TRUNCATE part; INSERT INTO part {ROWS}",
        ),
        ([f"CREATE TABLE scores AS {ROWS}"], f"DROP TABLE scores; CREATE TABLE scores AS {ROWS}"),
    ],
)
def test_a_reload_that_a_run_has_to_wait_for_changes_nothing(ledger, db, tables, reload):
    db(*tables)
    ledger.run()
    before, found = ledger.read(), []
    with dbapi.connect(db.uri) as loader, loader.cursor() as cursor:
        for statement in reload.split(";"):
            cursor.execute(statement)
        (run := threading.Thread(target=lambda: found.extend(states(ledger.run())))).start()
        until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), 30)
        loader.commit()
    run.join()
    assert (found, ledger.read()) == (["unchanged"] * 2, before)


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
def test_infinity_is_later_than_any_day_and_reaches_the_mirror(ledger, db, kind):
    until = f"(ARRAY['infinity', '-infinity', '2030-01-01', NULL]::{kind}[])[id % 4 + 1]"
    db(f"CREATE TABLE scores AS SELECT *, {until} AS until, ARRAY[{until}] AS ends FROM ({ROWS}) AS r")
    ledger.settings["input"] |= {"filters": [["until", ">", "2024-06-01"]], "keep": ["until", "ends"]}
    ledger.settings["output"] |= MIRROR
    ledger.run()
    assert [key for _, key, _ in ledger.read()] == list(range(0, 20, 2))
    assert db.value("SELECT count(*) FROM m.explanations WHERE until > '9999-01-01' AND ends LIKE '%9999%'") == 5


def test_arrays_of_types_that_parquet_lacks_arrive_as_text(ledger, db):
    arrays = {"numeric": "{1.5}", "inet": "{10.0.0.1}", "json": "{1}", "interval": "{01:00:00}"}
    columns = ", ".join(f"'{value}'::{kind}[] AS {kind}s" for kind, value in arrays.items())
    db(f"CREATE TABLE scores AS SELECT *, {columns} FROM ({ROWS}) AS r")
    ledger.settings["input"]["keep"] = kept = [f"{kind}s" for kind in arrays]
    ledger.run()
    assert ledger.table("explanations")[kept].iloc[0].tolist() == list(arrays.values())


@pytest.mark.parametrize(
    "end", ["; -- nightly", " -- it's; nightly\n;\n", "; /* a */ ; -- b", " WHERE ';--' <> $$;$$;"]
)
def test_a_query_may_end_as_it_did_in_the_editor(ledger, end):
    ledger.settings["input"]["sql"] = {"uri": "${DB}", "query": ROWS + end.replace("$$", "'")}
    assert ledger.run().rows_explained == 20


def test_row_level_security_is_refused_until_the_job_allows_it(ledger, db):
    user = f"u{db.name}"
    db(f"CREATE TABLE scores AS {ROWS}", "ALTER TABLE scores ENABLE ROW LEVEL SECURITY")
    db("CREATE POLICY few ON scores USING (id < 3)", f"CREATE ROLE {user}", f"GRANT SELECT ON scores TO {user}")
    ledger.settings["input"]["sql"]["uri"] = f"${{DB}}?options=-crole%3D{user}"
    with pytest.raises(JobRefused, match="row_security: true"):
        ledger.run()
    ledger.settings["input"]["sql"]["row_security"] = True
    assert ledger.run().rows_explained == 3


@pytest.mark.parametrize(
    "rest", ["db/risk;password=SECRET", "db/risk&password=SECRET", "db;password=SECRET", "me:SECRET/risk"]
)
def test_an_address_with_a_password_out_of_place_is_refused_without_it(ledger, rest):
    ledger.settings["input"]["sql"]["uri"] = f"postgresql://{rest}"
    status, said = ledger.command("plan")
    assert status == 2
    assert "should look like" in said
    assert "SECRET" not in said


def test_a_day_of_float_keys_merges_no_keys_in_the_mirror(tmp_path, db):
    ledger = Ledger(tmp_path)
    ledger.settings["output"] |= MIRROR
    ledger.deliver_columns(1, id=[2**60, 2**60 + 1], x=1.0)
    ledger.run()
    db("ALTER TABLE m.explanations ALTER id TYPE float8")  # as release 3 could leave it
    assert ledger.command("verify")[0] == 1
    ledger.deliver_columns(2, id=[0.1, None, 1e-23 / 3], x=1.0)
    ledger.run()
    ledger.run(1)
    keys = db.query("SELECT trim_scale(id)::text FROM m.explanations ORDER BY id")[0].to_pylist()
    assert float(keys.pop(0)) == pytest.approx(1e-23 / 3, rel=1e-9, abs=0)
    assert (keys, ledger.command("verify")[0]) == (["0.1", str(2**60), str(2**60 + 1), None], 0)


def test_a_view_that_stands_in_the_way_of_a_wider_column_is_named(ledger, db):
    db(f"CREATE TABLE scores AS {ROWS}")
    ledger.settings["output"] |= MIRROR
    ledger.run()
    db("CREATE VIEW dashboard AS SELECT id FROM m.explanations", "ALTER TABLE scores ALTER id TYPE bigint")
    db("INSERT INTO scores VALUES (3000000000, '2024-03-03', 1)")
    with pytest.raises(RunFailed, match=r"must become bigint, which the view.*dashboard"):
        ledger.run()
    db("DROP VIEW dashboard")
    ledger.run()
    assert db.value("SELECT max(id) FROM m.explanations") == 3_000_000_000


def test_the_mirror_works_under_a_publication_of_all_tables(ledger, db):
    db(f"CREATE TABLE scores AS {ROWS}", "CREATE PUBLICATION everything FOR ALL TABLES")
    ledger.settings["output"] |= MIRROR
    ledger.run()
    db("ALTER TABLE m.explanations REPLICA IDENTITY DEFAULT")  # as release 3 made it
    ledger.run(force=True)
    assert db.query("SELECT DISTINCT date FROM m.explanations ORDER BY 1")[0].to_pylist() == [
        dt.date(2024, 3, day) for day in (1, 2)
    ]


def test_input_and_mirror_work_behind_a_pooler_that_changes_connections(ledger, db, monkeypatch):
    db(f"CREATE TABLE scores AS {ROWS}")
    ledger.settings["output"] |= MIRROR
    with PgBouncer(urlsplit(db.uri)) as uri:
        monkeypatch.setenv("DB", uri)
        ledger.run()
        assert (ledger.forget(3)[0], ledger.command("verify")[0]) == (0, 0)
    assert db.value("SELECT count(*) FROM m.explanations") == 19
