"""What must hold on every object store, and each one's own traps."""

import errno
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pyarrow as pa
import pytest
from azure.storage.blob import BlobServiceClient
from deltalake import write_deltalake
from numpy.testing import assert_array_equal

import shapjobs
from shapjobs import JobRefused
from shapjobs.storage import remote
from shapjobs.storage.delta_log import address_of, open_log
from shapjobs.storage.locate import locate
from shapjobs.storage.remote import RemoteLocation
from tests.crashes import STRIDE, kill_at_every_step
from tests.jobs import command, states, values_of
from tests.pipeline.lives import LIVES, Life, live
from tests.pipeline.record import Ledger, now, text_of
from tests.servers import SECRET
from tests.sources.catalogs import TABLE, create, make_catalog
from tests.sources.lake import arrow, assert_explains, make_lake_project
from tests.storage.buckets import ids, listed_ids, upload
from tests.storage.stores import STORES

pytestmark = [pytest.mark.cluster, pytest.mark.services]


@pytest.fixture(scope="module", params=STORES)
def store(request, tmp_path_factory):
    remote._refuses_overwrites.clear()
    with STORES[request.param](tmp_path_factory.mktemp(request.param)) as address:
        yield request.param, address


@pytest.fixture
def bucket(store):
    return locate(f"{store[1]}/{uuid.uuid4().hex}/ [é%20]")


def test_days_in_a_store_equal_days_on_disk(daily, bucket, cli, monkeypatch):
    daily.run()
    expected = daily.values()
    monkeypatch.setattr(remote, "WHOLE_BYTES", 5000)  # so that both ways of reading are tried
    assert states(upload(daily, bucket).run()) == ["published"] * 3
    assert_array_equal(values_of(shapjobs.read(str(bucket / "out"))), expected)
    (bucket / "days/_SUCCESS").touch()
    assert states(daily.run(date="2024-03-01", to="2024-03-04")) == [*["unchanged"] * 3, "no input"]
    (bucket / "days/date=2024-03-03/part.parquet").write_bytes(daily.rows[400:500].to_parquet())
    assert states(daily.run()) == ["unchanged", "unchanged", "published"]
    assert listed_ids(bucket) == (list(range(500)), True)
    assert cli("verify", daily.job)[0] == 0
    assert not (bucket / "out/state/staging").files()
    assert not any(SECRET.encode() in (bucket / name).read_bytes() for name in bucket.files())


def test_only_one_of_many_creates_a_file(bucket):
    winners = []
    bucket.map(lambda n: winners.append(n) if (bucket / "once").create(b"%d" % n) else None, range(16))
    assert [b"%d" % n for n in winners] == [(bucket / "once").read_bytes()]


def test_a_driver_killed_all_through_publishing(project, bucket, store):
    steps = kill_at_every_step(
        upload(project, bucket).set(cluster={"shard_rows": 30}).run,
        lambda ids: (bucket / "rows/part.parquet").write_bytes(project.rows.loc[ids].to_parquet()),
        lambda: ids(bucket),
        lambda: listed_ids(bucket),
        min(STRIDE, 3) if store[0] == "minio" else STRIDE,
    )
    assert steps > 15


