"""Iceberg tables as input and as background, in a SQLite catalog."""

import inspect
import json
import zlib
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyiceberg.catalog
import pytest
from pyiceberg.exceptions import TooManyRequestsError
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.transforms import DayTransform, HourTransform, IdentityTransform, MonthTransform, YearTransform
from pyiceberg.types import DoubleType, LongType
from pyroaring import BitMap64

from shapjobs import JobRefused, RunFailed
from shapjobs.sources.formats.iceberg import _deletion_vector
from shapjobs.storage.locate import locate
from tests.jobs import explained_days, states
from tests.sources.catalogs import TABLE, create, make_catalog
from tests.sources.lake import COLUMNS, arrow, assert_explains, make_lake_project, run_sql


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    return make_catalog(tmp_path, monkeypatch)


@pytest.fixture
def lake(tmp_path):
    return make_lake_project(tmp_path).set(input={"path": None, "iceberg": TABLE})


@pytest.mark.slow
def test_hidden_partitions_and_commits_that_leave_a_day_alone(lake, catalog):
    table = create(catalog, rows := lake.rows)
    table.append(arrow(rows[:250]))
    with table.update_spec() as spec:
        spec.add_field("ts", DayTransform())
    table.append(arrow(rows[250:400]))
    assert (states(result := lake.run()), result.snapshot) == (
        ["published"] * 2,
        str(table.current_snapshot().snapshot_id),
    )
    table.append(arrow(rows[400:]))
    assert states(lake.run()) == ["unchanged", "unchanged", "published"]
    table.overwrite(arrow(rows[::-1]))
    assert states(lake.run()) == ["unchanged"] * 3
    table.delete("id = 207")
    assert explained_days(lake.set(input={"retention_days": "forever"}).run()) == [2]
    assert_explains(lake, rows.drop(207))
    next((lake.folder / "lake").rglob("ts_day=2024-03-01")).rename(lake.folder / "gone")
    assert lake.run(date="2024-03-03", force=True).rows_read == 200


@pytest.mark.cluster
def test_columns_go_by_id_and_workers_read_the_files(lake, catalog):
    old = lake.rows[:300].rename(columns={"income": "salary"}).astype({"visits": "int32"})
    (table := create(catalog, old)).append(arrow(old))
    with table.update_schema() as schema:
        schema.rename_column("salary", "income").update_column("visits", LongType()).delete_column("debt")
    with table.update_schema() as schema:
        schema.add_column("debt", DoubleType())  # another column, of the same name
    table.append(arrow(lake.rows[300:]))
    lake.set(cluster={"workers": 1, "shard_rows": 100}).run()
    assert_explains(lake, lake.rows.assign(debt=lake.rows["debt"].where(lake.rows["id"] >= 300)))


@pytest.mark.slow
def test_files_without_ids_go_by_the_name_mapping_and_serve_as_background(lake, catalog):
    pq.write_table(arrow(old := lake.rows.rename(columns={"income": "salary"})), lake.folder / "plain.parquet")
    (table := create(catalog, old)).add_files([str(lake.folder / "plain.parquet")])
    with table.update_schema() as schema:
        schema.rename_column("salary", "income")
    lake.set(fill={"background": {"iceberg": TABLE, "filters": [["id", "<", 40]]}}).run()
    assert_explains(lake, lake.rows)
    with table.transaction() as change:
        change.remove_properties("schema.name-mapping.default")
    with pytest.raises(JobRefused, match="no ids, and the table has no name mapping"):
        lake.run()


