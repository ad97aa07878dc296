"""Lists the output tables."""

from collections.abc import Sequence

from shapjobs.config.settings import Settings
from shapjobs.output.tables.base import Aggregate, RowTable, Table
from shapjobs.output.tables.drift import Drift
from shapjobs.output.tables.explanations import Explanations
from shapjobs.output.tables.inputs import InputsTable
from shapjobs.output.tables.interactions import Interactions
from shapjobs.output.tables.lineage import Lineage
from shapjobs.output.tables.membership import Membership
from shapjobs.output.tables.reasons import Reasons
from shapjobs.output.tables.rejected import Rejected
from shapjobs.output.tables.runs import Runs
from shapjobs.output.tables.scores import Scores
from shapjobs.output.tables.summary import SummaryTable
from shapjobs.output.tables.swaps import Swaps

TABLES: list[type[Table]] = [
    Explanations,
    Rejected,
    Reasons,
    InputsTable,
    Membership,
    Interactions,
    SummaryTable,
    Scores,
    Swaps,
    Drift,
    Lineage,
    Runs,
]


def tables_for(job: Settings, players: Sequence[str], outputs: Sequence[str]) -> list[Table]:
    return list(filter(None, (kind.for_job(job, players, outputs) for kind in TABLES)))


ROW_TABLES = [table.name for table in TABLES if issubclass(table, RowTable)]  # those that hold single rows
MIRRORED_TABLES = [table.name for table in TABLES if not table.is_internal]
AGGREGATES = {table.name: table for table in TABLES if issubclass(table, Aggregate)}
