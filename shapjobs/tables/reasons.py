"""`reasons`: what counted most against each row. The explainer ranks them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.config.monitoring import ReasonsSpec
from shapjobs.config.settings import Settings
from shapjobs.explainer.reasons import ReasonCodes
from shapjobs.tables.base import Batch, RowTable
from shapjobs.tables.columns import beside
from shapjobs.tables.explanations import read_values


@dataclass(frozen=True)
class Reasons(RowTable):
    name = "reasons"
    depends_on = ("reasons",)
    rebuildable = True

    spec: ReasonsSpec
    players: Sequence[str]
    outputs: Sequence[str]

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self | None:
        return cls(job.reasons, players, outputs) if job.reasons else None

    def rows(self, batch: Batch) -> pa.Table:
        assert batch.reasons is not None
        return beside(batch.keys.take(batch.reasons.row), batch.reasons.columns)

    def rebuild(self, keys: pa.Table, explanations: pa.Table) -> pa.Table:
        codes = ReasonCodes(self.spec, self.players, self.outputs)
        chosen = pc.equal(explanations["output"], self.outputs[codes.output])
        reasons = codes.of(*read_values(explanations.filter(chosen), self.players))
        return beside(keys.filter(chosen).take(reasons.row), reasons.columns)
