"""Reads what a day's `summary` and `scores` say of one group's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shapjobs.output.store.records import Recipe
from shapjobs.output.tables.day import Day
from shapjobs.reports.diff.groups import Group, Segment

CELL = ["output", "segment_column", "segment"]


@dataclass(frozen=True)
class Sums:
    """Holds sums over some rows.

    Each array has an entry for each player, then one for the base value, and last one for the score.
    """

    rows: int
    total: np.ndarray
    squares: np.ndarray
    sizes: np.ndarray  # the sums of absolute values

    @classmethod
    def of(cls, rows: int, mean: np.ndarray, std: np.ndarray, mean_abs: np.ndarray) -> "Sums":
        return cls(rows, rows * mean, rows * (std**2 + mean**2), rows * mean_abs)

    @classmethod
    def together(cls, parts: Sequence["Sums"]) -> "Sums":
        arrays = (np.sum([getattr(part, name) for part in parts], axis=0) for name in ("total", "squares", "sizes"))
        return cls(sum(part.rows for part in parts), *arrays)

    def among(self, its_players: Sequence[str], players: Sequence[str]) -> "Sums":
        """Return the sums of a model that has only `its_players`, with a zero for each of the other `players`."""
        index_of = {name: index for index, name in enumerate(its_players)}
        indices = [*(index_of.get(name, -1) for name in players), len(its_players), len(its_players) + 1]
        return Sums(self.rows, *(np.append(array, 0)[indices] for array in (self.total, self.squares, self.sizes)))

    def less(self, part: "Sums") -> "Sums":
        return Sums(
            self.rows - part.rows, self.total - part.total, self.squares - part.squares, self.sizes - part.sizes
        )

    @property
    def mean(self) -> np.ndarray:
        return self.total / self.rows

    @property
    def variance(self) -> np.ndarray:
        """Return the unbiased variance of one row."""
        return np.maximum(self.squares - self.total * self.mean, 0) / max(self.rows - 1, 1)


class GroupPart(NamedTuple):
    """Holds the sums over a group's rows of one model on one day."""

    day: Day
    recipe: Recipe
    sums: Sums | None  # None if there are no such rows, or if their sums are not known
    is_unknown: bool  # whether an erasure or an expiry has removed the lines that held the sums
    selected: float = np.nan  # how many of the rows `reasons.when` selects, if that is known


def segments_of(day: Day) -> set[Segment]:
    lines = pa.concat_tables(day.by_model("summary", CELL, _read)).group_by(CELL[1:]).aggregate([]).to_pylist()
    return {(line["segment_column"], line["segment"]) for line in lines if line["segment_column"]}


def pieces_of(group: Group, output: str, day: Day) -> list[GroupPart]:
    """Return a `GroupPart` for each of the day's models. The rows outside a segment are all rows less the segment."""
    pieces = []
    summaries = _lines(day, "summary", ["rows", "mean", "std", "mean_abs"], output)
    all_scores = _lines(
        day, "scores", ["rows", "mean", "std", "base_value", "base_value_std", "selected_share"], output
    )
    for recipe, summary, scores in zip(day.manifest.recipes, summaries, all_scores, strict=True):
        segments = [None, group.segment] if group.outside else [group.segment]
        if any(_is_unknown(summary, scores, segment) for segment in segments):
            pieces.append(GroupPart(day, recipe, sums=None, is_unknown=True))
            continue
        sums, *others = (_sums(summary, scores, segment) for segment in segments)
        if sums and others and others[0]:
            sums = sums.less(others[0])
        selected, *left_out = (_count_selected(scores, segment) for segment in segments)
        sums = sums if sums and sums.rows else None
        pieces.append(GroupPart(day, recipe, sums, is_unknown=False, selected=selected - sum(left_out)))
    return pieces


def _count_selected(scores: pa.Table, segment: Segment | None) -> float:
    indices = _indices_of(scores, segment or (None, None))
    return float(np.sum(scores["rows"].to_numpy()[indices] * scores["selected_share"].to_numpy()[indices]))


def _read(parquet: pq.ParquetFile, columns: list[str]) -> pa.Table:
    return parquet.read(columns, use_threads=False)


def _lines(day: Day, table: str, columns: list[str], output: str) -> list[pa.Table]:
    """Return each model's lines for one output."""
    if table == "summary" or day.is_whole(table):
        by_model = day.by_model(table, [*CELL, *columns], _read)
    else:  # the day is from before `scores`, and no run has added that table yet
        from shapjobs.output.recipes.meaning import frozen_base_values
        from shapjobs.output.tables.published_scores import scores_of

        by_model = scores_of(day, frozen_base_values)
    pairs = zip(day.manifest.recipes, by_model, strict=True)
    return [
        lines.filter(pc.equal(lines["output"], output)) if len(recipe.outputs) > 1 else lines for recipe, lines in pairs
    ]


def _is_unknown(summary: pa.Table, scores: pa.Table, segment: Segment | None) -> bool:
    """Say whether a segment's sums are lost: its row counts in the two tables are null or differ, or may be gone."""
    by_table = [_indices_of(table, segment or (None, None)) for table in (summary, scores)]
    counts = {
        table["rows"][indices[0]].as_py() if len(indices) else 0
        for table, indices in zip((summary, scores), by_table, strict=True)
    }
    if counts != {0}:
        return None in counts or len(counts) > 1
    # A segment without a line was empty only if the column's other segments account for all of the day's rows.
    column = segment[0] if segment else None
    lines = scores.filter(pc.equal(scores["segment_column"], column)) if column else scores[:0]
    whole = scores.filter(scores["segment_column"].is_null())
    return bool(column) and sum(filter(None, lines["rows"].to_pylist())) != sum(filter(None, whole["rows"].to_pylist()))


def _sums(summary: pa.Table, scores: pa.Table, segment: tuple[str, str | None] | None) -> Sums | None:
    """Rebuild a segment's sums from its published means and standard deviations. A `segment` of None is all rows."""
    features, score = (_indices_of(table, segment or (None, None)) for table in (summary, scores))
    if not (len(features) and len(score)):
        return None
    mean, std, mean_abs = (summary[name].to_numpy()[features] for name in ("mean", "std", "mean_abs"))
    line = scores.slice(score[0], 1).to_pylist()[0]
    # Where the score's standard deviation is not known, take the features to be independent.
    score_std = np.sqrt(np.square(std).sum()) if line["std"] is None else line["std"]
    ends = np.array([[line["base_value"], line["mean"]], [line["base_value_std"] or 0, score_std]], float)
    return Sums.of(line["rows"], np.r_[mean, ends[0]], np.r_[std, ends[1]], np.r_[mean_abs, 0, 0])


def _indices_of(table: pa.Table, segment: tuple[str | None, str | None]) -> np.ndarray:
    """Return the indices of a segment's lines. The segment (None, None) is the lines for all rows."""
    columns = zip((table["segment_column"], table["segment"]), segment, strict=True)
    masks = [
        column.is_null() if value is None else pc.equal(column, value).fill_null(False) for column, value in columns
    ]
    return np.flatnonzero(pc.and_(*masks).to_numpy())
