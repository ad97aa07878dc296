"""A passing fault is tried again, a bad row is not, and no alert is lost to either."""

import os
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import shapjobs
from shapjobs import JobRefused, RunFailed
from shapjobs.api.run import prefect_configured
from shapjobs.output.store.records import Manifest
from shapjobs.pipeline.request import Request
from shapjobs.sources.formats.parquet_rows import BATCH_BYTES
from shapjobs.storage.locate import locate
from tests.crashes import Killed, killed_while_publishing
from tests.jobs import states, use_scripted_model
from tests.pipeline import stages

EVERY_ROW = list(range(600))
DOWN = "(folder / 'down').exists()"


def computed(project, **request):
    plan = stages.plan_stage(project.job, Request(**request))
    return plan, stages.compute_stage(plan, lambda *_: None)


@pytest.mark.parametrize(
    "outage",
    [
        f"if {DOWN} and last > 300: raise ConnectionError('the store is down')",
        f"if {DOWN} and last > 300: raise KeyError('no answer') from TimeoutError()",
        f"if {DOWN}: raise RuntimeError('the store is down')",
        f"if {DOWN}: return rows['id'] * float('nan')",
    ],
)
def test_an_outage_sets_no_row_aside(project, outage):
    use_scripted_model(project, outage).set(input={"bad_rows": {"max_fraction": 1}})
    (project.folder / "down").touch()
    with pytest.raises(RunFailed, match="Run again once it") as failure:
        project.run()
    assert failure.value.is_transient
    (project.folder / "down").unlink()
    assert project.run().rows_rejected == 0
    assert project.ids() == EVERY_ROW


@pytest.mark.parametrize("error", ["ConnectionError", "ValueError"])
def test_a_fault_that_passes_at_once_does_not_fail_the_night(project, error):
    use_scripted_model(project, f"if last == 399 and first_time(): raise {error}").run()
    assert project.ids() == EVERY_ROW


def test_rows_that_failed_a_day_are_asked_again(project, cli):
    use_scripted_model(project, f"if {DOWN} and last > 590: raise RuntimeError('no')")
    (project.folder / "down").touch()
    with pytest.raises(RunFailed, match="cannot be explained") as failure:
        project.run()
    assert not failure.value.is_transient
    assert "the last run failed" in cli("status", project.job)[1]
    (project.folder / "down").unlink()
    project.run()
    assert project.ids() == EVERY_ROW


def test_an_outage_while_planning_is_no_refusal_of_the_job(project):
    use_scripted_model(project, "pass")
    (project.folder / "model.py").write_text("def predict(rows):\n    raise ConnectionRefusedError\n")
    with pytest.raises(RunFailed, match="ConnectionRefusedError") as failure:
        project.run()
    assert failure.value.is_transient


def test_force_takes_over_no_shard(project):
    computed(project.set(cluster={"shard_rows": 100}))
    project.run(force=True)
    assert project.read(table="runs")["shards_resumed"].to_pylist() == [0]


@pytest.mark.parametrize("mended", ["input", "job"])
def test_status_forgets_a_failure_once_its_cause_has_changed(daily, cli, mended):
    daily.deliver("2024-03-02", daily.rows.astype({"city": object}).replace("Oslo", "Atlantis"))
    assert cli("run", daily.job)[0] == 1
    assert "Atlantis" in cli("status", daily.job)[1]
    if mended == "input":
        daily.deliver("2024-03-02", daily.rows)
    else:
        daily.set(input={"bad_rows": {"max_fraction": 0.5}})
    assert "failed" not in cli("status", daily.job)[1]


def damage_a_staged_part(project):
    part = next(project.output.glob("state/staging/*/*/explanations/*"))
    part.write_bytes(bytes(part.stat().st_size))


@pytest.mark.parametrize("when", ["before a resumed run", "before the commit", "after the commit"])
def test_a_damaged_part_of_the_right_size_is_never_published(project, cli, monkeypatch, when):
    plan, runs = computed(project.set(cluster={"shard_rows": 100}))
    if when == "after the commit":
        with monkeypatch.context() as patch:
            patch.setattr("shapjobs.output.store.commit.settle", lambda *_, **__: None)
            stages.publish_stage(plan, runs)
    damage_a_staged_part(project)
    if when == "before the commit":
        with pytest.raises(RunFailed, match="damaged before it could be published"):
            stages.publish_stage(plan, runs)
    project.run()
    assert (cli("verify", project.job)[0], project.ids()) == (0, EVERY_ROW)


@pytest.mark.slow
def test_the_loser_of_a_race_names_the_winner(daily):
    daily.run()
    plan = stages.plan_stage(daily.job, Request(force=True))

    def overtake(done, total):
        if not done:
            daily.run(date="2024-03-01", force=True)

    with pytest.raises(RunFailed, match="another run published") as failure:
        stages.publish_stage(plan, stages.compute_stage(plan, overtake))
    assert failure.value.is_transient
    assert "shares" not in str(failure.value)


@pytest.fixture
def drifting(daily):
    """Two days are published, and the third will alert."""
    daily.deliver("2024-03-03", daily.rows[400:].assign(income=float("nan")))
    daily.run(date="2024-03-01", to="2024-03-02")
    return daily


@pytest.mark.parametrize("fault", [Killed, OSError(5, "Input/output error")])
@pytest.mark.parametrize("step", [6, 10, 14, 25])
def test_an_alert_outlives_a_fault_while_publishing(drifting, step, fault):
    with killed_while_publishing(step, fault), pytest.raises((Killed, RunFailed)):
        drifting.run()
    assert [str(day.date) for day in drifting.run().drifted] == ["2024-03-03"]
    assert not drifting.run().drifted


