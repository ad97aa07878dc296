"""The scheduler, the store, the driver and two workers, each on a host of its own. One worker's host is lost."""

import os
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager

import pytest

from tests.jobs import use_scripted_model
from tests.servers import BIN, SECRET, Process, S3Server, program, until

pytestmark = [pytest.mark.cluster, pytest.mark.services]

HOSTS = {name: f"10.77.0.{n}" for n, name in enumerate(["store", "scheduler", "driver", "worker1", "worker2"], 1)}
UPLOAD = """
import s3fs, sys
client = s3fs.S3FileSystem()
client.mkdir("tests")
client.put(sys.argv[1], "tests/days", recursive=True)
"""
CHECK = """
import pyarrow.parquet as pq, s3fs, shapjobs
for table in (shapjobs.read("s3://tests/out"), pq.read_table("tests/out/explanations", filesystem=s3fs.S3FileSystem())):
    assert sorted(table["id"].to_pylist()) == list(range(600))
"""


class Network:
    """Network namespaces on one bridge, which is in a namespace too. None of them reaches anything else."""

    def __init__(self, stack):
        self._ip, self._prefix = program("ip", "iproute2"), f"shapjobs-{uuid.uuid4().hex[:8]}"
        if os.getuid():
            (pytest.fail if os.environ.get("SHAPJOBS_SKIP_NOTHING") else pytest.skip)("network namespaces need root")
        for host in ("switch", *HOSTS):
            subprocess.run([self._ip, "netns", "add", self._name(host)], check=True)
            stack.callback(subprocess.run, [self._ip, "netns", "delete", self._name(host)], check=True)
        self.ip("switch", "link add bridge0 up type bridge")
        for host, address in HOSTS.items():
            self.ip("switch", f"link add {host} up master bridge0 type veth peer name eth0 netns {self._name(host)}")
            for line in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                self.ip(host, line)

    def _name(self, host):
        return f"{self._prefix}-{host}"

    def ip(self, host, line):
        subprocess.run([self._ip, "-netns", self._name(host), *line.split()], check=True)

    def on(self, host):
        return self._ip, "netns", "exec", self._name(host)


@contextmanager
def hosts(folder):
    """Gives the network, and a function that starts a program on one of its hosts."""
    minio = program("minio", "conda-forge's minio-server")
    env = S3Server.settings_for(f"http://{HOSTS['store']}:9000") | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    env |= {"MINIO_ROOT_USER": "shapjobs", "MINIO_ROOT_PASSWORD": SECRET}
    with ExitStack() as stack:
        network = Network(stack)

        def start(host, *line):
            process = Process(folder / uuid.uuid4().hex, *network.on(host), *line, env=env | {"TEST_HOST": host})
            return stack.enter_context(process)

        store = start("store", minio, "server", "data", "--address", f"{HOSTS['store']}:9000")
        start("scheduler", "dask", "scheduler", "--host", HOSTS["scheduler"], "--no-dashboard")
        line = "dask", "worker", f"{HOSTS['scheduler']}:8786", "--nthreads", 1, "--no-dashboard", "--no-nanny"
        workers = [start(host, *line) for host in ("worker1", "worker2")]
        until(lambda: "API: " in store.log and all("Registered to" in worker.log for worker in workers))
        yield network, start


def test_a_workers_host_is_lost(daily, tmp_path_factory):
    use_scripted_model(daily, "os.environ['TEST_HOST'] == 'worker2' and wait_for('never')")
    daily.set(input={"path": "s3://tests/days"}, output={"path": "s3://tests/out"})
    daily.set(cluster={"address": f"tcp://{HOSTS['scheduler']}:8786"})
    with hosts(tmp_path_factory.mktemp("hosts")) as (network, start):

        def succeeds(*line):
            assert (process := start("driver", *line)).wait() == 0, process.log

        succeeds(sys.executable, "-c", UPLOAD, daily.folder / "days")
        driver = start("driver", BIN / "shapjobs", "run", daily.job)
        until((daily.folder / "waiting").exists)
        network.ip("switch", "link set worker2 down")  # nobody is told, as when a machine loses its power
        assert driver.wait() == 0, driver.log
        assert "for 2 worker thread(s)" in driver.log
        assert ", 0 retried" not in driver.log
        succeeds(sys.executable, "-c", CHECK)
        succeeds(BIN / "shapjobs", "verify", daily.job)
