"""The mirror in a real PostgreSQL server."""

import shutil
import sys
import threading

import pytest
from adbc_driver_postgresql import dbapi
from numpy.testing import assert_array_equal

from shapjobs.errors import Interrupted, JobRefused
from tests.jobs import make_daily_project
from tests.servers import Process, until

pytestmark = [pytest.mark.cluster, pytest.mark.services]


def assert_equal(project, db):
    rows = db.query("SELECT date, id, prediction FROM m.explanations ORDER BY id")
    published = project.read().sort_by("id")
    assert rows.to_pydict() == published.select(rows.column_names).to_pydict()
    features = [entry["feature"] for entry in published["attributions"][0].as_py()]
    order = f"array_position(ARRAY{features}, feature)"
    values = db.query(f"SELECT value FROM m.attributions ORDER BY id, {order}")[0].to_numpy()
    assert_array_equal(values.reshape(len(rows), -1), project.values())


def test_every_table_is_there_and_flat(mirrored, db, cli):
    mirrored.set(reasons={"adverse": "higher"}, interactions={"top": 2}, monitor={"segments": ["city"]}).run()
    assert_equal(mirrored, db)
    columns = db.query(
        "SELECT table_name::text, column_name::text, data_type::text FROM information_schema.columns "
        "WHERE table_schema = 'm' AND table_name <> 'shapjobs_days'"
    ).to_pandas()
    published = {path.name for path in mirrored.output.iterdir()} - {"state", "membership"}
    assert set(columns.query("column_name == 'date'")["table_name"]) == published | {
        "attributions",
        "histograms",
        "percentiles",
    }
    assert not set(columns["data_type"]) & {"ARRAY", "json", "jsonb"}
    for table in published:
        assert db.value(f"SELECT count(*) FROM m.{table}") == len(mirrored.read(table=table))
    assert (
        db.value("SELECT sum(count)::int FROM m.histograms WHERE segment_column IS NULL AND feature = 'noise'") == 600
    )
    medians = (
        "SELECT bool_and(value = p50) FROM m.scores s JOIN m.percentiles p USING (date, segment) WHERE percent = 50"
    )
    assert db.value(medians) and cli("verify", mirrored.job)[0] == 0
    before = db.query("SELECT * FROM m.attributions ORDER BY id, feature")
    mirrored.set(output={"layout": "wide"}).run(force=True)
    assert db.query("SELECT * FROM m.attributions ORDER BY id, feature") == before


def test_it_follows_restatements_new_columns_expiry_and_erasure(mirrored, db, cli):
    mirrored.set(input={"keep": ["tag"]})
    for day in range(3):
        mirrored.deliver(f"2024-03-0{day + 1}", mirrored.rows[200 * day : 200 * day + 200].assign(tag=day))
    mirrored.run()
    db("CREATE VIEW dashboard AS SELECT date, avg(value) FROM m.attributions GROUP BY 1")
    mirrored.deliver("2024-03-02", mirrored.rows[200:350].assign(tag=1))
    mirrored.run()
    assert_equal(mirrored, db)
    mirrored.deliver("2024-03-04", mirrored.rows[350:400].assign(tag="a\0b", more=1.5))
    mirrored.set(input={"keep": ["tag", "more"]}).run(date="2024-03-04")
    tags = db.query("SELECT DISTINCT tag, more FROM m.explanations ORDER BY 1").to_pydict()
    assert tags == {"tag": ["0", "1", "2", "a\ufffdb"], "more": [None, None, None, 1.5]}
    (mirrored.folder / "keys.csv").write_text("id\n450\n")
    assert cli("forget", mirrored.job, "--keys", mirrored.folder / "keys.csv")[0] == 0
    assert db.value("SELECT count(*) FROM m.attributions WHERE id = 450") == 0
    mirrored.set(output={"keep_days": 2}).run(date="2024-03-04")
    days = [db.value(f"SELECT count(DISTINCT date) FROM m.{table}") for table in ("attributions", "summary")]
    assert (days, cli("verify", mirrored.job)[0]) == ([2, 4], 0)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE m.attributions SET value = value + 1e-3 WHERE id = 250 AND feature = 'noise'",
        "INSERT INTO m.explanations SELECT * FROM m.explanations WHERE id = 250",
        "DELETE FROM m.summary WHERE date = '2024-03-02'",
        "DROP TABLE m.attributions",
        "DROP TABLE m.shapjobs_days",
    ],
)
def test_verify_finds_what_others_did_and_a_run_mends_it(mirrored, db, cli, damage):
    mirrored.run()
    db(damage)
    status, *said = cli("verify", mirrored.job)
    assert status == 1
    assert "2024-03-02" in str(said)
    mirrored.run(date="2024-03-02")
    assert cli("verify", mirrored.job)[0] == 0
    assert_equal(mirrored, db)


