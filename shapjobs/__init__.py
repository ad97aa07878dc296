"""Shapley attributions for every row of a Parquet data set. Only the names in `__all__` are public."""

import importlib
from typing import TYPE_CHECKING, Any

from shapjobs.errors import BadRow, JobRefused, RunFailed

if TYPE_CHECKING:
    from shapjobs.api import run
    from shapjobs.pipeline.result import DayResult, RunResult
    from shapjobs.reading import load, read
    from shapjobs.reports.diff.split import Diff, diff
    from shapjobs.serving.explanation import Explanation, Reason
    from shapjobs.serving.public import Explainer, explain

__all__ = [
    "BadRow",
    "DayResult",
    "Diff",
    "Explainer",
    "Explanation",
    "JobRefused",
    "Reason",
    "RunFailed",
    "RunResult",
    "diff",
    "explain",
    "load",
    "read",
    "run",
]

_HOMES = {
    "run": "api",
    **dict.fromkeys(["load", "read"], "reading"),
    **dict.fromkeys(["DayResult", "RunResult"], "pipeline.result"),
    **dict.fromkeys(["Diff", "diff"], "reports.diff.split"),
    **dict.fromkeys(["Explanation", "Reason"], "serving.explanation"),
    **dict.fromkeys(["Explainer", "explain"], "serving.public"),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `shapjobs --help` does not wait for Arrow and Numba."""
    if name not in _HOMES:
        raise AttributeError(f"module 'shapjobs' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shapjobs.{_HOMES[name]}"), name)
