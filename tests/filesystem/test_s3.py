"""Everything on a real S3 server."""

import datetime as dt
import os
import signal
import uuid

import fsspec
import pyarrow.parquet as pq
import pytest
from distributed.security import Security
from numpy.testing import assert_array_equal

import shapjobs
from shapjobs import JobRefused
from shapjobs.filesystem import remote
from shapjobs.filesystem.locate import locate
from tests.crashes import kill_at_every_step
from tests.jobs import command, states, use_scripted_model, values_of
from tests.pipeline.test_faults import EVERY_ROW, QUIET, start_run
from tests.servers import SECRET, Process, S3Server, free_ports, until

pytestmark = pytest.mark.cluster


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


def upload(project, bucket):
    for path in project.folder.rglob("*.*"):
        if path.is_file() and "out" not in path.parts:
            (bucket / str(path.relative_to(project.folder))).write_bytes(path.read_bytes())
    sections = [project.settings[name] for name in ("input", "model", "output")]
    for section in filter(None, [*sections, project.settings["fill"].get("background")]):
        section["path"] = str(bucket / section["path"])
    return project


def ids(bucket):
    return sorted(shapjobs.read(str(bucket / "out"))["id"].to_pylist())


def listed_ids(bucket):
    names = (folder := bucket / "out/explanations").files()
    parts = [pq.read_table((folder / name).open()) for name in names if name.endswith(".parquet")]
    return sorted(key for part in parts for key in part["id"].to_pylist()), "_SUCCESS" in names


def test_days_on_s3_equal_days_on_disk(daily, bucket, cli, monkeypatch):
    daily.run()
    expected = daily.values()
    monkeypatch.setattr(remote, "WHOLE_BYTES", 5000)  # so that both ways of reading are tried
    assert states(upload(daily, bucket).run()) == ["published"] * 3
    assert_array_equal(values_of(shapjobs.read(str(bucket / "out"))), expected)
    assert states(daily.run(date="2024-03-01", to="2024-03-04")) == [*["unchanged"] * 3, "no input"]
    (bucket / "days/date=2024-03-03/part.parquet").write_bytes(daily.rows[400:500].to_parquet())
    assert states(daily.run()) == ["unchanged", "unchanged", "published"]
    assert listed_ids(bucket) == (list(range(500)), True)
    assert cli("verify", daily.job)[0] == 0
    assert not (bucket / "out/state/staging").files()
    assert not any(SECRET.encode() in (bucket / name).read_bytes() for name in bucket.files())


def test_only_one_of_many_creates_a_file(bucket):
    winners = []
    bucket._each(lambda n: winners.append(n) if (bucket / "once").create(b"%d" % n) else None, range(16))
    assert [b"%d" % n for n in winners] == [(bucket / "once").read_bytes()]


def test_a_driver_killed_at_every_step_of_publishing(project, bucket):
    steps = kill_at_every_step(
        upload(project, bucket).set(cluster={"shard_rows": 30}).run,
        lambda ids: (bucket / "rows/part.parquet").write_bytes(project.rows.loc[ids].to_parquet()),
        lambda: ids(bucket),
        lambda: listed_ids(bucket),
    )
    assert steps > 15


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
    assert (done.returncode, done.stderr.count("\n"), "wrong-secret" in done.stderr) == (2, 1, False)
    with pytest.raises(JobRefused, match="holds credentials") as refusal:
        project.set(input={"path": f"s3://key:{SECRET}@tests/rows"}).run()
    assert SECRET not in str(refusal.value)


def test_the_server_restarts_during_a_run(project, bucket, server):
    upload(use_scripted_model(project, "last > 200 and wait_for('go')"), bucket)
    with start_run(project) as driver:
        until((project.folder / "waiting").exists)
        server.popen.send_signal(signal.SIGTERM)
        server.wait()
        (project.folder / "go").touch()
        server.start()
        assert driver.wait() == 0 or "s3://tests" in driver.log
    assert "Traceback" not in driver.log
    project.run()
    assert listed_ids(bucket) == (EVERY_ROW, True)


@pytest.mark.parametrize("details", [{"md5Hash": "abc", "mtime": None}, {"etag": '"abc"', "last_modified": None}])
def test_versions_as_the_other_clouds_give_them(details):
    details = {key: value or dt.datetime.fromtimestamp(5, dt.UTC) for key, value in details.items()}
    assert remote._file_info({"type": "file", "name": "a", "size": 1} | details) == remote.FileInfo(1, "abc", 5)
