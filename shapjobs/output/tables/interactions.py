"""Writes the table `interactions`: all pairs of players for each row, or its `top` pairs, the largest first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from shapjobs.config.settings import Settings
from shapjobs.output.tables.base import Batch, RowTable
from shapjobs.output.tables.columns import append_columns, dictionary_of


@dataclass(frozen=True)
class Interactions(RowTable):
    name = "interactions"
    depends_on = ("interactions",)
    top: int | str

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self | None:
        return cls(job.interactions.top) if job.interactions else None

    def rows(self, batch: Batch) -> pa.Table:
        keys = batch.keys
        attributions = batch.attributions
        provenance = batch.provenance
        top = self.top
        assert attributions.pairs is not None
        values = np.ascontiguousarray(batch.lines(attributions.pairs), np.float32)
        pairs = values.shape[1]
        chosen = _strongest(values, min(top, pairs)) if isinstance(top, int) else np.indices(values.shape)[1]
        line = np.repeat(np.arange(len(values)), chosen.shape[1])
        pair = chosen.ravel()
        errors = (
            np.zeros(len(pair))
            if attributions.pair_errors is None
            else batch.lines(attributions.pair_errors)[line, pair]
        )
        first, second = np.triu_indices(len(provenance.players), 1)
        columns = {
            "output": batch.outputs.take(line),
            "feature_a": dictionary_of(provenance.players, first[pair]),
            "feature_b": dictionary_of(provenance.players, second[pair]),
            "value": values[line, pair],
            "std_error": errors.astype(np.float32),
        }
        return append_columns(keys.take(line // batch.lines_per_row), columns)


def _strongest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of each line's `count` largest pairs by absolute value, the largest first.

    The value's bits and the pair's index are packed into one sort key, so that ties fall the same way on every machine.
    """
    sort_keys = (np.abs(values).view(np.int32).astype(np.int64) << 32) - np.arange(values.shape[1])
    return np.sort(np.partition(-sort_keys, count - 1)[:, :count]) & 0xFFFFFFFF