def test_an_alert_is_told_beside_a_day_that_keeps_failing(drifting, cli):
    drifting.deliver("2024-03-04", drifting.rows.drop(columns="debt"))
    for _ in range(2):
        status, _, said = cli("run", drifting.job)
        assert status in (1, 2)
        assert "income: the input went null" in said
    assert cli("run", drifting.job, "--date", "2024-03-01", "--fail-on-drift")[0] == 3
    assert cli("run", drifting.job, "--date", "2024-03-01", "--fail-on-drift")[0] == 0


def test_a_day_from_a_later_release_is_not_called_damaged_and_stops_no_other(daily):
    daily.run(date="2024-03-01")
    path = daily.output / "state/manifests/date=2024-03-01/000001.json"
    record = Manifest.load(locate(path))
    record.recipe.settings["input"]["novelty"] = 1
    path.write_bytes(record.to_bytes())
    assert states(daily.run(date="2024-03-02")) == ["published"]
    assert daily.ids() == list(range(400))
    with pytest.raises(JobRefused, match=r"later shapjobs.*novelty"):
        daily.run(force=True)


def test_a_fault_while_publishing_does_not_hide_a_days_own(daily, monkeypatch):
    daily.deliver("2024-03-02", daily.rows.assign(city="Atlantis"))
    monkeypatch.setattr(
        "shapjobs.pipeline.publish.publisher.expire", Mock(side_effect=OSError(5, "Input/output error"))
    )
    with pytest.raises(RunFailed, match=r"(?s)Atlantis.*the storage failed") as failure:
        daily.run()
    assert failure.value.is_transient


@pytest.mark.parametrize("kind", ["distinct", "repeated", "category", "list"])
@pytest.mark.slow
def test_batches_of_wide_text_are_cut_by_bytes(project, kind):
    texts = [f"{row if kind == 'distinct' else row % 2:09}" + "x" * 50_000 for row in range(600)]
    column = {"category": pa.array(texts).dictionary_encode(), "list": [[text] for text in texts]}.get(kind, texts)
    table = pa.Table.from_pandas(project.rows).append_column("note", pa.array(column))
    pq.write_table(table, project.folder / "rows/part.parquet")
    project.set(input={"keep": ["note"]}, cluster={"shard_rows": 600}).run()
    written = pq.read_metadata(next(project.output.glob("explanations/*.parquet")))
    assert max(written.row_group(i).num_rows for i in range(written.num_row_groups)) <= BATCH_BYTES / 50_000 + 1
    assert project.read()["note"].to_pylist() == table["note"].to_pylist()


def test_a_file_too_wide_to_open_at_once_gives_the_same_values(project, monkeypatch):
    project.rows.to_parquet(project.folder / "rows/part.parquet", row_group_size=170)
    project.set(cluster={"shard_rows": 400}).run()
    expected = project.values()
    monkeypatch.setattr("shapjobs.sources.formats.parquet_rows.OPEN_BYTES", 2000)
    project.run(force=True)
    assert_array_equal(project.values(), expected)


def test_rows_that_pass_a_filter_are_found_for_the_price(project, cli, monkeypatch):
    monkeypatch.setattr("shapjobs.pipeline.plan.pilot.PILOT_ROWS", 50)
    use_scripted_model(project, "pass").set(input={"filters": [["id", ">=", 500]]})
    (day,) = stages.plan_stage(project.job, Request()).todo
    assert day.pilot.rows > 0
    assert "none of the first rows" not in cli("plan", project.job)[1]
    assert "none of the first rows" in cli("plan", project.set(input={"filters": [["id", "<", 0]]}).job)[1]


@pytest.mark.parametrize(
    ("text", "configured"),
    [
        ("PREFECT_API_URL=http://127.0.0.1:9/api", True),
        ('\ufeffexport PREFECT_API_URL="http://127.0.0.1:9/api"\r\n', True),
        ("# PREFECT_API_URL=http://127.0.0.1:9/api", False),
    ],
)
def test_prefects_address_in_a_dotenv_file(tmp_path, monkeypatch, text, configured):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(text)
    assert prefect_configured() == configured
    assert "PREFECT_API_URL" not in os.environ
    monkeypatch.setenv("PREFECT_API_URL", "")
    assert not shapjobs.api.run.prefect_configured()


def test_a_lost_shard_is_never_published(project):
    plan, (day,) = computed(project.set(cluster={"shard_rows": 200}))
    del day.receipts[0]
    with pytest.raises(RunFailed, match="do not add up"):
        stages.publish_stage(plan, [day])


def test_bad_rows_are_a_share_of_those_that_pass_the_filters(project):
    project.rows.loc[599, "income"] = float("inf")
    project.rows.to_parquet(project.folder / "rows/part.parquet")
    with pytest.raises(RunFailed, match="max_fraction"):
        project.set(input={"filters": [["id", ">=", 590]], "bad_rows": {"max_fraction": 0.05}}).run()


@pytest.mark.slow
def test_acknowledging_an_alert_leaves_a_later_one_waiting(drifting):
    def a_later_run_dies_before_it_reports(result):
        with pytest.raises(KeyboardInterrupt):
            stages.run_stages(drifting.job, Request(force=True), report=Mock(side_effect=KeyboardInterrupt))

    stages.run_stages(drifting.job, Request(force=True), report=a_later_run_dies_before_it_reports)
    assert drifting.run().drifted
    assert not drifting.run().drifted
