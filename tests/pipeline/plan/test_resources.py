"""Workers, their memory, and what they log."""

import json
import logging

import pytest
from distributed import LocalCluster

from shapjobs import JobRefused
from shapjobs.config.operations import ClusterSpec
from shapjobs.pipeline.executors import machine
from shapjobs.pipeline.plan.resources import Demand, allocate
from tests.jobs import use_scripted_model

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.mark.parametrize(
    "cluster",
    [
        {"worker_memory": "200MB"},
        {"class": "distributed.LocalCluster", "workers": 1, "options": {"memory_limit": "200MB"}},
    ],
)
def test_a_job_that_would_not_fit_a_worker_is_refused_with_both_figures(project, cli, cluster):
    needed = json.loads(cli("plan", project.job, "--json")[1])["worker_bytes"]
    for command in ("plan", "run"):
        status, _, said = cli(command, project.set(cluster=cluster).job)
        assert status == 2
        assert f"needs about {needed / 1e6:,.0f} MB for this job, and has 200 MB" in said
    assert not project.output.exists()


def test_the_projection_grows_with_the_background_and_the_segments(project, cli):
    def projected(**sections):
        return json.loads(cli("plan", project.set(**sections).job, "--json")[1])["worker_bytes"]

    assert projected() < projected(fill={"background": "rows"}) < projected(monitor={"segments": ["city"]})


def test_this_machine_gets_the_workers_that_its_quota_and_memory_allow(monkeypatch):
    monkeypatch.setattr("dask.system._try_extract_cgroup_cpu_quota", lambda: (50_000, 100_000))
    assert machine.usable_cores.__wrapped__() == 1
    monkeypatch.setattr(machine, "usable_cores", lambda: 8)
    monkeypatch.setattr(machine, "usable_memory", lambda: 3 * 10**9)
    long, short = [Demand(1000, 10**9)], [Demand(1, 10**8)]
    found = [allocate(ClusterSpec(), demands) for demands in (long, short)]
    assert [(each.workers, each.threads) for each in found] == [(3, False), (8, True)]
    with pytest.raises(JobRefused, match="1,000 MB for this job, and has 750 MB"):
        allocate(ClusterSpec(workers=4), long)


def test_the_serial_executor_stays_in_the_calling_thread(project):
    use_scripted_model(project, "assert threading.current_thread() is threading.main_thread()")
    (project.folder / "model.py").write_text("import threading\n" + (project.folder / "model.py").read_text())
    assert project.set(cluster={"executor": "serial"}).run().rows_explained == 600
    with pytest.raises(JobRefused, match="serial executor has no cluster"):
        project.set(cluster={"workers": 2}).run()


@pytest.mark.slow
def test_records_name_the_job_the_partition_and_the_shard(daily, caplog, cli):
    with caplog.at_level(logging.INFO, "shapjobs"):
        daily.set(cluster={"shard_rows": 100}).run(date="2024-03-02")
    where = [(record.job, record.partition, record.shard) for record in caplog.records]
    assert where == [*(("test", "date=2024-03-02", shard) for shard in (None, 0, 0, 1, 1, None)), ("test", None, None)]
    assert caplog.messages[-2] == "job test, partition date=2024-03-02: published: new input"
    assert "shard 1: finished" not in cli("run", daily.job, "--force")[2]
    assert "shard 1: finished" in cli("run", daily.job, "--force", "--verbose")[2]


@pytest.mark.cluster
def test_a_running_cluster_gets_the_log_and_is_asked_for_its_memory(project):
    with LocalCluster(n_workers=1, memory_limit="4GB", silence_logs=logging.INFO, **LOOPBACK) as cluster:
        project.set(cluster={"address": cluster.scheduler_address}).run()
        with cluster.get_client() as client:
            assert "job test, partition all, shard 0: started" in str(client.get_worker_logs())
        with pytest.MonkeyPatch.context() as patch, pytest.raises(JobRefused, match="has 4,000 MB"):
            patch.setattr("shapjobs.pipeline.plan.resources.IDLE_BYTES", 5 * 10**9)
            project.run(force=True)
