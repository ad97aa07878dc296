"""Writes the report, the comparison of fills and a diff, each as one HTML file that needs no network.

Python works out every figure and verdict, and the scripts beside this file draw them with Plotly. Start at `history`,
and then report.js.
"""

import base64
import datetime as dt
import gzip
import hashlib
import json
import shlex
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from plotly.offline import get_plotlyjs

from shapjobs.common.text import fill_in_words, printable, unit
from shapjobs.config.job import Job
from shapjobs.output.store.layout import Store
from shapjobs.storage.locate import locate
from shapjobs.storage.location import Location

if TYPE_CHECKING:
    from shapjobs.reports.compare import Comparison
    from shapjobs.reports.diff.split import Diff

TITLES = {"report": "report", "compare": "comparison of fills", "diff": "why the score differs"}
_SHARED = ("elements", "pointer", "charts", "steps")
_TABS = ("overview", "features", "drift", "segments", "rows", "sides", "method")
SCRIPTS = {
    "report": (*_SHARED, "choice", "trends", *_TABS, "report"),
    "diff": (*_SHARED, "diff"),
    "compare": (*_SHARED, "compare"),
}


def write_report(job: Job, date: dt.date | None = None, output: str | None = None) -> Location:
    from shapjobs.reports.inputs import input_if_there  # these are slow to import, and a diff needs none of them
    from shapjobs.reports.pages.history import gather

    facts = gather(Store(locate(job.output.path)), input_if_there(job.input), date, output)
    return _write(job, "report", facts | {"job_file": shlex.quote(Path(job.file).name) if job.file else "JOB"})


def write_comparison(job: Job, comparison: "Comparison") -> Location:
    from shapjobs.reports.pages.meaning import scale_in_words

    words = {
        "unit": unit(comparison.scale),
        "scale_in_words": scale_in_words(comparison.scale, comparison.link, job.on(comparison.date).model),
        "fills_in_words": [fill_in_words(side.fill, comparison.background_size) for side in comparison.fills],
    }
    return _write(job, "compare", asdict(comparison) | words)


def write_diff(job: Job, diff: "Diff") -> Location:
    return _write(job, "diff", asdict(diff) | {"unit": unit(diff.scale)})


def _write(job: Job, page: str, facts: dict[str, Any]) -> Location:
    """Write one page, with its style, its scripts and its compressed facts inside, and return its location."""
    folder = locate(job.output.path)
    scripts = [get_plotlyjs(), "\n".join(_source(f"{name}.js") for name in SCRIPTS[page])]
    template = jinja2.Template(_source("page.html.j2"), autoescape=True, undefined=jinja2.StrictUndefined)
    text = template.render(
        name=printable(job.name),
        title=TITLES[page],
        others={name: title for name, title in TITLES.items() if name != page},
        style=_source("page.css"),
        facts=_base64(gzip.compress(json.dumps(facts, default=str, allow_nan=False).encode(), 6, mtime=0)),
        scripts=scripts,
        hashes=[_base64(hashlib.sha256(script.encode()).digest()) for script in scripts],
    )
    location = folder / f"{page}.html"
    location.write_bytes(text.encode())
    return location


def _source(name: str) -> str:
    return (files(__name__) / name).read_text("utf-8")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
