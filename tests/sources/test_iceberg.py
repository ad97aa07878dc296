"""Iceberg tables as input and as background, in a SQLite catalog."""

import pyarrow as pa
import pyarrow.parquet as pq
import pyiceberg.catalog
import pytest
from pyiceberg.transforms import DayTransform
from pyiceberg.types import DoubleType, LongType
from pyiceberg.utils.config import Config

from shapjobs import JobRefused
from tests.jobs import explained_days, states
from tests.sources.lake import COLUMNS, arrow, assert_explains, make_lake_project, run_sql

TABLE = {"catalog": "lake", "table": "risk.scores"}


def make_catalog(folder, monkeypatch, **settings):
    """As a user sets it up: in pyiceberg's own variables, which it reads when it is imported."""
    for name, value in (
        {"URI": f"sqlite:///{folder}/catalog.db", "WAREHOUSE": f"file://{folder}/lake"} | settings
    ).items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{name}", value)
    monkeypatch.setattr(pyiceberg.catalog, "_ENV_CONFIG", Config())
    catalog = pyiceberg.catalog.load_catalog("lake")
    catalog.create_namespace("risk")
    return catalog


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    return make_catalog(tmp_path, monkeypatch)


@pytest.fixture
def lake(tmp_path):
    return make_lake_project(tmp_path).set(input={"path": None, "iceberg": TABLE})


def create(catalog, rows):
    return catalog.create_table("risk.scores", arrow(rows).schema)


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
    assert explained_days(lake.run()) == [2]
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
    with pytest.raises(JobRefused, match="not both"):
        lake.set(input={"path": table.location()}).run()
    with pytest.raises(JobRefused, match="name it through its catalog"):
        lake.set(input={"iceberg": None}).run()
