"""The stages of a run, as both the command line and the Prefect flow call them."""

from contextlib import suppress
from contextvars import ContextVar

from shapjobs.compute import DayRun, Progress, compute
from shapjobs.config.load import JobSource, load_job
from shapjobs.days import Request
from shapjobs.errors import NotReady, ShapjobsError, storage_faults
from shapjobs.outcome import conclude
from shapjobs.plan import Plan, plan_job
from shapjobs.publish import publish
from shapjobs.result import RunResult
from shapjobs.storage import outbox
from shapjobs.storage.locate import locate
from shapjobs.storage.store import Store

watcher: ContextVar[Progress] = ContextVar("watcher", default=lambda done, total: None)
"""Whom a run tells of its progress. It is no argument because a flow's arguments go to Prefect's API."""


def plan_stage(job: JobSource, request: Request) -> Plan:
    with storage_faults(NotReady):
        return plan_job(load_job(job), request)


def compute_stage(plan: Plan, progress: Progress) -> list[DayRun]:
    with storage_faults():
        return compute(plan, progress)


def publish_stage(plan: Plan, runs: list[DayRun]) -> RunResult:
    try:
        with storage_faults():
            refreshed = publish(plan, runs)
    except ShapjobsError as fault:
        return conclude(plan, runs, [], fault)
    return conclude(plan, runs, refreshed, None)


def mark_as_told(result: RunResult) -> None:
    """Call it after the telling. Until then, every run reports the same alerts."""
    with suppress(OSError):
        outbox.clear(Store(locate(result.output)), [day.alert_id for day in result.days if day.alert_id])


def run_stages(job: JobSource, request: Request) -> RunResult:
    plan = plan_stage(job, request)
    return publish_stage(plan, compute_stage(plan, watcher.get()))
