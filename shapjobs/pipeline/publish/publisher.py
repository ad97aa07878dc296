"""Publishes days as they are finished, many at once.

1. Draft: account for the day's rows and write its sums. Days do this in any order.
2. Drift: compare it with its baseline. Days do this in turn, since each may be in the next one's baseline.
3. Commit. Days do this together, but all that lose rows end before any that gains rows begins.

In an object store, a thread pool takes the first and the last step. The caller's thread takes the second, and waits
when the pool falls behind.
"""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, NamedTuple, Self

from shapjobs.common.partition import Partition
from shapjobs.errors import ShapjobsError, storage_faults
from shapjobs.output.store.commit import DAYS_AT_ONCE, settle
from shapjobs.output.store.index import Entry
from shapjobs.pipeline.compute.day_run import DayRun
from shapjobs.pipeline.plan.planner import Plan
from shapjobs.pipeline.publish import steps
from shapjobs.pipeline.publish.baselines import Baselines, PendingCommit
from shapjobs.pipeline.publish.chores import complete_erasures, expire, save_notes, update_mirror
from shapjobs.pipeline.publish.manifests import Draft
from shapjobs.pipeline.publish.outcome import Contribution, Ledger
from shapjobs.pipeline.publish.resample import Resamples
from shapjobs.pipeline.request import EXPIRED
from shapjobs.pipeline.result import RunResult, State


class _InThisThread(Executor):
    """Makes each call in the caller's thread.

    A disk needs little waiting, so threads would only contend for the GIL.
    """

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future:
        future: Future = Future()
        try:
            future.set_result(function(*arguments, **options))
        except (ShapjobsError, OSError) as error:
            future.set_exception(error)
        return future


class _Commit(NamedTuple):
    partition: Partition
    future: Future
    contribution: Contribution | None


