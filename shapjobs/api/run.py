"""Defines `shapjobs.run`."""

import datetime as dt
import os
import tomllib
from pathlib import Path
from typing import Any, Literal

from dotenv import dotenv_values

from shapjobs.common.partition import as_date
from shapjobs.config.job import Job
from shapjobs.config.load import JobSource
from shapjobs.errors import JobRefused
from shapjobs.pipeline.driver import Caller, Orchestrator, run_job
from shapjobs.pipeline.notifications import load_job_to_run
from shapjobs.pipeline.request import Request
from shapjobs.pipeline.result import RunResult


def run(
    job: JobSource,
    date: dt.date | str | None = None,
    *,
    to: dt.date | str | None = None,
    force: bool = False,
    only: Literal["reasons"] | None = None,
    prefect: bool | None = None,
) -> RunResult:
    """Explain a job's input and publish the tables.

    `job` is the path of a job file, or a mapping with the same keys. A daily job does `date`, or else every
    day that is missing or stale, and a published day keeps its own model. With `to`, it backfills: the days from `date`
    up to and including `to` get the job's model. `force` does that too, and also redoes days that have not changed.
    With `only="reasons"`, a backfill gives the days just the job's `reasons` and `monitor`, and keeps their values.
    The run goes through the Prefect flow if `prefect` is true or, by default, if a Prefect API is configured.

    Raises JobRefused before any work, or RunFailed during it.
    """
    return run_for(Caller(), load_job_to_run(job), request_for(date, to, force, only), prefect)


def request_for(date: dt.date | str | None, to: dt.date | str | None, force: bool, only: str | None = None) -> Request:
    """Check the arguments of `run`, and return them as the pipeline's `Request`."""
    if to and not date:
        raise JobRefused("`to` needs a first `date`.")
    if only not in (None, "reasons") or (only and not to):
        raise JobRefused("`only` takes the one value `reasons`, and needs a range of days to backfill.")
    return Request(as_date(date), as_date(to or date), force, backfill=bool(to), only_reasons=bool(only))


def run_for(caller: Caller, job: Job, request: Request, prefect: bool | None) -> RunResult:
    """Run a loaded job through Prefect or directly. If `prefect` is None, use Prefect where its API is configured."""
    if prefect or (prefect is None and prefect_configured()):
        from shapjobs.flows.explain import run_through_prefect

        return run_through_prefect(job, request, caller)
    return run_job(job, request, caller, Orchestrator())


def prefect_configured() -> bool:
    """Say whether a Prefect API is configured. It reads Prefect's settings itself, to save an import of 1.5 s."""
    settings = {name.upper(): value or "" for name, value in _read_dotenv().items()} | dict(os.environ)
    if "PREFECT_API_URL" in settings:
        return bool(settings["PREFECT_API_URL"])
    home = Path(settings.get("PREFECT_HOME", "~/.prefect")).expanduser()
    saved = _read_toml(Path(settings.get("PREFECT_PROFILES_PATH", home / "profiles.toml")))
    profile = saved.get("profiles", {}).get(settings.get("PREFECT_PROFILE", saved.get("active")), {})
    projects = _read_toml(Path("prefect.toml")), _read_toml(Path("pyproject.toml")).get("tool", {}).get("prefect", {})
    return bool(profile.get("PREFECT_API_URL") or any(project.get("api", {}).get("url") for project in projects))


def _read_dotenv() -> dict[str, str | None]:
    try:
        return dotenv_values(".env", encoding="utf-8-sig")
    except (OSError, ValueError):  # the file may belong to another program
        return {}


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text())
    except (OSError, ValueError):
        return {}
