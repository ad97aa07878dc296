"""A run's stages, one at a time, so that a test can come between them."""

from shapjobs.config.load import load_job
from shapjobs.pipeline.compute.dispatch import Dispatcher
from shapjobs.pipeline.driver import Caller, Orchestrator, run_job
from shapjobs.pipeline.plan.planner import plan_job
from shapjobs.pipeline.publish.publisher import Publisher


def plan_stage(job, request):
    return plan_job(load_job(job), request)


def compute_stage(plan, progress):
    return [day for days in Dispatcher(plan).run(progress) for day in days]


def publish_stage(plan, days):
    with Publisher(plan) as publisher:
        publisher.take(days)
        return publisher.finish()


def run_stages(job, request, **caller):
    return run_job(load_job(job), request, Caller(**caller), Orchestrator())
