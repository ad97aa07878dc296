"""Runs tasks on Dask until each has a result or a final error, and never waits for ever."""

import os
import queue
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from typing import Any

from distributed import Client, Future, KilledWorker

from shapjobs.config.operations import ClusterSpec
from shapjobs.errors import Interrupted, RunFailed, ShapjobsError, gist, too_little_memory
from shapjobs.pipeline.executors import workers as our_workers
from shapjobs.pipeline.executors.base import NextTask, Outcomes, Task
from shapjobs.pipeline.executors.cluster import CONNECT_SECONDS, open_client
from shapjobs.pipeline.executors.stragglers import Attempt, Stragglers

ROUNDS_IN_FLIGHT = 4  # tasks sent per slot, so that no worker waits and an adaptive cluster sees a backlog
FETCHED_AT_ONCE = 32  # the results fetched together; each may have some megabytes
LOOK_SECONDS = 1  # the interval at which the workers are polled
ANSWER_SECONDS = 120  # the timeout of a request to the scheduler


@contextmanager
def open_executor(spec: ClusterSpec, workers: int, threads: bool, needed_bytes: int) -> Iterator["DaskExecutor"]:
    """Connect to a cluster or start one. A local cluster gets `workers` processes, or threads if `threads` is set.

    The cluster is refused if any worker's memory limit is below `needed_bytes`.
    """
    our_workers.driver_pid = os.getpid()
    with open_client(spec, workers, threads) as client:
        limits = [worker["memory_limit"] for worker in client.scheduler_info().get("workers", {}).values()]
        least = min(filter(None, limits), default=needed_bytes)
        if least < needed_bytes:
            raise too_little_memory(needed_bytes, least)
        with nullcontext() if spec.is_local else our_workers.never_pausing(client):
            yield DaskExecutor(client, spec, workers)


def count_slots(spec: ClusterSpec, wait_seconds: float) -> int:
    """Ask the cluster at the job's address how many tasks it can run at once. Returns 0 if it does not say."""
    quick = spec.model_copy(update={"wait_seconds": wait_seconds})
    with suppress(Interrupted), open_client(quick, 0, False) as client:
        return sum(_ask_scheduler(client, "ncores").values())
    return 0


