"""Implements the command line. This file has the commands, and the modules beside it print their results.

Each command imports what it needs, so that --help is quick.
"""

import atexit
import gc
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from shapjobs.cli.signals import stop_on_signals
from shapjobs.cli.terminal import showing_log, showing_notices
from shapjobs.errors import ShapjobsError, storage_faults

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.", show_default=False)]
JobFiles = Annotated[list[Path], typer.Argument(metavar="JOB...", help="The job files.", show_default=False)]
Date = Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="Only this day.")]
Force = Annotated[bool, typer.Option("--force", help="Redo days with the current model, even if nothing changed.")]
Prefect = Annotated[bool, typer.Option("--prefect", help="Run as a Prefect flow, even if no Prefect API is set.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Log each day and shard.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
FailOnDrift = Annotated[bool, typer.Option("--fail-on-drift", help="Exit with status 3 if drift alerts.")]
Output = Annotated[
    str | None,
    typer.Option(help="The class or target of a model with several. The default is reasons.output, or else the last."),
]
_owns_process = False  # set by `main`. Another program may call `dispatch`, and its process must not be forked

app = typer.Typer(
    help="SHAP values for every prediction in a table. Start with `shapjobs demo` or `shapjobs init`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to build it.")] = Path("demo"),
    prefect: Prefect = False,
    as_json: Json = False,
) -> None:
    """Build an example from a year of real flights, explain it, and write its report."""
    from shapjobs.cli.terminal import log
    from shapjobs.demo.build import build_demo

    log(f"Building the flights example in {folder}")
    job = build_demo(folder)
    log("Starting Prefect's own server, and planning the year" if prefect else "Planning the year")
    run(job, prefect=prefect, as_json=as_json)
    log("Writing the report")
    if as_json:
        log(f"Report: {_write_report(job)}")
    else:
        report(job)


@app.command()
def init(
    model: Annotated[str, typer.Option(help="The saved model, or its MLflow URI. It may hold {version}.")],
    data: Annotated[
        str, typer.Option("--data", "--input", help="Parquet, Delta, iceberg:CATALOG.NAMESPACE.TABLE or sql:TABLE.")
    ],
    job: Annotated[Path, typer.Argument(metavar="[JOB]", help="The job file to write.")] = Path("job.yaml"),
    fill: Annotated[str | None, typer.Option(help="Such as interventional. Or choose it later, in the file.")] = None,
    background: Annotated[str | None, typer.Option(help="The background rows, usually the training rows.")] = None,
    estimator: Annotated[str | None, typer.Option(help="The estimator, for a conditional fill.")] = None,
    model_format: Annotated[
        str | None, typer.Option("--format", help="Needed for sklearn, torch and python files.")
    ] = None,
    version_column: Annotated[str | None, typer.Option(help="The column whose value is put for {version}.")] = None,
    uri_variable: Annotated[str, typer.Option(help="For sql:TABLE, the variable with the database's address.")] = "DB",
) -> None:
    """Write a commented job file for a model and a data set."""
    from shapjobs.cli.scaffold import write_job_file
    from shapjobs.cli.terminal import say

    todo = write_job_file(job, model, data, fill, background, estimator, model_format, version_column, uri_variable)
    say(f"Wrote {job}.", *(f"  To do: {step}" for step in todo), f"Then check it with: shapjobs plan {job}")


@app.command()
def plan(job: JobFile, date: Date = None, force: Force = False, as_json: Json = False) -> None:
    """Validate a job and show what a run would do. Writes nothing."""
    from shapjobs.cli.results import show_plan
    from shapjobs.common.partition import as_date
    from shapjobs.config.load import load_job
    from shapjobs.pipeline.request import Request
    from shapjobs.reports.outline import outline

    show_plan(outline(load_job(job), Request(as_date(date), as_date(date), force)), as_json)