class Publisher:
    """Takes each day that the workers have finished through the three steps."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._store = plan.store
        self._ledger = Ledger(plan)
        self._baselines = Baselines(plan.store, Resamples(plan.store, plan.input, plan.erasures))
        self._fresh_input = steps.FreshInput(plan)
        self._pool = ThreadPoolExecutor(2 * DAYS_AT_ONCE, "publish") if plan.store.root.is_remote else _InThisThread()
        self._turns = deque(plan.todo)  # the days whose drift is still to be judged, in order
        self._drafts: dict[Partition, tuple[DayRun, Future, Contribution]] = {}
        self._commits: deque[_Commit] = deque()
        self._has_committed = False  # whether this run has committed since the index was last refreshed
        self._growth = -1  # the `WorkOrder.growth` of the days that are being committed

    def __enter__(self) -> Self:
        """Finish the commits that earlier runs have left, and empty the days that have lost all their rows."""
        plan = self._plan
        due = {day.partition for day in (*plan.to_empty, *(order.day for order in plan.todo))}
        with self._ledger.noting_faults():
            self._store.root.map(partial(settle, self._store), plan.unfinished - due, most=DAYS_AT_ONCE)
        for day in plan.to_empty:
            self._commit(day.partition, partial(steps.commit_emptied, plan, day))
        self._collect(most_left=0)
        return self

    def __exit__(self, *_: object) -> None:
        """Let a commit that is under way end, even if the run is stopped."""
        self._pool.shutdown(cancel_futures=True)
        self._plan.input.source.release()

    def take(self, runs: Iterable[DayRun]) -> None:
        """Begin to publish some days that are over, and go on with those that were begun before."""
        for run in runs:
            while len(busy := [draft for _, draft, _ in self._drafts.values() if not draft.done()]) >= DAYS_AT_ONCE:
                wait(busy, return_when=FIRST_COMPLETED)
            contribution = Contribution.of(run)
            self._drafts[run.partition] = run, self._pool.submit(self._draft, run), contribution
            self._advance(most_left=DAYS_AT_ONCE)
        self._advance(most_left=DAYS_AT_ONCE)

    def finish(self) -> RunResult:
        """Publish the rest, and tidy up. Raises one error for all the days that have failed."""
        self._advance(most_left=0, workers_are_done=True)
        self._collect(most_left=0)
        erase, mirror = partial(complete_erasures, self._plan), partial(update_mirror, self._plan)
        for chore in (self._revise_published_days, self._expire, erase, self._save_notes, mirror):
            with self._ledger.noting_faults():
                chore()
        return self._ledger.conclude()

    def _draft(self, run: DayRun) -> Draft:
        try:
            return steps.draft(self._plan, self._fresh_input, run)
        finally:
            run.totals.clear()  # these are large, and the day may have to wait for its turn
            run.receipts = {}

    def _advance(self, most_left: int, workers_are_done: bool = False) -> None:
        """Judge and commit the drafts that are ready, in order. Wait for a draft if over `most_left` would remain."""
        # Drift may call the model, which must not happen while a worker's thread is using the same copy.
        may_call_model = workers_are_done or not self._plan.resources.lends_model
        while self._turns and may_call_model:
            order = self._turns[0]
            waiting = self._drafts.get(order.day.partition)
            if waiting is None or not (waiting[1].done() or len(self._drafts) > most_left):
                break
            if order.growth != self._growth:
                self._collect(most_left=0)
                self._growth = order.growth
            self._take_turn(*self._drafts.pop(self._turns.popleft().day.partition))
        self._collect(most_left=DAYS_AT_ONCE)

    def _take_turn(self, run: DayRun, draft: Future, contribution: Contribution) -> None:
        """Judge a day's drift, once its draft is ready, and begin its commit."""
        try:
            with storage_faults():
                manifest, sums = draft.result()
                judged = PendingCommit(manifest, {}) if sums is None else self._baselines.with_drift(manifest, sums)
        except ShapjobsError as error:
            return self._commit(run.partition, partial(steps.after_failure, self._store, run, error))
        finally:
            self._plan.input.source.release()  # sampling a baseline may have opened a database's snapshot
        self._baselines.set_day(run.partition, judged.manifest)
        return self._commit(run.partition, partial(steps.commit_run, self._store, run, judged), contribution)

    def _commit(self, partition: Partition, step: Callable[[], Any], contribution: Contribution | None = None) -> None:
        """Submit a commit step, once fewer than `DAYS_AT_ONCE` are under way."""
        self._collect(most_left=DAYS_AT_ONCE - 1)
        self._has_committed = True
        self._commits.append(_Commit(partition, self._pool.submit(step), contribution))

    def _collect(self, most_left: int) -> None:
        """Record the commits that have ended. Wait for a commit if over `most_left` would remain."""
        while self._commits and (self._commits[0].future.done() or len(self._commits) > most_left):
            partition, future, contribution = self._commits.popleft()
            published = self._store.index.days.get(partition)
            try:
                with storage_faults():
                    committed = future.result()
            except ShapjobsError as error:
                self._ledger.fail(partition, error)
            else:
                if committed:
                    published = Entry.of(committed.manifest)
                    self._ledger.record(published, committed.state, committed.reason, contribution)
            self._baselines.set_day(partition, published)

    def _revise_published_days(self) -> None:
        """Redo the drift of each day whose baseline has changed, and add `scores` to days that predate that table.

        Every day is checked, so the next run makes up for one that was killed before this step. An expired day keeps
        its drift, since its summaries no longer have all that the drift was computed from.
        """
        baselines = self._baselines
        self._revise(lambda day: not day.expired and baselines.is_outdated(day), baselines.with_drift)
        self._revise(lambda day: "scores" not in day.tables and "summary" in day.tables, baselines.with_scores)

    def _revise(self, is_due: Callable[[Entry], bool], judge: Callable[..., PendingCommit]) -> None:
        """Judge again and commit each published day for which `is_due` holds, in date order."""
        days = list(self._refresh_index().values())
        for start in range(0, len(days), DAYS_AT_ONCE):
            batch = days[start : start + DAYS_AT_ONCE]
            drafts = {
                day.partition: self._pool.submit(steps.draft_again, self._store, day) for day in batch if is_due(day)
            }
            for day in batch if drafts else ():
                if is_due(day):  # checked again, since revising an earlier day can change the answer
                    prefetched = drafts.get(day.partition)
                    if draft := prefetched.result() if prefetched else steps.draft_again(self._store, day):
                        judged = judge(*draft)
                        self._baselines.set_day(day.partition, judged.manifest)
                        self._commit(day.partition, partial(steps.commit_again, self._store, draft.manifest, judged))
        self._collect(most_left=0)

    def _refresh_index(self) -> dict[Partition, Entry]:
        """Refresh the index if this run has committed since it was last read, and return its days."""
        if self._has_committed:
            self._store.index.refresh()
            self._baselines.take_from_index()
            self._has_committed = False
        return self._store.index.days

    def _expire(self) -> None:
        plan = self._plan
        self._refresh_index()
        for manifest in expire(self._store, plan.job.output, plan.request, plan.scheduled_day):
            self._ledger.record(manifest, State.EXPIRED, EXPIRED)
            self._has_committed = True

    def _save_notes(self) -> None:
        self._refresh_index()
        save_notes(self._plan)
