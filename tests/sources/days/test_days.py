"""Days that come from a column, or from folders of another name."""

import datetime as dt
import json
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from shapjobs import JobRefused, RunFailed
from shapjobs.config.data import InputSpec
from shapjobs.sources.day_rule import Bounds
from shapjobs.sources.formats import parquet_rows
from shapjobs.sources.input import Input
from shapjobs.sources.reader import scan
from tests.jobs import explained_days, make_project, states

NEW_YORK = "America/New_York"
DAYS = [dt.date(2024, 3, day) for day in (9, 10, 11)]  # the clocks change on the second


@pytest.fixture
def timed(tmp_path):
    """One file, with a row every 7 minutes from midnight in New York on 9 March."""
    project = make_project(tmp_path)
    project.rows["at"] = pd.Timestamp("2024-03-09 05:00", tz="UTC") + pd.to_timedelta(7 * project.rows["id"], "min")
    write(project, project.rows)
    return project.set(input={"date_from": "at", "timezone": NEW_YORK})


def write(project, rows, name="part.parquet", **options):
    (path := project.folder / "rows" / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pandas(rows, preserve_index=False), path, **{"row_group_size": 90} | options)


def days_by_id(project):
    return project.read(columns=["id"]).sort_by("id")["date"].to_pylist()


def local_days(rows):
    return [time.to_pydatetime().astimezone(zoneinfo.ZoneInfo(NEW_YORK)).date() for time in rows["at"]]


@pytest.mark.slow
def test_days_around_a_change_of_clocks_have_the_values_of_a_job_without_days(timed, cli):
    timed.set(cluster={"shard_rows": 50}).run()
    assert days_by_id(timed) == local_days(timed.rows)
    assert [days_by_id(timed).count(day) for day in DAYS] == [206, 197, 197]
    values = timed.values()
    assert json.loads(cli("show", timed.job, 300, "--json")[1])["rows"][0]["has_inputs"]
    timed.settings["input"] = {"path": "rows", "keys": ["id"]}
    timed.set(output={"path": "whole"}).run()
    assert_array_equal(timed.values(), values)


