"""Against a real Prefect server."""

import datetime as dt
import os
import zoneinfo
from functools import partial
from types import SimpleNamespace

import httpx
import pytest

from tests import servers
from tests.jobs import command, use_scripted_model, workers_seen
from tests.servers import Process, alive, answers, free_ports, prefect_settings

pytestmark = [pytest.mark.cluster, pytest.mark.services]

NEVER = "0 0 29 2 *"
until = partial(servers.until, pause=0.5)  # Each question costs the server time that the run needs.


@pytest.fixture(scope="module")
def prefect(tmp_path_factory):
    folder, (port,) = tmp_path_factory.mktemp("prefect"), free_ports(1)
    settings = prefect_settings(folder, port)
    url, client = settings["PREFECT_API_URL"], httpx.Client(timeout=60, headers={"Connection": "close"})

    def send(method, path, **body):
        """503 means that its database is locked. Prefect's own client asks again too."""
        replies = (client.request(method, f"{url}/{path}", json=body) for _ in range(10))
        return next(reply for reply in replies if reply.status_code != 503).raise_for_status()

    def post(path, **body):
        return send("POST", path, **body).json()

    with client, Process(folder, "prefect", "server", "start", "--host", "127.0.0.1", "--port", port, env=settings):
        until(lambda: answers(f"{url}/health"))
        yield SimpleNamespace(settings=settings, send=send, post=post, folder=folder)


def deployment(prefect, name, flow="shapjobs"):
    found = until(
        lambda: prefect.post(
            "deployments/filter", deployments={"name": {"any_": [name]}}, flows={"name": {"any_": [flow]}}
        )
    )
    return found[0]


def start(prefect, name, flow="shapjobs", **body):
    return prefect.post(f"deployments/{deployment(prefect, name, flow)['id']}/create_flow_run", **body)["id"]


