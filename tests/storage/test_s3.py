"""A cluster, wrong keys and an outage, on a real S3 server."""

import datetime as dt
import os
import signal
import uuid

import fsspec
import pytest
from distributed.security import Security

import shapjobs
from shapjobs import JobRefused
from shapjobs.storage import remote
from shapjobs.storage.locate import locate
from tests.jobs import command, use_scripted_model
from tests.pipeline.processes import EVERY_ROW, QUIET, start_run
from tests.servers import SECRET, Process, S3Server, free_ports, until
from tests.storage.buckets import ids, listed_ids, upload

pytestmark = [pytest.mark.cluster, pytest.mark.services]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.settings.items():
            patch.setenv(name, value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        fsspec.filesystem("s3").mkdir("tests")
        yield server


@pytest.fixture
def bucket(server):
    return locate(f"s3://tests/{uuid.uuid4().hex} [é%20]")


def test_a_cluster_with_tls_that_shares_only_s3(project, bucket, tmp_path_factory):
    keys, (port,) = Security.temporary(), free_ports(1)
    far, address = tmp_path_factory.mktemp("far"), f"tls://127.0.0.1:{port}"
    for folder in (far, project.folder):
        (folder / "cert").write_text(keys.tls_ca_file)
        (folder / "key").write_text(keys.tls_client_key)
    flags = ["--tls-ca-file", far / "cert", "--tls-cert", far / "cert", "--tls-key", far / "key", *QUIET]
    upload(project, bucket).set(cluster={"address": address, "tls": {"ca_file": "cert", "cert": "cert", "key": "key"}})
    for path in [*project.folder.rglob("*.parquet"), project.folder / "model.json"]:
        path.unlink()
    with (
        Process(far / "s", "dask", "scheduler", "--protocol", "tls", "--port", port, *flags),
        Process(far / "w", "dask", "worker", address, "--nworkers", 2, "--nthreads", 1, *flags),
    ):
        project.set(cluster={"shard_rows": 100}).run()
        (project.folder / "cert").write_text((other := Security.temporary()).tls_ca_file)
        (project.folder / "key").write_text(other.tls_client_key)
        with pytest.raises(shapjobs.RunFailed, match="cannot reach"):
            project.set(cluster={"wait_seconds": 2}).run(force=True)
    assert ids(bucket) == EVERY_ROW


def test_refused_requests_give_a_message_without_the_secret(project, bucket):
    done = command("run", upload(project, bucket).job, env=os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong-secret"})
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert "wrong-secret" not in done.stderr
    with pytest.raises(JobRefused, match="holds credentials") as refusal:
        project.set(input={"path": f"s3://key:{SECRET}@tests/rows"}).run()
    assert SECRET not in str(refusal.value)


def test_the_server_restarts_during_a_run(project, bucket, server):
    upload(use_scripted_model(project, "last > 200 and wait_for('go')"), bucket)
    with start_run(project) as driver:
        until((project.folder / "waiting").exists)
        server.popen.send_signal(signal.SIGTERM)
        server.wait()
        server.start()
        (project.folder / "go").touch()
        assert driver.wait() == 0, driver.log
    assert "Traceback" not in driver.log
    assert listed_ids(bucket) == (EVERY_ROW, True)


@pytest.mark.parametrize("details", [{"md5Hash": "abc", "mtime": None}, {"etag": '"abc"', "last_modified": None}])
def test_versions_as_the_other_clouds_give_them(details):
    details = {key: value or dt.datetime.fromtimestamp(5, dt.UTC) for key, value in details.items()}
    assert remote.file_info({"type": "file", "name": "a", "size": 1} | details) == remote.FileInfo(1, "abc", 5)
