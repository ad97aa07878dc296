"""Provides what Dask's workers need in order to run our tasks."""

import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from distributed import Client, Status, WorkerPlugin, get_worker

from shapjobs.common import log

PLUGIN_SECONDS = 10

driver_pid: int | None = None  # set only in the driver, whose threads may be the workers


class _NoPause(WorkerPlugin):
    """Keeps a worker from pausing at 80% of its memory. Our results are tiny, so it would never resume."""

    def setup(self, worker: Any) -> None:
        # Runs may share the cluster. Each adds a copy of the original setting, and the last to leave restores it.
        originals = worker.__dict__.setdefault("_shapjobs_runs", [])
        manager = worker.memory_manager
        originals.append(originals[0] if originals else manager.memory_pause_fraction)
        manager.memory_pause_fraction = False
        if worker.status == Status.paused:
            worker.status = Status.running

    def teardown(self, worker: Any) -> None:
        original = worker._shapjobs_runs.pop()
        if not worker._shapjobs_runs:
            worker.memory_manager.memory_pause_fraction = original


@contextmanager
def never_pausing(client: Client) -> Iterator[None]:
    """Keep the cluster's workers from pausing during a run, those that join later too."""
    name = f"shapjobs-{uuid.uuid4().hex}"
    with suppress(Exception):  # a cluster that lacks shapjobs, or is gone, says so when it gets a task
        client.sync(client.register_plugin, _NoPause(), name, callback_timeout=PLUGIN_SECONDS)
    try:
        yield
    finally:
        with suppress(Exception):
            if client.status == "running":
                client.sync(client.unregister_worker_plugin, name, callback_timeout=PLUGIN_SECONDS)


@cache
def _log_as_the_worker() -> None:
    if driver_pid != os.getpid():
        log.attach(log.Relay(logging.getLogger("distributed.worker")))


def on_worker(function: Callable[..., Any], arguments: tuple[Any, ...], key: str) -> tuple[Any, float]:
    """Run a task on a worker, and return its result and the seconds that it took.

    Dask cannot stop a running task, so the function gets a `cancelled` callback to poll.
    """
    worker = get_worker()
    _log_as_the_worker()

    def cancelled() -> bool:
        task = worker.state.tasks.get(key)
        return task is None or task.state == "cancelled" or worker.status.name.startswith("clos")

    start = time.monotonic()
    return function(*arguments, cancelled), time.monotonic() - start