def ending(prefect, run):
    def state():
        (found,) = prefect.post("flow_runs/filter", flow_runs={"id": {"any_": [run]}})
        return found["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and found["state"]

    return until(state)


def of_run(prefect, kind, run):
    return prefect.post(f"{kind}/filter", flow_runs={"id": {"any_": [run]}})


def events(prefect, name):
    return until(lambda: prefect.post("events/filter", filter={"event": {"name": [name]}})["events"])


def test_a_cron_fires_and_publishes_the_day_of_its_time_zone(daily, prefect):
    zone = "Etc/GMT+12" if dt.datetime.now(dt.UTC).hour < 11 else "Etc/GMT-14"  # where it is another day than in UTC
    today = dt.datetime.now(zoneinfo.ZoneInfo(zone)).date()
    daily.deliver(today, daily.rows[:50])
    daily.set(schedule={"cron": "* * * * * */10", "timezone": zone, "lookback_days": 1}).settings["name"] = "cron"
    with Process(daily.folder / "serve", "shapjobs", "serve", daily.job, env=prefect.settings):
        only = {"deployments": {"name": {"any_": ["cron"]}}, "flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}
        run = until(lambda: prefect.post("flow_runs/filter", **only))[0]["id"]
    prefect.send("DELETE", f"deployments/{deployment(prefect, 'cron')['id']}")
    assert [path.name for path in (daily.output / "explanations").glob("date=*")] == [f"date={today}"]
    assert daily.ids() == list(range(50))
    assert {"plan", "compute", "publish"} <= {
        task["name"].partition("-")[0] for task in of_run(prefect, "task_runs", run)
    }
    assert events(prefect, "shapjobs.input.missing")[0]["payload"] == {"dates": [str(today - dt.timedelta(1))]}


def test_a_work_pool_runs_late_nights_backfills_and_failures(daily, prefect, receiver):
    daily.set(schedule={"cron": NEVER, "timezone": "America/New_York", "lookback_days": 0, "retry_delay_seconds": 0})
    env = os.environ | prefect.settings
    assert "no work pool" in command("deploy", daily.job, "--pool", "night", env=env).stderr
    prefect.post("work_pools/", name="night", type="process", base_job_template=process_template())
    assert command("deploy", daily.job, "--pool", "night", env=env).returncode == 0
    variables = {"env": {"SET_IN": "prefect"}}
    prefect.send("PATCH", f"deployments/{deployment(prefect, 'test')['id']}", job_variables=variables)
    assert command("deploy", daily.job, "--pool", "night", "--image", "new", env=env).returncode == 0
    assert deployment(prefect, "test")["job_variables"] == variables | {"image": "new"}
    (stored,) = deployment(prefect, "test")["schedules"]
    schedule = stored["schedule"]
    assert (schedule["cron"], schedule["timezone"]) == (NEVER, "America/New_York")
    with Process(daily.folder / "worker", "prefect", "worker", "start", "--pool", "night", env=prefect.settings):
        late = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2024-03-02T03:00:00Z"}}
        run = start(prefect, "test", state=late)
        assert ending(prefect, run)["type"] == "COMPLETED"
        assert daily.ids() == list(range(200))
        shown = {artifact["type"]: artifact["data"] for artifact in of_run(prefect, "artifacts", run)}
        until(lambda: "partition date=2024-03-01: published" in str(prefect.post("logs/filter")))
        assert shown["progress"] == 100
        assert "200 explained" in shown["markdown"]

        daily.deliver("2024-03-02", daily.rows[200:400].assign(income=float("nan")))
        daily.deliver("2024-03-03", daily.rows.assign(city="Atlantis"))
        run = start(prefect, "test", "shapjobs-backfill", parameters={"first": "2024-03-01", "last": "2024-03-03"})
        state = ending(prefect, run)
        assert state["type"] == "FAILED"
        assert "Atlantis" in state["message"]
        assert attempts(prefect, run) == 1  # a bad row would be as bad again
        assert daily.ids() == list(range(400))
        assert events(prefect, "shapjobs.drift.alerted")[0]["payload"]["features"]["income"] == "the input went null"
        assert not list(daily.output.glob("state/unannounced/*"))

        run = start(prefect, "test", "shapjobs-backfill", parameters={"first": "2024-04-01", "last": "2024-04-01"})
        assert "no input has arrived" in ending(prefect, run)["message"]
        assert attempts(prefect, run) == 3
    told = [(post["event"], post["date"]) for post in receiver.posts]
    assert told == [("drift", "2024-03-02"), ("failed", "2024-03-03"), ("input_missing", "2024-04-01")]


def attempts(prefect, run):
    def finished():
        tasks = of_run(prefect, "task_runs", run)
        return [task for task in tasks if task["name"].startswith("attempt") and task["state_type"] == "FAILED"]

    return until(finished)[0]["run_count"]


def process_template():
    from prefect.workers.process import ProcessWorker

    return ProcessWorker.get_default_base_job_template()


def test_a_cancel_stops_the_workers(project, prefect):
    use_scripted_model(project, "wait_for('never')").set(cluster={"workers": 1}, schedule={"cron": NEVER})
    project.settings["name"] = "cancelled"
    with Process(project.folder / "serve", "shapjobs", "serve", project.job, env=prefect.settings):
        run = start(prefect, "cancelled")
        until((project.folder / "waiting").exists)
        following = start(prefect, "cancelled")
        until(
            lambda: prefect.send("GET", f"flow_runs/{following}").json().get("state_name") == "AwaitingConcurrencySlot"
        )
        prefect.send("DELETE", f"flow_runs/{following}")
        prefect.post(f"flow_runs/{run}/set_state", state={"type": "CANCELLING"})
        assert ending(prefect, run)["type"] == "CANCELLED"
        until(lambda: not any(map(alive, workers_seen(project))))
    assert not project.published()


def test_the_secrets_of_a_job_in_memory_stay_out_of_prefect(project, prefect):
    cluster = {"class": "distributed.LocalCluster", "workers": 1}
    options = {"name": "hunter22", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 0}
    script = f"import shapjobs; shapjobs.run({project.set(cluster=cluster | {'options': options}).settings!r})"
    with Process(project.folder, "python", "-c", script, env=prefect.settings) as driver:
        assert driver.wait() == 0, driver.log
    assert project.ids() == list(range(600))
    stored = b"".join(path.read_bytes() for path in prefect.folder.glob("prefect.db*"))
    assert b"a job in memory" in stored
    assert b"hunter22" not in stored
    assert "hunter22" not in driver.log


def test_a_night_that_is_killed_outright_is_told_of(daily, prefect, receiver):
    use_scripted_model(daily, "os.kill(os.getpid(), 9)").set(schedule={"cron": NEVER}).settings["name"] = "killed"
    with Process(daily.folder / "serve", "shapjobs", "serve", daily.job, env=prefect.settings):
        run = start(prefect, "killed", parameters={"date": "2024-03-01"})
        assert ending(prefect, run)["type"] == "CRASHED"
        (post,) = until(lambda: receiver.posts)
    assert post["event"] == "failed"
    assert post["date"] == "2024-03-01"
    assert "crashed" in post["text"]
