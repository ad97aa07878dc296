"""Connects to a Dask cluster or starts one, and always closes whatever it has started."""

import json
import logging
import multiprocessing
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from typing import Any

import dask
from distributed import Client, LocalCluster
from distributed.security import Security

from shapjobs.common.log import notices
from shapjobs.config.operations import ClusterSpec
from shapjobs.errors import Interrupted, JobRefused, ShapjobsError, gist
from shapjobs.pipeline.executors import forks

CONNECT_SECONDS = 30
SHORTEST_SECRET = 6  # characters; a shorter option is not redacted from errors

_SETTINGS = {
    "distributed.deploy.lost-worker-timeout": "10 minutes",  # or a slow restart loses the worker for good
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],  # no dashboard, and nothing to read without the TLS keys
    "distributed.worker.http.routes": [],
    "distributed.worker.memory.pause": False,  # results are tiny, so a paused worker would never resume
    "distributed.scheduler.allowed-failures": 1,
    # Dask's default hands each freed batch back to the system, only to fault the pages in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


@contextmanager
def open_client(spec: ClusterSpec, workers: int, threads: bool) -> Iterator[Client]:
    with ExitStack() as stack:
        stack.enter_context(_quiet_dask())
        try:
            if spec.manager:
                target = stack.enter_context(_managed_cluster(spec))
            else:
                stack.enter_context(dask.config.set(_SETTINGS))
                target = spec.address or stack.enter_context(_local_cluster(workers, threads))
            timeout = min(CONNECT_SECONDS, spec.wait_seconds)
            client = Client(target, set_as_default=False, timeout=timeout, security=_security(spec))
        except ShapjobsError:
            raise
        except Exception as error:  # each manager has exceptions of its own
            cause = _redact(spec.options, str(error.__cause__ or error))
            raise Interrupted(f"cannot reach or start the Dask cluster: {gist(RuntimeError(cause))}") from None
        stack.callback(_close, client)
        yield client


def _close(client: Client) -> None:
    with suppress(OSError, TimeoutError):  # the scheduler may be gone
        client.close(timeout=10)


def _security(spec: ClusterSpec) -> Security | None:
    tls = spec.tls
    if not tls:
        return None
    return Security(tls_ca_file=tls.ca_file, tls_client_cert=tls.cert, tls_client_key=tls.key, require_encryption=True)


def _redact(options: Any, text: str) -> str:
    """Replace the values of a cluster's options in a text. A manager's error may quote them, and any may be secret."""
    if isinstance(options, dict | list):
        for value in options.values() if isinstance(options, dict) else options:
            text = _redact(value, text)
    elif len(str(options)) >= SHORTEST_SECRET:
        for form in (repr(str(options))[1:-1], json.dumps(str(options))[1:-1], str(options)):
            text = text.replace(form, "<option>")
    return text


def cluster_manager(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise JobRefused(f"cluster.class: cannot import {name}: {gist(error)}. Install its package.") from None


@contextmanager
def _managed_cluster(spec: ClusterSpec) -> Iterator[Any]:
    with _main_not_reimported(), _children_allowed():
        cluster = cluster_manager(str(spec.manager))(**spec.options)
        try:
            if spec.adapt:
                cluster.adapt(minimum=spec.adapt.minimum, maximum=spec.adapt.maximum)
            else:
                cluster.scale(spec.workers)
            yield cluster
        finally:
            try:
                cluster.close()
            except Exception as error:
                notices.warning("The cluster may still be running, since closing it raised %s.", type(error).__name__)


@contextmanager
def _local_cluster(workers: int, threads: bool) -> Iterator[LocalCluster]:
    with (
        _main_not_reimported(),
        _children_allowed(),
        dask.config.set({"distributed.worker.multiprocessing-method": forks.method}),
        LocalCluster(
            processes=not threads,
            n_workers=1 if threads else workers,
            threads_per_worker=workers if threads else 1,
            host="127.0.0.1",
            security=True,  # whoever reaches a scheduler's port can run code
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},  # it opens a port regardless
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _main_not_reimported() -> Iterator[None]:
    """Keep new processes from running the user's script again, since workers need nothing from it."""
    main = sys.modules["__main__"]
    original = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = original


@contextmanager
def _children_allowed() -> Iterator[None]:
    """Let a daemon, such as a task of Airflow or Celery, start processes.

    Python forbids that lest they be orphaned, but Dask's workers end when their parent does.
    """
    process = multiprocessing.current_process()
    if not process.daemon:
        yield
        return
    process.daemon = False
    try:
        yield
    finally:
        process.daemon = True


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Silence Dask, which logs a traceback for faults that end in a retry or in our own message."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield
