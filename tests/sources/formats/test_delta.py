"""Delta tables as input and as background."""

import json
import shutil
import string

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, Field, write_deltalake
from pyroaring import BitMap64

from shapjobs import JobRefused, RunFailed
from shapjobs.config.data import Background
from shapjobs.pipeline import driver
from shapjobs.sources.background import read_background
from tests.jobs import explained_days, states
from tests.sources.lake import COLUMNS, arrow, assert_explains, make_lake_project, run_sql

Z85 = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"


@pytest.fixture
def lake(tmp_path):
    return make_lake_project(tmp_path)


def append(project, rows, **options):
    write_deltalake(project.folder / "lake", arrow(rows), mode="append", **options)
    return DeltaTable(project.folder / "lake")


def commit_by_hand(project, *actions):
    """For what no writer that can be installed will do."""
    log = project.folder / "lake/_delta_log"
    number = max(int(path.name[:20]) for path in log.glob("*.json")) + 1
    (log / f"{number:020d}.json").write_text("\n".join(map(json.dumps, actions)))


def latest(project, kind):
    logs = sorted((project.folder / "lake/_delta_log").glob("*.json"))
    return [line[kind] for log in logs for line in map(json.loads, log.read_text().splitlines()) if kind in line][-1]


@pytest.mark.slow
def test_only_a_commit_that_changes_a_days_rows_redoes_it(lake, cli):
    rows = lake.set(input={"retention_days": "forever"}).rows
    for part in (rows[:150], rows[150:400]):
        table = append(lake, part)
    assert (states(result := lake.run()), result.snapshot) == (["published"] * 2, "1")
    table = append(lake, rows[400:])
    assert states(lake.run()) == ["unchanged", "unchanged", "published"]
    table.optimize.compact()
    table.alter.add_columns([Field("note", "string")])
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert (len(table.file_uris()), states(lake.run())) == (1, ["unchanged"] * 3)
    assert json.loads(cli("show", lake.job, 7, "--json")[1])["rows"][0]["has_inputs"]
    table.delete("id = 7")
    table.update(updates={"income": "9.0"}, predicate="id = 500")
    assert explained_days(lake.run()) == [1, 3]
    assert_explains(lake, rows.assign(income=rows["income"].where(rows["id"] != 500, 9)).drop(7))
    assert lake.read(table="lineage")["input_snapshot"].to_pylist() == [str(table.version()), "1", str(table.version())]


def test_a_run_keeps_to_its_snapshot(lake, monkeypatch):
    table = append(lake, lake.rows)

    def compute(*arguments, original=driver._compute):
        table.delete("id % 2 = 0")
        return original(*arguments)

    monkeypatch.setattr(driver, "_compute", compute)
    lake.run()
    assert_explains(lake, lake.rows)


@pytest.mark.cluster
def test_partition_values_come_from_the_log_and_workers_read_the_files(lake):
    rows = lake.rows.assign(date=lake.rows["ts"].dt.date, region=np.where(lake.rows["id"] % 2, "a/b=%20 é", None))
    append(lake, rows, partition_by=["date", "region", "visits"])
    lake.settings["input"] = {"path": "lake", "keys": ["id"], "date_column": "date", "keep": ["region"]}
    lake.set(cluster={"workers": 1, "shard_rows": 100}).run()
    assert_explains(lake, lake.rows)
    assert lake.read().sort_by("id")["region"].to_pylist() == [None, "a/b=%20 é"] * 300


def test_a_night_opens_only_its_own_files(lake):
    old = append(lake, lake.rows[:200]).file_uris()
    append(lake, lake.rows[200:])
    for path in old:
        (lake.folder / path).unlink()
    assert lake.run(date="2024-03-03").rows_read == 200


def test_an_added_column_is_null_in_older_files(lake):
    append(lake, lake.rows[:300].drop(columns="debt"))
    append(lake, lake.rows[300:], schema_mode="merge")
    lake.run()
    assert_explains(lake, lake.rows.assign(debt=lake.rows["debt"].where(lake.rows["id"] >= 300)))


@pytest.fixture(scope="module")
def engine_tables(tmp_path_factory):
    project = make_lake_project(tmp_path_factory.mktemp("engine"))
    properties = {
        "vectors": "'delta.enableDeletionVectors'='true'",
        "by_name": "'delta.columnMapping.mode'='name'",
        "by_id": "'delta.columnMapping.mode'='id'",
    }
    statements = []
    for name, text in properties.items():
        parted = "" if name == "vectors" else "partitioned by (visits)"
        statements += [
            f"create table {name} ({COLUMNS}) using delta {parted} location '{project.folder / name}' "
            f"tblproperties ({text})",
            f"insert into {name} by name select * from given",
        ]
    run_sql(
        project,
        *statements,
        "delete from vectors where id % 10 = 3 or id < 20",
        "update vectors set income = 9 where id = 500",
    )
    return project.folder