FORMS = {
    "nanoseconds": lambda at: at.dt.as_unit("ns"),
    "another zone": lambda at: at.dt.tz_convert("Asia/Tokyo"),
    "a clock's reading": lambda at: at.dt.tz_convert(NEW_YORK).dt.tz_localize(None),
    "date": lambda at: at.dt.tz_convert(NEW_YORK).dt.date,
    "text with Z": lambda at: at.dt.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    "text with an offset": lambda at: at.dt.tz_convert("Asia/Kolkata").astype(str),
    "text of a clock": lambda at: at.dt.tz_convert(NEW_YORK).dt.strftime(" %Y/%m/%d %H:%M"),
    "category": lambda at: at.dt.tz_convert(NEW_YORK).dt.strftime("%Y-%m-%d").astype("category"),
    "digits": lambda at: at.dt.tz_convert(NEW_YORK).dt.strftime("%Y%m%d"),
    "number": lambda at: at.dt.tz_convert(NEW_YORK).dt.strftime("%Y%m%d").astype(int),
    "INT96": lambda at: at,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_each_form_of_a_column(timed, form):
    write(timed, timed.rows.assign(at=FORMS[form](timed.rows["at"])), use_deprecated_int96_timestamps=form == "INT96")
    timed.set(input={"source_timezone": NEW_YORK} if "clock" in form else {})
    for day in DAYS:  # one at a time, so that statistics prune
        timed.run(date=day)
    assert days_by_id(timed) == local_days(timed.rows)


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", NEW_YORK])
@pytest.mark.parametrize("form", ["timestamp", "text", "INT96"])
@pytest.mark.slow
def test_times_without_a_zone_need_the_one_in_which_they_were_written(timed, form, zone):
    clock = timed.rows["at"].dt.tz_convert(zone).dt.tz_localize(None)
    rows = timed.rows.assign(at=clock.astype(str) if form == "text" else clock)
    write(timed, rows, use_deprecated_int96_timestamps=form == "INT96")
    with pytest.raises(JobRefused, match=r"'at' have no zone.*input\.source_timezone"):
        timed.run()
    assert not timed.output.exists()
    timed.set(input={"source_timezone": zone}).run()
    assert days_by_id(timed) == local_days(timed.rows)
    timed.set(input={"timezone": "UTC", "source_timezone": None}, output={"path": "as shown"}).run()
    assert days_by_id(timed) == list(clock.dt.date)


def test_sparks_own_int96_times_are_instants(timed):
    rows = timed.rows.assign(at=timed.rows["at"].dt.tz_localize(None))
    write(timed, rows, use_deprecated_int96_timestamps=True, store_schema=False)
    timed.run()
    assert days_by_id(timed) == local_days(timed.rows)


@pytest.mark.parametrize(
    ("folder", "date_from"),
    [
        ("dt=%Y%m%d", "dt"),
        ("region=eu/dt=%Y-%-m-%-d", "dt"),
        ("year=%Y/month=%-m/day=%d/hour=%H", ["year", "month", "day"]),
        ("year=%Y/month=%m", ["year", "month", "d"]),
        ("plain", ["y", "m", "d"]),
    ],
)
@pytest.mark.slow
def test_folders_and_calendars(timed, folder, date_from):
    (timed.folder / "rows/part.parquet").unlink()
    local = timed.rows["at"].dt.tz_convert(NEW_YORK)
    rows = timed.rows.assign(y=local.dt.year, m=local.dt.month.astype(str), d=local.dt.day.astype(float))
    for name, some in rows.groupby([time.to_pydatetime().strftime(folder) for time in local]):
        write(timed, some, f"{name}/part.parquet")
    timed.set(input={"date_from": date_from, "timezone": None})
    assert states(timed.run(date=DAYS[1])) == ["published"]
    assert explained_days(timed.run()) == [9, 11]
    assert days_by_id(timed) == local_days(timed.rows)


def test_a_night_decodes_only_its_own_row_groups(timed, monkeypatch):
    decoded, decode = [], parquet_rows.decode

    def noting(content, names, start, stop, step):
        decoded.append((start, stop))
        return decode(content, names, start, stop, step)

    timed.settings["fill"] = {"kind": "path_dependent"}
    monkeypatch.setattr(parquet_rows, "decode", noting)
    assert timed.run(date=DAYS[1]).rows_read == 197
    assert (min(start for start, _ in decoded), max(stop for _, stop in decoded)) == (180, 450)


def test_a_night_does_not_open_other_days_folders(timed):
    (timed.folder / "rows/part.parquet").unlink()
    write(timed, timed.rows, "year=2024/month=3/day=9/part.parquet")
    for other in ("year=2023/month=3/day=9", "year=2024/month=2/day=9", "year=2024/month=3/day=8"):
        (timed.folder / "rows" / other).mkdir(parents=True)
        (timed.folder / "rows" / other / "part.parquet").symlink_to("nowhere")  # a listing would fail on it
    assert timed.set(input={"date_from": ["year", "month", "day"], "timezone": None}).run(date=DAYS[0]).rows_read == 600


@pytest.mark.slow
def test_only_the_days_whose_rows_change_are_redone(timed, monkeypatch):
    rows = timed.rows
    write(timed, rows[:403].drop(7))
    assert states(timed.run()) == ["published"] * 2
    write(timed, rows.drop(7).sample(frac=1, random_state=0).astype({"visits": "int8"}))
    assert states(timed.run()) == ["unchanged", "unchanged", "published"]
    with monkeypatch.context() as patch:  # the comparison is remembered
        patch.setattr("shapjobs.sources.input.digests_by_day", None)
        assert states(timed.run()) == ["unchanged"] * 3
    write(timed, rows.loc[[7]], "late.parquet")
    assert explained_days(timed.run()) == [9]
    write(timed, rows.drop(7).assign(noise=rows["noise"].where(rows["id"] != 300, 0)))
    assert explained_days(timed.run()) == [10]
    assert timed.ids() == list(range(600))


@pytest.mark.slow
def test_rows_without_a_day_are_bad_rows(timed, cli):
    write(timed, timed.rows.assign(at=timed.rows["at"].where(~timed.rows["id"].isin([3, 300, 599]))))
    write(timed, timed.rows[:4].assign(at=["3/10/2024", "2024-02-30", "", None], id=-1), "other.parquet")
    for command in ("plan", "run"):
        status, _, said = cli(command, timed.job)
        assert status == 1
        assert "7 row(s) have no day" in said
        assert "'at' is '3/10/2024'" in said
    assert "7 row(s) have no day" in cli("status", timed.job)[1]
    assert not timed.output.exists()
    with pytest.raises(RunFailed, match="max_fraction"):  # the newest day bears the file that has no day at all
        timed.set(input={"bad_rows": {"max_fraction": 0.01}}).run(date=DAYS[1])
    result = timed.set(input={"bad_rows": {"max_fraction": 0.03}}).run(date=DAYS[1])
    assert (result.rows_read, result.rows_without_day) == (196, 7)
    assert timed.read(table="lineage")["rows_without_day"].to_pylist() == [7]


def test_they_count_together_with_other_bad_rows(timed):
    rows = timed.rows[:100].astype({"city": object})
    write(timed, rows.assign(at=rows["at"].where(rows["id"] > 1), city=rows["city"].where(rows["id"] < 98, "Atlantis")))
    with pytest.raises(RunFailed, match=r"4 of 100 rows.*2 of them have no day"):
        timed.set(input={"bad_rows": {"max_fraction": 0.03}}).run()
    assert timed.set(input={"bad_rows": {"max_fraction": 0.04}}).run().rows_explained == 96


def test_rows_that_come_later_without_a_day_fail_a_day_that_is_published(timed):
    timed.run()
    write(timed, timed.rows[:5].assign(at=None, id=-1), "late.parquet")
    with pytest.raises(RunFailed, match="5 row"):
        timed.run()
    assert timed.set(input={"filters": [["id", ">=", 0]]}).run().rows_without_day == 0


def test_an_old_row_without_a_day_does_not_fail_later_nights(timed):
    write(timed, timed.rows[:100].assign(at=timed.rows["at"].where(timed.rows["id"] > 0)))
    write(timed, timed.rows[300:], "new.parquet")
    assert states(timed.run(date=DAYS[2])) == ["published"]


def test_nan_in_a_column_of_numbers_is_no_day(timed):
    pq.write_table(pa.table(timed.rows[:3]).append_column("n", [[20240309, np.nan, 20240309]]), timed.folder / "n")
    timed.set(input={"path": "n", "date_from": "n", "timezone": None, "bad_rows": {"max_fraction": 0.5}})
    assert (timed.run().rows_without_day, timed.ids()) == (1, [0, 2])


def test_a_folder_that_is_no_day_counts_in_a_run_of_one_day_too(daily):
    daily.deliver("__HIVE_DEFAULT_PARTITION__", daily.rows[:2])
    with pytest.raises(RunFailed, match=r"2 row.*'date' is null"):
        daily.run(date="2024-03-03")
    assert daily.set(input={"bad_rows": {"max_fraction": 0.01}}).run(date="2024-03-03").rows_without_day == 2


@pytest.mark.parametrize("with_file", [False, True])
@pytest.mark.parametrize("keys", [{}, {"date_from": "date"}])
@pytest.mark.slow
def test_a_finished_day_without_rows_is_published(daily, cli, with_file, keys):
    (folder := daily.folder / "days/date=2024-03-04").mkdir()
    if with_file:
        daily.deliver("2024-03-04", daily.rows[:0])
    assert cli("run", daily.set(input=keys).job, "--date", "2024-03-04")[0] == 1
    (folder / "_SUCCESS").touch()
    assert cli("run", daily.job, "--date", "2024-03-04")[0] == 0
    assert (daily.ids(), states(daily.run())[3], cli("verify", daily.job)[0]) == ([], "refreshed", 0)
    daily.deliver("2024-03-04", daily.rows[:3])
    assert (explained_days(daily.run()), daily.ids(date="2024-03-04")) == ([4], [0, 1, 2])


@pytest.mark.slow
def test_rows_without_keys_are_redone_when_they_move(timed):
    timed.set(input={"keys": [], "keep": ["id"]}).run()
    write(timed, pd.concat([timed.rows[:403], timed.rows[:402:-1]]))
    assert explained_days(timed.run()) == [11]
    table = timed.read()
    assert (
        pd.read_parquet(timed.folder / "rows")["id"][table["source_row"].to_pylist()].tolist()
        == table["id"].to_pylist()
    )


def test_files_wait_for_their_marker(timed):
    write(timed, timed.rows[:1].assign(id=-1), "second/part.parquet")
    (timed.folder / "rows/second/_SUCCESS").touch()
    assert timed.set(input={"ready_marker": "_SUCCESS"}).run().rows_read == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"date_from": "att"}, "no column 'att'.*Did you mean 'at'"),
        ({"date_from": ["a", "b"]}, "one column, or three"),
        ({"date_from": None}, "`timezone` needs `date_from`"),
        ({"timezone": "Mars"}, "not a time zone"),
        ({"date_column": "at", "keep": ["at"]}, "take the place of the times"),
        ({"date_column": "city", "keep": ["city"]}, "would have the columns 'city' and 'city'"),
        ({"date_column": "at", "date_from": None, "timezone": None}, r"set input\.date_from"),
    ],
)
def test_refusals(timed, keys, message):
    with pytest.raises(JobRefused, match=message):
        timed.set(input=keys).run()


