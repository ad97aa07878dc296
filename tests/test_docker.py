"""The compose file is valid, and its commands work as plain processes. The image itself is not built."""

import json
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.servers import SECRET, Postgres, Process, S3Server, answers, free_ports, prefect_settings, program, until

pytestmark = [pytest.mark.cluster, pytest.mark.services]

DOCKER = Path(__file__).parents[1] / "docker"


@pytest.fixture
def services():
    line = [program("docker-compose", "conda-forge"), "-f", DOCKER / "compose.yaml", "config", "--format", "json"]
    secrets = {"S3_SECRET": SECRET, "DB_SECRET": Postgres.PASSWORD}
    done = subprocess.run(line, env=os.environ | secrets, capture_output=True, check=True)
    return json.loads(done.stdout)["services"]


def test_ports_are_on_loopback_and_the_image_is_not_root(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert "\nUSER 1000\n" in (DOCKER / "Dockerfile").read_text()


def test_the_commands_work_as_plain_processes(services, tmp_path):
    s3, prefect, scheduler = free_ports(3)
    here = {"8333": s3, "4200": prefect, "8786": scheduler, "0.0.0.0": "127.0.0.1", "/jobs": DOCKER, "/data": "."}
    here = {f"//{name}:": "//127.0.0.1:" for name in services} | here

    def moved(text):
        return re.sub("|".join(map(re.escape, here)), lambda found: str(here[found[0]]), text)

    env = {name: moved(value) for name, value in services["driver"]["environment"].items()}
    env |= prefect_settings(tmp_path / "home", prefect)
    with ExitStack() as stack:
        env["DB"] = f"postgresql://owner@127.0.0.1:{stack.enter_context(Postgres()).port}/postgres"

        def start(name, *line):
            return stack.enter_context(
                Process(tmp_path / name, *map(moved, line or services[name]["command"]), env=env)
            )

        stack.enter_context(S3Server(tmp_path / "s3", list(map(moved, services["s3"]["command"])), s3))
        for name in ("prefect", "scheduler", "worker"):
            start(name)
        assert (loader := start("load", "python", "/jobs/load_demo.py")).wait() == 0, loader.log
        until(lambda: answers(f"{env['PREFECT_API_URL']}/health"))
        driver = start("driver")
        until(lambda: "polling for scheduled runs" in driver.log)
        days = "-p", "first=2013-01-01", "-p", "last=2013-01-07"
        backfill = start(
            "backfill", "prefect", "deployment", "run", "shapjobs-backfill/late-arrivals", *days, "--watch"
        )
        until(lambda: backfill.popen.poll() is not None or "Retry" in driver.log)
        assert backfill.popen.poll() == 0, backfill.log + driver.log
        assert (verify := start("verify", "shapjobs", "verify", "/jobs/job.yaml")).wait() == 0
        assert "7 day(s)" in verify.log