@pytest.mark.slow
def test_deletion_vectors(lake, engine_tables):
    shutil.copytree(engine_tables / "vectors", lake.folder / "lake")
    live = pa.table(DeltaTable(lake.folder / "lake").scan()).to_pandas()
    assert len(live) == 522
    assert live["income"].max() == 9
    assert bool(latest(lake, "remove"))
    lake.set(cluster={"shard_rows": 70}).run()
    assert_explains(lake, live)
    assert len(read_background(Background(path=str(lake.folder / "lake")), ["id"])) == 522
    lake.set(input={"date_from": None}, output={"path": "whole"}).run()
    assert_explains(lake, live)
    for vector in (lake.folder / "lake").rglob("*.bin"):
        vector.write_bytes(vector.read_bytes()[:-9] + b"damaged!!")
    with pytest.raises((JobRefused, RunFailed), match="deleted rows is damaged"):
        lake.run(force=True)


@pytest.mark.slow
def test_a_vector_inside_the_log_redoes_only_its_day(lake):
    lake.set(input={"retention_days": "forever"})
    append(lake, lake.rows)
    lake.run()
    content, file = (1681511377).to_bytes(4, "little") + BitMap64([201, 205]).serialize(), latest(lake, "add")
    words = np.frombuffer(content + bytes(-len(content) % 4), ">u4").tolist()
    text = "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(content), "cardinality": 2}
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    commit_by_hand(
        lake,
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features},
        {"remove": {"path": file["path"], "dataChange": True}},
        {"add": file | {"deletionVector": vector}},
    )
    assert explained_days(lake.run()) == [2]
    assert_explains(lake, pa.table(DeltaTable(lake.folder / "lake").scan()).to_pandas())
    assert len(lake.ids()) == 598


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["by_name", "by_id"])
def test_mapped_columns_follow_a_renaming(lake, engine_tables, mode):
    shutil.copytree(engine_tables / mode, lake.folder / "lake")
    lake.run()
    assert_explains(lake, lake.rows)
    metadata, swap = latest(lake, "metaData"), {"income": "noise", "noise": "income"}
    schema = json.loads(metadata["schemaString"])
    for field in schema["fields"]:
        field["name"] = swap.get(field["name"], field["name"])
    commit_by_hand(lake, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert states(lake.run()) == ["published"] * 3
    assert_explains(lake, lake.rows.rename(columns=swap))


@pytest.mark.parametrize("feature", ["catalogManaged", "fromTheFuture"])
def test_a_feature_that_is_not_honoured_is_refused_by_name(lake, feature):
    append(lake, lake.rows)
    features = {"readerFeatures": [feature], "writerFeatures": [feature, "inCommitTimestamp"]}
    commit_by_hand(lake, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
    with pytest.raises(JobRefused, match=f"(?i){feature[:7]}.?{feature[7:]}"):
        lake.run()


@pytest.mark.slow
def test_a_sample_of_a_background_is_uniform_and_outlasts_a_compaction(lake):
    rows = lake.rows.assign(common=lake.rows["id"] % 4 > 0)
    for part in (rows[300:], rows[:300]):
        table = append(lake, part)

    def sample(column, seed):
        return read_background(Background(path=str(lake.folder / "lake"), rows=200, seed=seed), [column])[column]

    before = sample("id", 0)
    table.optimize.z_order(["noise"])
    assert (sample("id", 0), len(before.unique())) == (before, 200)
    assert sample("id", 1) != before
    assert abs(before.to_numpy().mean() - 300) < 30
    assert abs(sample("common", 0).to_numpy().mean() - 0.75) < 0.08
    lake.set(fill={"background": {"path": "lake", "filters": [["id", "<", 40]]}}).run()
    assert_explains(lake, lake.rows)
    assert set(lake.read(table="lineage")["background_snapshot"].to_pylist()) == {"2"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ready_marker": "_SUCCESS"}, "arrive with its commits"),
        ({"path": "lake/visits=1"}, "holds _delta_log"),
        ({"keys": ["idd"]}, "lake: has no column 'idd'"),
        ({"date_from": "tss"}, "lake: has no column 'tss'"),
    ],
)
def test_refusals(lake, keys, message):
    append(lake, lake.rows, partition_by=["visits"])
    with pytest.raises(JobRefused, match=message):
        lake.set(input=keys).run()


def test_a_damaged_log_and_an_empty_table(lake):
    append(lake, lake.rows).delete()
    with pytest.raises(JobRefused, match="this table has no rows"):
        lake.run()
    next((lake.folder / "lake/_delta_log").glob("*1.json")).write_text('{"add": ')
    with pytest.raises(JobRefused, match="lake"):
        lake.run()


@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.slow
def test_a_partition_that_spark_wrote_by_its_own_clock(lake, checkpoint):
    midnights = lake.rows["ts"].dt.floor("D")
    write_deltalake(path := lake.folder / "lake", arrow(lake.rows.assign(ts=midnights)), partition_by=["ts"])
    lake.set(input={"timezone": "America/New_York"}, output={"path": "instants"})
    assert [day.date.day for day in lake.run().days] == [29, 1, 2]
    log = path / f"_delta_log/{0:020d}.json"
    log.write_text(log.read_text().replace('T00:00:00.000000Z"}', ' 00:00:00"}'))
    if checkpoint:
        DeltaTable(path).create_checkpoint()
        log.unlink()
    with pytest.raises(JobRefused, match=r"'ts' have no zone.*source_timezone"):
        lake.set(output={"path": "clock"}).run()
    assert [day.date.day for day in lake.set(input={"source_timezone": "America/New_York"}).run().days] == [1, 2, 3]
    assert lake.ids(date="2024-03-02") == list(range(200, 400))
