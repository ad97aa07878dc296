"""Open a Dask client and run tasks on it with retries. The only Dask code."""

import logging
import queue
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from typing import Any

import dask
from distributed import Client, Future, KilledWorker, LocalCluster

from shapjobs.config.job import ClusterSpec
from shapjobs.errors import RunFailed, ShapjobsError, gist

ATTEMPTS = 3
IN_FLIGHT = 2000  # enough for any cluster, and few enough to cancel at once
NO_WORKERS_SECONDS = 600

_SETTINGS = {
    "distributed.deploy.lost-worker-timeout": "10 minutes",  # or a slow restart loses the worker for good
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],  # no dashboard, and nothing to read without the keys
    "distributed.worker.http.routes": [],
    "distributed.worker.memory.pause": False,  # results are tiny, so a paused worker would never resume
    "distributed.scheduler.allowed-failures": 1,
    # Dask's default hands each freed batch back to the system, only to fault the pages in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


@dataclass
class Task:
    label: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    attempts: int = 0
    alone: bool = False
    wanted: bool = True


@contextmanager
def open_client(spec: ClusterSpec, workers: int, threads: bool) -> Iterator[Client]:
    """`workers` and `threads` shape a local cluster: so many processes, or so many threads in this one."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS))
        stack.enter_context(_quiet_dask())
        try:
            target = spec.address or stack.enter_context(_local_cluster(workers, threads))
            client = stack.enter_context(Client(target, set_as_default=False, timeout=30))
        except (OSError, ValueError, RuntimeError) as error:
            raise RunFailed(f"cannot reach or start the Dask cluster: {gist(error)}") from None
        yield client


@contextmanager
def _local_cluster(workers: int, threads: bool) -> Iterator[LocalCluster]:
    with (
        _main_not_reimported(),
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
    """A new process runs the user's script again, unless that calls itself `__main__`. Workers need none of it."""
    main = sys.modules["__main__"]
    original, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = original


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Dask logs a traceback for faults that end in a retry or in our own message."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)


def run_tasks(client: Client, tasks: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
    """Yield each task with its result, or with the ShapjobsError that ended its attempts."""
    waiting, suspects = deque(tasks), deque[Task]()
    running: dict[Future, Task] = {}
    finished: queue.SimpleQueue[Future] = queue.SimpleQueue()

    def submit(task: Task) -> None:
        if task.wanted:
            key = f"{task.function.__name__}-{uuid.uuid4().hex}"
            future = client.submit(task.function, *task.arguments, key=key, priority=len(waiting))
            running[future] = task
            future.add_done_callback(finished.put)

    try:
        while waiting or suspects or running:
            while waiting and len(running) < IN_FLIGHT:
                submit(waiting.popleft())
            # A task that kills its worker takes its neighbours with it, so each suspect is tried alone.
            while suspects and not running:
                submit(suspects.popleft())
            if not running:
                continue
            future = _next_finished(client, finished)
            if (task := running.pop(future, None)) is None:
                continue
            if (outcome := _outcome(client, future, task)) is None:
                (suspects if task.alone else waiting).append(task)
            else:
                yield task, outcome
            if isinstance(outcome, ShapjobsError):
                _cancel(client, running, [future for future, other in running.items() if not other.wanted])
    finally:
        _cancel(client, running, list(running))


def _cancel(client: Client, running: dict[Future, Task], futures: list[Future]) -> None:
    for future in futures:
        del running[future]
    if futures and client.status == "running":
        with suppress(Exception):  # the scheduler may be gone, and then so are the tasks
            client.cancel(futures)


def _next_finished(client: Client, finished: "queue.SimpleQueue[Future]") -> Future:
    last_worker = time.monotonic()
    while True:
        with suppress(queue.Empty):
            return finished.get(timeout=1)
        if _count_workers(client):
            last_worker = time.monotonic()
        elif time.monotonic() - last_worker > NO_WORKERS_SECONDS:
            raise RunFailed(f"the cluster has had no workers for {NO_WORKERS_SECONDS} s. Run again to resume.")


def _count_workers(client: Client) -> int:
    try:
        if client.status == "running":
            return len(client.sync(client.scheduler.ncores, callback_timeout=120))
    except (OSError, TimeoutError, AttributeError):
        pass
    raise RunFailed("the connection to the Dask scheduler was lost. Run again to resume.")


def _outcome(client: Client, future: Future, task: Task) -> Any:
    """None if the task deserves another attempt."""
    try:
        return future.result(timeout=120)
    except ShapjobsError as error:
        return error
    except KilledWorker:
        if task.alone:
            return RunFailed(f"{task.label} kills its worker, even alone: it runs out of memory or crashes the model.")
        task.alone = True
    except Exception as error:
        _count_workers(client)
        task.attempts += 1
        if task.attempts >= ATTEMPTS:
            return RunFailed(f"{task.label} failed {ATTEMPTS} times: {type(error).__name__}: {gist(error)}")
        time.sleep(task.attempts * 0.5)
    return None
