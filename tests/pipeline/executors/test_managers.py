"""Cluster managers."""

import inspect
import pkgutil
import re
import sys
from pathlib import Path

import pytest
from dask_gateway import Gateway
from dask_gateway.auth import BasicAuth

from shapjobs import JobRefused, RunFailed
from shapjobs.config.load import load_job
from tests.jobs import use_scripted_model, workers_seen
from tests.pipeline.test_faults import EVERY_ROW, QUIET
from tests.servers import BIN, Process, alive, answers, free_ports, until

pytestmark = pytest.mark.cluster

EXAMPLES = Path(__file__).parents[3] / "configs" / "clusters"
GATEWAY = """
c.DaskGateway.address = "127.0.0.1:{0}"
c.Proxy.address = "127.0.0.1:{1}"
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.LocalBackend.clusters_directory = "{folder}"
c.LocalBackend.inherited_environment = ["PATH", "OMP_NUM_THREADS"]
c.ClusterConfig.scheduler_cmd = ["{bin}/dask", "scheduler"]
c.ClusterConfig.worker_cmd = ["{bin}/dask", "worker"]
c.ClusterConfig.adaptive_period = 0.5
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("gateway"), free_ports(2)
    (folder / "settings.py").write_text(GATEWAY.format(*ports, folder=folder, bin=BIN))
    with Process(folder, "dask-gateway-server", "-f", "settings.py") as server:
        until(lambda: answers(f"http://127.0.0.1:{ports[1]}/api/health"))
        yield f"http://127.0.0.1:{ports[1]}"
        server.popen.terminate()
        server.wait()


@pytest.mark.parametrize(("size", "fails"), [({"workers": 2}, False), ({"adapt": {"maximum": 2}}, True)])
def test_a_gateway_cluster_is_started_and_closed(project, gateway, size, fails):
    use_scripted_model(project, "last > 300 and 1 / 0" if fails else "pass")
    project.set(cluster={"class": "dask_gateway.GatewayCluster", "options": {"address": gateway}} | size)
    if fails:
        with pytest.raises(RunFailed, match="ZeroDivisionError"):
            project.run()
    else:
        project.run()
        assert project.ids() == EVERY_ROW
    with Gateway(gateway, auth=BasicAuth()) as server:
        assert not server.list_clusters()
    assert workers_seen(project)
    until(lambda: not any(map(alive, workers_seen(project))))


class Leaky:
    def __init__(self, token):
        raise ValueError(f"the token {token!r} was not accepted")


def test_a_managers_error_does_not_show_its_options(project):
    with pytest.raises(RunFailed, match="the token '<option>' was not"):
        project.set(cluster={"class": f"{__name__}.Leaky", "workers": 1, "options": {"token": "hunter22\n"}}).run()
    assert not any(b"hunter22" in path.read_bytes() for path in project.output.rglob("*") if path.is_file())


def test_a_worker_with_another_version_is_refused(project):
    (port,) = free_ports(1)
    script = "import xgboost, dask.__main__; xgboost.__version__ = '0.1'; dask.__main__.main()"
    worker = sys.executable, "-c", script, "worker", f"127.0.0.1:{port}", "--no-nanny", *QUIET
    with (
        Process(project.folder / "s", "dask", "scheduler", "--port", port, *QUIET),
        Process(project.folder / "w", *worker),
        pytest.raises(JobRefused, match=r"a worker has .*'xgboost': '0\.1'"),
    ):
        project.set(cluster={"address": f"tcp://127.0.0.1:{port}"}).run()
    assert not project.published()


@pytest.mark.parametrize("example", ["kubernetes", "fargate", "coiled", "slurm"])
def test_examples_fit_their_managers_signatures(example, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", (path := EXAMPLES / f"{example}.yaml").read_text()):
        monkeypatch.setenv(name, "example")
    spec = load_job(path).cluster
    manager = pkgutil.resolve_name(spec.manager)
    takers = [*manager.__mro__, *getattr(manager, "job_cls", object).__mro__]
    assert set(spec.options) <= {name for taker in takers for name in inspect.signature(taker.__init__).parameters}
    inspect.signature(manager.scale).bind(None, 2)
    inspect.signature(manager.adapt).bind(None, minimum=1, maximum=2)
    inspect.signature(manager.close).bind(None)
