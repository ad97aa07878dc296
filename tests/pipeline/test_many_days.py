"""Days are published while the workers go on, and the driver holds few of them."""

import gc
import json
import time
from types import SimpleNamespace

import pandas as pd
import pytest

from shapjobs import RunFailed
from shapjobs.monitoring.summary.totals import Summary
from shapjobs.output.store.staging import Staging
from shapjobs.pipeline.compute import worker
from shapjobs.pipeline.publish.publisher import Publisher
from shapjobs.pipeline.request import Request
from tests.jobs import states, use_scripted_model
from tests.pipeline import stages


def test_a_day_is_published_and_let_go_before_the_next_is_explained(daily):
    def count_sums():
        gc.collect()
        return sum(type(each) is Summary for each in gc.get_objects())

    def look(done, total):
        seen.append((done, len(list(daily.output.glob("runs/*/_SUCCESS"))), count_sums()))

    seen = []
    stages.run_stages(daily.set(cluster={"shard_rows": 200}).job, Request(), progress=look)
    assert [(done, published) for done, published, _ in seen] == [(0, 0), (200, 0), (400, 1), (600, 2)]
    assert seen[3][2] == seen[1][2]


def test_days_that_end_in_any_order_get_the_same_drift(daily):
    def drift():
        return daily.read(table="drift").sort_by("date")

    daily.run()
    in_order, plan = drift(), stages.plan_stage(daily.job, Request(force=True))
    result = stages.publish_stage(plan, stages.compute_stage(plan, lambda *_: None)[::-1])
    assert states(result) == ["published"] * 3
    assert drift().equals(in_order)
    assert sorted(path.name for path in daily.output.glob("state/manifests/*/*.json"))[-1] == "000002.json"


def test_a_day_whose_commit_fails_is_no_ones_baseline(daily, monkeypatch):
    from shapjobs.pipeline.publish import steps

    def commit(store, manifest, *arguments, original=steps.commit, **options):
        if manifest.partition.date.day == 2:
            raise OSError(5, "Input/output error")
        return original(store, manifest, *arguments, **options)

    monkeypatch.setattr(steps, "commit", commit)
    with pytest.raises(RunFailed, match=r"1 day\(s\) failed and 2 were published"):
        daily.run()
    assert set(daily.read(table="drift", date="2024-03-03")["baseline_days"].to_pylist()) == {1}


def test_a_day_that_cannot_begin_holds_back_no_other(daily, monkeypatch):
    def begin(staging, work, original=Staging.begin):
        if work.partition.date.day == 1:
            raise OSError(5, "Input/output error")
        return original(staging, work)

    monkeypatch.setattr(Staging, "begin", begin)
    with pytest.raises(RunFailed, match=r"1 day\(s\) failed and 2 were published"):
        daily.run()


def test_a_day_that_a_rival_has_published_meanwhile_is_not_explained_again(daily):
    plan = stages.plan_stage(daily.job, Request())
    daily.run()
    days = stages.compute_stage(plan, lambda *_: None)
    assert [day.counts.read for day in days] == [0, 0, 0]
    assert states(stages.publish_stage(plan, days)) == ["unchanged"] * 3


@pytest.mark.cluster
def test_the_drivers_own_time_is_no_stall(daily, monkeypatch):
    def take_for_hours(publisher, days, take=Publisher.take):
        hours.extend([2] * len(days))
        take(publisher, days)

    hours = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 3600 * sum(hours), sleep=time.sleep)
    monkeypatch.setattr(Publisher, "take", take_for_hours)
    monkeypatch.setattr("shapjobs.pipeline.executors.dask.time", clock)
    use_scripted_model(daily, "last == 399 and first_time() and time.sleep(2.5)")
    daily.set(cluster={"executor": "dask", "shard_rows": 200}).run()
    assert daily.ids() == list(range(600))


@pytest.mark.parametrize("is_resumed", [False, True])
def test_sums_that_the_workers_merge_equal_those_of_one_shard(project, is_resumed):
    def sums():
        return [project.read(table=name).drop_columns("run_id").to_pandas() for name in ("summary", "scores")]

    project.set(monitor={"segments": ["city"]}, cluster={"shard_rows": 600}).run()
    expected = sums()
    project.set(cluster={"shard_rows": 9}, output={"path": "again"})
    if is_resumed:
        stages.compute_stage(stages.plan_stage(project.job, Request()), lambda *_: None)
    project.run()
    (run,) = project.read(table="runs").to_pylist()
    assert run["shards"] > 2 * worker.MERGED_AT_ONCE
    assert run["shards_resumed"] == (run["shards"] if is_resumed else 0)
    for found, wanted in zip(sums(), expected, strict=True):
        pd.testing.assert_frame_equal(found, wanted, rtol=1e-9)


def test_the_log_gives_each_stages_time_and_plan_its_projection(daily, cli):
    planned = json.loads(cli("plan", daily.job, "--json")[1])
    assert (planned["workers"], planned["requests"], planned["copied_bytes"]) == (1, 0, 0)
    assert planned["publishing_seconds"] > 0
    assert planned["input_bytes"] == sum(path.stat().st_size for path in daily.folder.glob("days/*/*"))
    said = cli("run", daily.job)[2]
    assert all(words in said for words in ("planning ", "explaining ", "publishing the rest ", "0 retried"))
