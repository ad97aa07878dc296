"""Makes Prefect deployments on a job's schedule."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import httpx
import prefect
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound, PrefectException
from prefect.schedules import Cron
from prefect.settings import PREFECT_API_URL
from prefect.types.entrypoint import EntrypointType
from shapjobs.flows.explain import backfill_flow, explain_flow

from shapjobs.config.load import load_job
from shapjobs.errors import JobRefused, RunFailed, gist


def serve(jobs: Sequence[Path]) -> None:
    """Run the jobs on their schedules, in processes started by this one, until it is stopped."""
    deployments = _deployments(jobs, job_folder=None)
    with _reaching_prefect():
        # Runs that fall due while this process is down start late, each for its own day.
        prefect.serve(*deployments, pause_on_shutdown=False)


def deploy(jobs: Sequence[Path], pool: str, image: str | None, job_folder: str | None) -> list[str]:
    """Register the jobs with a work pool, whose workers have shapjobs installed. Returns the deployments' names."""
    deployments = _deployments(jobs, job_folder)
    with _reaching_prefect():
        try:
            get_client(sync_client=True).read_work_pool(pool)
        except ObjectNotFound:
            raise JobRefused(f"there is no work pool {pool!r}. Create it with: prefect work-pool create") from None
        for deployment in deployments:
            with suppress(ObjectNotFound):  # keep the job variables that were set in Prefect, such as memory
                deployment.job_variables = (
                    get_client(sync_client=True).read_deployment_by_name(deployment.full_name).job_variables or {}
                )
            deployment.apply(work_pool_name=pool, image=image)
    return [f"{deployment.flow_name}/{deployment.name}" for deployment in deployments]


def _deployments(paths: Sequence[Path], job_folder: str | None) -> list[Any]:
    """Make the deployments. They hold only the job file's path, so that its secrets stay out of Prefect."""
    deployments: list[Any] = []
    for path in paths:
        job = load_job(path)
        if not job.schedule.cron:
            raise JobRefused(f'{path}: has no schedule. Add one, such as schedule: {{cron: "0 2 * * *"}}')
        if any(other.name == job.name for other in deployments) or set(job.name) & set("/%&><"):
            raise JobRefused(f"{path}: a deployed job needs a name of its own, without any of / % & > <")
        where = str(PurePosixPath(job_folder, path.name) if job_folder else path.absolute())
        shared: Any = {"name": job.name, "entrypoint_type": EntrypointType.MODULE_PATH, "tags": ["shapjobs"]}
        nightly = Cron(job.schedule.cron, timezone=job.schedule.timezone)
        parameters = {"job": where, "scheduled": True}
        # With a concurrency limit of 1, a run that falls due waits for the previous run to end.
        deployments.append(
            explain_flow.to_deployment(schedule=nightly, parameters=parameters, concurrency_limit=1, **shared)
        )
        if job.input.date_column:
            deployments.append(backfill_flow.to_deployment(parameters={"job": where}, **shared))
    if not PREFECT_API_URL.value():
        raise JobRefused(
            "a schedule needs a Prefect server. Run `prefect server start`, and set "
            "PREFECT_API_URL=http://127.0.0.1:4200/api"
        )
    return deployments


@contextmanager
def _reaching_prefect() -> Iterator[None]:
    """Turn an error from Prefect's API into `RunFailed`."""
    try:
        yield
    except (httpx.HTTPError, PrefectException, RuntimeError) as error:
        raise RunFailed(f"Prefect cannot be reached, or has refused: {gist(error)}. Check PREFECT_API_URL.") from None
