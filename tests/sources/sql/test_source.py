"""Input from a real PostgreSQL server."""

import pickle
import sys
import threading
from decimal import Decimal

import pyarrow as pa
import pytest
import yaml
from numpy.testing import assert_array_equal

import shapjobs
from shapjobs.errors import JobRefused
from tests.jobs import explained_days, make_project, states, use_scripted_model
from tests.servers import Postgres, Process, until

pytestmark = [pytest.mark.cluster, pytest.mark.services]


def test_the_values_are_those_from_parquet_and_the_password_is_nowhere(scored, db, tmp_path, cli):
    db("CREATE TABLE reference AS SELECT * FROM scores WHERE id < 40 ORDER BY random()")
    scored.settings["fill"]["background"] = {"sql": {"uri": "${DB}", "table": "reference"}}
    said = [cli("plan", scored.job)]
    assert not scored.output.exists()
    said += [cli("run", scored.set(cluster={"workers": 1}).job, "--verbose")]
    said += [cli(*line) for line in (("show", scored.job, 205), ("report", scored.job), ("verify", scored.job))]
    assert [status for status, *_ in said] == [0] * 5, said
    assert f"{scored.rows['income'][205]:.2f}"[:-1] in said[2][1]
    files = make_project(tmp_path / "files")
    files.run()
    assert scored.values() == pytest.approx(files.values(), abs=1e-6)
    db("UPDATE reference SET note = 'moved to the end' WHERE id < 9")
    assert states(scored.run()) == ["unchanged"] * 3
    written = b"".join(path.read_bytes() for path in scored.output.rglob("*") if path.is_file())
    written += pickle.dumps(shapjobs.Explainer.from_job(scored.job))
    assert Postgres.PASSWORD not in str(said) and Postgres.PASSWORD.encode() not in written
    assert not list(scored.output.rglob("input-*"))
    until(lambda: not db.value("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'shapjobs'"), 5)


def test_late_changed_and_moved_rows_redo_their_own_days(scored, db):
    scored.run()
    db("UPDATE scores SET note = 'no job reads this'")
    assert explained_days(scored.run()) == []
    db("UPDATE scores a SET noise = b.noise FROM scores b WHERE a.id + b.id = 501 AND a.id IN (250, 251)")
    assert explained_days(scored.run()) == [2]
    db.load("scores", scored.rows[5:6].assign(id=1000).astype({"city": object}))
    assert explained_days(scored.run()) == [1]
    db("UPDATE scores SET at = at + interval '1 day' WHERE id = 300")
    scored.run(date="2024-03-03")
    assert scored.ids() == [*range(600), 1000] and 300 in scored.ids("2024-03-03")
    db("DELETE FROM scores WHERE at < '2024-03-02 06:00Z'")
    assert states(scored.set(input={"retention_days": 30}).run()) == ["kept", "kept", "unchanged"]


def test_a_night_reads_only_its_own_days_and_columns(scored, db):
    """Any other day's income divides by zero, and the user has no right to the note."""
    db(
        "CREATE VIEW guarded AS SELECT id, at, note, visits, debt, noise, city, "
        "income / (at >= '2024-03-03Z')::int AS income FROM scores",
        f"CREATE USER {db.name} PASSWORD 'other'",
        f"GRANT SELECT (id, at, visits, debt, noise, city, income) ON guarded TO {db.name}",
    )
    scored.settings["input"]["sql"] = {"uri": db.server.uri(db.name, db.name, "other"), "table": "guarded"}
    assert scored.run(date="2024-03-03").rows_explained == 200
    with pytest.raises(JobRefused, match="division by zero"):
        scored.run(date="2024-03-02")
    with pytest.raises(JobRefused, match="permission denied"):
        scored.set(input={"keep": ["note"]}).run(date="2024-03-03", force=True)


