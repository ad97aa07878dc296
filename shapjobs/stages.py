"""The stages of a run, as both the command line and the Prefect flow call them."""

from contextvars import ContextVar

from shapjobs.compute import DayRun, Progress, compute
from shapjobs.config.load import JobSource, load_job
from shapjobs.days import Request
from shapjobs.errors import JobRefused, storage_faults
from shapjobs.outcome import conclude
from shapjobs.plan import Plan, plan_job
from shapjobs.publish import publish
from shapjobs.result import RunResult

watcher: ContextVar[Progress] = ContextVar("watcher", default=lambda done, total: None)
"""Whom a run tells of its progress. It is no argument because a flow's arguments go to Prefect's API."""


def plan_stage(job: JobSource, request: Request) -> Plan:
    with storage_faults(JobRefused):
        return plan_job(load_job(job), request)


def compute_stage(plan: Plan, progress: Progress) -> list[DayRun]:
    with storage_faults():
        return compute(plan, progress)


def publish_stage(plan: Plan, runs: list[DayRun]) -> RunResult:
    with storage_faults():
        refreshed = publish(plan, runs)
    return conclude(plan, runs, refreshed)


def run_stages(job: JobSource, request: Request) -> RunResult:
    plan = plan_stage(job, request)
    return publish_stage(plan, compute_stage(plan, watcher.get()))
