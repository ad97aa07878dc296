"""The second stage: run every shard that is not yet done."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shapjobs.errors import RunFailed, ShapjobsError
from shapjobs.plan import DayPlan, Plan, expected_workers
from shapjobs.shard import offer, run_shard
from shapjobs.storage.records import Counts, Receipt, Work
from shapjobs.storage.staging import Staging

# Processes take seconds to start and each holds its own tables, but one that dies does not end the run.
# Below this much work, threads are the better bargain: the tree kernels hold no lock.
THREADS_BELOW_SECONDS = 60
LOCKED_THREADS_BELOW_SECONDS = 8  # for a model that holds Python's lock, and so gets one thread

Progress = Callable[[int, int], None]
"""Is told the rows done so far and the rows in all."""


@dataclass
class DayRun:
    """How far one day has come."""

    plan: DayPlan
    staging: Staging
    work: Work  # the plan's own, or that of the interrupted run that this one continues
    receipts: dict[int, Receipt]
    resumed: int
    counts: Counts = field(default_factory=Counts)
    error: ShapjobsError | None = None

    def add(self, receipt: Receipt) -> None:
        self.receipts[receipt.shard] = receipt
        self.counts += receipt.counts
        allowed = self.work.recipe.job.input.bad_rows.max_fraction
        # Rows not yet read count in the day's favour, so this fails as early as failure is certain.
        if self.counts.rejected > allowed * (self.plan.rows - self.counts.filtered):
            reason = next(r.first_rejection for _, r in sorted(self.receipts.items()) if r.first_rejection)
            self.error = RunFailed(
                f"{self.counts.rejected:,} of {self.counts.read:,} rows read cannot be explained, more than "
                f"input.bad_rows.max_fraction ({allowed:g}) allows. The first: {reason}. Correct the rows, or "
                "raise the limit to have them listed in the rejected table."
            )


def compute(plan: Plan, progress: Progress) -> list[DayRun]:
    for prepared in {id(day.prepared): day.prepared for day in plan.todo}.values():
        offer(prepared)
        for content in prepared.objects:
            plan.store.freeze(content)
    runs = [_begin(plan, day) for day in plan.todo]
    if any(len(run.receipts) < len(run.work.shards) and not run.error for run in runs):
        _run_shards(plan, runs, progress)
    return runs


def _begin(plan: Plan, day: DayPlan) -> DayRun:
    staging = Staging.of(plan.store, day.work)
    work = staging.begin(day.work)
    earlier = {} if work is day.work else staging.receipts()
    run = DayRun(day, staging, work, {}, len(earlier))
    for receipt in earlier.values():
        run.add(receipt)
    return run


def _run_shards(plan: Plan, runs: list[DayRun], progress: Progress) -> None:
    from shapjobs.cluster import Task, open_client, run_tasks  # Dask is slow to import

    owners: dict[int, DayRun] = {}
    tasks = []
    for run in runs:
        for shard in range(0 if run.error else len(run.work.shards)):
            if shard not in run.receipts:
                arguments = (str(plan.store.root), str(run.staging.folder), run.work.run_id, shard)
                tasks.append(Task(_label(run.work, shard), run_shard, arguments))
                owners[id(tasks[-1])] = run
    done, total = sum(run.counts.read for run in runs), sum(run.plan.rows for run in runs)
    limit = LOCKED_THREADS_BELOW_SECONDS if plan.prepared.model.holds_gil else THREADS_BELOW_SECONDS
    threads = not plan.job.cluster.workers and sum(run.plan.seconds for run in runs) < limit
    workers = plan.job.cluster.workers or min(expected_workers(plan.job), len(tasks))
    workers = 1 if threads and plan.prepared.model.holds_gil else workers
    progress(done, total)
    with open_client(plan.job.cluster, workers, threads) as client:
        for task, outcome in run_tasks(client, tasks):
            run = owners[id(task)]
            if isinstance(outcome, ShapjobsError):
                run.error = run.error or outcome
            else:
                run.add(outcome)
                progress(done := done + outcome.counts.read, total)
            if run.error:
                for other in tasks:
                    other.wanted &= owners[id(other)] is not run


def _label(work: Work, shard: int) -> str:
    first = work.shards[shard][0]
    return f"the shard that starts at row {first.start:,} of {work.input_root}/{work.files[first.file].name}".rstrip(
        "/"
    )
