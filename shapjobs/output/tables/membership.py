"""Writes the table `membership`: each row's model version, segments and selection, for recounting the aggregates.

A row has a line for each segment column, or one line if there are none. The lines are in the order of `explanations`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.config.settings import Settings
from shapjobs.monitoring.summary.totals import segment_codes
from shapjobs.output.tables.base import SELECTING_KEYS, Batch, RowTable, knows_selection
from shapjobs.output.tables.columns import append_columns, cycle
from shapjobs.output.tables.rows import MEMBERSHIP, PublishedRows


@dataclass(frozen=True)
class Membership(RowTable):
    name = MEMBERSHIP
    depends_on = ("monitor.segments", *SELECTING_KEYS)
    is_internal = True
    segments: Sequence[str]
    selects: bool  # whether the job has a reasons.when
    compares_decisions: bool

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self | None:
        if not (job.monitor.segments or job.model.version_column or job.selects_by_input):
            return None
        return cls(job.monitor.segments, bool(job.reasons and job.reasons.when), job.compares_decisions)

    @classmethod
    def is_rebuildable(cls, job: Settings, changed: Collection[str]) -> bool:
        return "monitor.segments" not in changed and knows_selection(job, changed)

    def rows(self, batch: Batch) -> pa.Table:
        reasons = batch.reasons
        selected = reasons.selected if reasons and self.selects else None
        by_minus = reasons.selected != (reasons.swapped != 0) if reasons and self.compares_decisions else None
        return self._lines(batch.keys, batch.version, batch.columns, selected, by_minus)

    def rebuild(self, keys: pa.Table, rows: PublishedRows) -> tuple[pa.Table, ReasonCounts]:
        lines = self._lines(keys, rows.recipe.version, rows.segments, rows.selected, rows.selected_by_minus)
        return lines, ReasonCounts()

    def _lines(
        self,
        keys: pa.Table,
        version: str | None,
        columns: pa.Table,
        selected: np.ndarray | None,
        by_minus: np.ndarray | None,
    ) -> pa.Table:
        lines_per_row = max(len(self.segments), 1)
        row = np.repeat(np.arange(len(keys)), lines_per_row)
        facts = {
            "model_version": _texts([version], np.zeros(len(row), np.int32)),
            "segment_column": cycle(tuple(self.segments), len(keys))
            if self.segments
            else _texts([None], np.zeros_like(row)),
            "segment": self._labels(columns, len(keys)),
            "selected": pa.nulls(len(row), pa.bool_()) if selected is None else pa.array(selected[row]),
            "selected_by_minus": pa.nulls(len(row), pa.bool_()) if by_minus is None else pa.array(by_minus[row]),
        }
        # One column holds them all, so that no key's name can clash with theirs.
        column = pa.StructArray.from_arrays(list(facts.values()), list(facts))
        return append_columns(keys.take(row) if lines_per_row > 1 else keys, {MEMBERSHIP: column})

    def _labels(self, columns: pa.Table, count: int) -> pa.Array:
        """Return the segment of each line: row by row, each segment column's value as text."""
        labels: list[str | None] = [None]
        codes = np.zeros((count, max(len(self.segments), 1)), np.int32)
        for index, name in enumerate(self.segments if count else ()):
            column_labels, column_codes = segment_codes(columns[name], name)
            codes[:, index] = column_codes.astype(np.int32) + len(labels)
            labels += column_labels
        return _texts(labels, codes.ravel())


def _texts(labels: Sequence[str | None], codes: np.ndarray) -> pa.Array:
    """Return labels as a dictionary column. Parquet takes no null among its values, so None becomes a null index."""
    distinct = tuple(dict.fromkeys(label for label in labels if label is not None))
    index_of: dict[str | None, int] = {label: index for index, label in enumerate(distinct)}
    indices = pa.array(list(map(index_of.get, labels)), pa.int32()).take(codes)
    return pa.DictionaryArray.from_arrays(indices, pa.array(distinct, pa.string()))
