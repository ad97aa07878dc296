"""Daily jobs: what is redone, and with which model."""

import datetime as dt
import json
import os
import shutil
import subprocess
import sys

import duckdb
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import shapjobs
from shapjobs import JobRefused, RunFailed
from shapjobs.pipeline.request import Request
from tests.jobs import states
from tests.pipeline.days import FIRST, SECOND, retrain
from tests.pipeline.stages import run_stages


def part_of(project, date=SECOND):
    return next((project.output / "explanations" / f"date={date}").glob("*.parquet"))


def flip_a_bit(project):
    content = bytearray(part_of(project).read_bytes())
    content[100] ^= 1
    part_of(project).write_bytes(content)


@pytest.mark.slow
def test_days_are_partitions_and_an_unchanged_day_is_left_alone(daily, cli):
    assert states(daily.set(input={"keys": ["date", "id"]}).run(date=SECOND)) == ["published"]
    assert daily.ids() == list(range(200, 400))
    assert states(daily.run()) == ["published", "refreshed", "published"]  # its baseline has arrived
    counts = duckdb.sql(f"select date, count(*) from '{daily.output}/explanations/*/*.parquet' group by 1 order by 1")
    assert counts.fetchall() == [(dt.date(2024, 3, day), 200) for day in (1, 2, 3)]
    assert len(pd.read_parquet(daily.output / "explanations")) == 600
    before = daily.published()
    assert "nothing to do" in cli("run", daily.job, "--date", FIRST)[1]
    assert daily.published() == before
    assert states(daily.run(date=FIRST, force=True)) == ["published", "refreshed", "refreshed"]
    assert daily.ids() == list(range(600))


def test_a_copy_in_another_place_is_unchanged(daily, tmp_path_factory):
    daily.run()
    copy = shutil.copytree(daily.folder, tmp_path_factory.mktemp("else") / "where", copy_function=shutil.copyfile)
    assert states(shapjobs.run(copy / "job.yaml", FIRST, to="2024-03-03")) == ["unchanged"] * 3


def rewrite_with_the_old_time(project):
    path = project.folder / "days" / f"date={SECOND}" / "part.parquet"
    old = path.stat()
    project.deliver(SECOND, project.rows[200:400].assign(noise=lambda rows: -rows["noise"]))
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))


CHANGES = {
    "the input changed": rewrite_with_the_old_time,
    "the model changed": retrain,
    "its background changed": lambda p: p.rows.tail(40).to_parquet(p.folder / "background.parquet"),
    "input section changed": lambda p: p.set(input={"keep": ["city"]}),
    "is lost": lambda p: part_of(p).unlink(),
    "is damaged": flip_a_bit,
    "does not belong": lambda p: shutil.copy(part_of(p), part_of(p).with_name("copy.parquet")),
    "json is damaged": lambda p: (p.output / f"state/manifests/date={SECOND}/000001.json").write_text("{"),
}


@pytest.mark.parametrize("reason", CHANGES)
@pytest.mark.slow
def test_a_named_day_is_mended_and_only_a_backfill_gives_it_todays_job(daily, cli, reason):
    daily.run(date=SECOND)
    CHANGES[reason](daily)
    assert reason in cli("plan", daily.job, "--date", SECOND)[1]
    assert cli("verify", daily.job)[0] == (0 if "changed" in reason else 1)
    if "changed" in reason and reason != "the input changed":
        before = daily.published()
        assert (states(daily.run(date=SECOND)), daily.published()) == (["kept"], before)
        assert states(daily.run(date=SECOND, to=SECOND)) == ["published"]
    else:
        assert states(daily.run(date=SECOND)) == ["published"]
    assert daily.ids() == list(range(200, 400))
    assert cli("verify", daily.job)[0] == 0


@pytest.mark.slow
def test_a_scheduled_run_restates_a_day_with_that_days_model(daily):
    daily.set(schedule={"timezone": "America/New_York", "lookback_days": 3}).run(date=FIRST, to=SECOND)
    old, before = daily.read(date=FIRST)["model_id"][0], daily.values(date=FIRST)
    retrain(daily)
    daily.rows.tail(9).to_parquet(daily.folder / "background.parquet")
    daily.deliver(FIRST, daily.rows[:150])
    daily.deliver("2024-03-05", daily.rows[:5])
    result = run_stages(daily.job, Request(scheduled_at=dt.datetime(2024, 3, 5, 3, tzinfo=dt.UTC)))
    assert [(day.date.day, day.state) for day in result.days] == [
        *[(1, "published"), (2, "refreshed"), (3, "published"), (4, "no input")]
    ]
    assert_array_equal(daily.values(date=FIRST), before[:150])
    assert [daily.read(date=f"2024-03-0{day}")["model_id"][0] == old for day in (1, 2, 3)] == [True, True, False]
    assert not (daily.output / "explanations" / "date=2024-03-04").exists()


def test_input_that_has_not_arrived_is_never_published(daily, cli):
    daily.deliver("2024-03-05", daily.rows[:0])
    daily.deliver("2024-03-06", daily.rows)
    (daily.folder / "days/date=2024-03-06/_temporary").mkdir()
    (daily.folder / "days/date=2024-03-06/_temporary/part").touch()
    status, out, _ = cli("backfill", daily.job, "--from", "2024-03-03", "--to", "2024-03-06", "--json")
    assert (status, [day["state"] for day in json.loads(out)["days"]]) == (0, ["published", *["no input"] * 3])
    with pytest.raises(RunFailed, match="no input has arrived for 2024-03-04"):
        daily.run(date="2024-03-04")
    (daily.folder / f"days/date={FIRST}/_SUCCESS").touch()
    assert states(daily.set(input={"ready_marker": "_SUCCESS"}).run()) == ["published", "no input", "refreshed"]