def test_statistics_that_lie_publish_nothing(timed, monkeypatch):
    def lying(self, name, column):
        ends = pa.array([timed.rows["at"][0]] * 7)
        return Bounds(ends, ends, np.zeros(7, int))

    monkeypatch.setattr("shapjobs.sources.formats.parquet.ParquetSource.part_bounds", lying)
    with pytest.raises(RunFailed, match="do not add up"):
        timed.run()


@settings(max_examples=60)
@given(st.data())
@pytest.mark.slow
def test_any_range_has_just_its_own_rows(tmp_path_factory, data):
    zone = data.draw(st.sampled_from(["UTC", NEW_YORK, "America/Sao_Paulo", "Pacific/Apia", "Australia/Lord_Howe"]))
    start = data.draw(st.sampled_from([(2011, 12, 28), (2018, 11, 2), (1969, 12, 29), (2024, 2, 27)]))
    hours = data.draw(st.lists(st.none() | st.integers(0, 140), min_size=1, max_size=40))
    hours = sorted(hours, key=lambda hour: hour or 0) if data.draw(st.booleans()) else hours
    times = [None if hour is None else dt.datetime(*start, tzinfo=dt.UTC) + dt.timedelta(hours=hour) for hour in hours]
    dates = [time and time.astimezone(zoneinfo.ZoneInfo(zone)).date() for time in times]
    offsets = [dt.timezone(dt.timedelta(hours=data.draw(st.integers(-12, 14)))) for _ in times]
    columns = data.draw(
        st.sampled_from(
            [
                {"at": pa.array(times, pa.timestamp("ms", "UTC"))},
                {
                    "at": pa.array(
                        [t and t.astimezone(o).isoformat() for t, o in zip(times, offsets, strict=True)], pa.string()
                    )
                },
                {
                    "at": pa.array(
                        [d and f"{d:%Y%m%d}" if i % 2 else d and str(d) for i, d in enumerate(dates)], pa.string()
                    )
                },
                {
                    part: pa.array([d and getattr(d, part) for d in dates], pa.int32())
                    for part in ("year", "month", "day")
                },
                {
                    part: pa.array([d and str(getattr(d, part)) for d in dates], pa.string())
                    for part in ("year", "month", "day")
                },
            ]
        )
    )
    path = tmp_path_factory.mktemp("days") / "rows.parquet"
    pq.write_table(pa.table({"id": range(len(times)), **columns}), path, row_group_size=data.draw(st.integers(1, 9)))
    first = dt.date(*start) + dt.timedelta(data.draw(st.integers(-1, 5)))
    last = first + dt.timedelta(data.draw(st.integers(0, 2)))
    rows = Input(InputSpec(path=str(path), date_from=list(columns), timezone=zone if "at" in columns else None))
    found = {}
    for partition, files in rows.look_at(first, last).items():
        ids = pa.concat_tables(scan(dataset := rows.dataset(files), pa.schema({"id": pa.int64()})))["id"].to_pylist()
        assert dataset.rows == len(ids)
        found |= dict.fromkeys(ids, partition.date)
    assert found == {i: date for i, date in enumerate(dates) if date and first <= date <= last}
    rows.look_at()
    assert rows.rows_without_day == dates.count(None)


