"""The stages of a run, as both the command line and the Prefect flow call them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from shapjobs.compute import DayRun, Progress, compute
from shapjobs.config.load import JobSource, load_job
from shapjobs.errors import JobRefused, RunFailed, ShapjobsError, gist
from shapjobs.plan import Plan, plan_job
from shapjobs.publish import publish
from shapjobs.result import RunResult

watcher: ContextVar[Progress] = ContextVar("watcher", default=lambda done, total: None)
"""Whom a run tells of its progress. It is no argument because a flow's arguments go to Prefect's API."""


@contextmanager
def storage_faults(failure: type[ShapjobsError] = RunFailed) -> Iterator[None]:
    """A full disk or an unreachable store is an expected failure, not a traceback."""
    try:
        yield
    except OSError as error:
        raise failure(f"the storage failed: {gist(error)}. What was published is whole; run again to resume.") from None


def plan_stage(job: JobSource) -> Plan:
    with storage_faults(JobRefused):
        return plan_job(load_job(job))


def compute_stage(plan: Plan, progress: Progress) -> list[DayRun]:
    with storage_faults():
        return compute(plan, progress)


def publish_stage(plan: Plan, runs: list[DayRun]) -> RunResult:
    with storage_faults():
        return publish(plan, runs)


def run_stages(job: JobSource) -> RunResult:
    plan = plan_stage(job)
    return publish_stage(plan, compute_stage(plan, watcher.get()))
