"""Computes Shapley attributions for every row of a large table. Only the names in `__all__` are public."""

import importlib
from typing import TYPE_CHECKING, Any

from shapjobs.errors import BadRow, JobRefused, RunFailed

if TYPE_CHECKING:
    from shapjobs.api.explain import Explainer, explain
    from shapjobs.api.explanation import Explanation, Reason
    from shapjobs.api.read import load, read
    from shapjobs.api.run import run
    from shapjobs.pipeline.result import DayResult, RunResult
    from shapjobs.reports.diff.split import Diff, diff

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

_MODULE_OF = {
    "run": "api.run",
    **dict.fromkeys(["load", "read"], "api.read"),
    **dict.fromkeys(["DayResult", "RunResult"], "pipeline.result"),
    **dict.fromkeys(["Diff", "diff"], "reports.diff.split"),
    **dict.fromkeys(["Explanation", "Reason"], "api.explanation"),
    **dict.fromkeys(["Explainer", "explain"], "api.explain"),
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `shapjobs --help` does not wait for Arrow and Numba."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'shapjobs' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shapjobs.{_MODULE_OF[name]}"), name)