def test_what_is_not_ours_is_refused_before_any_work(mirrored, db, tmp_path):
    db("CREATE SCHEMA m", "CREATE TABLE m.scores AS SELECT 1 AS theirs", f"CREATE USER {db.name} PASSWORD 'p'")
    with pytest.raises(JobRefused, match=r"m\.scores is not part of a mirror"):
        mirrored.run()
    db("ALTER TABLE m.scores RENAME TO their_scores")
    other = make_daily_project(tmp_path / "other")
    for password, message in (("p", "may not create"), ("q", "password authentication failed")):
        mirror = {"format": "sql", "uri": db.server.uri(db.name, db.name, password), "schema": "m"}
        with pytest.raises(JobRefused, match=message):
            other.set(output={"mirror": mirror}).run()
    mirrored.run()
    with pytest.raises(JobRefused, match="mirror of another output"):
        other.set(output=mirrored.settings["output"]).run()
    assert not other.output.exists() and db.value("SELECT * FROM m.their_scores") == 1


def test_it_catches_up_after_an_outage(mirrored, db):
    mirrored.run(date="2024-03-01")
    db.server.kill()
    try:
        with pytest.raises(Interrupted, match="published, but the mirror is behind"):
            mirrored.run()
    finally:
        db.server.start()
    shutil.rmtree(mirrored.folder / "days/date=2024-03-01")
    mirrored.run(date="2024-03-03")
    assert_equal(mirrored, db)


@pytest.mark.parametrize("victim", ["run", "server"])
def test_a_kill_in_a_load_leaves_the_old_day_whole(mirrored, db, victim, monkeypatch):
    """A lock on a later table stops the load after it has replaced the day's explanations."""
    monkeypatch.setattr("shapjobs.storage.database.connection.RETRY_SECONDS", (1,) * 30)
    mirrored.run()
    mirrored.deliver("2024-03-02", mirrored.rows[200:300])
    holder = dbapi.connect(db.uri)
    with holder.cursor() as cursor:
        cursor.execute("LOCK m.summary")
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    seen = []

    def crash():
        until(lambda: db.value(waiting))
        seen.append(db.value("SELECT count(*) FROM m.explanations"))
        if victim == "server":
            db.server.kill()
            db.server.start()

    if victim == "run":
        with Process(mirrored.folder / "killed", sys.executable, "-m", "shapjobs", "run", mirrored.job):
            crash()
        holder.close()
        assert db.value("SELECT count(*) FROM m.attributions") == 600 * 5
        mirrored.run()
    else:
        thread = threading.Thread(target=crash)
        thread.start()
        mirrored.run()
        thread.join()
        holder.close()
    assert seen == [600] and len(mirrored.ids()) == 500
    assert_equal(mirrored, db)


def test_kept_inputs_are_a_flat_table(mirrored, db, cli):
    mirrored.set(input={"keep_features": True}).run()
    incomes = db.query("SELECT number FROM m.inputs WHERE feature = 'income' ORDER BY id")[0].to_numpy()
    assert_array_equal(incomes, mirrored.rows["income"])
    assert db.value("SELECT count(text) FROM m.inputs") == mirrored.rows["city"].count()
    assert cli("verify", mirrored.job)[0] == 0


def test_versions_with_one_file_keep_their_own_histograms(mirrored, db):
    for version in "ab":
        mirrored.model.save_model(mirrored.folder / f"{version}.json")
    mirrored.deliver("2024-03-01", mirrored.rows[:200].assign(store=["a"] * 150 + ["b"] * 50))
    for day in "23":
        shutil.rmtree(mirrored.folder / f"days/date=2024-03-0{day}")
    mirrored.set(model={"path": "{version}.json", "version_column": "store"}).run()
    counts = db.query(
        "SELECT sum(count)::int FROM m.histograms WHERE feature = 'noise' GROUP BY model_version ORDER BY 1"
    )
    assert counts[0].to_pylist() == [50, 150]
