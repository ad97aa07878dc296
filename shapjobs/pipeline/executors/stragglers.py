"""Finds the tasks that take far longer than the others, and so deserve a second attempt on another worker."""

import time
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass
from statistics import median

from shapjobs.pipeline.executors.base import Task

SLOWER = 3  # a straggler has run this many times as long as the other tasks' pace predicts
SLACK_SECONDS = 10  # plus this long, since a worker's first task also loads the model
WORKERS_FOR_EACH_BACKUP = 10  # so that a bad projection wastes little
REMEMBERED = 100  # the pace is the median over this many recent tasks


@dataclass(eq=False)
class Attempt:
    """Represents one submission of a task to the cluster."""

    task: Task
    number: int  # attempts are numbered in the order of submission
    worker: str | None = None  # where it was last seen
    started_by: float | None = None  # the monotonic time by which it is taken to have started
    has_backup: bool = False  # stays true if the backup fails


class Stragglers:
    """Learns how long tasks take compared with their projections, and picks those that need a backup."""

    def __init__(self) -> None:
        self._paces: deque[float] = deque(maxlen=REMEMBERED)  # the time taken, over the time projected
        self._newest_finished = -1

    def note(self, attempt: Attempt, seconds: float) -> None:
        """Learn from an attempt that has succeeded."""
        if attempt.task.seconds:
            self._paces.append(seconds / attempt.task.seconds)
            self._newest_finished = max(self._newest_finished, attempt.number)

    def among(self, running: Collection[Attempt], slots: int) -> list[Attempt]:
        """Return the attempts that should get a backup now.

        The driver is not told when a task starts. So an attempt is taken to have started once a later attempt has
        finished, or once there is a slot for every attempt.
        """
        now = time.monotonic()
        for attempt in running:
            if attempt.started_by is None and (attempt.number < self._newest_finished or len(running) <= slots):
                attempt.started_by = now
        if not self._paces:
            return []
        pace, attempts = median(self._paces), Counter(attempt.task for attempt in running)
        late = [
            attempt
            for attempt in running
            if attempts[attempt.task] == 1
            and not attempt.has_backup
            and now - (attempt.started_by or now) > SLACK_SECONDS + SLOWER * pace * attempt.task.seconds
        ]
        backups = len(running) - len(attempts)
        return late[: max(-(-slots // WORKERS_FOR_EACH_BACKUP) - backups, 0)]
