"""Cluster managers."""

import inspect
import os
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
from tests.pipeline.processes import EVERY_ROW, QUIET
from tests.servers import BIN, Process, alive, answers, free_ports, until

pytestmark = [pytest.mark.cluster, pytest.mark.services]

EXAMPLES = Path(__file__).parents[3] / "configs" / "clusters"
AS_IN_THE_IMAGE = {"PATH": os.pathsep.join(map(str, (EXAMPLES.parents[1] / "docker/bin", BIN, os.environ["PATH"])))}
GATEWAY = """
c.DaskGateway.address = "127.0.0.1:{0}"
c.Proxy.address = "127.0.0.1:{1}"
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.LocalBackend.clusters_directory = "{folder}"
c.LocalBackend.inherited_environment = ["PATH", "OMP_NUM_THREADS"]
c.ClusterConfig.adaptive_period = 0.5
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("gateway"), free_ports(2)
    (folder / "settings.py").write_text(GATEWAY.format(*ports, folder=folder))
    with Process(folder, "dask-gateway-server", "-f", "settings.py", env=AS_IN_THE_IMAGE) as server:
        until(lambda: answers(f"http://127.0.0.1:{ports[1]}/api/health"))
        yield f"http://127.0.0.1:{ports[1]}"
        server.popen.terminate()
        server.wait()


@pytest.mark.parametrize(("size", "fails"), [({"workers": 2}, False), ({"adapt": {"maximum": 2}}, True)])
def test_a_gateway_cluster_is_started_and_closed(project, gateway, size, fails, monkeypatch):
    """With the gateway's default commands."""
    use_scripted_model(project, "last > 300 and 1 / 0" if fails else "pass")
    monkeypatch.setenv("GATEWAY_ADDRESS", gateway)
    spec = load_job(EXAMPLES / "gateway.yaml").cluster
    project.set(cluster={"class": spec.manager, "options": spec.options} | size)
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


def example_cluster(example, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", (path := EXAMPLES / f"{example}.yaml").read_text()):
        monkeypatch.setenv(name, "example")
    return load_job(path).cluster


def kubernetes_commands(options, address):
    """The operator tells a worker its scheduler and its name through the environment."""
    from dask_kubernetes.operator import make_cluster_spec

    spec = make_cluster_spec("test", **{key: options[key] for key in ("image", "worker_command", "resources")})["spec"]
    return [spec[role]["spec"]["containers"][0]["args"] for role in ("scheduler", "worker")]


def fargate_commands(options, address):
    """What its tasks would send to ECS. They are never started, so nothing is sent."""
    from dask_cloudprovider.aws import ecs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ecs.Task, "__init__", lambda self, name=None, **_: setattr(self, "name", name))
        scheduler = ecs.Scheduler(port=0, tls=False, scheduler_timeout=options["scheduler_timeout"])
        worker = ecs.Worker(address, options["worker_cpu"], options["worker_mem"], 0, None, [], name="one")
    return scheduler._overrides["command"], worker._overrides["command"]


@pytest.mark.parametrize("commands", [kubernetes_commands, fargate_commands])
def test_the_commands_that_an_example_would_start(project, commands, monkeypatch):
    port, dashboard = free_ports(2)
    address, options = f"tcp://127.0.0.1:{port}", example_cluster(commands.__name__.split("_")[0], monkeypatch).options
    here = {"0.0.0.0": "127.0.0.1", "8788": f"127.0.0.1:{dashboard}", "$(DASK_WORKER_NAME)": "one"}
    scheduler, worker = ([here.get(word, word) for word in line] for line in commands(options, address))
    with (
        Process(project.folder / "s", *scheduler, "--port", port, *QUIET, env=AS_IN_THE_IMAGE),
        Process(project.folder / "w", *worker, *QUIET, env=AS_IN_THE_IMAGE | {"DASK_SCHEDULER_ADDRESS": address}),
    ):
        project.set(cluster={"address": address}).run()
    assert project.ids() == EVERY_ROW


def test_a_worker_that_has_paused_for_memory_does_its_shards_and_gets_its_setting_back(project):
    (port,) = free_ports(1)
    address, pausing = f"tcp://127.0.0.1:{port}", {"DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "0.01"}
    with (
        Process(project.folder / "s", "dask", "scheduler", "--port", port, *QUIET),
        Process(
            project.folder / "w", "dask", "worker", address, "--no-nanny", "--memory-limit", "4GB", *QUIET, env=pausing
        ) as worker,
    ):
        until(lambda: "Pausing worker" in worker.log)
        project.set(cluster={"address": address, "stall_seconds": 90}).run()
        until(lambda: worker.log.count("Pausing worker") == 2)
    assert project.ids() == EVERY_ROW


@pytest.mark.parametrize("example", ["kubernetes", "fargate", "coiled", "slurm"])
def test_examples_fit_their_managers_signatures(example, monkeypatch):
    spec = example_cluster(example, monkeypatch)
    manager = pkgutil.resolve_name(spec.manager)
    takers = [*manager.__mro__, *getattr(manager, "job_cls", object).__mro__]
    assert set(spec.options) <= {name for taker in takers for name in inspect.signature(taker.__init__).parameters}
    inspect.signature(manager.scale).bind(None, 2)
    inspect.signature(manager.adapt).bind(None, minimum=1, maximum=2)
    inspect.signature(manager.close).bind(None)
