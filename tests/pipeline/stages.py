"""A run's stages, one at a time, so that a test can come between them."""

from shapjobs.config.load import load_job
from shapjobs.pipeline.compute.dispatch import compute as compute_stage
from shapjobs.pipeline.driver import Caller, Orchestrator, run_job
from shapjobs.pipeline.plan.planner import plan_job
from shapjobs.pipeline.publish.outcome import conclude
from shapjobs.pipeline.publish.publisher import publish

__all__ = ["compute_stage", "plan_stage", "publish_stage", "run_stages"]


def plan_stage(job, request):
    return plan_job(load_job(job), request)


def publish_stage(plan, computed):
    return conclude(plan, computed, publish(plan, computed))


def run_stages(job, request, **caller):
    return run_job(load_job(job), request, Caller(**caller), Orchestrator())
