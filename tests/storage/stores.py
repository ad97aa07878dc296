"""Each kind of object store, on loopback. A store yields the address of a folder that its client may use."""

import base64
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import fsspec
import pytest

from tests.servers import SECRET, Process, S3Server, answers, free_ports, program, until


@contextmanager
def reached_with(protocol, settings):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        fsspec.config.set_conf_env(options := {})
        patch.setitem(fsspec.config.conf, protocol, options.get(protocol, {}))
        fsspec.get_filesystem_class(protocol).clear_instance_cache()
        yield fsspec.filesystem(protocol)


@contextmanager
def seaweedfs(folder):
    with S3Server(folder) as server, reached_with("s3", server.settings) as client:
        client.mkdir("tests")
        yield "s3://tests"


@contextmanager
def minio(folder):
    """Its user has rights to one prefix, and not even to that prefix without its slash."""
    (port,) = free_ports(1)
    root = {
        "MINIO_ROOT_USER": "root",
        "MINIO_ROOT_PASSWORD": "root-password",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    line = (
        program("minio", "conda-forge's minio-server"),
        "server",
        "data",
        "--address",
        f"127.0.0.1:{port}",
        "-S",
        "certs",
    )
    with Process(folder, *line, env=root):
        until(lambda: answers(f"http://127.0.0.1:{port}/minio/health/cluster"))
        allow = {"Effect": "Allow", "Action": ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]}
        listing = {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::tests"]}
        statements = [
            allow | {"Resource": ["arn:aws:s3:::tests/team/*", "arn:aws:s3:::tests/only/out/*"]},
            listing | {"Condition": {"StringLike": {"s3:prefix": ["team/*", "only/out/*"]}}},
        ]
        (folder / "policy.json").write_text(json.dumps({"Version": "2012-10-17", "Statement": statements}))
        env = os.environ | {"MC_HOST_here": f"http://root:root-password@127.0.0.1:{port}", "MC_UPDATE": "off"}
        for words in (
            "mb here/tests",
            f"admin user add here shapjobs {SECRET}",
            "admin policy create here team policy.json",
            "admin policy attach here team --user shapjobs",
        ):
            line = [program("mc", "conda-forge's minio-client"), "--config-dir", "mc", *words.split()]
            subprocess.run(line, cwd=folder, env=env, check=True, capture_output=True)
        with reached_with("s3", S3Server.settings_for(f"http://127.0.0.1:{port}")):
            yield "s3://tests/team"


@contextmanager
def azurite(folder):
    (port,), key = free_ports(1), base64.b64encode(SECRET.encode()).decode()
    flags = "--blobPort", port, "--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"
    with Process(folder, program("azurite-blob", "npm's azurite"), *flags, env={"AZURITE_ACCOUNTS": f"own:{key}"}):
        until(lambda: answers(f"http://127.0.0.1:{port}", or_refuses=True))
        text = (
            f"DefaultEndpointsProtocol=http;AccountName=own;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/own"
        )
        # Azurite cannot start a listing part of the way, which deltalake asks of any other account.
        emulator = {"AZURE_STORAGE_USE_EMULATOR": "true", "AZURITE_BLOB_STORAGE_URL": f"http://127.0.0.1:{port}"}
        with reached_with("abfs", {"AZURE_STORAGE_CONNECTION_STRING": text} | emulator) as client:
            client.mkdir("tests")
            yield "abfs://tests"


@contextmanager
def gcs(folder):
    (port,) = free_ports(1)
    with Process(folder, sys.executable, Path(__file__).with_name("gcs_server.py"), port):
        until(lambda: answers(f"http://127.0.0.1:{port}"))
        settings = {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}", "FSSPEC_GS_TOKEN": "anon"}
        with reached_with("gs", settings):
            yield "gs://tests"


STORES = {store.__name__: store for store in (seaweedfs, minio, azurite, gcs)}
