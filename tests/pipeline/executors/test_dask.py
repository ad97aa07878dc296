"""Shards fit the cluster that is there, and a straggler gets a second attempt."""

import json
import logging
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from shapjobs.pipeline.executors import stragglers
from shapjobs.pipeline.plan import pilot
from tests.jobs import use_scripted_model
from tests.pipeline.processes import EVERY_ROW, QUIET
from tests.servers import Process, free_ports, until

pytestmark = pytest.mark.cluster

CRON_JOB = Path(__file__).parents[3] / "configs/kubernetes/cronjob.yaml"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Of a cluster with two workers, of one and of two threads."""
    folder, (port,) = tmp_path_factory.mktemp("cluster"), free_ports(1)
    with ExitStack() as stack:
        stack.enter_context(Process(folder / "scheduler", "dask", "scheduler", "--port", port, *QUIET))
        line = "dask", "worker", f"127.0.0.1:{port}", "--no-nanny", *QUIET
        workers = [stack.enter_context(Process(folder / str(n), *line, "--nthreads", n)) for n in (1, 2)]
        until(lambda: all("Registered to" in worker.log for worker in workers))
        yield f"tcp://127.0.0.1:{port}"


def test_shards_are_cut_for_the_threads_at_an_address(project, address, cli, monkeypatch):
    monkeypatch.setattr(pilot, "WRITE_SECONDS", 0.1 / len(project.model.feature_names))  # a minute of work in all
    planned = json.loads(cli("plan", project.set(cluster={"address": address}).job, "--json")[1])
    assert (planned["workers"], planned["workers_are_assumed"]) == (3, False)
    assert "24 shard(s) for 3 worker thread(s)" in cli("run", project.job)[2]
    assert planned["shards"] == 24
    assert project.ids() == EVERY_ROW


def test_the_cron_jobs_command_runs_its_job(daily, address, cli, tmp_path):
    config_map, cron_job = yaml.safe_load_all(CRON_JOB.read_text())
    pod = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (container,), (volume,) = pod["containers"], pod["volumes"]
    assert volume["configMap"]["name"] == config_map["metadata"]["name"]
    here = {"s3://my-bucket": daily.folder, "flights": "days", "flight_id": "id", "tcp://dask-scheduler:8786": address}
    for name, text in config_map["data"].items():
        (tmp_path / name).write_text(re.sub("|".join(here), lambda found: str(here[found[0]]), text))
    mounted = container["volumeMounts"][0]["mountPath"]
    assert cli(*(word.replace(mounted, str(tmp_path)) for word in container["command"][1:]))[0] == 0
    assert daily.set(output={"path": "explained"}).ids() == EVERY_ROW


def test_plan_says_when_it_assumes_the_workers(project, cli):
    project.set(cluster={"address": f"tcp://127.0.0.1:{free_ports(1)[0]}"})
    assert "on 32 worker thread(s) (assumed" in cli("plan", project.job)[1]


def test_a_straggler_is_overtaken_and_leaves_nothing_behind(project, address, cli, monkeypatch, caplog):
    monkeypatch.setattr(stragglers, "SLACK_SECONDS", 1)
    use_scripted_model(project, "last == 299 and first_time() and (wait_for('go'), (folder / 'freed').touch())")
    with caplog.at_level(logging.INFO, "shapjobs"):
        project.set(cluster={"address": address}).run()
    assert "shard 2: it takes far longer than the others" in caplog.text
    assert "0 retried" not in caplog.text
    (project.folder / "go").touch()
    until((project.folder / "freed").exists)
    status, said, _ = cli("verify", project.job, "--on-cluster")
    assert status == 0
    assert said.startswith("Every file matches")
    assert project.ids() == EVERY_ROW
    assert not list(project.output.glob("state/staging/*/*/**/*.parquet"))


def test_a_backup_that_fails_does_not_end_the_first_attempt(project, address, monkeypatch, caplog):
    monkeypatch.setattr(stragglers, "SLACK_SECONDS", 1)
    on_worker = """
        if last == 299 and first_time():
            (folder / f"first-{os.getpid()}").touch(), wait_for("go"), time.sleep(2)
        if last == 299 and not (folder / f"first-{os.getpid()}").exists():
            (folder / "go").touch()
            raise ConnectionError"""
    use_scripted_model(project, on_worker)
    project.set(cluster={"address": address}).run()
    assert caplog.text.count("shard 2: it takes far longer") == 1
    assert "attempt 1 of" not in caplog.text
    assert project.ids() == EVERY_ROW


def test_workers_verify_the_files(project, address, cli):
    project.run()
    part = next(project.output.glob("explanations/*.parquet"))
    part.write_bytes(part.read_bytes()[::-1])
    status, _, said = cli("verify", project.set(cluster={"address": address}).job, "--on-cluster")
    assert status == 1
    assert f"{part} is damaged" in said
