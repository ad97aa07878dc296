"""The second stage: run every shard that is not yet done."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from shapjobs.errors import JobRefused, RunFailed, ShapjobsError
from shapjobs.monitoring.summary import MAX_SEGMENTS, Summary
from shapjobs.plan import DayPlan, Plan, expected_workers
from shapjobs.shard import offer, run_shard
from shapjobs.storage.records import Counts, Manifest, Receipt, Work
from shapjobs.storage.staging import FAILURE, Staging

# Processes take seconds to start and each holds its own tables, but one that dies does not end the run.
# Below this much work, threads are the better bargain: the tree kernels hold no lock.
THREADS_BELOW_SECONDS = 60
LOCKED_THREADS_BELOW_SECONDS = 8  # for a model that holds Python's lock, and so gets one thread
THREADS_BELOW_BINS = 4_000_000  # in a summary, of which the driver and every thread would each hold one
BINS_IN_USE = 80  # of a histogram of many rows

Progress = Callable[[int, int], None]
"""Is told the rows done so far and the rows in all."""


@dataclass
class DayRun:
    """How far one day has come."""

    plan: DayPlan
    staging: Staging
    work: Work  # the plan's own, or that of the interrupted run that this one continues
    summary: Summary
    receipts: dict[int, Receipt] = field(default_factory=dict)
    resumed: int = 0
    counts: Counts = field(default_factory=Counts)
    error: ShapjobsError | None = None
    published: bool = False
    manifest: Manifest | None = None  # this run's, or that of a rival that agrees

    @property
    def remaining(self) -> list[int]:
        return [] if self.error else [shard for shard in range(len(self.work.shards)) if shard not in self.receipts]

    def add(self, receipt: Receipt) -> None:
        self.receipts[receipt.shard] = receipt.model_copy(update={"summary": ""})  # so that memory stays flat
        try:
            self.summary = self.summary.absorb(Summary.from_text(receipt.summary))
        except JobRefused as error:
            self.error = RunFailed(str(error))
        self.counts += receipt.counts
        allowed = self.work.recipe.job.input.bad_rows.max_fraction
        # Rows not yet read count in the day's favour, so this fails as early as failure is certain.
        if self.counts.rejected > allowed * (self.plan.dataset.rows - self.counts.filtered):
            first = next(each for _, each in sorted(self.receipts.items()) if each.first_rejection)
            reason = f"{first.first_rejection}, in {_label(self.work, first.shard)}"
            self.error = RunFailed(
                f"{self.counts.rejected:,} of {self.counts.read:,} rows read cannot be explained, more than "
                f"input.bad_rows.max_fraction ({allowed:g}) allows. The first: {reason}. Correct the rows, or "
                "raise the limit to have them listed in the rejected table."
            )


def compute(plan: Plan, progress: Progress) -> list[DayRun]:
    """A day's failure, or the cluster's, is left in its run, so that the days that did finish are published."""
    works = plan.works()
    for prepared in {id(day.prepared): day.prepared for day in plan.todo}.values():
        offer(prepared)
        for content in prepared.objects:
            plan.store.freeze(content)
    with ThreadPoolExecutor(plan.store.root.threads) as pool:
        runs = list(pool.map(partial(_begin, plan), plan.todo, works))
    try:
        if any(run.remaining for run in runs):
            _run_shards(plan, runs, progress)
    except ShapjobsError as error:
        for run in runs:
            run.error = error if run.remaining else run.error
    return runs


def _begin(plan: Plan, day: DayPlan, planned: Work) -> DayRun:
    staging = Staging.of(plan.store, planned, afresh=plan.request.force)
    work = staging.begin(planned)
    run = DayRun(day, staging, work, day.empty.summary)
    failed_before = (staging.folder / FAILURE).info() is not None
    for receipt in () if work is planned else staging.receipts():
        # A model can fail some rows for a while and give no sign of that, so after a failure it is asked again.
        if not (failed_before and receipt.counts.rejected):
            run.add(receipt)
    run.resumed = len(run.receipts)
    return run


def _run_shards(plan: Plan, runs: list[DayRun], progress: Progress) -> None:
    from shapjobs.cluster.client import open_client  # Dask is slow to import
    from shapjobs.cluster.tasks import Task, run_tasks

    owners: dict[Task, DayRun] = {}
    for run in runs:
        for shard in run.remaining:
            arguments = (str(plan.store.root), str(run.staging.folder), run.work.run_id, shard)
            owners[Task(_label(run.work, shard), run_shard, arguments)] = run
    done, total = sum(run.counts.read for run in runs), sum(run.plan.dataset.rows for run in runs)
    progress(done, total)
    with open_client(plan.job.cluster, *_local_shape(plan, len(owners))) as client:
        for task, outcome in run_tasks(client, list(owners), plan.job.cluster):
            run = owners[task]
            if isinstance(outcome, ShapjobsError):
                run.error = run.error or outcome
            else:
                run.add(outcome)
                progress(done := done + outcome.counts.read, total)
            for other, owner in owners.items() if run.error else ():
                other.wanted &= owner is not run


def _local_shape(plan: Plan, tasks: int) -> tuple[int, bool]:
    """The workers of a cluster on this machine, and whether they are threads."""
    if plan.job.cluster.workers:
        return plan.job.cluster.workers, False
    if any(_most_bins(day) > THREADS_BELOW_BINS for day in plan.todo):
        return min(expected_workers(plan.job), tasks), False
    locked = plan.prepared.model.holds_gil
    threads = sum(day.seconds for day in plan.todo) < (
        LOCKED_THREADS_BELOW_SECONDS if locked else THREADS_BELOW_SECONDS
    )
    return 1 if threads and locked else min(expected_workers(plan.job), tasks), threads


def _most_bins(day: DayPlan) -> int:
    columns = len(day.prepared.recipe.job.monitor.segments)
    return day.empty.summary.values.shape[1] * columns * min(day.dataset.rows, MAX_SEGMENTS * BINS_IN_USE)


def _label(work: Work, shard: int) -> str:
    first = work.shards[shard][0]
    file = f"{work.input_root}/{work.files[first.file].name}".rstrip("/")
    return f"the shard that starts at row {first.start:,} of {file}"
