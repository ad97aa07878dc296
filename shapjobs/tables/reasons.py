"""`reasons`: what counted most against each row. The explainer ranks them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.config.settings import Settings
from shapjobs.explainer.reasons import ReasonCodes
from shapjobs.sources.filters import filter_columns
from shapjobs.tables.base import Batch, RowTable
from shapjobs.tables.columns import beside
from shapjobs.tables.explanations import read_values


@dataclass(frozen=True)
class Reasons(RowTable):
    name = "reasons"
    depends_on = ("reasons",)

    codes: ReasonCodes

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self | None:
        return cls(ReasonCodes(job.reasons, players, outputs)) if job.reasons else None

    @classmethod
    def is_rebuildable(cls, job: Settings) -> bool:
        return not (job.method.settle_reasons or job.compares_decisions or (job.reasons and job.reasons.reads_inputs))

    @property
    def input_columns(self) -> Mapping[str, str]:
        return dict.fromkeys(filter_columns(self.codes.spec.filters), "reasons.when")

    def rows(self, batch: Batch) -> pa.Table:
        assert batch.reasons is not None
        return beside(batch.keys.take(batch.reasons.row), self.codes.columns(batch.reasons))

    def rebuild(self, keys: pa.Table, explanations: pa.Table) -> tuple[pa.Table, ReasonCounts]:
        codes = self.codes
        chosen = pc.equal(explanations["output"], codes.outputs[codes.output])
        explanations = explanations.filter(chosen)
        selected = codes.selected(explanations["prediction"].to_numpy(), None)
        reasons = codes.of(*read_values(explanations, codes.players), selected)
        return beside(keys.filter(chosen).take(reasons.row), codes.columns(reasons)), codes.counts(reasons)