class DaskExecutor:
    """Keeps a Dask cluster busy with tasks, and tries again those that fail, straggle or lose their worker."""

    def __init__(self, client: Client, spec: ClusterSpec, planned_workers: int) -> None:
        self._client = client
        self._spec = spec
        self._planned_workers = planned_workers
        self._threads: dict[str, int] = _ask_scheduler(client, "ncores")  # the thread count of each connected worker
        self._running: dict[Future, Attempt] = {}
        self._finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._to_retry: deque[Task] = deque()
        self._suspects: deque[Task] = deque()  # tasks whose worker died, waiting to be tried alone
        self._tried_alone: set[Task] = set()
        self._stragglers = Stragglers()
        self._numbers = count()
        self._looked_at = time.monotonic()
        self._seconds_without_result = self._seconds_without_workers = 0.0  # these count only time spent waiting

    @property
    def slots(self) -> int:
        """Count the connected threads. Workers requested from a cluster manager count even before they connect."""
        present = sum(self._threads.values())
        if not self._spec.manager:
            return present or self._planned_workers
        return max(present, self._planned_workers * max(self._threads.values(), default=1))

    def run(self, next_task: NextTask) -> Outcomes:
        try:
            while self._send_more(next_task):
                yield self._outcomes(self._next_finished())
                self._cancel([future for future, attempt in self._running.items() if not attempt.task.wanted])
        finally:
            self._cancel(list(self._running))

    def _send_more(self, next_task: NextTask) -> bool:
        """Send tasks until the cluster has enough, and return whether anything is running."""
        # A task that kills its worker also fails the worker's other tasks, so each suspect is tried alone.
        while self._suspects and not self._running:
            self._send(self._suspects.popleft())
        if self._suspects or (self._tried_alone and self._tried_alone & {a.task for a in self._running.values()}):
            return True
        room = ROUNDS_IN_FLIGHT * self.slots
        # Collect all outcomes before retrying, so that tasks which failed together share one backoff.
        while len(self._running) < room and not (self._to_retry and self._running and not self._finished.empty()):
            task = self._to_retry.popleft() if self._to_retry else next_task()
            if task is None:
                break
            self._send(task)
        return bool(self._running)

    def _send(self, task: Task, backup_on: list[str] | None = None) -> None:
        """Submit an attempt at a task.

        With `backup_on`, it is a straggler's backup and runs on one of those workers.
        """
        if not task.wanted:
            return
        task.wait_for_its_turn()
        attempt, key = Attempt(task, next(self._numbers)), f"{task.function.__name__}-{uuid.uuid4().hex}"
        priority = 1 if task.is_urgent or backup_on else -attempt.number
        arguments = our_workers.on_worker, task.function, task.arguments, key
        try:
            future = self._client.submit(*arguments, key=key, priority=priority, workers=backup_on)
        except Exception:
            _ask_scheduler(self._client, "ncores")  # raises a clearer error if the scheduler is gone
            raise
        self._running[future] = attempt
        future.add_done_callback(self._finished.put)

    def _cancel(self, futures: list[Future]) -> None:
        for future in futures:
            del self._running[future]
        if futures and self._client.status == "running":
            with suppress(Exception):  # the scheduler may be gone, and then so are the tasks
                self._client.cancel(futures)

    def _next_finished(self) -> list[Future]:
        """Wait briefly for attempts to end, and return their futures. Also check for lost workers and stalls."""
        futures: list[Future] = []
        start = time.monotonic()
        with suppress(queue.Empty):
            while len(futures) < FETCHED_AT_ONCE:
                futures.append(self._finished.get(block=not futures, timeout=LOOK_SECONDS))
        waited = time.monotonic() - start
        self._seconds_without_result = 0 if futures else self._seconds_without_result + waited
        self._seconds_without_workers = 0 if futures or self._threads else self._seconds_without_workers + waited
        if time.monotonic() - self._looked_at >= LOOK_SECONDS:
            self._look_at_workers()
            self._refuse_to_wait_for_ever()
            self._back_up_stragglers()
        return [future for future in futures if future in self._running]

    def _look_at_workers(self) -> None:
        """Poll the scheduler for its workers and their attempts, and note each attempt whose worker was lost."""
        self._threads = _ask_scheduler(self._client, "ncores")
        worker_of = {key: worker for worker, keys in _ask_scheduler(self._client, "processing").items() for key in keys}
        for future, attempt in self._running.items():
            if attempt.worker and attempt.worker not in self._threads and not future.done():
                attempt.task.note_retry("its worker was lost, so Dask runs it on another")
                attempt.started_by = None
            attempt.worker = worker_of.get(future.key)
        self._looked_at = time.monotonic()

    def _refuse_to_wait_for_ever(self) -> None:
        spec = self._spec
        if self._seconds_without_workers > spec.wait_seconds:
            raise Interrupted(f"the cluster has had no workers for {spec.wait_seconds:g} s. Run again to resume.")
        if self._seconds_without_result > spec.stall_seconds:
            raise Interrupted(
                f"no shard has finished for {spec.stall_seconds:g} s. If the model does not hang, lower "
                "cluster.shard_rows or raise cluster.stall_seconds."
            )

    def _back_up_stragglers(self) -> None:
        for attempt in self._stragglers.among(self._running.values(), self.slots):
            others = [worker for worker in self._threads if worker != attempt.worker]
            if attempt.worker and others:
                attempt.task.note_retry("it takes far longer than the others, so another worker tries it too")
                attempt.has_backup = True
                self._send(attempt.task, backup_on=others)

    def _outcomes(self, futures: list[Future]) -> list[tuple[Task, Any]]:
        """Return the outcome of each task that these futures end, and queue the tasks that are to be tried again.

        A straggler and its backup are twins. The first to succeed cancels the other.
        """
        results = self._fetch_results([future for future in futures if future.status == "finished"])
        outcomes = []
        for future in futures:
            if attempt := self._running.pop(future, None):  # otherwise its twin has just ended
                task = attempt.task
                twins = (
                    [twin for twin, other in self._running.items() if other.task is task] if task.was_retried else []
                )
                if twins and future.status != "finished":  # the fault may be its worker's, so the twin decides
                    continue
                self._cancel(twins)
                outcome = self._outcome(future, attempt, results.get(future))
                if outcome is None:
                    (self._suspects if task in self._tried_alone else self._to_retry).append(task)
                else:
                    outcomes.append((task, outcome))
        return outcomes

    def _fetch_results(self, futures: list[Future]) -> dict[Future, Any]:
        """Fetch several results in one request. If that fails return none, and `_outcome` fetches each separately."""
        client = self._client
        with suppress(Exception):
            if len(futures) > 1:
                results = client.sync(
                    lambda: client.gather(futures, asynchronous=True), callback_timeout=ANSWER_SECONDS
                )
                return dict(zip(futures, results, strict=True))
        return {}

    def _outcome(self, future: Future, attempt: Attempt, fetched: tuple[Any, float] | None) -> Any:
        """Return the task's result or its last error, or None if it deserves another attempt."""
        task = attempt.task
        try:
            result, seconds = fetched or future.result(timeout=ANSWER_SECONDS)
        except ShapjobsError as error:
            return task.record_failure(error)
        except KilledWorker:
            return self._suspect(task)
        except Exception as error:
            _ask_scheduler(self._client, "ncores")  # raises if the scheduler is gone, which is no fault of the task
            if isinstance(error, ImportError) or isinstance(error.__cause__, ImportError):
                cause = gist(error.__cause__ or error)
                return RunFailed(f"the cluster lacks a package: {cause}. Install the same on all.")
            return task.record_failure(error)
        self._stragglers.note(attempt, seconds)
        return result

    def _suspect(self, task: Task) -> RunFailed | None:
        """Handle a task whose worker died: return None to have it tried alone, or an error if it already was."""
        if task in self._tried_alone:
            return RunFailed(f"{task.label} kills its worker, even alone: it runs out of memory or crashes the model.")
        task.note_retry("its worker died, so it is tried again alone")
        self._tried_alone.add(task)
        return None


def _ask_scheduler(client: Client, method: str) -> Any:
    """Call a method of the scheduler, waiting for a reconnection if need be. Raise `Interrupted` if none comes.

    When a connection breaks, Dask cancels its tasks and then either reconnects or closes the client.
    """
    deadline = time.monotonic() + CONNECT_SECONDS
    while client.status in ("running", "connecting") and time.monotonic() < deadline:
        with suppress(OSError, TimeoutError, AttributeError):
            if client.status == "running":
                return client.sync(getattr(client.scheduler, method), callback_timeout=ANSWER_SECONDS)
        time.sleep(0.1)
    raise Interrupted("the connection to the Dask scheduler was lost. Run again to resume.")