@pytest.fixture(scope="module")
def engine_tables(tmp_path_factory):
    project = make_lake_project(tmp_path_factory.mktemp("engine"))
    statements = []
    for name, version in (("positions", 2), ("vectors", 3)):
        properties = f"'format-version'='{version}', 'write.merge.mode'='merge-on-read'"
        doomed = "select id from given where id % 10 = 3"
        statements += [
            f"create table {name} ({COLUMNS}) using iceberg location '{project.folder / name}' "
            f"tblproperties ({properties})",
            f"insert into {name} by name select * from given",
            f"merge into {name} t using ({doomed}) s on t.id = s.id when matched then delete",
        ]
    statements += [
        f"create table equal (id bigint) using iceberg location '{project.folder / 'equal'}' "
        "tblproperties ('format-version'='2', 'write.delete.mode'='merge-on-read')",
        "insert into equal select id from given",
        "delete from equal where id = 3",
    ]
    run_sql(project, *statements)
    return project.folder


def register(catalog, folder):
    return catalog.register_table("risk.scores", str(max(folder.glob("metadata/*.metadata.json"))))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "stored"), [("positions", "PARQUET"), ("vectors", "PUFFIN")])
def test_deleted_rows(lake, catalog, engine_tables, kind, stored):
    table = register(catalog, engine_tables / kind)
    assert {file.file_format.name for task in table.scan().plan_files() for file in task.delete_files} == {stored}
    lake.set(cluster={"shard_rows": 70}).run()
    assert_explains(lake, lake.rows[lake.rows["id"] % 10 != 3])


@pytest.mark.slow
def test_equality_deletes_are_refused_by_name(lake, catalog, engine_tables):
    register(catalog, engine_tables / "equal")
    with pytest.raises(JobRefused, match="has equality deletes"):
        lake.run()


def test_refusals(lake, catalog):
    with pytest.raises(JobRefused, match=r"lake\.risk\.scores: Iceberg: NoSuchTableError"):
        lake.run()
    rows = arrow(lake.rows).append_column("extra", pa.array([{"a": 1}] * 600))
    (table := catalog.create_table("risk.scores", rows.schema)).append(rows)
    with table.update_schema() as schema:
        schema.rename_column("extra.a", "b")
    with pytest.raises(JobRefused, match="'extra' is a struct whose fields"):
        lake.set(input={"keep": ["extra"]}).run()
    with pytest.raises(JobRefused, match="only one of"):
        lake.set(input={"path": table.location()}).run()
    with pytest.raises(JobRefused, match="name it through its catalog"):
        lake.set(input={"iceberg": None}).run()


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.slow
def test_format_version_1(lake, catalog, upgraded):
    table = catalog.create_table("risk.scores", arrow(lake.rows).schema, properties={"format-version": "1"})
    table.append(arrow(lake.rows[:300]))
    if upgraded:
        with table.transaction() as change:
            change.upgrade_table_version(2)
    table.append(arrow(lake.rows[300:]))
    lake.run()
    assert_explains(lake, lake.rows)


def registered_again(lake, catalog, table, change):
    """pyiceberg cannot write version 3, nor every change that the specification allows."""
    metadata = json.loads(Path(table.metadata_location.removeprefix("file://")).read_text())
    change(metadata)
    (path := lake.folder / "changed.metadata.json").write_text(json.dumps(metadata))
    catalog.drop_table("risk.scores")
    catalog.register_table("risk.scores", f"file://{path}")


def test_a_date_that_became_a_timestamp(lake, catalog):
    table = create(catalog, rows := lake.rows.assign(ts=lake.rows["ts"].dt.date))
    table.append(arrow(rows[:200]))
    table.append(arrow(rows[200:]))

    def promote(metadata):
        metadata |= {"format-version": 3, "next-row-id": 0}
        metadata["schemas"][-1]["fields"][-1]["type"] = "timestamp"

    registered_again(lake, catalog, table, promote)
    assert (lake.run(date="2024-03-01").rows_read, lake.run().rows_read) == (200, 400)


