"""Defines the Prefect flows that run a job."""

import datetime as dt
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Literal

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment, flow_run
from prefect.settings import PREFECT_SERVER_ALLOW_EPHEMERAL_MODE, temporary_settings
from prefect.utilities.annotations import quote
from shapjobs.flows.artifacts import announce, progress_artifact

from shapjobs.common.log import Relay, logging_to
from shapjobs.common.partition import as_date
from shapjobs.config.job import Job
from shapjobs.config.load import load_job
from shapjobs.config.operations import ScheduleSpec
from shapjobs.errors import Interrupted, ShapjobsError, gist
from shapjobs.pipeline.compute.dispatch import Progress
from shapjobs.pipeline.driver import Caller, Orchestrator, Result, run_job
from shapjobs.pipeline.notifications import STOPPED, load_job_to_run, notify_of_failure
from shapjobs.pipeline.request import Request
from shapjobs.pipeline.result import RunResult

# What is stale is judged by content, in the plan. Prefect's cache would judge by arguments.
_TASK: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}

_started_here: ContextVar[tuple[Job, Caller] | None] = ContextVar("started_here", default=None)
"""Passes the job to a flow started in this process. Flow arguments go to Prefect's API, and a job may hold secrets."""


class _Prefect(Orchestrator):
    """Runs each stage as a Prefect task."""

    def __init__(self, retries: ScheduleSpec | None) -> None:
        self._retries = retries

    def stage(self, name: str, function: Callable[..., Result], *arguments: Any) -> Result:
        as_task: Any = task(name=name, **_TASK)(function)
        return as_task(*map(quote, arguments))  # or Prefect searches each argument for futures

    def with_retries(self, attempt: Callable[[], RunResult]) -> RunResult:
        if not self._retries:
            return attempt()
        options: Any = {"retries": self._retries.retries, "retry_delay_seconds": self._retries.retry_delay_seconds}
        as_task: Any = task(name="attempt", retry_condition_fn=_is_retryable, **_TASK, **options)(attempt)
        return as_task()

    def progress(self, also: Progress) -> Progress:
        return progress_artifact(also)

    def announce(self, result: RunResult) -> bool:
        announce(result)
        return True


def _is_retryable(task: Any, task_run: Any, state: Any) -> bool:
    """Say whether to try a run again. A refusal or a bad row would be the same on every attempt."""
    return not isinstance(state.data, ShapjobsError) or state.data.is_transient


def _notify_of_crash(flow: Any, flow_run: Any, state: Any) -> None:
    """Notify the webhook of a crash. The process that started the run calls this too, so even a kill is reported."""
    parameters = flow_run.parameters
    first = as_date(parameters.get("date") or parameters.get("first"))
    scheduled_at = flow_run.expected_start_time if parameters.get("scheduled") else None
    request = Request(first, as_date(parameters.get("last")) or first, scheduled_at=scheduled_at)
    with suppress(ShapjobsError):
        started_here = _started_here.get()
        notify_of_failure(
            started_here[0] if started_here else load_job(parameters["job"]), request, Interrupted(STOPPED)
        )


_FLOW: dict[str, Any] = {
    "persist_result": False,
    "on_crashed": [_notify_of_crash],
    "on_cancellation": [_notify_of_crash],
}


@flow(name="shapjobs", **_FLOW)
def explain_flow(job: str, date: dt.date | None = None, force: bool = False, scheduled: bool = False) -> RunResult:
    """Explain the input of the job file at `job`, and publish the tables.

    Without a `date`, a `scheduled` run does the day of its scheduled time and looks back for late input,
    and any other run does every day that is missing or stale.
    """
    return _run(job, Request(date, date, force, flow_run.scheduled_start_time if scheduled else None))


@flow(name="shapjobs-backfill", **_FLOW)
def backfill_flow(
    job: str, first: dt.date, last: dt.date, force: bool = False, only: Literal["reasons"] | None = None
) -> RunResult:
    """Explain a range of days with the job's own model, both ends included, on one cluster.

    With `only`, the days get just the job's `reasons` and `monitor`, and keep their values.
    """
    return _run(job, Request(first, last, force, backfill=True, only_reasons=bool(only)))


def _run(path: str, request: Request) -> RunResult:
    """Run the job inside a flow.

    Only a scheduled or deployed run is retried, since nobody waits for it at a terminal.
    """
    job, caller = _started_here.get() or (load_job_to_run(path), Caller())
    orchestrator = _Prefect(job.schedule if request.scheduled_at or deployment.id else None)
    with logging_to(Relay(get_run_logger())):
        return run_job(job, request, caller, orchestrator)


def run_through_prefect(job: Job, request: Request, caller: Caller) -> RunResult:
    """Run a job as a flow, on the configured API or else on Prefect's embedded server."""
    path = job.file or "a job in memory"
    token = _started_here.set((job, caller))
    try:
        with temporary_settings({PREFECT_SERVER_ALLOW_EPHEMERAL_MODE: True}):
            if request.first and request.last and request.backfill:
                only: Any = "reasons" if request.only_reasons else None
                return backfill_flow(path, request.first, request.last, request.force, only)
            return explain_flow(path, request.first, request.force)
    except RuntimeError as error:
        if "reach API" not in str(error):
            raise
        failure = Interrupted(f"Prefect: {gist(error)}. Start it, or set PREFECT_API_URL to nothing.")
        notify_of_failure(job, request, failure)
        raise failure from None
    finally:
        _started_here.reset(token)
