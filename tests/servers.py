"""Real servers on loopback, each a process group that the tests start and end."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import pytest

BIN = Path(sys.executable).parent
TOOLS = Path(__file__).parents[1] / ".tools"
SECRET = "s3-secret-that-must-not-leak"


def program(name, source):
    """Where it is. Without it a test is skipped, except where every test must run."""
    folders = [str(TOOLS / "bin"), os.environ["PATH"]]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    (pytest.fail if os.environ.get("SHAPJOBS_SKIP_NOTHING") else pytest.skip)(f"needs `{name}`, from {source}")


# Below the ports that the system hands out by itself, which anything may take before our server is up.
# Each of pytest's workers has a stretch of its own.
_FIRST_PORT = 12_000 + 500 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 16)
_ports = cycle(range(_FIRST_PORT, _FIRST_PORT + 500))


def free_ports(count):
    return list(islice(filter(_is_free, _ports), count))


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def until(condition, seconds=120, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still waiting for {condition}"
        time.sleep(pause)
    return found


def answers(url, or_refuses=False):
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except urllib.error.HTTPError as error:
        return or_refuses and error.code < 500
    except OSError:
        return False
    return True


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return bool(state.strip()) and "Z" not in state


class Process:
    def __init__(self, folder, *line, env=None):
        self.folder, self.line, self.env = Path(folder), list(map(str, line)), env or {}
        self.folder.mkdir(parents=True, exist_ok=True)
        self.start()

    def start(self):
        env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | self.env
        with (self.folder / "log").open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            self.popen = subprocess.Popen(self.line, cwd=self.folder, env=env, **options)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def wait(self):
        return self.popen.wait(200)

    def kill(self):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class S3Server(Process):
    def __init__(self, folder, arguments=("server", "-dir=.", "-s3"), port=None):
        parts = ("s3", "master", "volume", "filer")
        flags = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = dict(zip(flags, free_ports(len(flags)), strict=True)) | ({"-s3.port": port} if port else {})
        self.url = f"http://127.0.0.1:{ports['-s3.port']}"
        self.settings = self.settings_for(self.url)
        line = [*arguments, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-master.telemetry=false"]
        line += ["-volume.max=100", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=100MiB"]
        line += ["-volume.preStopSeconds=0"]
        line += [f"{flag}={port}" for flag, port in ports.items()]
        super().__init__(folder, program("weed", "conda-forge's seaweedfs"), *line, env=self.settings)

    @staticmethod
    def settings_for(url):
        keys = {"AWS_ACCESS_KEY_ID": "shapjobs", "AWS_SECRET_ACCESS_KEY": SECRET}
        return keys | {"AWS_DEFAULT_REGION": "us-east-1", "AWS_REGION": "us-east-1", "AWS_ENDPOINT_URL": url}

    def start(self):
        super().start()
        until(lambda: answers(self.url, or_refuses=True) or self.popen.poll())
        assert self.popen.poll() is None, self.log


def prefect_settings(folder, port):
    return {
        "PREFECT_HOME": str(folder),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_UI_ENABLED": "false",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        "PREFECT_WORKER_QUERY_SECONDS": "1",
    }


class Postgres(Process):
    """It asks for a password. PostgreSQL refuses to run as root, so its folder is one that another user can reach."""

    PASSWORD = "pg-secret-that-must-not-leak"

    def __init__(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        programs = Path(debian[-1] if debian else program("initdb", "PostgreSQL 14 or later")).parent
        folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        (folder / "password").write_text(self.PASSWORD)
        as_user = []
        if os.getuid() == 0:
            shutil.chown(folder, "nobody")
            as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        create = [programs / "initdb", "-D", "data", "-U", "owner", "--pwfile=password", "-A", "md5", "-E", "UTF8"]
        subprocess.run([*as_user, *create, "--no-sync", "--no-locale"], cwd=folder, check=True, capture_output=True)
        (self.port,) = free_ports(1)
        settings = ["-h", "127.0.0.1", "-p", self.port, "-k", "", "-F"]
        super().__init__(folder, *as_user, programs / "postgres", "-D", "data", *settings)

    def uri(self, database="postgres", user="owner", password=PASSWORD):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def start(self):
        ready = "ready to accept connections"
        before = self.log.count(ready) if (self.folder / "log").exists() else 0
        super().start()
        until(lambda: self.log.count(ready) > before or self.popen.poll())
        assert self.popen.poll() is None, self.log

    def kill(self):
        """As in a crash: no process writes anything more. Each has a session of its own, so they are told."""
        self.popen.send_signal(signal.SIGQUIT)
        self.popen.wait()

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)


class PgBouncer(Process):
    """In transaction mode, and each transaction gets the next of its server connections. Entering gives its address."""

    def __init__(self, server):
        folder = Path(tempfile.mkdtemp(prefix="pgbouncer-"))
        folder.chmod(0o755)
        (port,) = free_ports(1)
        self.uri = f"postgresql://{server.username}:{server.password}@127.0.0.1:{port}{server.path}"
        (folder / "users").write_text(f'"{server.username}" "{server.password}"\n')
        settings = {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_file": "users"}
        settings |= {"pool_mode": "transaction", "server_round_robin": 1, "min_pool_size": 3}
        lines = ["[databases]", f"* = host=127.0.0.1 port={server.port}", "[pgbouncer]"]
        (folder / "ini").write_text("\n".join([*lines, *(f"{key} = {value}" for key, value in settings.items())]))
        as_user = ["--user", "nobody"] if os.getuid() == 0 else []
        found = shutil.which("pgbouncer", path="/usr/sbin") or program("pgbouncer", "PgBouncer")
        super().__init__(folder, found, *as_user, "ini")

    def __enter__(self):
        from adbc_driver_postgresql import dbapi

        until(lambda: "process up" in self.log or self.popen.poll())
        with dbapi.connect(self.uri) as first, dbapi.connect(self.uri) as second:  # so that it has two to choose from
            for connection in (first, second):
                with connection.cursor() as cursor:
                    cursor.executescript("SELECT 1")
        return self.uri

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)
