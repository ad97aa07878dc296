"""A published day is a record: its model, its history, what leaves its input, and whose it is."""

import datetime as dt
import json
import shutil

import pandas as pd
import pytest

import shapjobs
from shapjobs import JobRefused, RunFailed
from tests.jobs import states
from tests.pipeline.days import FIRST, retrain
from tests.pipeline.record import Ledger, date_of, now


@pytest.fixture
def ledger(tmp_path):
    """The days 1, 2 and 4, with one row each."""
    ledger = Ledger(tmp_path)
    for day in (1, 2, 4):
        ledger.deliver(day, {day: 1})
    ledger.run()
    return ledger


@pytest.mark.slow
def test_a_list_of_models_says_which_scored_each_day(ledger):
    ledger.settings["model"] = [ledger.model(1), ledger.model(2, "second.py") | {"from": date_of(4)}]
    assert states(ledger.run()) == ["unchanged", "unchanged", "no input", "kept"]
    ledger.run(1, 4)
    for day in (3, 5):
        ledger.deliver(day, {day: 1})
    ledger.run()
    assert ledger.read() == [(1, 1, 1), (2, 2, 1), (3, 3, 1), (4, 4, 2), (5, 5, 2)]
    assert [ledger.command(name)[0] for name in ("plan", "status", "verify", "report")] == [0] * 4


@pytest.mark.parametrize(
    "dates", [(None, None), (None, "2024-03-04", "2024-03-04"), (None, "2024-03-04", "2024-03-02"), (None, "soon"), ()]
)
def test_a_list_of_models_that_leaves_a_doubt_is_refused(ledger, dates):
    ledger.settings["model"] = [ledger.model(1) | ({"from": date} if date else {}) for date in dates]
    with pytest.raises(JobRefused, match="model"):
        ledger.run()


def test_a_late_day_needs_only_the_columns_of_its_neighbours_model(ledger):
    (ledger.folder / "model.py").write_text("def predict(rows):\n    return rows['new']\n")
    ledger.settings["model"]["features"] = ["x", "new"]
    ledger.deliver(3, {3: 7})
    (ledger.folder / "days/date=2024-03-05").mkdir()
    pd.DataFrame({"id": [5], "x": [1.0], "new": [9.0]}).to_parquet(ledger.folder / "days/date=2024-03-05/a.parquet")
    ledger.run()
    assert (ledger.read(3), ledger.read(5)) == ([(3, 3, 7)], [(5, 5, 9)])


@pytest.mark.slow
def test_a_day_keeps_its_reasons_until_they_are_backfilled(daily):
    daily.set(reasons={"adverse": "higher", "top": 1}).run()
    before, reasons = daily.read(), daily.read(table="reasons")
    retrain(daily)
    assert states(daily.set(reasons={"adverse": "lower"}).run(date=FIRST)) == ["kept"]
    assert daily.read(table="reasons") == reasons
    shutil.rmtree(daily.folder / "days")
    assert states(daily.run(date=FIRST, to=FIRST, only="reasons")) == ["refreshed"]
    assert daily.read() == before
    assert max(daily.read(date=FIRST, table="reasons")["value"].to_pylist()) < 0


@pytest.mark.slow
def test_late_rows_obey_todays_exclusions(daily):
    daily.set(reasons={"adverse": "higher", "top": 2}).run()
    assert "income" in daily.read(date=FIRST, table="reasons")["code"].to_pylist()
    retrain(daily)
    daily.deliver(FIRST, daily.rows[:201])
    daily.set(reasons={"exclude": ["income"]}).run()
    assert "income" not in daily.read(date=FIRST, table="reasons")["code"].to_pylist()
    assert len(daily.read()["model_id"].unique()) == 1


@pytest.mark.slow
def test_history_is_moved_out_of_the_tables_and_shown(ledger):
    (file,) = (ledger.folder / "out/explanations/date=2024-03-02").glob("*.parquet")
    inode, then = file.stat().st_ino, now()
    ledger.model(5)
    ledger.run(2, 2)
    (kept,) = (ledger.folder / "out/state/history").glob(f"*/explanations/{file.name}")
    assert not file.exists()
    assert kept.stat().st_ino == inode
    assert kept.stat().st_nlink == 1
    shown = (ledger.command("show", 2, "--json", *flags)[1] for flags in (["--as-of", then.isoformat()], []))
    assert [json.loads(each)["rows"][0]["prediction"] for each in shown] == [1, 5]
    (replaced,) = (each for each in json.loads(ledger.command("status", "--json")[1])["replaced"] if each["rows"])
    size = sum(path.stat().st_size for path in kept.parents[1].rglob("*.parquet"))
    assert replaced["date"] == "2024-03-02"
    assert "the model changed" in replaced["why"]
    assert replaced["bytes"] == size
    with pytest.raises(JobRefused, match="no explanations were published as of"):
        ledger.read(as_of=then - dt.timedelta(1))
    kept.unlink()
    assert f"{kept} is lost" in ledger.command("verify")[1]


