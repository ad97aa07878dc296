"""Lists the output tables."""

import pkgutil
from collections.abc import Sequence

from shapjobs.config.settings import Settings
from shapjobs.output.tables.base import Aggregate, RowTable, Table

_CLASSES = [
    "explanations:Explanations",
    "rejected:Rejected",
    "reasons:Reasons",
    "inputs:Inputs",
    "membership:Membership",
    "interactions:Interactions",
    "summary:SummaryTable",
    "scores:Scores",
    "swaps:Swaps",
    "drift:Drift",
    "lineage:Lineage",
    "runs:Runs",
]
TABLES: list[type[Table]] = [pkgutil.resolve_name(f"shapjobs.output.tables.{name}") for name in _CLASSES]


def tables_for(job: Settings, players: Sequence[str], outputs: Sequence[str]) -> list[Table]:
    return list(filter(None, (kind.for_job(job, players, outputs) for kind in TABLES)))


ROW_TABLES = [table.name for table in TABLES if issubclass(table, RowTable)]  # those that hold single rows
MIRRORED_TABLES = [table.name for table in TABLES if not table.is_internal]
AGGREGATES = {table.name: table for table in TABLES if issubclass(table, Aggregate)}
