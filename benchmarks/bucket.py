"""A MinIO server behind counting proxies, a cluster that reaches it, and jobs to run there."""

import datetime as dt
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from common import CHECKOUT, WORK, flights  # isort: skip

sys.path.insert(0, str(CHECKOUT))  # for the servers that the tests use

import fsspec
import xgboost
import yaml

from shapjobs.storage.locate import locate
from tests.pipeline.processes import QUIET
from tests.servers import SECRET, Process, S3Server, answers, free_ports, program, until
from tests.storage.proxy import Proxy, longest_chain

FOLDER = WORK / "object-store"
DELAY_SECONDS = 0.03
FIRST_DAY = dt.date(2014, 1, 1)
FEATURES = 10


@dataclass
class Measured:
    requests: list
    seconds: float
    cpu_seconds: float
    peak_mb: float
    said: str

    @property
    def serial(self):
        return longest_chain(self.requests)


class Bucket:
    """The driver and the workers each have a proxy, so that only the driver's requests are counted."""

    def __init__(self, url, driver_proxy, worker_proxy):
        self.url, self.proxy, self.worker_proxy = url, driver_proxy, worker_proxy
        self.root = locate("s3://benchmarks")

    def deliver(self, name, days, rows_a_day=100):
        rows = flights()[0].iloc[:, :FEATURES]

        def write(day):
            own = rows.sample(rows_a_day, random_state=day, replace=True, ignore_index=True).reset_index(names="id")
            (self.root / f"{name}/days/date={date_of(day)}/part.parquet").write_bytes(own.to_parquet())

        self.root.map(write, days)

    def job(self, name, **cluster):
        job = {
            "name": name,
            "input": {
                "path": f"{self.root}/{name}/days",
                "keys": ["id"],
                "date_column": "date",
                "retention_days": "forever",
            },
            "model": {"path": f"{self.root}/model.json"},
            "fill": {"kind": "interventional", "background": f"{self.root}/background.parquet"},
            "reasons": {"adverse": "higher"},
            "output": {"path": f"{self.root}/{name}/out"},
            "cluster": cluster,
        }
        (path := FOLDER / f"{name}.yaml").write_text(yaml.safe_dump(job))
        return path

    def measure(self, *arguments, checkout=CHECKOUT, is_direct=False):
        """Run Python with these arguments as the driver."""
        self.proxy.requests = []
        env = os.environ | S3Server.settings_for(self.url if is_direct else self.proxy.url)
        start = time.monotonic()
        with (FOLDER / "driver.log").open("w+") as log:
            line = [sys.executable, *map(str, arguments)]
            process = subprocess.Popen(line, env=env, cwd=checkout, stdout=log, stderr=log)
            peak_mb = 0
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                peak_mb = max(peak_mb, _peak_mb(process.pid))
                time.sleep(0.05)
            _, process.returncode, usage = ended
            log.seek(0)
            said = log.read()
        assert process.returncode == 0, said
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Measured(self.proxy.requests, time.monotonic() - start, cpu_seconds, peak_mb, said)

    @contextmanager
    def cluster(self, checkout=CHECKOUT, threads=8):
        """A scheduler and one worker process. Its threads mostly wait for the store, as many workers would."""
        port, env = free_ports(1)[0], S3Server.settings_for(self.worker_proxy.url) | {"PYTHONPATH": str(checkout)}
        address = f"tcp://127.0.0.1:{port}"
        with (
            Process(FOLDER / "scheduler", "dask", "scheduler", "--port", port, *QUIET, env=env),
            Process(
                FOLDER / f"worker-{port}", "dask", "worker", address, "--nthreads", threads, *QUIET, env=env
            ) as worker,
        ):
            until(lambda: "Registered to" in worker.log)
            yield address
            (worker.folder / "log").unlink()


def _peak_mb(pid):
    """The usage that `wait4` reports would include the memory of this process, from which that one was forked."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def date_of(day):
    return FIRST_DAY + dt.timedelta(day)


@contextmanager
def open_bucket():
    """What is published stays in the work folder, since ten years take some minutes to make."""
    port, console = free_ports(2)
    url = f"http://127.0.0.1:{port}"
    keys = {"MINIO_ROOT_USER": "shapjobs", "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    line = ["server", "data", "--address", f"127.0.0.1:{port}", "--console-address", f"127.0.0.1:{console}"]
    os.environ |= S3Server.settings_for(url) | {"AWS_EC2_METADATA_DISABLED": "true"}
    with ExitStack() as stack:
        stack.enter_context(Process(FOLDER / "minio", program("minio", "`make tools`"), *line, env=keys))
        until(lambda: answers(f"{url}/minio/health/cluster"))
        bucket = Bucket(url, *(stack.enter_context(Proxy(port, DELAY_SECONDS)) for _ in range(2)))
        if not (bucket.root / "model.json").info():
            fsspec.filesystem("s3").makedirs("benchmarks", exist_ok=True)
            features, late = flights()
            features = features.iloc[:, :FEATURES]
            model = xgboost.train({"objective": "binary:logistic", "max_depth": 4}, xgboost.DMatrix(features, late), 30)
            (bucket.root / "background.parquet").write_bytes(features.tail(100).to_parquet())
            (bucket.root / "model.json").write_bytes(bytes(model.save_raw("json")))
        yield bucket
