"""The flows that run a job."""

import datetime as dt
import os
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment, flow_run
from prefect.settings import PREFECT_SERVER_ALLOW_EPHEMERAL_MODE, temporary_settings
from prefect.utilities.annotations import quote
from shapjobs.flows.artifacts import announce, progress_artifact

from shapjobs.common.log import Relay, logging_to
from shapjobs.common.partition import as_date
from shapjobs.config.load import JobSource, load_job
from shapjobs.errors import Interrupted, ShapjobsError, gist
from shapjobs.pipeline import stages
from shapjobs.pipeline.request import Request
from shapjobs.pipeline.result import RunResult
from shapjobs.pipeline.webhook import STOPPED, load_job_to_run, queue_findings, tell_of_failure, telling

# What is stale is judged by content, in the plan. Prefect's cache would judge by arguments.
_stage = task(cache_policy=NO_CACHE, persist_result=False)

plan = _stage(stages.plan_stage).with_options(name="plan")
compute = _stage(stages.compute_stage).with_options(name="compute")
publish = _stage(stages.publish_stage).with_options(name="publish")

_in_memory: ContextVar[JobSource | None] = ContextVar("in_memory", default=None)
"""A job given as a mapping. It may hold secrets, and a flow's arguments go to Prefect's API."""


def _tell_of_crash(flow: Any, flow_run: Any, state: Any) -> None:
    """The process that started a run calls this too, so even one that is killed outright is told of."""
    given = flow_run.parameters
    first = as_date(given.get("date") or given.get("first"))
    scheduled_at = flow_run.expected_start_time if given.get("scheduled") else None
    request = Request(first, as_date(given.get("last")) or first, scheduled_at=scheduled_at)
    with suppress(ShapjobsError):
        tell_of_failure(load_job(_in_memory.get() or given["job"]), request, Interrupted(STOPPED))


_FLOW: dict[str, Any] = {"persist_result": False, "on_crashed": [_tell_of_crash], "on_cancellation": [_tell_of_crash]}


@flow(name="shapjobs", **_FLOW)
def explain_flow(job: str, date: dt.date | None = None, force: bool = False, scheduled: bool = False) -> RunResult:
    """Explain the input of the job file at `job`, and publish the tables.

    Without a `date`, a `scheduled` run does the day of its scheduled time and looks back for late input,
    and any other run does every day that is missing or stale.
    """
    return _run(job, Request(date, date, force, flow_run.scheduled_start_time if scheduled else None))


@flow(name="shapjobs-backfill", **_FLOW)
def backfill_flow(job: str, first: dt.date, last: dt.date, force: bool = False) -> RunResult:
    """Explain a range of days with the job's own model, both ends included, on one cluster."""
    return _run(job, Request(first, last, force, backfill=True))


def _run(path: str, request: Request) -> RunResult:
    """Only a run that nobody is waiting for at a terminal is retried."""
    job = _in_memory.get() or path
    loaded = load_job_to_run(job)
    attempt: Any = _attempt
    if request.scheduled_at or deployment.id:
        schedule = loaded.schedule
        options: Any = {"retries": schedule.retries, "retry_delay_seconds": schedule.retry_delay_seconds}
        attempt = _stage(_attempt).with_options(name="attempt", retry_condition_fn=_may_pass, **options)
    with logging_to(Relay(get_run_logger())):
        return telling(loaded, request, lambda: attempt(job, request))


def _may_pass(task: Any, task_run: Any, state: Any) -> bool:
    """A refusal or a bad row would be the same on every attempt. Of any other error, nothing is known."""
    return not isinstance(state.data, ShapjobsError) or state.data.passing


def _attempt(job: JobSource, request: Request) -> RunResult:
    planned: Any = quote(plan(job, request))  # or Prefect searches the whole plan for futures
    computed: Any = quote(compute(planned, progress_artifact(stages.watcher.get())))
    try:
        result = publish(planned, computed)
    except ShapjobsError as error:
        if isinstance(error.result, RunResult):
            queue_findings(load_job(job), error.result)
            announce(error.result)
        raise
    queue_findings(load_job(job), result)
    announce(result)
    return result


def run_through_prefect(job: JobSource, request: Request) -> RunResult:
    """On the configured API, or else on Prefect's embedded server."""
    path, token = "a job in memory" if isinstance(job, Mapping) else os.fspath(job), _in_memory.set(job)
    try:
        with temporary_settings({PREFECT_SERVER_ALLOW_EPHEMERAL_MODE: True}):
            if request.first and request.last and request.backfill:
                return backfill_flow(path, request.first, request.last, request.force)
            return explain_flow(path, request.first, request.force)
    except RuntimeError as error:
        if "reach API" not in str(error):
            raise
        failure = Interrupted(f"Prefect: {gist(error)}. Start it, or set PREFECT_API_URL to nothing.")
        tell_of_failure(load_job_to_run(job), request, failure)
        raise failure from None
    finally:
        _in_memory.reset(token)