def test_a_deletion_vector_touches_only_the_file_that_it_names(tmp_path):
    vector = bytes.fromhex("d1d33964") + BitMap64([2, 5]).serialize()
    blob = len(vector).to_bytes(4, "big") + vector + zlib.crc32(vector).to_bytes(4, "big")
    about = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1, "offset": 4}
    about |= {"length": len(blob), "properties": {"referenced-data-file": "first", "cardinality": "2"}}
    footer = json.dumps({"blobs": [about]}).encode()
    (path := tmp_path / "deletes").write_bytes(
        b"PFA1%bPFA1%b%b\0\0\0\0PFA1" % (blob, footer, len(footer).to_bytes(4, "little"))
    )
    assert [_deletion_vector(locate(path), name).tolist() for name in ("first", "second")] == [[2, 5], []]


@pytest.mark.parametrize(
    "transform", [DayTransform(), HourTransform(), MonthTransform(), YearTransform(), IdentityTransform()]
)
def test_files_without_metrics_are_passed_over_by_their_partitions(lake, catalog, transform):
    rows = lake.rows[:20].assign(
        ts=lake.rows["ts"][0] - pd.to_timedelta(np.where(lake.rows["id"][:20] < 8, 400, 0), "D")
    )
    table = catalog.create_table(
        "risk.scores", arrow(rows).schema, properties={"write.metadata.metrics.default": "none"}
    )
    with table.update_spec() as spec:
        spec.add_field("ts", transform, "part")
    table.append(arrow(rows))
    (old,) = [path for path in (lake.folder / "lake").rglob("*.parquet") if pq.read_metadata(path).num_rows == 8]
    old.unlink()
    assert lake.run(date="2024-03-01").rows_read == 12


def test_a_file_of_another_size_than_its_manifest_says(lake, catalog):
    create(catalog, lake.rows).append(arrow(lake.rows))
    path = next((lake.folder / "lake").rglob("*.parquet"))
    pq.write_table(pq.read_table(path), path, compression="none")
    with pytest.raises((JobRefused, RunFailed), match="the table's own record of it says"):
        lake.run()


class Faraway(PyArrowFileIO):
    """A kind of storage that only the catalog's client knows. It is busy for as many reads as `busy` says."""

    busy = 0

    def new_input(self, location):
        file = super().new_input(location.replace("hdfs://faraway", "file://"))
        if location.startswith("hdfs:") and {"run_shard", "decode"} <= {each.function for each in inspect.stack(0)}:
            Faraway.busy -= 1
            if Faraway.busy >= 0:
                file.open = lambda: Mock(wraps=pa.BufferReader(bytes(99)), read=Mock(side_effect=OSError("SLOW_DOWN")))
        return file


@pytest.mark.slow
def test_any_storage_that_the_catalog_reaches_and_that_may_be_busy(lake, tmp_path, monkeypatch):
    catalog = make_catalog(tmp_path, monkeypatch, PY_IO_IMPL=f"{__name__}.Faraway")
    pq.write_table(arrow(lake.rows), path := tmp_path / "far.parquet")
    (table := create(catalog, lake.rows)).add_files([f"hdfs://faraway{path}"])
    registered_again(lake, catalog, table, lambda metadata: metadata.update(location="hdfs://faraway/scores"))
    monkeypatch.setattr(Faraway, "busy", 2)
    monkeypatch.setattr(pyiceberg.catalog, "load_catalog", loads := Mock(wraps=pyiceberg.catalog.load_catalog))
    monkeypatch.setattr("shapjobs.sources.formats.iceberg.SHARED_SECONDS", 1e12)
    lake.set(cluster={"shard_rows": 50}).run()
    assert_explains(lake, lake.rows)
    assert Faraway.busy < 0
    assert loads.call_count == 2


def test_a_throttled_catalog_is_worth_another_try(lake, monkeypatch):
    monkeypatch.setattr(pyiceberg.catalog, "load_catalog", Mock(side_effect=TooManyRequestsError("wait")))
    with pytest.raises(JobRefused) as refusal:
        lake.run()
    assert refusal.value.is_transient
