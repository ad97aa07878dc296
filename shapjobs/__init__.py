"""Shapley attributions for every row of a Parquet data set. Only the names in `__all__` are public."""

import importlib
from typing import TYPE_CHECKING, Any

from shapjobs.errors import JobRefused, RunFailed

if TYPE_CHECKING:
    from shapjobs.api import read, run
    from shapjobs.explainer.in_memory import explain

__all__ = ["JobRefused", "RunFailed", "explain", "read", "run"]

_HOMES = {"run": "api", "read": "api", "explain": "explainer.in_memory"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `shapjobs --help` does not wait for Arrow and Numba."""
    if name not in _HOMES:
        raise AttributeError(f"module 'shapjobs' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shapjobs.{_HOMES[name]}"), name)
