"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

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
