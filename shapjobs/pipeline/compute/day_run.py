"""Tracks one day's work order while it is under way: its tasks, and the receipts that they return."""

import datetime as dt
import math
from contextlib import suppress
from itertools import islice
from typing import Any

from shapjobs.common.log import Log
from shapjobs.common.partition import Partition
from shapjobs.errors import RunFailed, ShapjobsError, storage_faults
from shapjobs.output.store.commit import overtaken
from shapjobs.output.store.erasures import refuse_new_erasures
from shapjobs.output.store.records import Counts, Receipt
from shapjobs.output.store.staging import Staging
from shapjobs.pipeline.batches.batch import TotalsByModel
from shapjobs.pipeline.compute.worker import MERGED_AT_ONCE, Address, Finished, merge_receipts, run_shard, workers_merge
from shapjobs.pipeline.executors.base import Task
from shapjobs.pipeline.plan.orders import Cut, ExplainOrder, WorkOrder
from shapjobs.pipeline.plan.planner import Plan
from shapjobs.storage.locate import locate


class DayRun:
    """Gathers the receipts of one day's shards, until the day is staged in full or has failed."""

    def __init__(self, plan: Plan, order: WorkOrder) -> None:
        self.order = order
        self.work = plan.work_for(order)  # `begin` may replace it with an interrupted run's plan
        self.staging = Staging.of(plan.store, self.work, afresh=plan.request.force)
        self.totals = TotalsByModel(self.work)
        self.receipts: dict[int, Receipt] = {}  # by shard, and without their parts
        self.counts = Counts()
        self.resumed = 0  # shards that an earlier run had finished
        self.error: ShapjobsError | None = None
        self._store = plan.store
        self._tasks: set[Task] = set()  # the tasks that have no outcome yet
        self._unmerged: list[str] = []  # the names of the receipts that no merge task has taken yet

    @property
    def partition(self) -> Partition:
        return self.work.partition

    @property
    def is_over(self) -> bool:
        """Say whether a day that has begun is staged in full, or has failed."""
        return not self._tasks

    def stage_rows(self) -> None:
        """Copy a database's rows to staging for the workers.

        A run that resumes reuses the earlier copy, since a new query might return the rows in another order.
        """
        source, files = self.order.dataset.source, self.order.dataset.files
        if source.has_order or not files:
            return
        with suppress(FileNotFoundError, RunFailed):
            earlier = self.staging.work().input_notes
            if locate(earlier["own"]["staged"]).info():
                self.work = self.work.model_copy(update={"input_notes": earlier})
                return
            self.staging.folder.remove()
        notes = source.stage(files[0].name, self.order.schema.names, self.staging.folder)
        self.work = self.work.model_copy(update={"input_notes": self.work.input_notes | {"own": notes}})

    def begin(self, cut: Cut) -> list[Task]:
        """Freeze the day's plan and return a task for each shard. If that fails, note the error and return none."""
        try:
            with storage_faults():
                self._refuse_if_outdated()
                return self._freeze(cut)
        except ShapjobsError as error:
            self.fail(error)
        return []

    def _refuse_if_outdated(self) -> None:
        """Fail now if keys were forgotten or the day was published since the plan, which may be hours old."""
        store = self._store
        _, generation = store.root.together(
            lambda: refuse_new_erasures(store, self.work.erasures), lambda: store.generation(self.partition)
        )
        if generation >= self.work.generation:
            raise overtaken(store)

    def _freeze(self, cut: Cut) -> list[Task]:
        """Store the plan in staging, or adopt the one that an interrupted run left there, and return its tasks."""
        shards = [[(piece.file, piece.start, piece.stop) for piece in shard] for shard in self.order.shards(cut)]
        sharding = {"shards": shards, "version_groups": self.order.version_groups(cut)}
        planned = self.work.model_copy(update=sharding | {"started_at": dt.datetime.now(dt.UTC)})
        self.work = self.staging.begin(planned)
        earlier_receipts = {} if self.work is planned else self.staging.receipt_names()
        tasks = [self._shard_task(shard, earlier_receipts.get(shard, [])) for shard in range(len(self.work.shards))]
        self._tasks.update(tasks)
        return tasks

    @property
    def _address(self) -> Address:
        return Address(str(self._store.root), str(self.staging.folder), self.work.run_id)

    def _shard_task(self, shard: int, earlier_receipts: list[str]) -> Task:
        erasure_key = self.order.erased.key if isinstance(self.order, ExplainOrder) else None
        seconds = 0 if earlier_receipts else self.order.seconds / len(self.work.shards)
        log = Log(self.work.job, self.partition, shard)
        return Task(self._label(shard), run_shard, (self._address, shard, erasure_key, earlier_receipts), log, seconds)

    def _label(self, shard: int) -> str:
        index, start, _ = self.work.shards[shard][0]
        return f"the shard that starts at row {start:,} of {self.order.dataset.source.file(self.work.files[index][0])}"

    def fail(self, error: ShapjobsError) -> None:
        """Note the day's first error, and withdraw its remaining tasks."""
        self.error = self.error or error
        while self._tasks:
            self._tasks.pop().wanted = False

    def add(self, task: Task, outcome: Any) -> list[Task]:
        """Take a task's result or its error, and return the tasks that follow from it."""
        self._tasks.discard(task)
        try:
            if isinstance(outcome, ShapjobsError):
                raise outcome
            if isinstance(outcome, Finished):
                return self._add_shard(task, outcome)
            self.totals.add_records(outcome)
        except ShapjobsError as error:
            self.fail(error)
        return []

    def _add_shard(self, task: Task, finished: Finished) -> list[Task]:
        """Record a finished shard, and return a merge task if enough receipts are waiting for a worker to add up."""
        receipt, counts = finished.receipt, finished.receipt.counts
        task.log.info(f"finished {counts.read:,} rows in {sum(receipt.seconds.values()):.3g} s")
        self.receipts[receipt.shard] = receipt.without_parts()
        self.counts += counts
        self.resumed += int(finished.was_resumed)
        self._check_bad_rows()
        if not workers_merge(self.work):
            self.totals.add_records(receipt.models)
            return []
        self._unmerged.append(finished.name)
        if len(self._unmerged) < MERGED_AT_ONCE and len(self.receipts) < len(self.work.shards):
            return []
        names, self._unmerged = self._unmerged, []
        log = Log(self.work.job, self.partition)
        merge = Task(f"adding up {len(names)} shards", merge_receipts, (self._address, names), log, is_urgent=True)
        self._tasks.add(merge)
        return [merge]

    def _check_bad_rows(self) -> None:
        """Fail as soon as the limit on bad rows is certain to be exceeded. Unread rows are assumed to be good."""
        dayless = self.order.day.dayless
        if isinstance(self.order, ExplainOrder) and (bad := self.counts.rejected + dayless):
            allowed = self.order.input.bad_rows.max_fraction
            if bad > allowed * (self.order.dataset.rows + dayless - self.counts.filtered - self.counts.waiting):
                raise self._too_many_bad_rows(allowed)

    def _too_many_bad_rows(self, allowed: float) -> RunFailed:
        rejections = (receipt for _, receipt in sorted(self.receipts.items()) if receipt.first_rejection)
        causes = [
            f"The first: {rejecting.first_rejection}, in {self._label(rejecting.shard)}."
            for rejecting in islice(rejections, 1)
        ]
        if dayless := math.ceil(self.order.day.dayless):
            causes.append(f"{dayless:,} of them have no day.")
        return RunFailed(
            f"{self.counts.rejected + dayless:,} of {self.counts.read + dayless:,} rows read cannot be explained, more "
            f"than input.bad_rows.max_fraction ({allowed:g}) allows. {' '.join(causes)} Correct the rows, or raise "
            "the limit to have them listed in `rejected`."
        )
