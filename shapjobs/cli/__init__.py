"""The command line: arguments in, text out. Each command imports what it needs, so that --help is quick."""

import atexit
import gc
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from shapjobs.errors import ShapjobsError

app = typer.Typer(
    help="Shapley attributions for every row of a Parquet data set.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.", show_default=False)]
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
def plan(job: JobFile, as_json: Json = False) -> None:
    """Validate a job and show what a run would do. Writes nothing."""
    from shapjobs.cli.results import show_plan
    from shapjobs.outline import outline
    from shapjobs.stages import plan_stage

    show_plan(outline(plan_stage(job)), as_json)


@app.command()
def run(
    job: JobFile,
    prefect: Annotated[bool, typer.Option("--prefect", help="Go through Prefect even with no API set.")] = False,
    as_json: Json = False,
) -> None:
    """Explain a job's input and publish the tables."""
    from shapjobs import api
    from shapjobs.cli.progress import showing_progress
    from shapjobs.cli.results import show_run

    # A failure is one message here; Prefect's API still gets the flow's whole log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with showing_progress():
        result = api.run(str(job), prefect=prefect or None)
    show_run(result, as_json)


def main() -> None:
    gc.set_threshold(200_000)  # collecting during imports, and again on the way out, costs a second
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the cluster is closed
    dispatch(sys.argv[1:])


def dispatch(arguments: list[str]) -> None:
    try:
        app(arguments, prog_name="shapjobs")
    except ShapjobsError as error:
        from shapjobs.cli.terminal import complain

        complain(str(error))
        sys.exit(error.exit_status)
