"""Writes the table `reasons`: what counted most against each row. The explainer ranks them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from shapjobs.common.filters import filter_columns
from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.config.settings import Settings
from shapjobs.explainer.classes import at_outputs, reasons_outputs
from shapjobs.explainer.reasons import ReasonCodes
from shapjobs.output.tables.base import Batch, RowTable, knows_selection
from shapjobs.output.tables.columns import append_columns
from shapjobs.output.tables.rows import PublishedRows


@dataclass(frozen=True)
class Reasons(RowTable):
    name = "reasons"
    depends_on = ("reasons",)

    codes: ReasonCodes

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self | None:
        return cls(ReasonCodes(job.reasons, players, outputs)) if job.reasons else None

    @classmethod
    def is_rebuildable(cls, job: Settings, changed: Collection[str]) -> bool:
        needs_model = job.method.settle_reasons or (job.reasons and job.reasons.has_sided_texts)
        may_lack_class = job.top_classes and job.reasons and not job.reasons.predicted_class
        return not (needs_model or may_lack_class) and knows_selection(job, changed)

    @property
    def input_columns(self) -> Mapping[str, str]:
        return dict.fromkeys(filter_columns(self.codes.spec.filters), "reasons.when")

    def rows(self, batch: Batch) -> pa.Table:
        assert batch.reasons is not None
        return append_columns(batch.keys.take(batch.reasons.row), self.codes.columns(batch.reasons))

    def rebuild(self, keys: pa.Table, rows: PublishedRows) -> tuple[pa.Table, ReasonCounts]:
        codes = self.codes
        model = Settings.from_stored(rows.recipe.settings).model
        output = reasons_outputs(codes.spec, codes.outputs, rows.amounts("prediction"), model)
        values, errors = (at_outputs(amounts, output) for amounts in rows.values())
        selected = np.ones(len(rows), np.bool_) if rows.selected is None else rows.selected
        reasons = codes.of(values, errors, selected, output)
        if rows.selected_by_minus is not None:
            reasons = reasons._replace(swapped=reasons.selected.astype(np.int8) - rows.selected_by_minus)
        return append_columns(keys.take(reasons.row), codes.columns(reasons)), codes.counts(reasons)
