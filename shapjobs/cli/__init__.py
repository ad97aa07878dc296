"""The command line: arguments in, text out. Each command imports what it needs, so that --help is quick."""

import atexit
import gc
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from shapjobs.errors import ShapjobsError, storage_faults

app = typer.Typer(
    help="Shapley attributions for every row of a Parquet data set.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.", show_default=False)]
JobFiles = Annotated[list[Path], typer.Argument(metavar="JOB...", help="The job files.", show_default=False)]
Date = Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="One day of a daily job.")]
Force = Annotated[bool, typer.Option("--force", help="Redo days even if nothing changed.")]
Prefect = Annotated[bool, typer.Option("--prefect", help="Go through Prefect even with no API set.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to build it.")] = Path("demo"),
    as_json: Json = False,
) -> None:
    """Train a late-arrival model on real flights, and explain every one of them."""
    from shapjobs.cli.terminal import log
    from shapjobs.demo.build import build_demo

    log(f"Building the flights example in {folder}")
    run(build_demo(folder), prefect=True, as_json=as_json)


@app.command()
def init(
    model: Annotated[str, typer.Option(help="The saved model.")],
    data: Annotated[str, typer.Option("--data", "--input", help="A Parquet file or a folder of them.")],
    job: Annotated[Path, typer.Argument(metavar="[JOB]", help="The job file to write.")] = Path("job.yaml"),
    fill: Annotated[str | None, typer.Option(help="The fill's kind. Without it, you choose in the file.")] = None,
    background: Annotated[str | None, typer.Option(help="The background rows, for a fill that has them.")] = None,
    model_format: Annotated[str | None, typer.Option("--format", help="The model's format.")] = None,
) -> None:
    """Write a commented job file for a model and a data set."""
    from shapjobs.cli.terminal import say
    from shapjobs.scaffold import write_job_file

    todo = write_job_file(job, model, data, fill, background, model_format)
    say(f"Wrote {job}.", *(f"  To do: {step}" for step in todo), f"Then check it with: shapjobs plan {job}")


@app.command()
def plan(job: JobFile, date: Date = None, force: Force = False, as_json: Json = False) -> None:
    """Validate a job and show what a run would do. Writes nothing."""
    from shapjobs.cli.results import show_plan
    from shapjobs.days import Request
    from shapjobs.outline import outline
    from shapjobs.stages import plan_stage
    from shapjobs.storage.records import as_date

    show_plan(outline(plan_stage(job, Request(as_date(date), as_date(date), force))), as_json)


@app.command()
def run(job: JobFile, date: Date = None, force: Force = False, prefect: Prefect = False, as_json: Json = False) -> None:
    """Explain a job's input and publish the tables: one day, or every day that is missing or stale."""
    _run(job, date, None, force, prefect, as_json)


@app.command()
def backfill(
    job: JobFile,
    first: Annotated[str, typer.Option("--from", metavar="YYYY-MM-DD", help="The first day.")],
    last: Annotated[str, typer.Option("--to", metavar="YYYY-MM-DD", help="The last day.")],
    force: Force = False,
    prefect: Prefect = False,
    as_json: Json = False,
) -> None:
    """Run a range of days, both ends included, on one cluster."""
    _run(job, first, last, force, prefect, as_json)


def _run(job: Path, first: str | None, last: str | None, force: bool, prefect: bool, as_json: bool) -> None:
    from shapjobs import api
    from shapjobs.cli.progress import showing_progress
    from shapjobs.cli.results import show_run

    # A failure is one message here; Prefect's API still gets the flow's whole log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with showing_progress():
        result = api.run(job.absolute(), first, to=last, force=force, prefect=prefect or None)
    show_run(result, as_json)


@app.command()
def status(job: JobFile, as_json: Json = False) -> None:
    """Show the state of each day."""
    from shapjobs import inspection
    from shapjobs.cli.results import show_status
    from shapjobs.config.load import load_job

    show_status(inspection.status(load_job(job)), as_json)


@app.command()
def verify(job: JobFile, as_json: Json = False) -> None:
    """Check every published file against its manifest."""
    from shapjobs import inspection
    from shapjobs.cli.results import show_verification
    from shapjobs.config.load import load_job

    show_verification(inspection.verify(load_job(job)), as_json)


@app.command()
def serve(jobs: JobFiles) -> None:
    """Run jobs on their schedules from this machine, until stopped. Needs a Prefect server."""
    from shapjobs.flows import deployments

    deployments.serve(jobs)


@app.command()
def deploy(
    jobs: JobFiles,
    pool: Annotated[str, typer.Option("--pool", "--work-pool", help="The Prefect work pool.")],
    image: Annotated[str | None, typer.Option(help="The image, for a pool that runs containers.")] = None,
    job_folder: Annotated[str | None, typer.Option(help="Where the pool's workers find the job files.")] = None,
    as_json: Json = False,
) -> None:
    """Register jobs and their schedules with a Prefect work pool."""
    from shapjobs.cli.terminal import say, say_json
    from shapjobs.flows import deployments

    names = deployments.deploy(jobs, pool, image, job_folder)
    say_json({"deployments": names}) if as_json else say(*(f"Deployed {name}" for name in names))


def main() -> None:
    gc.set_threshold(200_000)  # collecting during imports, and again on the way out, costs a second
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the cluster is closed
    dispatch(sys.argv[1:])


def dispatch(arguments: list[str]) -> None:
    try:
        with storage_faults():
            app(arguments, prog_name="shapjobs")
    except ShapjobsError as error:
        from shapjobs.cli.terminal import complain

        complain(str(error))
        sys.exit(error.exit_status)
