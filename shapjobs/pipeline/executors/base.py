"""Defines tasks and their retry rule, the `Executor` protocol, and the serial executor."""

import logging
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Protocol

from shapjobs.common.log import Log
from shapjobs.errors import Interrupted, ModelUnavailable, NotReady, ShapjobsError, gist

ATTEMPTS = 4
FIRST_DELAY_SECONDS = 1


@dataclass(eq=False)
class Task:
    """Represents one call that an executor is to make, with the record of its attempts."""

    label: str
    function: Callable[..., Any]  # takes, after its arguments, a function that says whether it was cancelled
    arguments: tuple[Any, ...]
    log: Log
    seconds: float = 0  # the projected duration, or 0 if it is unknown
    is_urgent: bool = False  # an urgent task goes before those that are already waiting
    wanted: bool = True  # its owner may withdraw it at any time
    was_retried: bool = False
    _attempts: int = 0
    _not_before: float = 0

    def wait_for_its_turn(self) -> None:
        """Sleep until the backoff after the last failed attempt has passed."""
        time.sleep(max(self._not_before - time.monotonic(), 0))

    def note_retry(self, why: str) -> None:
        self.was_retried = True
        self.log.notice(why, logging.WARNING)

    def record_failure(self, error: Exception) -> ShapjobsError | None:
        """Record a failed attempt. Return the error that ends the task, or None if it is to be tried again."""
        if isinstance(error, ShapjobsError) and not isinstance(error, ModelUnavailable | NotReady):
            return error
        cause = f"{type(error).__name__}: {gist(error)}"
        self._not_before = time.monotonic() + FIRST_DELAY_SECONDS * 2**self._attempts
        self._attempts += 1
        if self._attempts < ATTEMPTS:
            self.note_retry(f"attempt {self._attempts} of {ATTEMPTS} failed: {cause}")
            return None
        return (
            error if isinstance(error, ShapjobsError) else Interrupted(f"{self.label} failed {ATTEMPTS} times: {cause}")
        )


NextTask = Callable[[], Task | None]
"""Returns the next task, or None if there is none for now. An outcome may lead to more tasks."""
Outcomes = Generator[list[tuple[Task, Any]], None, None]
"""Yields the tasks that have just ended, each with its result or with the ShapjobsError that ended its attempts."""


class Executor(Protocol):
    @property
    def slots(self) -> int:
        """Say how many tasks can run at once."""

    def run(self, next_task: NextTask) -> Outcomes:
        """Run the wanted tasks until none is left. While it waits, it yields an empty list now and then."""


class SerialExecutor:
    """Runs tasks one after another in the calling thread, where a debugger or a profiler can follow them."""

    slots = 1

    def run(self, next_task: NextTask) -> Outcomes:
        """Run each task in turn. An unexpected exception is not retried, but propagates with its traceback."""
        while task := next_task():
            outcome = None
            while task.wanted and outcome is None:
                task.wait_for_its_turn()
                try:
                    outcome = task.function(*task.arguments, lambda: False)
                except (ShapjobsError, OSError) as error:
                    outcome = task.record_failure(error)
            if outcome is not None:
                yield [(task, outcome)]
