"""Parquet as people have it gives the values of a clean file, or a message that names the cause."""

import datetime as dt
import json
import shutil
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import shapjobs
from shapjobs import JobRefused, RunFailed
from tests.examples import booster
from tests.jobs import values_of


def retyped(rows, **types):
    table = pa.Table.from_pandas(rows, preserve_index=False)
    for name, kind in types.items():
        table = table.set_column(table.column_names.index(name), name, table[name].cast(kind))
    return table


def spark(rows, folder):
    pq.write_table(
        retyped(rows, city=pa.string()),
        folder / "part-00000-a1.c000.snappy.parquet",
        flavor="spark",
        store_schema=False,
    )
    pq.write_table(pa.table({"other": pa.array([], pa.int8())}), folder / "part-00001-a1.c000.snappy.parquet")
    for name in ("_SUCCESS", "._SUCCESS.crc", ".part-00000-a1.c000.snappy.parquet.crc", "_committed_1", ".DS_Store"):
        (folder / name).write_bytes(b"crc")


def hive(rows, folder):
    pq.write_table(
        retyped(rows, city=pa.binary(), visits=pa.int32()), folder / "000000_0", store_schema=False, version="1.0"
    )
    (folder / "000001_0").touch()


def from_duckdb(rows, folder, options=""):
    duckdb.from_df(rows).query("rows", f"copy rows to '{folder}/out' (format parquet {options})")


def every_codec(rows, folder):
    for i, codec in enumerate(["none", "snappy", "gzip", "brotli", "zstd", "lz4"]):
        rows[i::6].to_parquet(folder / f"{codec}.pq", compression=codec, row_group_size=i + 1)


def drifting_files(rows, folder):
    """Reordered, widened, with dictionaries of their own, and with a column that is all null in one."""
    gaps = rows["debt"].isna()
    pq.write_table(retyped(rows[gaps].assign(debt=None), visits=pa.uint8(), id=pa.int16()), folder / "a.parquet")
    first, second = rows[~gaps][:100], rows[~gaps][100:]
    first.assign(city=first["city"].cat.reorder_categories(first["city"].cat.categories[::-1])).to_parquet(
        folder / "b.parquet"
    )
    pq.write_table(
        retyped(second.iloc[:, ::-1].assign(extra=1), city=pa.large_string(), visits=pa.float32()), folder / "c.parquet"
    )


def decimals(rows, folder):
    rows.assign(income=[Decimal(f"{x:.2f}") for x in rows["income"]]).to_parquet(folder / "a.parquet")


WRITERS = {
    "pandas index": lambda rows, folder: rows[::-1].set_index(["id", "visits"]).to_parquet(folder / "a.parquet"),
    "nullable": lambda rows, folder: (
        rows.convert_dtypes().astype({"visits": "UInt64"}).to_parquet(folder / "a.parquet")
    ),
    "polars": lambda rows, folder: polars.from_pandas(rows).write_parquet(folder / "a.parquet"),
    "polars partitions": lambda rows, folder: polars.from_pandas(rows).write_parquet(folder, partition_by="city"),
    "duckdb": from_duckdb,
    "duckdb partitions": lambda rows, folder: from_duckdb(rows, folder, ", partition_by (city, flag)"),
    "pyarrow partitions": lambda rows, folder: pq.write_to_dataset(retyped(rows), folder, ["visits", "city"]),
    "flag as a number": lambda rows, folder: rows.astype({"flag": "int8"}).to_parquet(folder / "a.parquet"),
    **{writer.__name__: writer for writer in (spark, hive, every_codec, drifting_files, decimals)},
}


@pytest.mark.parametrize("writer", WRITERS)
def test_the_values_of_a_clean_file(project, writer):
    rows = project.rows.assign(income=project.rows["income"].round(2), flag=project.rows["noise"] > 0)
    rows["city"] = rows["city"].cat.rename_categories({"Pune": "São Paulo/SP 100%", "Oslo": "007"})
    features = rows.drop(columns="id")
    (model := booster(features, rows["income"] * rows["flag"] + rows["city"].cat.codes * rows["visits"])).save_model(
        project.folder / "model.json"
    )
    features[:40].to_parquet(project.folder / "background.parquet")
    (folder := project.folder / "Dätä 100% [v2]").mkdir()
    WRITERS[writer](rows, folder)
    project.set(input={"path": folder.name}, output={"path": "Ergebnis ü%20 *"}).run()
    assert_array_equal(
        project.values(), shapjobs.explain(model, features, "interventional", background=features[:40]).values
    )


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
def test_timestamps_pass_through(project, zone):
    times = pa.array([dt.datetime(9999, 12, 30), dt.datetime(2024, 1, 1, 5)] * 300, pa.timestamp("us", zone))
    table = retyped(project.rows).append_column("at", times)
    pq.write_table(
        table, project.folder / "rows/part.parquet", use_deprecated_int96_timestamps=not zone, store_schema=bool(zone)
    )
    project.set(input={"keep": ["at"], "filters": [["at", ">", "2025-01-01"]]}).run()
    assert project.read()["at"].combine_chunks() == times[::2].cast(pa.timestamp("us", zone or "UTC"))