def test_types_arrive_as_from_parquet_and_reach_the_mirror(scored, db, cli):
    db("CREATE TYPE grade AS ENUM ('a', 'b')")
    added = {
        "price": ("(-id / 8.0)::numeric(12, 3)", pa.decimal128(12, 3), Decimal("-0.125")),
        "ratio": ("id / 4.0", pa.float64(), 0.25),
        "ref": ("md5(id::text)::uuid", pa.uuid(), None),
        "grade": ("'b'::grade", pa.string(), "b"),
        "flag": ("id = 1", pa.bool_(), True),
        "clock": ("at AT TIME ZONE 'UTC'", pa.timestamp("us"), scored.rows["at"][1].tz_localize(None)),
        "instant": ("at", pa.timestamp("us", "UTC"), scored.rows["at"][1]),
        "hour": ("(at AT TIME ZONE 'UTC')::time", pa.time64("us"), scored.rows["at"][1].time()),
        "tags": ("ARRAY[1, 2]", pa.list_(pa.int32()), [1, 2]),
        'a"; DROP TABLE scores; --': ("'it''s'", pa.string(), "it's"),
    }
    columns = ", ".join(f'''{sql} AS "{name.replace('"', '""')}"''' for name, (sql, *_) in added.items())
    scored.settings["input"]["sql"] = {"uri": "${DB}", "query": f"SELECT *, {columns} FROM scores -- all\n;"}
    mirror = {"format": "sql", "uri": "${DB}", "schema": "my \"own' schema"}
    scored.set(input={"keep": list(added)}, output={"mirror": mirror}).run()
    table = scored.read().sort_by("id")
    for name, (_, kind, second) in added.items():
        assert table[name].type == kind and second in (None, table[name][1].as_py()), name
    same = "price = -id / 8.0 AND ref = md5(id::text)::uuid AND instant = at AND tags = '[1, 2]'"
    assert (
        db.value(f"""SELECT count(*) FROM "my ""own' schema".explanations JOIN scores USING (id) WHERE {same}""") == 600
    )
    assert cli("verify", scored.job)[0] == 0


@pytest.mark.parametrize(
    ("kind", "zones"),
    [
        ("timestamptz", {"timezone": "CET"}),
        ("timestamptz", {"timezone": "America/Havana"}),
        ("timestamp", {"timezone": "Asia/Tokyo", "source_timezone": "America/New_York"}),
        ("timestamp", {}),
        ("date", {}),
    ],
)
def test_days_are_cut_as_in_parquet(scored, db, tmp_path, kind, zones):
    """Around a night on which clocks go back, in Havana over midnight."""
    start = "2024-10-26" if zones.get("timezone") == "CET" else "2024-11-02"
    db(f"ALTER TABLE scores ALTER at TYPE {kind} USING '{start}'::date + id * interval '432 s'")
    files = make_project(tmp_path / "files").set(input={"date_from": "at", **zones})
    files.rows.assign(at=db.query("SELECT at FROM scores ORDER BY id")[0].to_pandas()).to_parquet(
        files.folder / "rows/part.parquet"
    )
    files.run()
    for day in files.run().days:
        scored.set(input=zones).run(date=day.date)
    assert_array_equal(*(each.read().sort_by("id")["date"] for each in (scored, files)))


def test_rows_without_a_day_are_not_dropped_in_silence(scored, db, cli):
    db("UPDATE scores SET at = NULL WHERE id = 1", "UPDATE scores SET at = 'infinity' WHERE id = 2")
    status, _, said = cli("run", scored.job)
    assert status == 1, said
    assert "2 row(s) have no day" in " ".join(said.split()), said
    assert scored.set(input={"bad_rows": {"max_fraction": 0.05}}).run().rows_without_day == 2


