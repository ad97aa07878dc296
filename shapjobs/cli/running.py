"""Runs a job with a progress bar and prints its result, for `run` and `backfill`."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

from shapjobs.api.run import run_for
from shapjobs.cli.results import show_run
from shapjobs.cli.terminal import showing_progress
from shapjobs.errors import DriftAlerted
from shapjobs.pipeline.driver import Caller
from shapjobs.pipeline.executors import forks
from shapjobs.pipeline.notifications import load_job_to_run
from shapjobs.pipeline.request import Request
from shapjobs.pipeline.result import RunResult, alerts_in_words


def run_and_report(
    job: Path, request: Request, prefect: bool, fail_on_drift: bool, as_json: bool, may_fork: bool
) -> None:
    """Run a job and print its result. Pass `may_fork` only if the command line owns the process."""

    def report(result: RunResult) -> None:
        progress_bar.close()
        show_run(result, as_json)
        sys.stdout.flush()

    loaded = load_job_to_run(job)
    if may_fork:
        forks.start_server_for(loaded)
    # Keep Prefect off the console, so that a failure is one message. Its API still gets the flow's whole log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with ExitStack() as progress_bar:
        caller = Caller(progress_bar.enter_context(showing_progress()), report)
        result = run_for(caller, loaded, request, prefect or None)
    # A day that was asked for by date counts even if it did not have to be redone.
    requested = [day for day in result.days if day.alerts] if request.first else []
    if fail_on_drift and (drifted := requested or result.drifted):
        raise DriftAlerted(f"the tables are published, but drift alerted: {alerts_in_words(drifted)}")