@app.command()
def run(
    job: JobFile,
    date: Date = None,
    force: Force = False,
    prefect: Prefect = False,
    fail_on_drift: FailOnDrift = False,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Explain a job's input and publish the tables: one day, or every day that is missing or stale.

    A published day keeps its own model, unless you give --force.
    """
    from shapjobs.api.run import request_for
    from shapjobs.cli.running import run_and_report

    with showing_log() if verbose else nullcontext():
        run_and_report(job, request_for(date, None, force), prefect, fail_on_drift, as_json, _owns_process)


@app.command()
def backfill(
    job: JobFile,
    first: Annotated[str, typer.Option("--from", metavar="YYYY-MM-DD", help="The first day.")],
    last: Annotated[str, typer.Option("--to", metavar="YYYY-MM-DD", help="The last day.")],
    only: Annotated[
        str | None, typer.Option(metavar="reasons", help="Give the days just the job's `reasons` and `monitor`.")
    ] = None,
    force: Force = False,
    prefect: Prefect = False,
    fail_on_drift: FailOnDrift = False,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Explain a range of days with the job's current model and fill. Both ends are included."""
    from shapjobs.api.run import request_for
    from shapjobs.cli.running import run_and_report

    with showing_log() if verbose else nullcontext():
        run_and_report(job, request_for(first, last, force, only), prefect, fail_on_drift, as_json, _owns_process)


@app.command()
def status(job: JobFile, as_json: Json = False) -> None:
    """Show the state of each day, and which rows were replaced."""
    from shapjobs.cli.results import show_status
    from shapjobs.config.load import load_job
    from shapjobs.reports import status as reports

    show_status(reports.status(load_job(job)), as_json)


@app.command()
def verify(
    job: JobFile,
    on_cluster: Annotated[bool, typer.Option("--on-cluster", help="Let the job's workers read the files.")] = False,
    as_json: Json = False,
) -> None:
    """Check that every published file is whole, and that the mirror has the same rows."""
    from shapjobs.cli.results import show_verification
    from shapjobs.config.load import load_job
    from shapjobs.reports import verify as reports

    show_verification(reports.verify(load_job(job), on_cluster), as_json)


@app.command()
def forget(
    job: JobFile,
    keys: Annotated[str, typer.Option(metavar="FILE", help="Parquet or CSV, with the key columns.")],
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Match just this key or kept column. It may be repeated.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the rows, and change nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Erase the rows that have these keys, for good. Needs SHAPJOBS_ERASURE_SECRET."""
    from shapjobs.cli.results import show_forgotten
    from shapjobs.config.load import load_job
    from shapjobs.pipeline.erasure import forget as pipeline

    show_forgotten(pipeline.forget(load_job(job), keys, by or [], dry_run), as_json)


@app.command(context_settings={"ignore_unknown_options": True})  # so that a key may be negative
def show(
    job: JobFile,
    key: Annotated[list[str], typer.Argument(metavar="KEY...", help="A value for each key column, or FILE:ROW.")],
    date: Date = None,
    top: Annotated[int, typer.Option(min=1, help="How many features to list.")] = 12,
    as_of: Annotated[
        str | None, typer.Option(metavar="TIME", help="As it was published at that time, or `first`.")
    ] = None,
    output: Annotated[str | None, typer.Option(help="Only this class or target.")] = None,
    history: Annotated[bool, typer.Option("--history", help="List every day that has this key.")] = False,
    as_json: Json = False,
) -> None:
    """Show one row's explanation, from the newest day that has it."""
    from shapjobs.cli.terminal import say_json
    from shapjobs.cli.views import show_history, show_rows
    from shapjobs.common.partition import as_date, parsed_as_of
    from shapjobs.config.load import load_job
    from shapjobs.reports.show import look_up

    loaded = load_job(job)
    arguments = _open_store(loaded.output.path), loaded.input, key, as_date(date), parsed_as_of(as_of), output
    if history:
        from shapjobs.reports.key_history import key_history

        days = key_history(*arguments)
        return say_json({"history": days}) if as_json else show_history(days, top)
    shown = look_up(*arguments)
    return say_json(shown) if as_json else show_rows(shown, top)


@app.command()
def report(job: JobFile, date: Date = None, output: Output = None, as_json: Json = False) -> None:
    """Write report.html in the output folder, for the newest day and those before it."""
    from shapjobs.cli.terminal import say, say_json

    page = _write_report(job, date, output)
    return say_json({"report": page}) if as_json else say(f"Report: {page}")


def _write_report(job: Path, date: str | None = None, output: str | None = None) -> str:
    from shapjobs.common.partition import as_date
    from shapjobs.config.load import load_job
    from shapjobs.reports.pages import write_report

    return str(write_report(load_job(job), as_date(date), output))


@app.command()
def diff(
    job: JobFile,
    a: Annotated[str | None, typer.Option("--a", metavar="PERIOD", help="A month, a day or FROM..TO.")] = None,
    b: Annotated[str | None, typer.Option("--b", metavar="PERIOD", help="The second period.")] = None,
    segment: Annotated[str | None, typer.Option(metavar="COLUMN=VALUE", help="Take only this segment.")] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="COLUMN=VALUE", help="The segment to compare it with. The default is the rest."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many features to list.")] = 12,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Say why the mean score differs between two periods or two segments. Also writes diff.html."""
    from shapjobs.cli.terminal import say_json
    from shapjobs.cli.views import show_diff
    from shapjobs.config.load import load_job
    from shapjobs.reports import pages
    from shapjobs.reports.diff import split

    loaded = load_job(job)
    result = split.diff(loaded, a, b, segment=segment, against=against, output=output)
    page = pages.write_diff(loaded, result)
    return say_json(result) if as_json else show_diff(result, top, str(page))


@app.command()
def compare(
    job: JobFile,
    rows: Annotated[int, typer.Option(help="How many rows to sample from the newest day.")] = 100,
    date: Date = None,
    estimator: Annotated[str | None, typer.Option(help="The estimator for the conditional fill.")] = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Explain the same rows under three fills, and audit proxies. Also writes compare.html."""
    from shapjobs.cli.terminal import say_json
    from shapjobs.cli.views import show_comparison
    from shapjobs.common.partition import as_date
    from shapjobs.config.load import load_job
    from shapjobs.reports import compare, pages

    loaded = load_job(job)
    comparison = compare.compare(loaded, rows, as_date(date), estimator, output)
    page = pages.write_comparison(loaded, comparison)
    return say_json(comparison) if as_json else show_comparison(comparison, str(page))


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
    return say_json({"deployments": names}) if as_json else say(*(f"Deployed {name}" for name in names))


@app.command()
def schema() -> None:
    """Print the JSON Schema of a job file, for editors."""
    from shapjobs.cli.terminal import say_json
    from shapjobs.config.load import job_schema

    say_json(job_schema())


def _open_store(path: str) -> Any:
    from shapjobs.output.store.layout import Store
    from shapjobs.storage.locate import locate

    return Store(locate(path))


def main() -> None:
    global _owns_process
    _owns_process = True
    gc.set_threshold(200_000)  # collecting during imports, and again on the way out, costs a second
    atexit.register(gc.freeze)
    stop_on_signals()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # cron's locale may be ASCII
    dispatch(sys.argv[1:])


def dispatch(arguments: list[str]) -> None:
    """Run one command. An expected failure is printed as a message, and ends the process with its exit status."""
    try:
        with showing_notices(), storage_faults():
            app(arguments, prog_name="shapjobs")
    except ShapjobsError as error:
        from shapjobs.cli.terminal import complain

        complain("\n".join([str(error), *getattr(error, "__notes__", ())]))
        sys.exit(error.exit_status)
