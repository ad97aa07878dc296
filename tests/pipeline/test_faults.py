"""Each fault ends with every row exactly once, or with a clear failure and the old table whole."""

import asyncio
import errno
import os
import resource
import signal
import threading
import time

import pyarrow.parquet as pq
import pytest
from distributed import client as dask_client

from shapjobs import RunFailed
from shapjobs.pipeline.compute.worker import Address, run_shard
from shapjobs.pipeline.executors import dask
from shapjobs.pipeline.request import Request
from tests.crashes import kill_at_every_step, killed_while_publishing
from tests.jobs import command, states, use_scripted_model, workers_seen
from tests.pipeline import stages
from tests.pipeline.processes import EVERY_ROW, QUIET, start_run
from tests.servers import Process, alive, free_ports, until

pytestmark = pytest.mark.cluster


def receipts(project):
    return list(project.output.glob("state/staging/*/*/receipts/*.json"))


def test_a_killed_worker(project):
    use_scripted_model(project, "last > 300 and first_time() and os._exit(9)").set(cluster={"workers": 2}).run()
    assert (project.folder / "once").exists()
    assert project.ids() == EVERY_ROW


def test_all_workers_killed(project):
    use_scripted_model(project, "last > 200 and wait_for('go')").set(cluster={"workers": 2})
    with start_run(project) as driver:
        until(lambda: len(workers_seen(project)) == 2 and (project.folder / "waiting").exists())
        for worker in workers_seen(project):
            os.kill(worker, signal.SIGKILL)
        (project.folder / "go").touch()
        assert driver.wait() == 0, driver.log
    assert project.ids() == EVERY_ROW


def test_a_shard_that_kills_its_worker_is_named(project):
    project.run()
    before = project.published()
    with pytest.raises(RunFailed, match=r"starts at row 400 of .*part\.parquet kills its worker"):
        use_scripted_model(project, "last == 499 and os._exit(9)").set(cluster={"workers": 2}).run()
    assert project.published() == before


def test_a_model_that_hangs(project):
    use_scripted_model(project, "wait_for('never')").set(cluster={"workers": 1, "stall_seconds": 5})
    done = command("run", project.job, timeout=120)
    assert done.returncode == 1
    assert "no shard has finished" in done.stderr
    until(lambda: not any(map(alive, workers_seen(project))))


@pytest.mark.parametrize(("victim", "message"), [("scheduler", "scheduler was lost"), ("worker", "no workers")])
def test_a_cluster_that_dies_for_good(project, victim, message):
    project.run()
    before, (port,) = project.published(), free_ports(1)
    use_scripted_model(project, "last > 200 and wait_for('go')")
    project.set(cluster={"address": f"tcp://127.0.0.1:{port}", "wait_seconds": 4})
    with (
        Process(project.folder / "s", "dask", "scheduler", "--port", port, *QUIET) as scheduler,
        Process(project.folder / "w", "dask", "worker", f"127.0.0.1:{port}", "--nthreads", 1, *QUIET) as worker,
    ):
        until(lambda: "Registered to" in worker.log)
        with start_run(project) as driver:
            until((project.folder / "waiting").exists)
            {"scheduler": scheduler, "worker": worker}[victim].kill()
            assert driver.wait() == 1
    assert message in driver.log
    assert "Traceback" not in driver.log
    assert project.published() == before


@pytest.mark.parametrize("breaks", [1, 99])
def test_a_connection_that_breaks_while_the_scheduler_lives(project, breaks, monkeypatch):
    next_finished, connect, left = dask.DaskExecutor._next_finished, dask_client.connect, iter(range(breaks))

    async def as_over_a_network(*arguments, **options):
        await asyncio.sleep(0.5)
        return await connect(*arguments, **options)

    def after_a_break(executor):
        client, finished = executor._client, executor._finished
        if finished.empty() and client.status == "running" and next(left, None) is not None:
            (stream,) = until(lambda: list(client.cluster.scheduler.client_comms.values()))
            client.loop.add_callback(stream.comm.abort)
            until(lambda: not finished.empty())
        if breaks == 1:
            (project.folder / "go").touch()
        return next_finished(executor)

    monkeypatch.setattr(dask_client, "connect", as_over_a_network)
    monkeypatch.setattr(dask.DaskExecutor, "_next_finished", after_a_break)
    use_scripted_model(project, "wait_for('go')").set(cluster={"workers": 1})
    if breaks == 1:
        project.run()
        assert project.ids() == EVERY_ROW
    else:
        with pytest.raises(RunFailed, match=r"failed 4 times.*connection"):
            project.run()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_driver_leaves_no_workers_and_the_next_run_resumes(project, how):
    use_scripted_model(project, "last > 200 and wait_for('go')").set(cluster={"workers": 1})
    with start_run(project) as driver:
        until((project.folder / "waiting").exists)
        driver.popen.send_signal(how)
        assert driver.wait() != 0
        until(lambda: not any(map(alive, workers_seen(project))))
    finished = len(receipts(project))
    (project.folder / "go").touch()
    project.set(cluster={"workers": None}).run()
    assert project.read(table="runs")["shards_resumed"][0].as_py() == finished > 0
    assert project.ids() == EVERY_ROW
    assert not receipts(project)


