"""`swaps`: the decisions on which two models disagree, and the features that turn them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from shapjobs.config.settings import Settings
from shapjobs.tables.base import Batch, MergedTable, Run

DIRECTIONS = ("in", "out")  # selected by the job's model alone, and by model.minus alone


@dataclass(frozen=True)
class Swaps(MergedTable):
    name = "swaps"
    depends_on = ("reasons.when", "reasons.output")
    output: int

    @classmethod
    def concerns(cls, job: Settings) -> bool:
        return job.compares_decisions

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self | None:
        if not (job.reasons and job.compares_decisions):
            return None
        return cls(list(outputs).index(str(job.reasons.output)) if len(outputs) > 1 else 0)

    def part(self, batch: Batch) -> pa.Table:
        """A line for each direction and player."""
        assert batch.reasons is not None
        values, lines = batch.attributions.values[:, self.output], []
        for sign in (1, -1):
            own = values[batch.reasons.swapped == sign].astype(np.float64)
            towards = own * np.sign(own.sum(axis=1, keepdims=True))
            leads = np.bincount(towards.argmax(axis=1), minlength=own.shape[1])
            lines.append([np.full(own.shape[1], len(own)), own.sum(axis=0), leads])
        return pa.table(list(np.hstack(lines).astype(float)), ["rows", "total", "leads"])

    def merge(self, first: pa.Table, second: pa.Table) -> pa.Table:
        return pa.table({name: first[name].to_numpy() + second[name].to_numpy() for name in first.column_names})

    def rows(self, total: pa.Table, run: Run) -> Iterator[pa.Table]:
        players = run.provenance.players
        rows, sums, leads = (total[name].to_numpy().reshape(2, -1) for name in total.column_names)
        means = sums / np.maximum(rows, 1)
        towards = means * np.sign(means.sum(axis=1, keepdims=True))
        columns = {
            "direction": np.repeat(DIRECTIONS, len(players)),
            "rows": rows.ravel().astype(np.int64),
            "feature": np.tile(players, 2),
            "mean": means.ravel(),
            "rank": np.argsort(-towards, kind="stable").argsort().ravel() + 1,
            "leading_rows": leads.ravel().astype(np.int64),
            **{name: pa.repeat(getattr(run.provenance, name), rows.size) for name in ("fill_id", "model_id", "run_id")},
        }
        yield pa.table(columns).filter(rows.ravel() > 0)


def leading_features(parts: Sequence[pa.Table], players: Sequence[str], most: int = 3) -> dict[str, list[str]]:
    """For each direction in which any row swaps."""
    sums = np.sum([part["total"].to_numpy().reshape(2, -1) for part in parts], axis=0)
    towards = sums * np.sign(sums.sum(axis=1, keepdims=True))
    found = {
        way: [players[i] for i in np.argsort(-own)[:most] if own[i] > 0]
        for way, own in zip(DIRECTIONS, towards, strict=True)
    }
    return {way: names for way, names in found.items() if names}