def test_one_bad_day_does_not_hold_back_the_others(daily):
    (daily.folder / "days/date=2024-03-03/part.parquet").write_bytes(b"PAR1")
    daily.deliver(FIRST, daily.rows[:200].assign(city="Atlantis"))
    with pytest.raises(RunFailed, match=r"(?s)2 day\(s\) failed and 1 were.*03-03: .*truncated.*03-01: .*Atlantis"):
        daily.run()
    assert daily.ids() == list(range(200, 400))


def test_status_says_what_each_day_needs(daily, cli):
    daily.run(date=FIRST, to=SECOND)
    daily.deliver(SECOND, daily.rows[:9])
    daily.deliver("2024-03-05", daily.rows[:9])
    days = json.loads(cli("status", daily.job, "--json")[1])["days"]
    assert [day["state"] for day in days] == ["unchanged", "stale", "missing", "no input", "missing"]
    assert "2024-03-02  stale: the input changed (200 rows)" in cli("status", daily.job)[1]


@pytest.mark.parametrize("folder", ["date=20240309", "date=2024-03-09 00%3A00%3A00", "shop=7/date=2024-3-9"])
def test_days_as_writers_name_them(daily, folder):
    (daily.folder / "other" / folder).mkdir(parents=True)
    daily.rows.to_parquet(daily.folder / "other" / folder / "a.parquet")
    daily.set(input={"path": "other"}).run(date="2024-03-09")
    assert daily.ids(date="2024-03-09") == list(range(600))


@pytest.mark.slow
def test_what_is_refused(daily):
    daily.run()
    with pytest.raises(JobRefused, match="not a date range"):
        daily.run(date=SECOND, to=FIRST)
    daily.deliver("__HIVE_DEFAULT_PARTITION__", daily.rows)
    with pytest.raises(RunFailed, match="'date' is null, which is not a date"):
        daily.run()
    manifest = daily.output / f"state/manifests/date={FIRST}/000001.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    for attempt in (daily.read, lambda: daily.run(date=FIRST, force=True)):
        with pytest.raises(JobRefused, match=r"format_version 99.*Upgrade"):
            attempt()
    with pytest.raises(JobRefused, match=r"written with input\.date_column: date"):
        daily.set(input={"date_column": None, "retention_days": None}).run()


def test_a_day_is_gathered_from_any_depth(daily):
    for folder in ("late/date=2024-03-01", "_temporary/0/date=2024-03-02"):
        (daily.folder / "days" / folder).mkdir(parents=True)
        daily.rows[550:].to_parquet(daily.folder / "days" / folder / "a.parquet")
    assert states(daily.run(date=FIRST, to=SECOND)) == ["published", "no input"]
    assert daily.ids() == [*range(200), *range(550, 600)]
    assert len(daily.read(columns=["date"])) == 250


@pytest.mark.slow
def test_a_day_that_cannot_be_repaired_fails_alone(daily, cli):
    daily.run(date=FIRST, to=SECOND)
    (daily.output / f"state/manifests/date={FIRST}/000001.json").write_text("{")
    with pytest.raises(RunFailed, match=r"(?s)1 were published.*json is damaged"):
        daily.run()
    assert json.loads(cli("status", daily.job, "--json")[1])["days"][0]["state"] == "failed"
    part_of(daily).unlink()
    for date in (FIRST, SECOND):
        shutil.rmtree(daily.folder / f"days/date={date}")
    with pytest.raises(RunFailed, match=r"is lost"):
        daily.set(input={"retention_days": 30}).run(date=SECOND)


@pytest.mark.slow
def test_status_tells_of_a_failed_run_until_the_day_is_mended(daily, cli):
    daily.deliver(SECOND, daily.rows.assign(city="Atlantis"))
    assert cli("run", daily.job)[0] == 1
    assert "the last run failed: 600 of 600 rows" in cli("status", daily.job)[1]
    daily.deliver(SECOND, daily.rows)
    daily.run()
    daily.deliver(SECOND, daily.rows[:5])
    assert "failed" not in cli("status", daily.job)[1]


def test_plan_warns_of_a_growing_background_and_of_filters_that_pass_nothing(daily, cli):
    text = cli("plan", daily.set(fill={"background": "days"}, input={"filters": ["city", "=", "oslo"]}).job)[1]
    assert "the background grows" in text
    assert "none of the first rows" in text


def test_a_scheduled_run_lags_behind_its_day(daily):
    daily.set(schedule={"lag_days": 2, "lookback_days": 0})
    result = run_stages(daily.job, Request(scheduled_at=dt.datetime(2024, 3, 4, tzinfo=dt.UTC)))
    assert [(str(day.date), day.state) for day in result.days] == [(SECOND, "published")]


@pytest.mark.slow
def test_verify_names_a_stray_folder_in_a_table(daily, cli):
    daily.run()
    (stray := daily.output / "explanations/old copy").mkdir()
    (stray / "part.parquet").touch()
    status, _, said = cli("verify", daily.job)
    assert status == 1
    assert f"{stray} does not belong there" in said


@pytest.mark.slow
def test_a_night_with_nothing_to_do_loads_neither_numba_nor_dask(daily):
    daily.run()
    script = "import sys, shapjobs; shapjobs.run(sys.argv[1]); print({'numba', 'distributed'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", script, daily.job], capture_output=True, text=True, check=True)
    assert done.stdout == "set()\n"
