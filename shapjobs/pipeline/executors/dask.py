"""Run tasks on Dask until each has a result or a reason, and never wait for ever."""

import logging
import os
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

from distributed import Client, Future, KilledWorker, Status, WorkerPlugin, get_worker

from shapjobs.common import log
from shapjobs.config.operations import ClusterSpec
from shapjobs.errors import Interrupted, RunFailed, ShapjobsError, gist, too_little_memory
from shapjobs.pipeline.executors.base import Outcomes, Task
from shapjobs.pipeline.executors.cluster import CONNECT_SECONDS, open_client

IN_FLIGHT = 2000  # enough for any cluster, and few enough to cancel at once

PLUGIN_SECONDS = 10

_driver_pid: int | None = None  # set only in the driver, whose threads may be the workers


def run_on_dask(spec: ClusterSpec, workers: int, threads: bool, needed_bytes: int, tasks: Sequence[Task]) -> Outcomes:
    """`workers` and `threads` shape a local cluster: so many processes, or so many threads in this one."""
    global _driver_pid
    _driver_pid = os.getpid()
    with open_client(spec, workers, threads) as client:
        limits = [worker["memory_limit"] for worker in client.scheduler_info().get("workers", {}).values()]
        least = min(filter(None, limits), default=needed_bytes)
        if least < needed_bytes:
            raise too_little_memory(needed_bytes, least)
        with _never_pausing(client) if spec.address or spec.manager else nullcontext():
            yield from _run_tasks(client, tasks, spec)


class _NoPause(WorkerPlugin):
    """A worker that passes 80% of its memory waits for results to be taken away. Ours are tiny, so it never resumes."""

    def setup(self, worker: Any) -> None:
        holders = worker.__dict__.setdefault("_shapjobs_runs", [])  # another run may share the cluster
        manager = worker.memory_manager
        holders.append(holders[0] if holders else manager.memory_pause_fraction)
        manager.memory_pause_fraction = False
        if worker.status == Status.paused:
            worker.status = Status.running

    def teardown(self, worker: Any) -> None:
        own = worker._shapjobs_runs.pop()
        if not worker._shapjobs_runs:
            worker.memory_manager.memory_pause_fraction = own


@contextmanager
def _never_pausing(client: Client) -> Iterator[None]:
    """Also on the workers that join later."""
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
    if _driver_pid != os.getpid():
        log.attach(log.Relay(logging.getLogger("distributed.worker")))


def _on_worker(function: Callable[..., Any], arguments: tuple[Any, ...], key: str) -> Any:
    """Dask cannot stop a running task, so the task has to ask."""
    worker = get_worker()
    _log_as_the_worker()

    def cancelled() -> bool:
        task = worker.state.tasks.get(key)
        return task is None or task.state == "cancelled" or worker.status.name.startswith("clos")

    return function(*arguments, cancelled)


def _run_tasks(client: Client, tasks: Sequence[Task], spec: ClusterSpec) -> Outcomes:
    waiting = deque(tasks)
    suspects = deque[Task]()
    tried_alone = set[Task]()
    running: dict[Future, Task] = {}
    finished: queue.SimpleQueue[Future] = queue.SimpleQueue()

    def submit(task: Task) -> None:
        if task.wanted:
            task.wait_for_its_turn()
            key = f"{task.function.__name__}-{uuid.uuid4().hex}"
            try:
                future = client.submit(_on_worker, task.function, task.arguments, key, key=key, priority=len(waiting))
            except Exception:
                _count_workers(client)
                raise
            running[future] = task
            future.add_done_callback(finished.put)

    try:
        while waiting or suspects or running:
            # Results come first, so that tasks which failed together wait out their delays together.
            while waiting and len(running) < IN_FLIGHT and (finished.empty() or not running):
                submit(waiting.popleft())
            # A task that kills its worker takes its neighbours with it, so each suspect is tried alone.
            while suspects and not running:
                submit(suspects.popleft())
            if not running:
                continue
            future = _next_finished(client, finished, spec)
            task = running.pop(future, None)
            if task is None:
                continue
            outcome = _outcome(client, future, task, tried_alone)
            if outcome is None:
                (suspects if task in tried_alone else waiting).append(task)
            else:
                yield task, outcome
            if not task.wanted:
                _cancel(client, running, [future for future, other in running.items() if not other.wanted])
    finally:
        _cancel(client, running, list(running))


def _cancel(client: Client, running: dict[Future, Task], futures: list[Future]) -> None:
    for future in futures:
        del running[future]
    if futures and client.status == "running":
        with suppress(Exception):  # the scheduler may be gone, and then so are the tasks
            client.cancel(futures)


def _next_finished(client: Client, finished: "queue.SimpleQueue[Future]", spec: ClusterSpec) -> Future:
    start = last_worker = time.monotonic()
    while True:
        with suppress(queue.Empty):
            return finished.get(timeout=1)
        if _count_workers(client):
            last_worker = time.monotonic()
        elif time.monotonic() - last_worker > spec.wait_seconds:
            raise Interrupted(f"the cluster has had no workers for {spec.wait_seconds:g} s. Run again to resume.")
        if time.monotonic() - start > spec.stall_seconds:
            raise Interrupted(
                f"no shard has finished for {spec.stall_seconds:g} s. If the model does not hang, lower "
                "cluster.shard_rows or raise cluster.stall_seconds."
            )


def _count_workers(client: Client) -> int:
    """Dask cancels the tasks of a broken connection and makes another, or closes the client if it cannot."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while client.status in ("running", "connecting") and time.monotonic() < deadline:
        with suppress(OSError, TimeoutError, AttributeError):
            if client.status == "running":
                return len(client.sync(client.scheduler.ncores, callback_timeout=120))
        time.sleep(0.1)
    raise Interrupted("the connection to the Dask scheduler was lost. Run again to resume.")


def _outcome(client: Client, future: Future, task: Task, tried_alone: set[Task]) -> Any:
    """None if the task deserves another attempt."""
    try:
        return future.result(timeout=120)
    except ShapjobsError as error:
        return task.failed(error)
    except KilledWorker:
        if task in tried_alone:
            return RunFailed(f"{task.label} kills its worker, even alone: it runs out of memory or crashes the model.")
        task.log.warning("its worker died, so it is tried again alone")
        tried_alone.add(task)
        return None
    except Exception as error:
        _count_workers(client)
        if isinstance(error, ImportError) or isinstance(error.__cause__, ImportError):
            return RunFailed(f"the cluster lacks a package: {gist(error.__cause__ or error)}. Install the same on all.")
        return task.failed(error)
