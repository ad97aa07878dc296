"""The Delta mirror, as Polars and deltalake read it."""

import datetime as dt
import decimal
import os
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from polars.testing import assert_frame_equal

from shapjobs import JobRefused, RunFailed
from shapjobs.output.sinks.delta.held import HeldFiles
from shapjobs.output.sinks.delta.table import MirrorTable
from tests.crashes import Killed, killed_while_publishing
from tests.jobs import command, states, use_scripted_model
from tests.sources.lake import run_sql

MIRROR = {"mirror": {"format": "delta", "path": "mirror"}}
TABLES = ["explanations", "rejected", "reasons", "summary", "drift", "runs"]


@pytest.fixture
def mirrored(daily):
    return daily.set(output=MIRROR, reasons={"adverse": "higher", "top": 2})


def read(project, table="explanations"):
    return pl.read_delta(str(project.folder / "mirror" / table))


def ids(project):
    return sorted(read(project)["id"])


def version(project, table="explanations"):
    return DeltaTable(project.folder / "mirror" / table).version()


def assert_equal(project, tables=TABLES):
    for table in tables:
        assert_frame_equal(
            read(project, table),
            pl.from_arrow(project.read(table=table)),
            check_row_order=False,
            check_column_order=False,
        )


@pytest.mark.slow
def test_every_table_is_mirrored_and_a_day_is_replaced_in_one_transaction(mirrored, cli):
    mirrored.run()
    assert_equal(mirrored)
    before = version(mirrored)
    assert (states(mirrored.run()), version(mirrored)) == (["unchanged"] * 3, before)
    mirrored.deliver("2024-03-02", mirrored.rows[200:250])
    mirrored.set(cluster={"shard_rows": 20}).run()
    assert version(mirrored) == before + 1
    assert_equal(mirrored)
    mirrored.settings.pop("reasons")
    mirrored.run(date="2024-03-01", to="2024-03-01", only="reasons")
    assert (version(mirrored), read(mirrored, "reasons")["date"].min()) == (before + 1, dt.date(2024, 3, 2))
    assert cli("verify", mirrored.job)[0] == 0


@pytest.mark.slow
def test_a_mirror_that_is_added_later_explains_nothing_again(daily, cli):
    daily.run()
    assert "the mirror lacks these rows" in cli("verify", daily.set(output=MIRROR).job)[2]
    assert (states(daily.run()), ids(daily)) == (["unchanged"] * 3, list(range(600)))


@pytest.mark.slow
def test_a_job_without_days(project):
    project.set(output=MIRROR | {"layout": "wide"}).run()
    project.run(force=True)
    assert_equal(project, ["explanations", "summary"])


@pytest.mark.slow
def test_a_kill_all_through_leaves_each_row_once(project, cli):
    project.set(output=MIRROR, cluster={"shard_rows": 300}).run()
    for step in range(0, 200, int(os.environ.get("KILL_STRIDE", 3))):
        old = ids(project)
        project.rows[step + 1 :].to_parquet(project.folder / "rows/part.parquet")
        try:
            with killed_while_publishing(step):
                project.run()
            break
        except Killed:
            assert ids(project) in (old, list(range(step + 1, 600)))
        project.run()
        assert (ids(project), cli("verify", project.job)[0]) == (list(range(step + 1, 600)), 0)
    assert 20 < step < 198


@pytest.mark.parametrize("step", ["_create", "_actions", "_commit"])
@pytest.mark.parametrize("new_rows", [False, True])
@pytest.mark.slow
def test_a_rival_that_comes_between(mirrored, monkeypatch, step, new_rows, cli):
    original = getattr(MirrorTable, step)

    def overtaken(*arguments):
        monkeypatch.setattr(MirrorTable, step, original)
        if new_rows:
            mirrored.deliver("2024-03-03", mirrored.rows[400:500])
        mirrored.run()
        return original(*arguments)

    monkeypatch.setattr(MirrorTable, step, overtaken)
    mirrored.run()
    assert (ids(mirrored), cli("verify", mirrored.job)[0]) == (list(range(500 if new_rows else 600)), 0)


@pytest.mark.slow
def test_processes_that_race(mirrored):
    job = use_scripted_model(mirrored).job
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(lambda _: command("run", job), range(3)))
    assert [each.returncode for each in done] == [0] * 3, [each.stderr for each in done]
    assert_equal(mirrored)


