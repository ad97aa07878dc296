"""Drives a run. The command line, `shapjobs.run` and the Prefect flows all call `run_job`."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from shapjobs.common.log import Log, Stopwatch
from shapjobs.config.job import Job
from shapjobs.output.store import outbox
from shapjobs.output.store.layout import Store
from shapjobs.pipeline.compute.dispatch import Dispatcher, Progress
from shapjobs.pipeline.notifications import notify_of_failure, notify_of_result
from shapjobs.pipeline.plan.planner import Plan, plan_job
from shapjobs.pipeline.publish.publisher import Publisher
from shapjobs.pipeline.request import Request
from shapjobs.pipeline.result import RunResult
from shapjobs.storage.database.connection import when_ready
from shapjobs.storage.locate import locate

Result = TypeVar("Result")


@dataclass(frozen=True)
class Caller:
    """Holds the callbacks by which whoever started a run receives its progress and its result."""

    progress: Progress = lambda done, total: None
    report: Callable[[RunResult], None] = lambda result: None


class Orchestrator:
    """Runs the stages by simply calling them. The flows have a subclass that uses Prefect."""

    def stage(self, name: str, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)

    def with_retries(self, attempt: Callable[[], RunResult]) -> RunResult:
        return attempt()

    def progress(self, also: Progress) -> Progress:
        """Return the progress callback for the run. A subclass may wrap the caller's callback, `also`."""
        return also

    def announce(self, result: RunResult) -> bool:
        """Show a result in the orchestrator, and return whether that has recorded its alerts for people to see."""
        return False


def run_job(job: Job, request: Request, caller: Caller, orchestrator: Orchestrator) -> RunResult:
    """Plan, compute and publish a job, and report the result.

    Alerts are acknowledged last, so a run that dies before it has reported them leaves them to the next.
    """

    def make_plan() -> tuple[Plan, Dispatcher]:
        return orchestrator.stage("plan", _plan, job, request)

    def attempt() -> RunResult:
        watch = Stopwatch()
        # A lost connection takes its snapshot with it, so the plan is made again.
        reads_database = any(data.sql for data in (job.input, *job.backgrounds))
        with watch.timing("planning"):
            plan, dispatcher = when_ready(make_plan) if reads_database else make_plan()
        try:
            with Publisher(plan) as publisher:
                with watch.timing("explaining"):
                    orchestrator.stage(
                        "compute", _compute, dispatcher, publisher, orchestrator.progress(caller.progress)
                    )
                with watch.timing("publishing the rest"):
                    return orchestrator.stage("publish", _publish, publisher)
        finally:
            if plan.todo:
                _log_stages(job, watch, dispatcher)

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


def _plan(job: Job, request: Request) -> tuple[Plan, Dispatcher]:
    plan = plan_job(job, request)
    return plan, Dispatcher(plan)


def _compute(dispatcher: Dispatcher, publisher: Publisher, progress: Progress) -> None:
    """Run the shards, and publish each day as it is finished. Only the last days are left for the next stage."""
    with closing(dispatcher.run(progress)) as finished:
        for days in finished:
            publisher.take(days)


def _publish(publisher: Publisher) -> RunResult:
    return publisher.finish()


def _log_stages(job: Job, watch: Stopwatch, dispatcher: Dispatcher) -> None:
    stages = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in watch.seconds.items())
    shards = f"{dispatcher.shards:,} shard(s) for {dispatcher.slots:,} worker thread(s), {dispatcher.retried:,} retried"
    Log(job.name).notice(f"{stages}; {shards}")


def _acknowledge(result: RunResult) -> None:
    """Mark the result's alerts as reported, so that the next run does not report them again."""
    with suppress(OSError):
        outbox.acknowledge(Store(locate(result.output)), [day.alert_id for day in result.days if day.alert_id])
