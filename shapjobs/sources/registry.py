"""Lists the kinds of input, and opens a source on the driver or again on a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from shapjobs.config.data import Data
from shapjobs.errors import NotReady, gist
from shapjobs.sources.base import Source
from shapjobs.sources.day_rule import DayRule
from shapjobs.sources.formats.delta import DeltaSource
from shapjobs.sources.formats.iceberg import IcebergSource
from shapjobs.sources.formats.parquet import ParquetSource
from shapjobs.sources.sql.source import SqlSource
from shapjobs.storage.locate import locate

# The first kind that recognises a path reads it. Parquet recognises any, so a later kind is chosen by its job key.
SOURCES: list[type[Source]] = [DeltaSource, IcebergSource, ParquetSource, SqlSource]


def open_source(spec: Data) -> Source:
    try:
        if spec.iceberg or spec.sql:
            kind = _source_class("sql" if spec.sql else "iceberg")
        else:
            kind = next(candidate for candidate in SOURCES if candidate.recognises(locate(spec.path)))
        return kind.open(spec)
    except OSError as error:
        raise NotReady(f"{spec.address}: cannot be listed: {gist(error)}") from None


def source_notes(source: Source, names: Sequence[str]) -> dict[str, Any]:
    """Return all that `reopen_source` needs for these files, besides the root."""
    rule = source.day_rule and astuple(source.day_rule)
    return {"format": source.name, "day_rule": rule, "own": source.worker_state(names)}


def reopen_source(root: str, notes: Mapping[str, Any]) -> Source:
    kind = _source_class(notes["format"])
    source = kind.from_worker_state(kind.root_at(root), notes["own"])
    rule = notes["day_rule"]
    if rule:
        source.day_rule = DayRule(tuple(rule[0]), *rule[1:])
    return source


def _source_class(name: str) -> type[Source]:
    return next(kind for kind in SOURCES if kind.name == name)