def test_a_time_that_is_no_longer_kept_is_refused_and_never_answered_with_newer_rows(ledger):
    then = now()
    ledger.deliver(2, {2: 3})
    ledger.settings["output"]["keep_replaced_days"] = 1
    ledger.run()
    assert ledger.read(2, as_of=then) == [(2, 2, 1)]
    ledger.settings["output"]["keep_replaced_days"] = 0
    ledger.run()
    with pytest.raises(JobRefused, match="no longer kept"):
        ledger.read(as_of=then)
    assert ledger.read(1, as_of=then) == [(1, 1, 1)]


def export(ledger, hours, moved=None):
    """One file, with a row for each of these hours since the first day began."""
    times = [pd.Timestamp("2024-03-01") + pd.Timedelta(hours=(moved or {}).get(hour, hour)) for hour in hours]
    pd.DataFrame({"id": list(hours), "x": 1.0, "at": times}).to_parquet(ledger.folder / "export.parquet")
    ledger.settings["input"] |= {"path": "export.parquet", "date_from": "at"}
    return ledger


def days_back_to(day):
    return (now().date() - date_of(day)).days + 1


def keys(ledger):
    return sorted(key for _, key, _ in ledger.read())


@pytest.mark.slow
def test_a_rolling_export_cuts_no_day_short(tmp_path):
    ledger = Ledger(tmp_path)
    for end in (69, 93, 117, 141):
        ledger.settings["input"]["retention_days"] = days_back_to(end // 24 - 1)
        export(ledger, range(max(end - 72, 0), end)).run()
        assert keys(ledger) == list(range(end))
    ledger.run(force=True)
    assert keys(ledger) == list(range(141))
    ledger.run(3, force=True)
    assert keys(ledger) == [*range(48), *range(69, 141)]


def test_without_the_key_days_with_fewer_rows_fail_untouched_and_the_rest_go_on(tmp_path):
    export(ledger := Ledger(tmp_path), range(96)).run()
    assert all("input.retention_days" in ledger.command(name)[1] for name in ("plan", "status"))
    with pytest.raises(RunFailed, match=r"2024-03-02 and 1 more: .*input\.retention_days") as failure:
        export(ledger, [hour for hour in range(30, 120) if hour != 60]).run()
    assert states(failure.value.result) == ["kept", "failed", "failed", "unchanged", "published"]
    assert keys(ledger) == list(range(120))
    ledger.settings["input"]["retention_days"] = days_back_to(3)
    assert "retention_days" not in ledger.command("plan")[1]
    assert states(ledger.run())[:3] == ["kept", "kept", "published"]
    assert keys(ledger) == [hour for hour in range(120) if hour != 60]


def test_a_day_that_has_swapped_a_row_with_the_named_one_is_redone_too(ledger):
    ledger.deliver(1, {4: 1})
    ledger.deliver(2, {2: 9})
    ledger.deliver(4, {1: 1})
    ledger.run(4)
    assert ledger.read() == [(1, 4, 1), (2, 2, 1), (4, 1, 1)]


def test_a_row_that_has_left_its_day_through_a_filter_is_not_published_twice(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.settings["input"]["filters"] = [["live", "=", 1]]
    ledger.deliver_columns(1, id=[1, 2], x=1.0, live=1)
    ledger.run()
    ledger.deliver_columns(1, id=[1, 2], x=1.0, live=[1, 0])
    ledger.deliver_columns(2, id=[2], x=1.0, live=1)
    ledger.run(2)
    assert ledger.read() == [(1, 1, 1), (2, 2, 1)]


def test_a_late_day_that_arrives_without_rows_takes_its_neighbours_model_too(ledger):
    ledger.model(2)
    (folder := ledger.folder / "days/date=2024-03-03").mkdir()
    (folder / "_SUCCESS").touch()
    ledger.run()
    ledger.deliver(3, {3: 1})
    ledger.run()
    assert ledger.read(3) == [(3, 3, 1)]


def test_an_input_without_any_rows_changes_nothing(tmp_path):
    export(ledger := Ledger(tmp_path), range(48)).settings["input"]["retention_days"] = "forever"
    ledger.run()
    pd.read_parquet(tmp_path / "export.parquet")[:0].to_parquet(tmp_path / "export.parquet")
    assert states(ledger.run(force=True)) + states(ledger.run(1, force=True)) == ["kept"] * 3
    assert keys(ledger) == list(range(48))


def test_a_day_in_the_future_pins_no_model(ledger):
    ledger.deliver(20_000, {99: 1})
    ledger.run()
    ledger.model(2)
    ledger.deliver(5, {5: 1})
    ledger.run()
    assert ledger.read()[-2:] == [(5, 5, 2), (20_000, 99, 1)]
    ledger.deliver(20_000, {99: 3})
    ledger.run()
    assert ledger.read()[-1] == (20_000, 99, 6)


def test_an_emptied_day_whose_summary_was_lost_stops_nothing(ledger):
    ledger.settings["input"]["retention_days"] = "forever"
    shutil.rmtree(ledger.folder / "out/summary/date=2024-03-02")
    ledger.deliver(2, {})
    for day in (5, 6):
        ledger.deliver(day, {day: 1, day + 10: 2})
        ledger.run()
    assert keys(ledger) == [1, 4, 5, 6, 15, 16]
    commands = [["verify"], ["report"], ["diff", "--a", "2024-03-01..2024-03-04", "--b", "2024-03-06"]]
    assert [ledger.command(*each)[0] for each in commands] == [0] * 3


def test_a_manifest_does_not_repeat_the_earlier_ones(ledger):
    times = []
    for x in range(2, 8):
        ledger.deliver(4, {4: x})
        ledger.run(4)
        times.append(now())
    sizes = [path.stat().st_size for path in sorted((ledger.folder / "out/state/manifests/date=2024-03-04").iterdir())]
    assert sizes[-1] < 1.02 * sizes[2]
    assert [ledger.read(4, as_of=time) for time in times] == [[(4, 4, x)] for x in range(2, 8)]


def test_keys_that_come_every_day_have_not_moved(tmp_path):
    ledger = Ledger(tmp_path)
    for day in (1, 2):
        ledger.deliver(day, {7: day})
    ledger.run()
    shutil.rmtree(ledger.folder / "days")
    ledger.deliver(3, {7: 3})
    ledger.run()
    assert ledger.read() == [(day, 7, day) for day in (1, 2, 3)]


def test_a_copy_of_the_job_file_is_another_job_whatever_it_says(ledger):
    ledger.settings["name"] = "job"
    copy = shutil.copy(ledger.job, ledger.folder / "copy.yaml")
    with pytest.raises(JobRefused, match=r"belongs to the job 'job' in .*job\.yaml"):
        shapjobs.run(copy)


@pytest.mark.slow
def test_a_second_job_is_refused_until_it_is_told_to_take_over(ledger):
    other = ledger.folder / "other.yaml"
    ledger.model(9, "other.py")
    other.write_text(ledger.job.read_text().replace("model.py", "other.py"))
    with pytest.raises(JobRefused, match=r"belongs to the job 'job'.*delete .*owner\.json"):
        shapjobs.run(other, force=True)
    (ledger.folder / "out/state/owner.json").unlink()
    shapjobs.run(other, force=True)
    assert ledger.read(1) == [(1, 1, 9)]
    assert (ledger.command("run")[0], ledger.forget(1)[0], keys(ledger)) == (2, 2, [1, 2, 4])


@pytest.mark.slow
def test_a_job_whose_file_is_renamed_or_moved_is_the_same_job(ledger, tmp_path_factory):
    ledger.settings["name"] = "job"
    ledger.settings["output"] |= {"path": "out", "mirror": {"path": "mirror"}}
    ledger.run()
    renamed = ledger.job.rename(ledger.folder / "renamed.yaml")
    assert not shapjobs.run(renamed).published
    moved = shutil.move(ledger.folder, tmp_path_factory.mktemp("else") / "where")
    assert not shapjobs.run(moved / "renamed.yaml").published