@pytest.mark.slow
def test_another_time_zone_needs_every_day_redone(timed):
    timed.run()
    timed.set(input={"timezone": "Asia/Tokyo"})
    for options in ({}, {"date": DAYS[1]}, {"date": DAYS[0], "to": DAYS[1], "force": True}):
        with pytest.raises(JobRefused, match=r"timezone has changed.*run --force"):
            timed.run(**options)
    timed.run(force=True)
    assert days_by_id(timed) == list(timed.rows["at"].dt.tz_convert("Asia/Tokyo").dt.date)
    assert set(states(timed.run())) == {"unchanged"}


@pytest.mark.slow
def test_a_day_whose_rows_all_move_to_another_is_emptied(timed, cli):
    timed.set(input={"retention_days": "forever"}).run()
    moved = timed.rows["at"].mask(np.equal(local_days(timed.rows), DAYS[1]), timed.rows["at"].max())
    write(timed, timed.rows.assign(at=moved))
    timed.run()
    assert (timed.ids(), timed.run().warnings, cli("verify", timed.job)[0]) == (list(range(600)), [], 0)
    write(timed, timed.rows)
    timed.run()
    assert days_by_id(timed) == local_days(timed.rows)


@pytest.mark.slow
def test_days_that_were_trimmed_from_the_input_survive_force(timed):
    timed.run()
    write(timed, timed.rows[np.not_equal(local_days(timed.rows), DAYS[0])])
    result = timed.run(force=True)
    assert (states(result), result.warnings, len(timed.ids())) == (["kept", "published", "published"], [], 600)


def test_a_csv_file_gets_its_conversion_whatever_names_the_day(project):
    project.rows.to_csv(project.folder / "rows.csv")
    with pytest.raises(JobRefused, match="Convert it"):
        project.set(input={"path": "rows.csv", "date_column": "date"}).run()
