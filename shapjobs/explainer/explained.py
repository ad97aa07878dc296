"""Defines the explainer's result for a table of rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapjobs.explainer.reasons import RankedReasons
from shapjobs.models.encoding.rows import Problems, Rows
from shapjobs.solvers.attributions import Attributions


@dataclass(frozen=True)
class Explained:
    kept: np.ndarray  # the positions in the table of the rows that were explained
    attributions: Attributions
    problems: Problems  # why each of the others was rejected
    inputs: np.ndarray  # (kept rows, features): the encoded inputs, from `comparable_inputs`
    table: pa.Table  # all rows, rejected ones too, with the columns that the model read
    reasons: RankedReasons | None = None

    def of_kept_rows(self, table: pa.Table) -> pa.Table:
        """Drop the rejected rows from a table that is aligned with the explainer's input."""
        return table.take(self.kept) if self.problems else table

    @property
    def first_problem(self) -> str | None:
        return next((problem.text for problem in self.problems.values()), None)


def joined(batches: dict[int, Explained]) -> Explained:
    """Join the results of several batches, which are keyed by the index of their first rows."""
    if len(batches) == 1:
        return batches[0]
    solved = [batch.attributions for batch in batches.values() if len(batch.kept)]
    return Explained(
        kept=np.concatenate([start + batch.kept for start, batch in batches.items()]),
        attributions=Attributions.join(solved or [batches[0].attributions]),
        problems={start + row: why for start, batch in batches.items() for row, why in batch.problems.items()},
        inputs=np.concatenate([batch.inputs for batch in batches.values()]),
        table=pa.concat_tables([batch.table for batch in batches.values()], promote_options="permissive"),
        reasons=batches[0].reasons and RankedReasons.join([part.reasons for part in batches.values() if part.reasons]),
    )


def comparable_inputs(rows: Rows) -> np.ndarray:
    """Return the inputs with a hash in place of each category's code, which may differ from batch to batch."""
    categorical = [(i, codec) for i, codec in enumerate(rows.codecs) if codec.levels is not None]
    values = rows.values.copy(order="K") if categorical else rows.values
    for i, codec in categorical:
        values[:, i] = codec.level_hashes[np.fmax(values[:, i], -1).astype(np.int64)]
    return values
