import gc
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

gc.set_threshold(100_000)  # or a tenth of the time goes to searching the libraries' own objects for cycles

os.fsync = lambda descriptor: None  # No test cuts the power, and each run would wait for the disk dozens of times.

prefect_home = tempfile.TemporaryDirectory(prefix="prefect-home-", ignore_cleanup_errors=True)

# Before anything imports Prefect or an AWS client: no telemetry, no real account, no metadata service.
os.environ |= {
    "PREFECT_HOME": prefect_home.name,
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "SHAPJOBS_ERASURE_SECRET": "made-up-for-the-tests",
    "MPLBACKEND": "Agg",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).with_name("startup")), os.getenv("PYTHONPATH")])),
}
for name in [name for name in os.environ if name.startswith(("AWS_ENDPOINT_URL", "FSSPEC_", "AZURE_", "PYICEBERG_"))]:
    del os.environ[name]
for name in (
    "PREFECT_API_URL",
    "PREFECT_API_KEY",
    "PREFECT_PROFILE",
    "AWS_PROFILE",
    "AWS_SESSION_TOKEN",
    "MLFLOW_TRACKING_URI",
    "MLFLOW_REGISTRY_URI",
):
    os.environ.pop(name, None)

# Spark's client is installed for a script of the tests. MLflow would take it for a whole Spark.
sys.modules["pyspark"] = None

import hypothesis
import pytest

from shapjobs.models.isolation.load_check import sharing_trials
from tests.jobs import make_daily_project, make_project

pytest_plugins = ["tests.databases", "tests.receiver"]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Files with servers go first, so that their waiting overlaps the others' work."""
    if config.getoption("markexpr") == "quick":
        firsts = {item.nodeid.partition("[")[0]: item for item in reversed(items)}
        for item in firsts.values():
            if not any(map(item.get_closest_marker, ("cluster", "slow"))):
                item.add_marker("quick")
    items.sort(key=lambda item: getattr(item.module, "pytestmark", None) is None)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def one_trial_process_for_each_library():
    """Every model file is still tried in another process, but that imports its library only once."""
    with sharing_trials():
        yield


@pytest.fixture(autouse=True)
def retries_without_delay(monkeypatch):
    monkeypatch.setattr("shapjobs.pipeline.executors.base.FIRST_DELAY_SECONDS", 0)


@pytest.fixture(autouse=True)
def no_cluster_unless_marked(request, monkeypatch):
    """So that `make quick` stays quick."""
    if not request.node.get_closest_marker("cluster"):
        refuse = partial(pytest.fail, "this test starts a cluster: mark it, or use the serial executor")
        monkeypatch.setattr("shapjobs.pipeline.executors.dask.open_client", lambda *_: refuse())


@pytest.fixture(scope="session")
def fork_server():
    from shapjobs.pipeline.executors import forks

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forks, "method", forks.method)
        forks.start_server("shapjobs.models.formats.sklearn")
        return forks.method


@pytest.fixture(autouse=True)
def workers_start_as_forks(request, monkeypatch):
    """As the command's do, which saves each of them seconds. From Python they start afresh, as in test_run.py."""
    marker = request.node.get_closest_marker("cluster")
    if marker and not marker.kwargs.get("afresh") and sys.platform == "linux":
        monkeypatch.setattr("shapjobs.pipeline.executors.forks.method", request.getfixturevalue("fork_server"))


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path)


@pytest.fixture
def cli(capsys, monkeypatch):
    """The command line in this process: returns (exit status, standard output, standard error)."""
    from shapjobs.cli import dispatch

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            dispatch(list(map(str, arguments)))
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def daily(tmp_path):
    return make_daily_project(tmp_path)