@pytest.mark.slow
def test_a_compacted_mirror_is_left_as_it_is_and_compared_once(mirrored, cli, monkeypatch):
    mirrored.set(cluster={"shard_rows": 50}).run()
    assert DeltaTable(mirrored.folder / "mirror/explanations").optimize.compact()["numFilesRemoved"] == 12
    files = DeltaTable(mirrored.folder / "mirror/explanations").file_uris()
    mirrored.run(date="2024-03-01")
    assert sorted(DeltaTable(mirrored.folder / "mirror/explanations").file_uris()) == sorted(files)
    assert cli("verify", mirrored.job)[0] == 0
    monkeypatch.setattr(HeldFiles, "_has_the_same_rows", lambda *_: pytest.fail("it was read again"))
    mirrored.run()


@pytest.mark.parametrize("change", ["update", "restore"])
@pytest.mark.slow
def test_any_run_undoes_a_change_that_keeps_the_number_of_rows(mirrored, change):
    mirrored.run()
    first = version(mirrored)
    mirrored.deliver("2024-03-02", mirrored.rows[200:400].assign(income=1.0))
    mirrored.run()
    table = DeltaTable(mirrored.folder / "mirror/explanations")
    table.restore(first) if change == "restore" else table.update({"prediction": "0.0"}, predicate="id = 300")
    mirrored.run()
    assert_equal(mirrored, ["explanations"])


def flip_a_byte(folder):
    file = next(folder.glob("date=2024-03-02/*"))
    content = file.read_bytes()
    file.write_bytes(content[:300] + bytes([content[300] ^ 1]) + content[301:])


HARMS = {
    "has lost": lambda folder: next(folder.glob("date=2024-03-02/*")).unlink(),
    "rows that differ": flip_a_byte,
    "another number of rows": lambda folder: DeltaTable(folder).delete("id = 300"),
    "that differ from": lambda folder: DeltaTable(folder).update({"prediction": "0.0"}, predicate="id = 300"),
    "lacks these rows": shutil.rmtree,
    "not published": lambda folder: DeltaTable(folder).update({"date": "'2020-01-01'"}, predicate="id = 300"),
}


@pytest.mark.parametrize("fault", HARMS)
@pytest.mark.slow
def test_verify_finds_what_a_run_then_mends(mirrored, cli, fault):
    mirrored.run()
    HARMS[fault](mirrored.folder / "mirror/explanations")
    status, _, said = cli("verify", mirrored.job)
    assert status == 1, said
    assert fault in said, said
    assert states(mirrored.run(date="2024-03-02")) == ["unchanged"]
    assert cli("verify", mirrored.job)[0] == 0
    assert_equal(mirrored, ["explanations"])


@pytest.mark.slow
def test_columns_that_come_later_or_grow_wider(mirrored, cli):
    mirrored.run()
    for day, extra in ((3, np.int8(5)), (2, 2.5)):
        mirrored.deliver(f"2024-03-0{day}", mirrored.rows[200 * day - 200 : 200 * day].assign(extra=extra))
        mirrored.set(input={"keep": ["extra"]}).run(date=f"2024-03-0{day}", force=True)
    assert read(mirrored).sort("id")["extra"].to_list() == [None] * 200 + [2.5] * 200 + [5] * 200
    assert cli("verify", mirrored.job)[0] == 0
    mirrored.deliver("2024-03-01", mirrored.rows[:200].assign(extra="text"))
    mirrored.run(date="2024-03-01", force=True)
    assert read(mirrored).sort("id")["extra"].to_list() == ["text"] * 200 + ["2.5"] * 200 + ["5"] * 200
    assert cli("verify", mirrored.job)[0] == 0
    mirrored.deliver("2024-03-01", mirrored.rows[:200].assign(extra=[[1]] * 200))
    with pytest.raises(RunFailed, match=r"published, but the mirror is behind.*columns differ") as failure:
        mirrored.run(date="2024-03-01")
    assert (failure.value.result.published, ids(mirrored)) == (True, list(range(600)))


