"""The second stage: run every shard that is not yet done."""

import math
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from shapjobs.common.log import Log
from shapjobs.errors import JobRefused, RunFailed, ShapjobsError
from shapjobs.filesystem.locate import locate
from shapjobs.pipeline.compute.worker import offer, run_shard
from shapjobs.pipeline.executors.base import Executor, Task
from shapjobs.pipeline.output import claim_of
from shapjobs.pipeline.plan.planner import Plan
from shapjobs.pipeline.plan.tasks import ExplainTask, PartitionTask
from shapjobs.pipeline.recipes.batch import Totals
from shapjobs.store.layout import Store
from shapjobs.store.records import Counts, Receipt, Work
from shapjobs.store.staging import Staging

Progress = Callable[[int, int], None]
"""Is told the rows done so far and the rows in all."""


@dataclass(frozen=True)
class Computed:
    """One partition, staged in full unless it has an error."""

    task: PartitionTask
    staging: Staging
    work: Work  # the plan's own, or that of the interrupted run that this one continued
    receipts: list[Receipt]  # in the order of their shards, and without their parts
    totals: list[Totals]  # one for each model
    resumed: int
    error: ShapjobsError | None

    @property
    def counts(self) -> Counts:
        return sum((totals.counts for totals in self.totals), Counts())


def compute(plan: Plan, progress: Progress) -> list[Computed]:
    """A partition's failure, or the cluster's, is in its result, so that those that did finish are published."""
    works = plan.works()
    if plan.todo or plan.to_empty or plan.store.partitions():
        claim_of(plan.job).stake()
    for prepared in {model for task in plan.to_explain for model in task.model_set.models}:
        offer(prepared)
        for content in prepared.objects:
            plan.store.freeze(content)
    try:
        collectors = plan.store.root.map(partial(_Collector, plan.store, plan.request.force), plan.todo, works)
    finally:
        plan.input.source.release()
    owners = {task: collector for collector in collectors for task in collector.tasks}
    try:
        if owners:
            _run_shards(plan.resources.executor(len(owners)), owners, collectors, progress)
    except ShapjobsError as error:
        for collector in collectors:
            if not collector.complete:
                collector.fail(error)
    return [collector.result() for collector in collectors]


def _run_shards(
    execute: Executor, owners: dict[Task, "_Collector"], collectors: list["_Collector"], progress: Progress
) -> None:
    done = sum(each.counts.read for each in collectors)
    total = sum(each.rows for each in collectors)
    progress(done, total)
    with closing(execute(list(owners))) as outcomes:
        for task, outcome in outcomes:
            if isinstance(outcome, ShapjobsError):
                owners[task].fail(outcome)
                continue
            task.log.info(f"finished {outcome.counts.read:,} rows in {sum(outcome.seconds.values()):.3g} s")
            owners[task].add(outcome)
            done += outcome.counts.read
            progress(done, total)


def _with_staged_rows(staging: Staging, task: PartitionTask, work: Work) -> Work:
    """A database's rows are copied for the workers. A run that resumes needs the same copy, for its order."""
    source = task.dataset.source
    if source.has_order or not task.dataset.files:
        return work
    with suppress(FileNotFoundError, RunFailed):
        if locate(staging.work().input_notes["own"]["staged"]).info():
            return work
        staging.folder.remove()
    notes = source.stage(task.dataset.files[0].name, task.schema.names, staging.folder)
    return work.model_copy(update={"input_notes": work.input_notes | {"own": notes}})


class _Collector:
    """Gathers one partition's receipts, beginning with those that an interrupted run has left."""

    def __init__(self, store: Store, afresh: bool, plan: PartitionTask, planned: Work) -> None:
        self._plan = plan
        self._staging = Staging.of(store, planned, afresh)
        self.rows = plan.dataset.rows
        self._work = self._staging.begin(_with_staged_rows(self._staging, plan, planned))
        self._totals = plan.new_totals()
        self._receipts: dict[int, Receipt] = {}
        self._error: ShapjobsError | None = None
        self.counts = Counts()
        self.tasks: list[Task] = []
        if self._work is not planned:
            self._resume()
        self._resumed = len(self._receipts)
        remaining = [shard for shard in range(len(self._work.shards)) if shard not in self._receipts]
        self.tasks = [] if self._error else [self._task(store, shard) for shard in remaining]

    def _resume(self) -> None:
        """A model can fail some rows for a while and give no sign of that, so after a failure it is asked again."""
        failed_before = self._staging.has_failed
        for receipt in self._staging.receipts():
            if not (failed_before and receipt.counts.rejected):
                self.add(receipt)

    def _task(self, store: Store, shard: int) -> Task:
        key = self._plan.erased.key if isinstance(self._plan, ExplainTask) else None
        arguments = str(store.root), str(self._staging.folder), self._work.run_id, shard, key
        return Task(self._label(shard), run_shard, arguments, Log(self._work.job, self._work.partition, shard))

    def _label(self, shard: int) -> str:
        number, start, _ = self._work.shards[shard][0]
        file = self._plan.dataset.source.file(self._work.files[number][0])
        return f"the shard that starts at row {start:,} of {file}"

    @property
    def complete(self) -> bool:
        return len(self._receipts) == len(self._work.shards)

    def fail(self, error: ShapjobsError) -> None:
        self._error = self._error or error
        for task in self.tasks:
            task.wanted = False

    def add(self, receipt: Receipt) -> None:
        without_parts = [model.model_copy(update={"parts": {}}) for model in receipt.models]  # so memory stays flat
        self._receipts[receipt.shard] = receipt.model_copy(update={"models": without_parts})
        self.counts += receipt.counts
        try:
            for totals, record in zip(self._totals, receipt.models, strict=True):
                totals.add_record(record)
        except JobRefused as error:
            self.fail(RunFailed(str(error)))
        if isinstance(self._plan, ExplainTask):
            self._check_bad_rows(self._plan.input.bad_rows.max_fraction)

    def _check_bad_rows(self, allowed: float) -> None:
        """Rows not yet read count in the day's favour, so this fails as early as failure is certain."""
        dayless = self._plan.status.dayless
        eligible = self.rows + dayless - self.counts.filtered - self.counts.waiting
        if self.counts.rejected + dayless > allowed * eligible:
            self.fail(self._too_many_bad_rows(allowed))

    def _too_many_bad_rows(self, allowed: float) -> RunFailed:
        rejections = (each for _, each in sorted(self._receipts.items()) if each.first_rejection)
        causes = [f"The first: {each.first_rejection}, in {self._label(each.shard)}." for each in islice(rejections, 1)]
        if dayless := math.ceil(self._plan.status.dayless):
            causes.append(f"{dayless:,} of them have no day.")
        return RunFailed(
            f"{self.counts.rejected + dayless:,} of {self.counts.read + dayless:,} rows read cannot be explained, more "
            f"than input.bad_rows.max_fraction ({allowed:g}) allows. {' '.join(causes)} Correct the rows, or raise "
            "the limit to have them listed in `rejected`."
        )

    def result(self) -> Computed:
        receipts = [receipt for _, receipt in sorted(self._receipts.items())]
        for totals, empty in zip(self._totals, self._plan.empty, strict=True):
            totals.parts = empty.parts | totals.parts
        return Computed(self._plan, self._staging, self._work, receipts, self._totals, self._resumed, self._error)