@pytest.mark.parametrize(
    ("sql", "keys", "message"),
    [
        ({"password": "wrong-and-secret"}, {}, "password authentication failed"),
        ({"password": "wrong@and-secret"}, {}, "Percent-encode"),
        ({"password": "wrong/and-secret"}, {}, "Percent-encode"),
        ({"database": "postgres?password=a&and-secret"}, {}, "address is not valid"),
        ({"table": "scores; DROP TABLE scores"}, {}, "invalid name|no such table"),
        ({"table": "absent"}, {}, "no such table"),
        ({"table": None, "query": "SELECT nextval('s'), * FROM scores"}, {"keep": ["nextval"]}, "read-only"),
        ({}, {"keys": []}, "Name their `keys`"),
        ({}, {"date_from": "note"}, "dates or timestamps"),
    ],
)
def test_refusals(scored, db, sql, keys, message):
    db("CREATE SEQUENCE s")
    login = {"database": db.name} | {key: sql.pop(key) for key in ("password", "database") if key in sql}
    scored.set(input={"sql": {"uri": db.server.uri(**login), "table": "scores"} | sql} | keys)
    with pytest.raises(JobRefused, match=message) as refused:
        scored.run()
    assert not refused.value.is_transient and "secret" not in str(refused.value)
    assert db.value("SELECT count(*) FROM scores") == 600


def test_init_takes_a_table(scored, cli):
    job = scored.folder / "written.yaml"
    files = "--model", scored.folder / "model.json", "--background", "sql:scores", "--fill", "interventional"
    assert cli("init", job, "--data", "sql:public.scores", *files)[0] == 0
    written = yaml.safe_load(job.read_text())["input"]
    assert (written["sql"]["uri"], written["keys"], written["date_from"]) == ("${DB}", ["id"], "at")
    assert cli("plan", job)[0] == 0


def stall_at_the_last_row(scored, db):
    """Returns a test of whether a read waits there."""
    db(
        "CREATE FUNCTION stall(id bigint) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN "
        "IF id = 599 AND current_query() NOT LIKE '%count(*)%' AND EXISTS (SELECT FROM stalling) "
        "THEN PERFORM pg_sleep(100); END IF; RETURN 'x'; END $$",
        "CREATE TABLE stalling AS SELECT 1 AS one",
        "CREATE VIEW slow AS SELECT *, stall(id) AS slow FROM scores",
    )
    scored.set(input={"sql": {"uri": "${DB}", "table": "slow"}, "keep": ["slow"]})
    return lambda: db.value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")


def test_a_server_that_crashes_in_a_read_is_waited_for(scored, db, monkeypatch):
    monkeypatch.setattr("shapjobs.storage.database.connection.RETRY_SECONDS", (1,) * 30)
    is_stalled = stall_at_the_last_row(scored, db)

    def crash():
        until(is_stalled)
        db("DELETE FROM stalling")
        db.server.kill()
        db.server.start()

    thread = threading.Thread(target=crash)
    thread.start()
    scored.run()
    thread.join()
    assert scored.ids() == list(range(600))


def test_a_run_that_is_killed_in_a_read_loses_nothing(scored, db):
    is_stalled = stall_at_the_last_row(scored, db)
    with Process(scored.folder / "killed", sys.executable, "-m", "shapjobs", "run", scored.job):
        until(is_stalled)
    db("DELETE FROM stalling", "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
    scored.run()
    assert scored.ids() == list(range(600)) and not list(scored.output.rglob("*.draft"))


def test_a_resumed_run_reads_its_own_copy_whatever_order_the_rows_have_now(scored, db):
    use_scripted_model(scored, "wait_for('go') if last == 199 else None")
    with Process(scored.folder / "killed", sys.executable, "-m", "shapjobs", "run", scored.job):
        until((scored.folder / "waiting").exists)
        staged = b"".join(path.read_bytes() for path in scored.output.rglob("*") if path.is_file())
    db("UPDATE scores SET note = 'now last' WHERE id < 50")
    (scored.folder / "go").touch()
    scored.run()
    assert scored.ids() == list(range(600)) and Postgres.PASSWORD.encode() not in staged
    assert sum(scored.read(table="runs")["shards_resumed"].to_pylist()) > 0


@pytest.mark.parametrize(("table", "warned"), [("scores", True), ("training", False)])
def test_only_the_input_itself_is_a_background_that_grows(scored, db, cli, table, warned):
    db("CREATE TABLE training AS SELECT * FROM scores LIMIT 40")
    scored.set(input={"date_column": "date"}, fill={"background": {"sql": {"uri": "${DB}", "table": table}}})
    status, shown, said = cli("plan", scored.job)
    assert status == 0
    assert ("the background grows" in shown + said) == warned
