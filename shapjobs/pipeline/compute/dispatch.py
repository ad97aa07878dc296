"""Runs every shard, and hands each day on as soon as it has finished or failed.

A day begins only when the cluster has room for it, so the driver holds few at a time.
"""

from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from functools import cache
from typing import Any

from shapjobs.errors import ShapjobsError, storage_faults
from shapjobs.output.recipes.cache import offer
from shapjobs.output.store.commit import DAYS_AT_ONCE
from shapjobs.pipeline.compute.day_run import DayRun
from shapjobs.pipeline.executors.base import Task
from shapjobs.pipeline.output import claim_of
from shapjobs.pipeline.plan.planner import Plan

Progress = Callable[[int, int], None]
"""A callback that takes the number of rows done so far and the total."""


class Dispatcher:
    """Feeds the days' shards to an executor, and gives each outcome to its day."""

    def __init__(self, plan: Plan) -> None:
        """Store all that the workers need from the driver: the models, and the rows of a database."""
        self._plan = plan
        self._cut_for = cache(plan.cut_for)
        self._waiting = deque(DayRun(plan, order) for order in plan.todo)
        self._begun: dict[DayRun, None] = {}  # an ordered set
        self._tasks: deque[Task] = deque()
        self._owners: dict[Task, DayRun] = {}
        self._rows_done = 0
        self.shards = self.retried = self.slots = 0
        try:
            with storage_faults():
                self._freeze()
        finally:
            plan.input.source.release()

    def _freeze(self) -> None:
        """Claim the output, freeze the models and backgrounds in it, and stage any database rows."""
        plan, root = self._plan, self._plan.store.root
        if plan.todo or plan.to_empty or plan.store.index.latest:
            claim_of(plan.job).stake()
        models = {model for order in plan.to_explain for model in order.model_set.held}
        for prepared in (plan.prepared, *models):
            offer(prepared)
        sketches = {sketch for order in plan.to_explain for sketch in order.model_set.sketches}
        files = {content for sketch in sketches if sketch.held for content in sketch.held.files}
        root.map(plan.store.freeze, files | {prepared.frozen_fits for prepared in models if prepared.frozen_fits})
        spooled = {identity: read for sketch in sketches for identity, read in sketch.files.items()}
        root.map(lambda read: plan.store.freeze(read()), spooled.values())
        root.map(DayRun.stage_rows, self._waiting)

    def run(self, progress: Progress) -> Generator[list[DayRun], None, None]:
        """Run the shards, and yield lists of the days that have finished or failed.

        While it waits for a cluster, it yields an empty list each second. The failure of a day or of the cluster is not
        raised but stored in `DayRun.error`, so that the days that did finish are still published.
        """
        total_rows = sum(order.dataset.rows for order in self._plan.todo)
        if total_rows:
            progress(0, total_rows)
        try:
            with (
                storage_faults(),
                self._plan.resources.open(self._planned_shards()) as executor,
                closing(executor.run(lambda: self._next_task(executor.slots))) as outcome_lists,
            ):
                for outcomes in outcome_lists:
                    self._route_outcomes(outcomes)
                    if outcomes:
                        progress(self._rows_done, total_rows)
                    yield self._pop_days_over()
        except ShapjobsError as error:
            yield self._pop_days_over()
            self._begun |= dict.fromkeys(self._waiting)
            self._waiting.clear()
            for day in self._begun:
                day.fail(error)
        yield self._pop_days_over()

    def _planned_shards(self) -> int:
        """Count the shards, but stop once there is one for each worker."""
        count, workers = 0, self._plan.resources.workers
        for order in self._plan.todo:
            if count < workers:
                count += len(order.shards(self._cut_for(workers)))
        return count

    def _next_task(self, slots: int) -> Task | None:
        while self._waiting and not self._tasks:
            self._begin_days(slots)
        return self._tasks.popleft() if self._tasks else None

    def _begin_days(self, slots: int) -> None:
        store, cut = self._plan.store, self._cut_for(slots)
        days = [self._waiting.popleft() for _ in range(min(DAYS_AT_ONCE, store.root.threads, len(self._waiting)))]
        self._begun |= dict.fromkeys(days)
        for day, tasks in zip(days, store.root.map(lambda day: day.begin(cut), days), strict=True):
            self._owners |= dict.fromkeys(tasks, day)
            self._tasks += tasks
            self.shards += len(tasks)
        self.slots = max(self.slots, slots)

    def _route_outcomes(self, outcomes: list[tuple[Task, Any]]) -> None:
        """Give each outcome to its day, and put the tasks that follow from it at the front of the queue."""
        for task, outcome in outcomes:
            day = self._owners.pop(task)
            self.retried += int(task.was_retried)
            if task.wanted:
                rows_before = day.counts.read
                further = day.add(task, outcome)
                self._rows_done += day.counts.read - rows_before
                self._owners |= dict.fromkeys(further, day)
                self._tasks.extendleft(further)

    def _pop_days_over(self) -> list[DayRun]:
        over = [day for day in self._begun if day.is_over]
        for day in over:
            del self._begun[day]
        if any(day.error for day in over):  # a failed day has withdrawn its tasks, which will have no outcome
            self._owners = {task: day for task, day in self._owners.items() if task.wanted}
        return over
