"""The kinds of input."""

import pkgutil

from shapjobs.config.job import InputSpec
from shapjobs.filesystem.locate import locate
from shapjobs.sources.base import Source

# The first that recognises a path reads it. Parquet takes any, so it comes last.
_CLASSES = [
    "parquet:ParquetSource",
]
SOURCES: list[type[Source]] = [pkgutil.resolve_name(f"shapjobs.sources.{name}") for name in _CLASSES]


def open_source(path: str, date_column: str | None = None, ready_marker: str | None = None) -> Source:
    root = locate(path)
    return next(kind for kind in SOURCES if kind.recognises(root))(root, date_column, ready_marker)


def open_input(spec: InputSpec) -> Source:
    return open_source(spec.path, spec.date_column, spec.ready_marker)


def reopen_source(name: str, path: str) -> Source:
    """As a plan names it."""
    return next(kind for kind in SOURCES if kind.name == name)(locate(path))
