"""Run tasks until each has a result or a reason, and never wait for ever."""

import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker, get_worker

from shapjobs.config.operations import ClusterSpec
from shapjobs.errors import Interrupted, ModelUnavailable, NotReady, RunFailed, ShapjobsError, gist

ATTEMPTS = 4
IN_FLIGHT = 2000  # enough for any cluster, and few enough to cancel at once


@dataclass(eq=False)
class Task:
    label: str
    function: Callable[..., Any]  # takes, after its arguments, a function that says whether it was cancelled
    arguments: tuple[Any, ...]
    attempts: int = 0
    not_before: float = 0
    alone: bool = False
    wanted: bool = True


def _on_worker(function: Callable[..., Any], arguments: tuple[Any, ...], key: str) -> Any:
    """Dask cannot stop a running task, so the task has to ask."""
    worker = get_worker()

    def cancelled() -> bool:
        task = worker.state.tasks.get(key)
        return task is None or task.state == "cancelled" or worker.status.name.startswith("clos")

    return function(*arguments, cancelled)


def run_tasks(client: Client, tasks: Sequence[Task], spec: ClusterSpec) -> Iterator[tuple[Task, Any]]:
    """Yield each task with its result, or with the ShapjobsError that ended its attempts."""
    waiting, suspects = deque(tasks), deque[Task]()
    running: dict[Future, Task] = {}
    finished: queue.SimpleQueue[Future] = queue.SimpleQueue()

    def submit(task: Task) -> None:
        if task.wanted:
            time.sleep(max(task.not_before - time.monotonic(), 0))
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
            while waiting and len(running) < IN_FLIGHT:
                submit(waiting.popleft())
            # A task that kills its worker takes its neighbours with it, so each suspect is tried alone.
            while suspects and not running:
                submit(suspects.popleft())
            if not running:
                continue
            future = _next_finished(client, finished, spec)
            if (task := running.pop(future, None)) is None:
                continue
            if (outcome := _outcome(client, future, task)) is None:
                (suspects if task.alone else waiting).append(task)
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
    try:
        if client.status == "running":
            return len(client.sync(client.scheduler.ncores, callback_timeout=120))
    except (OSError, TimeoutError, AttributeError):
        pass
    raise Interrupted("the connection to the Dask scheduler was lost. Run again to resume.")


def _outcome(client: Client, future: Future, task: Task) -> Any:
    """None if the task deserves another attempt."""
    try:
        return future.result(timeout=120)
    except ShapjobsError as error:
        return _unless_tried_again(task, error) if isinstance(error, ModelUnavailable | NotReady) else error
    except KilledWorker:
        if task.alone:
            return RunFailed(f"{task.label} kills its worker, even alone: it runs out of memory or crashes the model.")
        task.alone = True
    except Exception as error:
        _count_workers(client)
        if isinstance(error, ImportError) or isinstance(error.__cause__, ImportError):
            return RunFailed(f"the cluster lacks a package: {gist(error.__cause__ or error)}. Install the same on all.")
        cause = f"{type(error).__name__}: {gist(error)}"
        return _unless_tried_again(task, Interrupted(f"{task.label} failed {ATTEMPTS} times: {cause}"))
    return None


def _unless_tried_again(task: Task, error: ShapjobsError) -> ShapjobsError | None:
    task.attempts += 1
    task.not_before = time.monotonic() + 2 ** (task.attempts - 1)
    return error if task.attempts >= ATTEMPTS else None
