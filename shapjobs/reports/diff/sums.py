"""What a day's `summary` and `scores` say of one group's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.reports.diff.groups import Group
from shapjobs.store.layout import Store
from shapjobs.store.published import read_part
from shapjobs.store.records import Manifest, Recipe

CELL = ["output", "segment_column", "segment"]


@dataclass(frozen=True)
class Sums:
    """Over some rows. Each array has an entry for each player, then one for the base value and one for the score."""

    rows: int
    total: np.ndarray
    squares: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, rows: int, mean: np.ndarray, std: np.ndarray, mean_abs: np.ndarray) -> "Sums":
        return cls(rows, rows * mean, rows * (std**2 + mean**2), rows * mean_abs)

    @classmethod
    def together(cls, parts: Sequence["Sums"]) -> "Sums":
        arrays = (np.sum([getattr(part, name) for part in parts], axis=0) for name in ("total", "squares", "sizes"))
        return cls(sum(part.rows for part in parts), *arrays)

    def less(self, part: "Sums") -> "Sums":
        return Sums(
            self.rows - part.rows, self.total - part.total, self.squares - part.squares, self.sizes - part.sizes
        )

    @property
    def mean(self) -> np.ndarray:
        return self.total / self.rows

    @property
    def variance(self) -> np.ndarray:
        """Of one row, without bias."""
        return np.maximum(self.squares - self.total * self.mean, 0) / max(self.rows - 1, 1)


class Piece(NamedTuple):
    """One model's rows of a group, on one day."""

    day: Manifest
    recipe: Recipe
    sums: Sums | None  # None if it has none
    segments: set[tuple[str, str | None]]  # all that it has


def pieces_of(store: Store, group: Group, output: str, day: Manifest) -> list[Piece]:
    pieces = []
    for number, recipe in enumerate(day.recipes):
        summary = _lines(store, day, "summary", number, ["mean", "std", "mean_abs"], output)
        scores = _lines(store, day, "scores", number, ["rows", "mean", "std", "base_value", "base_value_std"], output)
        sums = _sums(summary, scores, group.segment)
        if group.outside:
            whole = _sums(summary, scores, None)
            sums = whole.less(sums) if whole and sums else whole
        segments = set(zip(scores["segment_column"].to_pylist(), scores["segment"].to_pylist(), strict=True))
        pieces.append(Piece(day, recipe, sums if sums and sums.rows else None, segments - {(None, None)}))
    return pieces


def _lines(store: Store, day: Manifest, table: str, number: int, columns: list[str], output: str) -> pa.Table:
    if table in day.tables:
        file = day.tables[table][number]
        lines = read_part(store, day, table, file, lambda parquet: parquet.read([*CELL, *columns], use_threads=False))
    else:  # no run has given it that table yet
        from shapjobs.pipeline.recipes.recount import recounted_scores

        lines = recounted_scores(store, day, number)
    return lines.filter(pc.equal(lines["output"], output)) if len(day.recipes[number].outputs) > 1 else lines


def _sums(summary: pa.Table, scores: pa.Table, segment: tuple[str, str | None] | None) -> Sums | None:
    features, score = (_places(table, segment or (None, None)) for table in (summary, scores))
    if not (len(features) and len(score)):
        return None
    mean, std, mean_abs = (summary[name].to_numpy()[features] for name in ("mean", "std", "mean_abs"))
    own = scores.slice(score[0], 1).to_pylist()[0]
    spread = np.sqrt(np.square(std).sum()) if own["std"] is None else own["std"]  # as if the features were independent
    ends = np.array([[own["base_value"], own["mean"]], [own["base_value_std"] or 0, spread]], float)
    return Sums.of(own["rows"], np.r_[mean, ends[0]], np.r_[std, ends[1]], np.r_[mean_abs, 0, 0])


def _places(table: pa.Table, segment: tuple[str | None, str | None]) -> np.ndarray:
    columns = zip((table["segment_column"], table["segment"]), segment, strict=True)
    found = [
        column.is_null() if value is None else pc.equal(column, value).fill_null(False) for column, value in columns
    ]
    return np.flatnonzero(pc.and_(*found).to_numpy())