@pytest.mark.slow
def test_repeated_and_null_keys_are_rows_like_any_other(project, cli):
    project.run()
    expected = project.values()
    project.rows.assign(id=pd.array([7, 7, None] * 200, "Int64")).to_parquet(project.folder / "rows/part.parquet")
    project.run()
    assert_array_equal(values_of(project.read()), expected)
    assert project.read()["id"].to_pylist() == [7, 7, None] * 200
    shown = json.loads(cli("show", project.job, 7, "--json")[1])["rows"]
    assert len(shown) > 1
    assert not any(row["has_inputs"] for row in shown)
    assert cli("report", project.job)[0] == 0


def test_an_infinity_is_named(project):
    project.rows.assign(debt=[-np.inf, *project.rows["debt"][1:]]).to_parquet(project.folder / "rows/part.parquet")
    with pytest.raises(RunFailed, match=r"'debt' is infinite.*part\.parquet"):
        project.run()


def test_a_column_named_like_one_of_ours_can_be_renamed(project):
    project.rows.assign(prediction=1.0, value=2).to_parquet(project.folder / "rows/part.parquet")
    with pytest.raises(JobRefused, match=r"keep: \{prediction: input_prediction\}"):
        project.set(input={"keep": ["prediction"]}).run()
    project.set(input={"keep": {"prediction": "scored"}}).run()
    assert set(project.read()["scored"].to_pylist()) == {1}


@pytest.mark.parametrize("dated", [None, "2024-03-01"])
@pytest.mark.parametrize(
    ("sign", "data", "path"),
    [
        ("_delta_log/00000000000000000000.json", ".", "."),
        ("_delta_log/00000000000000000000.json", "shop=1", "shop=1"),
        ("metadata/00001-ab.metadata.json", "data", "."),
        ("metadata/v2.metadata.json", "data", "data"),
        (".hoodie/hoodie.properties", ".", "."),
    ],
)
def test_a_table_format_is_never_read_as_loose_files(daily, sign, data, path, dated):
    shutil.copytree(daily.folder / "days", daily.folder / "table" / data)
    (daily.folder / "table" / sign).parent.mkdir()
    (daily.folder / "table" / sign).write_text("{}")
    daily.set(input={"path": f"table/{path}", "date_column": dated and "date", "retention_days": None})
    with pytest.raises(JobRefused, match=r"(Delta|Iceberg|Hudi) table.*(deleted|cannot be used)"):
        daily.run(date=dated)


def test_files_that_databricks_replaced_or_never_committed_are_passed_over(daily):
    folder = daily.folder / "days/date=2024-03-01"
    names = {number: f"part-00000-tid-{number}-ab-1-1.c000.snappy.parquet" for number in (11, 22, 33)}
    for number, name in names.items():
        daily.rows[:number].to_parquet(folder / name)
        (folder / f"_started_{number}").touch()
    (folder / "_committed_11").write_text(json.dumps({"added": [names[11]], "removed": ["part.parquet"]}))
    (folder / "_committed_22").write_text(json.dumps({"added": [names[22]], "removed": [names[11]]}))
    assert daily.run(date="2024-03-01").rows_read == 22
    (folder / "_committed_33").write_text('{"added": [')
    with pytest.raises(JobRefused, match="unknown which files are stale"):
        daily.run(date="2024-03-01")


def test_a_nested_column_that_was_renamed_between_files_is_named(project):
    for file, column in (("part.parquet", "tags"), ("second.parquet", "labels")):
        table = retyped(project.rows.assign(**{column: [[1]] * len(project.rows)}), city=pa.string())
        pq.write_table(table, project.folder / "rows" / file, store_schema=False)
    with pytest.raises(JobRefused, match=r"second\.parquet: has no column 'tags'"):
        project.set(input={"keep": ["tags"]}).run()


def test_large_keys_are_never_rounded(project):
    project.rows.assign(id=project.rows["id"] + 2**60).to_parquet(project.folder / "rows/part.parquet")
    project.rows[:2].assign(id=[1, np.nan]).to_parquet(project.folder / "rows/z.parquet")
    with pytest.raises(JobRefused, match=r"part\.parquet: column 'id' has integers beyond"):
        project.run()


def test_uuid_keys(project, cli):
    keys = pa.array([uuid.UUID(int=i).bytes for i in range(600)], pa.uuid())
    pq.write_table(retyped(project.rows).append_column("uuid", keys), project.folder / "rows/part.parquet")
    project.set(input={"keys": ["uuid"]}).run()
    assert f"visits = {project.rows['visits'][7]}" in cli("show", project.job, uuid.UUID(int=7))[1]


@pytest.mark.parametrize(
    "damage",
    [lambda whole: whole[:-9], lambda whole: whole[-300:], lambda whole: whole[:-3008] + b"\xff" * 3000 + whole[-8:]],
    ids=["end", "start", "overwritten"],
)
def test_a_later_file_with_a_damaged_footer_is_named(project, damage):
    (project.folder / "rows/z.parquet").write_bytes(damage((project.folder / "rows/part.parquet").read_bytes()))
    with pytest.raises(JobRefused, match=r"z\.parquet: this file is truncated"):
        project.run()
