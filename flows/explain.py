"""The flow that runs a job."""

from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.settings import PREFECT_SERVER_ALLOW_EPHEMERAL_MODE, temporary_settings
from prefect.utilities.annotations import quote

from shapjobs import stages
from shapjobs.config.load import JobSource
from shapjobs.result import RunResult

# What is stale is judged by content, in the plan. Prefect's cache would judge by arguments.
_stage = task(cache_policy=NO_CACHE, persist_result=False)

plan = _stage(stages.plan_stage).with_options(name="plan")
compute = _stage(stages.compute_stage).with_options(name="compute")
publish = _stage(stages.publish_stage).with_options(name="publish")


@flow(name="shapjobs", persist_result=False)
def explain_flow(job: Any) -> RunResult:
    """Explain the input of the job file at `job`, and publish the tables."""
    planned: Any = quote(plan(job))  # or Prefect searches the whole plan for futures
    runs: Any = quote(compute(planned, stages.watcher.get()))
    return publish(planned, runs)


def run_through_prefect(job: JobSource) -> RunResult:
    """On the configured API, or else on Prefect's embedded server."""
    with temporary_settings({PREFECT_SERVER_ALLOW_EPHEMERAL_MODE: True}):
        return explain_flow(job)
