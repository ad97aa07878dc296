"""Writes the table `swaps`: the decisions on which two models disagree, and the features that turn them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa

from shapjobs.config.settings import Settings
from shapjobs.output.tables.base import FEW_ROWS, Aggregate, Batch, FinishedRun, Remaining
from shapjobs.output.tables.columns import IDS, with_version, without_numbers
from shapjobs.output.tables.rows import value_columns

DIRECTIONS = ("in", "out")  # selected by the job's model alone, and by model.minus alone


@dataclass(frozen=True)
class Swaps(Aggregate):
    name = "swaps"
    depends_on = ("reasons.when", "reasons.output")
    output: int  # the index of the output on which the decisions are made

    @classmethod
    def concerns(cls, job: Settings) -> bool:
        return job.model.minus is not None

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self | None:
        if not (job.reasons and job.compares_decisions):
            return None
        return cls(list(outputs).index(str(job.reasons.output)) if len(outputs) > 1 else 0)

    def part(self, batch: Batch) -> pa.Table:
        assert batch.reasons is not None
        return _sums(batch.attributions.values[:, self.output], batch.reasons.swapped)

    def merge(self, first: pa.Table, second: pa.Table) -> pa.Table:
        return _added(first, second)

    def rows(self, total: pa.Table, run: FinishedRun) -> Iterator[pa.Table]:
        yield _lines(total, run.provenance.players, {name: getattr(run.provenance, name) for name in IDS})

    @classmethod
    def recount(cls, before: pa.Table, remaining: Remaining) -> pa.Table:
        recipe, parts = remaining.recipe, []
        table = cls.for_job(Settings.from_stored(recipe.settings), list(recipe.players), recipe.outputs)
        unknown = without_numbers(cls.anonymise(before), ["direction", "feature"])
        for rows in remaining.rows(value_columns([recipe])):
            if table is None or rows.selected is None or rows.selected_by_minus is None:
                return unknown
            swapped = rows.selected.astype(np.int8) - rows.selected_by_minus
            parts.append(_sums(rows.values()[0][:, table.output], swapped))
        if not parts:
            return before[:0] if remaining.known else unknown
        ids = before.select(IDS)[:1].to_pylist()[0]
        return with_version(_lines(reduce(_added, parts), list(recipe.players), ids), recipe.version)

    @classmethod
    def anonymise(cls, table: pa.Table) -> pa.Table:
        return table.filter(~(table["rows"].to_numpy() < FEW_ROWS))


def _sums(values: np.ndarray, swapped: np.ndarray) -> pa.Table:
    """Sum one output's (rows, players) of attributions for each direction and player.

    `swapped` is 1 for a row that swaps in, -1 for one that swaps out, and otherwise 0. The column `leads` counts the
    rows in which the player does most to turn the decision.
    """
    lines = []
    for sign in (1, -1):
        swapping = values[swapped == sign].astype(np.float64)
        towards = swapping * np.sign(swapping.sum(axis=1, keepdims=True))
        leads = np.bincount(towards.argmax(axis=1), minlength=swapping.shape[1])
        lines.append([np.full(swapping.shape[1], len(swapping)), swapping.sum(axis=0), leads])
    return pa.table(list(np.hstack(lines).astype(float)), ["rows", "total", "leads"])


def _added(first: pa.Table, second: pa.Table) -> pa.Table:
    return pa.table({name: first[name].to_numpy() + second[name].to_numpy() for name in first.column_names})


def _lines(total: pa.Table, players: Sequence[str], ids: Mapping[str, str]) -> pa.Table:
    """Turn the totals that `_sums` gives into the table's lines."""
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
        **{name: pa.repeat(ids[name], rows.size) for name in IDS},
    }
    return pa.table(columns).filter(rows.ravel() > 0)


def leading_features(parts: Sequence[pa.Table], players: Sequence[str], most: int = 3) -> dict[str, list[str]]:
    """Return the features that do most to turn the decisions, for each direction in which any row swaps."""
    sums = np.sum([part["total"].to_numpy().reshape(2, -1) for part in parts], axis=0)
    towards = sums * np.sign(sums.sum(axis=1, keepdims=True))
    by_direction = {
        direction: [players[i] for i in np.argsort(-pulls)[:most] if pulls[i] > 0]
        for direction, pulls in zip(DIRECTIONS, towards, strict=True)
    }
    return {direction: names for direction, names in by_direction.items() if names}
