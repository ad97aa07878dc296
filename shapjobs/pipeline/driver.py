"""The one driver of a run. The command line, `shapjobs.run` and the Prefect flows all call `run_job`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from shapjobs.config.job import Job
from shapjobs.database.connection import retried
from shapjobs.errors import storage_faults
from shapjobs.filesystem.locate import locate
from shapjobs.pipeline.compute.dispatch import Computed, Progress, compute
from shapjobs.pipeline.notifications import notify_of_failure, notify_of_result
from shapjobs.pipeline.plan.planner import Plan, plan_job
from shapjobs.pipeline.publish.outcome import conclude
from shapjobs.pipeline.publish.publisher import publish
from shapjobs.pipeline.request import Request
from shapjobs.pipeline.result import RunResult
from shapjobs.store import outbox
from shapjobs.store.layout import Store

Result = TypeVar("Result")


@dataclass(frozen=True)
class Caller:
    """Whoever waits for the run."""

    progress: Progress = lambda done, total: None
    report: Callable[[RunResult], None] = lambda result: None


class Orchestrator:
    """What runs the stages. This one simply calls them, and the flows have one that uses Prefect."""

    def stage(self, name: str, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)

    def with_retries(self, attempt: Callable[[], RunResult]) -> RunResult:
        return attempt()

    def progress(self, also: Progress) -> Progress:
        return also

    def announce(self, result: RunResult) -> bool:
        """Returns whether it has kept the result's alerts where people will see them."""
        return False


def run_job(job: Job, request: Request, caller: Caller, orchestrator: Orchestrator) -> RunResult:
    """Alerts are acknowledged last, so a run that dies before it has reported them leaves them to the next."""

    def plan_and_compute() -> tuple[Plan, list[Computed]]:
        plan = orchestrator.stage("plan", plan_job, job, request)
        return plan, orchestrator.stage("compute", _compute, plan, orchestrator.progress(caller.progress))

    def attempt() -> RunResult:
        # A lost connection takes its snapshot with it, so the plan is made again.
        reads_database = any(data.sql for data in (job.input, *job.backgrounds))
        done = retried(plan_and_compute) if reads_database else plan_and_compute()
        return orchestrator.stage("publish", _publish, *done)

    try:
        result = orchestrator.with_retries(attempt)
        orchestrator.announce(result)
    except BaseException as error:  # a signal or a cancellation is no Exception
        notify_of_failure(job, request, error)
        partial = getattr(error, "result", None)
        if isinstance(partial, RunResult) and orchestrator.announce(partial):
            _acknowledge(partial)
        raise
    result = notify_of_result(job, result)
    caller.report(result)
    _acknowledge(result)
    return result


def _compute(plan: Plan, progress: Progress) -> list[Computed]:
    with storage_faults():
        return compute(plan, progress)


def _publish(plan: Plan, computed: list[Computed]) -> RunResult:
    try:
        return conclude(plan, computed, publish(plan, computed))
    finally:
        plan.input.source.release()


def _acknowledge(result: RunResult) -> None:
    with suppress(OSError):
        outbox.acknowledge(Store(locate(result.output)), [day.alert_id for day in result.days if day.alert_id])
