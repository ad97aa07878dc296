"""The stages of a run, as both the command line and the Prefect flow call them."""

from contextlib import suppress
from contextvars import ContextVar

from shapjobs.config.load import JobSource, load_job
from shapjobs.errors import storage_faults
from shapjobs.filesystem.locate import locate
from shapjobs.pipeline.compute import Computed, Progress, compute
from shapjobs.pipeline.outcome import conclude
from shapjobs.pipeline.plan import Plan, plan_job
from shapjobs.pipeline.publish import publish
from shapjobs.pipeline.request import Request
from shapjobs.pipeline.result import RunResult
from shapjobs.pipeline.webhook import load_job_to_run, telling
from shapjobs.store import outbox
from shapjobs.store.layout import Store

watcher: ContextVar[Progress] = ContextVar("watcher", default=lambda done, total: None)
"""Whom a run tells of its progress. It is not an argument, because a flow's arguments go to Prefect's API."""


def plan_stage(job: JobSource, request: Request) -> Plan:
    return plan_job(load_job(job), request)


def compute_stage(plan: Plan, progress: Progress) -> list[Computed]:
    with storage_faults():
        return compute(plan, progress)


def publish_stage(plan: Plan, computed: list[Computed]) -> RunResult:
    return conclude(plan, computed, publish(plan, computed))


def mark_as_told(result: RunResult) -> None:
    """Call it after the telling. Until then, every run reports the same alerts."""
    with suppress(OSError):
        outbox.clear(Store(locate(result.output)), [day.alert_id for day in result.days if day.alert_id])


def run_stages(job: JobSource, request: Request) -> RunResult:
    def run() -> RunResult:
        plan = plan_stage(job, request)
        return publish_stage(plan, compute_stage(plan, watcher.get()))

    return telling(load_job_to_run(job), request, run)