@pytest.mark.parametrize("store", ["minio"], indirect=True)
def test_the_record_holds_through_kills(tmp_path_factory, store):
    live(lambda: Life(tmp_path_factory.mktemp("job"), locate(f"{store[1]}/{uuid.uuid4().hex}")), max(LIVES // 4, 1), 12)


@pytest.mark.parametrize("store", ["minio"], indirect=True)
def test_runs_and_an_erasure_that_race(tmp_path, bucket):
    ledger, rows = Ledger(tmp_path, bucket), {f"key-{number}": 1 for number in range(3)}
    ledger.deliver(1, rows)
    ledger.run()
    then, job = now(), ledger.job
    ledger.deliver(1, dict.fromkeys(rows, 2))
    (tmp_path / "keys.csv").write_text("id\nkey-0\n")
    lines = [("run", job), ("forget", job, "--keys", tmp_path / "keys.csv"), ("run", job)]
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(lambda line: command(*line), lines))
    assert done[1].returncode == 0, done[1].stderr
    assert not any("Traceback" in each.stderr for each in done), done[1].stderr
    ledger.run()
    assert [ledger.read(as_of=then), ledger.read()] == [[(1, "key-1", x), (1, "key-2", x)] for x in (1, 2)]
    assert not [name for name in bucket.files() if "key-0" in text_of(bucket / name)]
    assert ledger.command("verify")[0] == 0


def test_a_fault_is_no_proof_of_conditional_writes(bucket, monkeypatch):
    remote._refuses_overwrites.clear()
    call, writes = RemoteLocation._call, []

    def failing_again(self, method, *arguments, **options):
        if method == "pipe_file" and (writes.append(method) or len(writes) == 2):
            raise OSError(errno.EIO, "the connection was lost")
        return call(self, method, *arguments, **options)

    monkeypatch.setattr(RemoteLocation, "_call", failing_again)
    with pytest.raises(OSError, match="connection was lost"):
        (bucket / "first").create(b"")
    assert not remote._refuses_overwrites
    assert (bucket / "second").create(b"") and remote._refuses_overwrites


@pytest.mark.parametrize("store", ["minio", "azurite"], indirect=True)
def test_delta_in_and_delta_out(tmp_path, bucket, cli):
    lake = make_lake_project(tmp_path)
    with pytest.raises(JobRefused, match="misreads a"):
        address_of(bucket)
    bucket = bucket.parent / "é lake"
    for part in (lake.rows[:300], lake.rows[300:]):
        where = address_of(bucket / "lake")
        write_deltalake(where["table_uri"], arrow(part), mode="append", storage_options=where["storage_options"])
        lake.set(input={"path": str(bucket / "lake")}, output={"mirror": {"path": str(bucket / "mirror")}}).run()
    assert_explains(lake, lake.rows)
    assert cli("verify", lake.job)[0] == 0
    mirror = open_log(bucket / "mirror/explanations")
    assert sorted(pa.table(mirror.scan(["id"]))["id"].to_pylist()) == list(range(600))


@pytest.mark.parametrize("store", ["seaweedfs"], indirect=True)
def test_iceberg_is_reached_with_the_catalogs_own_settings(tmp_path, store, monkeypatch):
    settings = {
        "S3__ENDPOINT": os.environ["AWS_ENDPOINT_URL"],
        "S3__REGION": "us-east-1",
        "WAREHOUSE": "s3://tests/ice",
    }
    catalog = make_catalog(
        tmp_path, monkeypatch, S3__ACCESS_KEY_ID="shapjobs", S3__SECRET_ACCESS_KEY=SECRET, **settings
    )
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    lake = make_lake_project(tmp_path).set(input={"path": None, "iceberg": TABLE})
    create(catalog, lake.rows).append(arrow(lake.rows))
    lake.run()
    assert_explains(lake, lake.rows)


@pytest.mark.parametrize("store", ["minio"], indirect=True)
def test_a_policy_for_just_the_output(daily, store, cli):
    daily.set(output={"path": "s3://tests/only/out"})
    assert (states(daily.run()), cli("verify", daily.job)[0]) == (["published"] * 3, 0)
    for section in ("output", "input"):
        with pytest.raises(JobRefused, match=r"(?i)forbidden|denied"):
            daily.set(**{section: {"path": "s3://tests/only/other"}}).run()


@pytest.mark.parametrize("store", ["gcs"], indirect=True)
def test_a_store_that_ignores_conditions_is_refused(project, store):
    with pytest.raises(JobRefused, match="ignores conditional writes"):
        project.set(output={"path": "gs://careless/out"}).run()


@pytest.mark.parametrize("store", ["gcs"], indirect=True)
def test_a_bucket_that_cannot_copy_by_itself(project, bucket, monkeypatch):
    """The emulator has no zonal buckets, so here the client is told that it has found one."""

    async def as_in_a_zonal_bucket(*_, **__):
        raise NotImplementedError("no copies on the server")

    monkeypatch.setattr(fsspec.get_filesystem_class("gs"), "_cp_file", as_in_a_zonal_bucket)
    fsspec.get_filesystem_class("gs").clear_instance_cache()
    upload(project, bucket).run()
    fsspec.get_filesystem_class("gs").clear_instance_cache()
    assert listed_ids(bucket) == (list(range(600)), True)


@pytest.mark.parametrize("store", ["azurite"], indirect=True)
def test_a_copy_that_azure_has_only_begun(project, bucket, monkeypatch, caplog):
    """Azurite copies at once, so here the file is empty until it has been asked about."""
    call, pending, finishes = RemoteLocation._call, {}, False

    def slowly(self, method, *arguments, **options):
        if method == "cp_file":
            pending[self] = options
            return call(self, "pipe_file", b"")
        answer = call(self, method, *arguments, **options)
        if method == "info" and finishes and self in pending:
            call(self, "cp_file", **pending.pop(self))
        return answer

    monkeypatch.setattr(RemoteLocation, "_call", slowly)
    with monkeypatch.context() as patch:
        patch.setattr(remote, "COPY_SECONDS", 0)
        upload(project, bucket).run()
    assert "has not finished in 0 s. The file is downloaded and uploaded instead" in caplog.text
    assert listed_ids(bucket) == (list(range(600)), True)
    finishes = True
    project.run(force=True)
    assert listed_ids(bucket) == (list(range(600)), True)


@pytest.mark.parametrize("store", ["azurite"], indirect=True)
def test_a_hierarchical_namespace(project, bucket, monkeypatch, cli):
    """Azurite has none. So each folder gets the blob that stands for it there, which cannot go while it holds any."""
    call, folders = RemoteLocation._call, set()

    def with_folders(self, method, *arguments, **options):
        if method in ("pipe_file", "put_file", "cp_file"):
            folder = self
            while (folder := folder.parent) != bucket.parent and folder not in folders:
                folders.add(folder)
                call(folder, "pipe_file", b"")
                client.get_blob_client("tests", folder.url.removeprefix("abfs://tests/")).set_blob_metadata(
                    {"hdi_isfolder": "true"}
                )
        if method == "rm_file" and self in folders:
            if list(client.get_container_client("tests").list_blobs(self.url.removeprefix("abfs://tests/") + "/")):
                raise OSError(errno.EIO, "This operation is not permitted on a non-empty directory")
            folders.remove(self)
        return call(self, method, *arguments, **options)

    client = BlobServiceClient.from_connection_string(os.environ["AZURE_STORAGE_CONNECTION_STRING"])
    monkeypatch.setattr(RemoteLocation, "_call", with_folders)
    upload(project, bucket).set(reasons={"adverse": "higher", "top": 1}).run()
    project.settings.pop("reasons")
    project.run(force=True)
    assert (listed_ids(bucket), cli("verify", project.job)[0]) == ((list(range(600)), True), 0)
    assert not (bucket / "out/state/staging/all").children()
    assert "reasons" not in (bucket / "out").children()


@pytest.mark.parametrize(
    ("path", "message"),
    [("dbfs:/x", "mounted at /dbfs"), ("s3:/x", "needs two slashes"), ("hdfs:///x", "not supported")],
)
def test_an_address_never_becomes_a_local_folder(project, path, message):
    with pytest.raises(JobRefused, match=message):
        project.set(output={"path": path}).run()
    assert project.set(output={"path": f"file:{project.folder}/x"}).run().output == f"{project.folder}/x"


@pytest.mark.parametrize("store", ["minio"], indirect=True)
def test_delta_finds_credentials_in_a_profile(tmp_path, bucket, monkeypatch):
    project = make_lake_project(tmp_path).set(input={"path": f"{bucket.parent}/lake"})
    write_deltalake(f"{bucket.parent}/lake", arrow(project.rows), storage_options={"allow_http": "true"})
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    (file := tmp_path / "credentials").write_text(
        "\n".join(["[lake]", *(f"{n.lower()}={os.environ[n]}" for n in names)])
    )
    environment = {name: value for name, value in os.environ.items() if name not in names}
    done = command(
        "run", project.job, env=environment | {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_PROFILE": "lake"}
    )
    assert (done.returncode, project.ids()) == (0, list(range(600))), done.stderr