def test_types_that_delta_lacks(project, cli):
    kept = {
        "unsigned": (pa.scalar(2**64 - 1, pa.uint64()), decimal.Decimal(2**64 - 1)),
        "clock": (pa.scalar(10**9, pa.timestamp("ns")), dt.datetime(1970, 1, 1, 0, 0, 1)),
        "zoned": (pa.scalar(1, pa.timestamp("ms", "Asia/Tokyo")), dt.datetime(1970, 1, 1, 0, 0, 0, 1000, dt.UTC)),
        "an id": (pa.scalar(uuid.UUID(int=1).bytes, pa.binary(16)), uuid.UUID(int=1).bytes),
        "tags": (pa.scalar([1], pa.list_(pa.uint8())), [1]),
    }
    table = pq.read_table(path := project.folder / "rows/part.parquet")
    for name, (value, _) in (kept | {"nothing": (pa.scalar(None), None)}).items():
        table = table.append_column(name, pa.repeat(value, 600))
    pq.write_table(table, path)
    project.set(input={"keep": [*kept, "nothing"]}, output=MIRROR).run()
    assert read(project).select(*kept).row(0) == tuple(expected for _, expected in kept.values())
    assert cli("verify", project.job)[0] == 0


@pytest.mark.slow
def test_nothing_that_is_not_this_jobs_mirror_is_touched(mirrored):
    mirrored.run()
    with pytest.raises(JobRefused, match="mirror of another output"):
        mirrored.set(output={"path": "second"}).run()
    mirrored.set(output={"path": "out"})
    write_deltalake(mirrored.folder / "theirs/summary", pa.table({"x": [1]}))
    for path, message in (
        ("theirs", "not a mirror"),
        ("out", "overlaps"),
        ("out/runs", "overlaps"),
        ("days/m", "overlaps"),
    ):
        with pytest.raises(JobRefused, match=message):
            mirrored.set(output={"mirror": {"path": path}}).run()


@pytest.mark.slow
def test_rows_that_another_engine_deleted_with_a_vector_come_back_once(mirrored, cli):
    mirrored.run()
    folder = mirrored.folder / "mirror/explanations"
    run_sql(
        mirrored,
        f"create table mirror using delta location '{folder}'",
        "alter table mirror set tblproperties ('delta.enableDeletionVectors'='true')",
        "delete from mirror where id = 300",
    )
    (theirs := folder / "_symlink_format_manifest").mkdir()
    (theirs / "manifest").touch()
    assert list(folder.rglob("*.bin"))
    mirrored.run()
    (mirrored.folder / "keys.csv").write_text("id\n301")
    assert [cli("forget", mirrored.job, "--keys", mirrored.folder / "keys.csv")[0], cli("verify", mirrored.job)[0]] == [
        0,
        0,
    ]
    assert sorted(pa.table(DeltaTable(folder).scan(["id"]))["id"].to_pylist()) == mirrored.ids()
    on_disk = [key for file in folder.glob("date=*/*.parquet") for key in pq.read_table(file)["id"].to_pylist()]
    assert sorted(on_disk) == mirrored.ids()
    assert (theirs / "manifest").exists()


@pytest.mark.parametrize(
    ("first", "then"), [(dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 5)), (None, "text")], ids=["zoneless", "null"]
)
@pytest.mark.slow
def test_every_file_has_the_type_that_the_table_declares(mirrored, first, then):
    for day, extra in ((1, first), (1 if first else 3, then), (2, then)):
        mirrored.deliver(f"2024-03-0{day}", mirrored.rows[200 * day - 200 : 200 * day].assign(extra=extra))
        mirrored.set(input={"keep": ["extra"]}).run(date=f"2024-03-0{day}")
    table = DeltaTable(mirrored.folder / "mirror/explanations")
    assert {pq.read_schema(file).field("extra").type for file in table.file_uris()} == {
        pa.timestamp("us") if first else pa.string()
    }
    assert read(mirrored)["extra"].to_list().count(then) == 400


@pytest.mark.parametrize("harm", ["a damaged log", "a constraint"])
@pytest.mark.slow
def test_a_broken_mirror_does_not_stop_the_tables(mirrored, harm):
    mirrored.run(date="2024-03-01")
    folder = mirrored.folder / "mirror/explanations"
    if harm == "a constraint":
        DeltaTable(folder).alter.add_constraint({"small": "id < 200"})
    else:
        max(folder.glob("_delta_log/*.json")).write_text("{")
    with pytest.raises(RunFailed, match="published, but the mirror is behind"):
        mirrored.run()
    assert mirrored.ids() == list(range(600))