def test_a_driver_killed_at_every_step_of_publishing(project):
    def by_listing():
        return sorted(pq.read_table(project.output / "explanations")["id"].to_pylist()), True

    steps = kill_at_every_step(
        project.set(cluster={"shard_rows": 30}).run,
        lambda ids: project.rows.loc[ids].to_parquet(project.folder / "rows" / "part.parquet"),
        lambda: sorted(project.read()["id"].to_pylist()),
        by_listing,
    )
    assert steps > 15


def test_a_task_run_twice(project):
    plan = stages.plan_stage(project.set(cluster={"shard_rows": 200}).job, Request())
    (run,) = runs = stages.compute_stage(plan, lambda *_: None)
    run_shard(Address(str(project.output), str(run.staging.folder), run.work.run_id), 1, None, [], lambda: False)
    assert len(list(project.output.glob("state/staging/*/*/explanations/*"))) == 4
    stages.publish_stage(plan, runs)
    assert project.ids() == EVERY_ROW


def test_a_full_disk(project):
    project.run()
    before = project.published()
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))  # noqa: E731
    # Under that limit, Python would leave its own bytecode cut short for every later process.
    done = command("run", project.job, "--force", preexec_fn=limit, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert done.returncode == 1
    assert "File too large" in done.stderr
    assert "Traceback" not in done.stderr
    full = OSError(errno.ENOSPC, "No space left on device")
    with killed_while_publishing(1, full), pytest.raises(RunFailed, match="No space left"):
        project.run(force=True)
    assert project.published() == before
    project.run(force=True)
    assert project.ids() == EVERY_ROW


@pytest.mark.parametrize("name", ["part.parquet", "late.parquet"])
def test_input_rewritten_during_the_run(project, name):
    project.run()
    before = project.published()
    use_scripted_model(project, "last > 200 and wait_for('go')")
    with start_run(project) as driver:
        until((project.folder / "waiting").exists)
        project.rows[::-1].to_parquet(project.folder / "rows" / name)
        (project.folder / "go").touch()
        assert driver.wait() == 1
        assert "changed during the run" in driver.log
    assert project.published() == before


def test_of_two_runs_at_once_one_publishes_and_the_other_agrees_or_fails(project):
    plans = [stages.plan_stage(project.job, Request()) for _ in range(2)]
    plans.append(stages.plan_stage(project.set(input={"keep": ["city"]}).job, Request()))
    computed = [(plan, stages.compute_stage(plan, lambda *_: None)) for plan in plans]
    assert [states(stages.publish_stage(*each)) for each in computed[:2]] == [["published"], ["unchanged"]]
    with pytest.raises(RunFailed, match="another run published"):
        stages.publish_stage(*computed[2])
    assert project.ids() == EVERY_ROW


def test_processes_that_race(daily, cli):
    use_scripted_model(daily).set(cluster={"shard_rows": 20})
    with start_run(daily, "a") as first, start_run(daily, "b") as second:
        assert (first.wait(), second.wait()) == (0, 0), first.log + second.log
    assert daily.ids() == EVERY_ROW
    assert cli("verify", daily.job)[0] == 0


def test_a_reader_never_sees_a_mix(project):
    project.set(cluster={"shard_rows": 50}).run()
    seen, stop = set(), threading.Event()

    def read():
        while not stop.is_set():
            table = project.read(columns=["run_id"])
            seen.add((len(table), *table["run_id"].unique().to_pylist()))

    (reader := threading.Thread(target=read)).start()
    for _ in range(5):
        project.run(force=True)
    assert reader.is_alive()
    stop.set()
    reader.join()
    assert len(seen) > 2
    assert {(each[0], len(each)) for each in seen} == {(600, 2)}


def test_abandoned_staging_is_swept(daily):
    stages.compute_stage(stages.plan_stage(daily.job, Request()), lambda *_: None)
    for path in daily.output.glob("state/staging/date=2024-03-01/**/*"):
        os.utime(path, (time.time() - 8 * 86_400,) * 2)
    daily.run(date="2024-03-03")
    assert [path.parts[-4] for path in receipts(daily)] == ["date=2024-03-02"]


def test_a_staged_part_that_vanishes(project):
    project.run()
    before, plan = project.published(), stages.plan_stage(project.job, Request(force=True))
    runs = stages.compute_stage(plan, lambda *_: None)
    next(project.output.glob("state/staging/*/*/explanations/*")).unlink()
    with pytest.raises(RunFailed, match="removed before it could be published"):
        stages.publish_stage(plan, runs)
    assert (project.published(), project.ids()) == (before, EVERY_ROW)
    assert states(project.run(force=True)) == ["published"]


def test_a_retired_table_goes_even_after_a_crash(project, monkeypatch):
    project.set(reasons={"adverse": "higher", "top": 1}).run()
    del project.settings["reasons"]
    with monkeypatch.context() as patch:
        patch.setattr("shapjobs.output.store.commit.settle", lambda *_, **__: None)
        project.run()
    project.run(force=True)
    assert not (project.output / "reasons").exists()
