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
    """Sums over some rows. Each array has an entry for each player, one for the base value and one for the score."""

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

    def among(self, its_players: Sequence[str], players: Sequence[str]) -> "Sums":
        """Return the sums of a model that has only `its_players`, with a zero for each of the other `players`."""
        place_of = {name: place for place, name in enumerate(its_players)}
        places = [*(place_of.get(name, -1) for name in players), len(its_players), len(its_players) + 1]
        return Sums(self.rows, *(np.append(array, 0)[places] for array in (self.total, self.squares, self.sizes)))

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
    """Holds one model's rows of a group, on one day."""

    day: Day
    recipe: Recipe
    sums: Sums | None  # None if it has none, or if they are not known
    is_unknown: bool  # since an erasure or an expiry has taken its lines
    selected: float = np.nan  # how many of the rows `reasons.when` selects, if that is known


def segments_of(day: Day) -> set[Segment]:
    lines = pa.concat_tables(day.by_model("summary", CELL, _read)).group_by(CELL[1:]).aggregate([]).to_pylist()
    return {(line["segment_column"], line["segment"]) for line in lines if line["segment_column"]}


def pieces_of(group: Group, output: str, day: Day) -> list[GroupPart]:
    pieces = []
    summaries = _lines(day, "summary", ["rows", "mean", "std", "mean_abs"], output)
    all_scores = _lines(
        day, "scores", ["rows", "mean", "std", "base_value", "base_value_std", "selected_share"], output
    )
    for recipe, summary, scores in zip(day.manifest.recipes, summaries, all_scores, strict=True):
        segments = [None, group.segment] if group.outside else [group.segment]
        if any(_is_unknown(summary, scores, segment) for segment in segments):
            pieces.append(GroupPart(day, recipe, None, True))
            continue
        sums, *others = (_sums(summary, scores, segment) for segment in segments)
        if sums and others and others[0]:
            sums = sums.less(others[0])
        selected, *left_out = (_selected(scores, segment) for segment in segments)
        pieces.append(GroupPart(day, recipe, sums if sums and sums.rows else None, False, selected - sum(left_out)))
    return pieces


def _selected(scores: pa.Table, segment: Segment | None) -> float:
    places = _places(scores, segment or (None, None))
    return float(np.sum(scores["rows"].to_numpy()[places] * scores["selected_share"].to_numpy()[places]))


def _read(parquet: pq.ParquetFile, columns: list[str]) -> pa.Table:
    return parquet.read(columns, use_threads=False)


def _lines(day: Day, table: str, columns: list[str], output: str) -> list[pa.Table]:
    """Return each model's lines for one output."""
    if table == "summary" or day.is_whole(table):
        by_model = day.by_model(table, [*CELL, *columns], _read)
    else:  # no run has given it that table yet
        from shapjobs.output.recipes.meaning import frozen_base_values
        from shapjobs.output.tables.published_scores import scores_of

        by_model = scores_of(day, frozen_base_values)
    pairs = zip(day.manifest.recipes, by_model, strict=True)
    return [
        lines.filter(pc.equal(lines["output"], output)) if len(recipe.outputs) > 1 else lines for recipe, lines in pairs
    ]


def _is_unknown(summary: pa.Table, scores: pa.Table, segment: Segment | None) -> bool:
    """Say whether the day may have had rows of the segment, and its two tables do not agree on a count of them."""
    places = [_places(table, segment or (None, None)) for table in (summary, scores)]
    counts = {
        table["rows"][found[0]].as_py() if len(found) else 0
        for table, found in zip((summary, scores), places, strict=True)
    }
    if counts != {0}:
        return None in counts or len(counts) > 1
    # Without a line, it had no rows if the column's other segments account for all of the day's.
    column = segment[0] if segment else None
    lines = scores.filter(pc.equal(scores["segment_column"], column)) if column else scores[:0]
    whole = scores.filter(scores["segment_column"].is_null())
    return bool(column) and sum(filter(None, lines["rows"].to_pylist())) != sum(filter(None, whole["rows"].to_pylist()))


def _sums(summary: pa.Table, scores: pa.Table, segment: tuple[str, str | None] | None) -> Sums | None:
    features, score = (_places(table, segment or (None, None)) for table in (summary, scores))
    if not (len(features) and len(score)):
        return None
    mean, std, mean_abs = (summary[name].to_numpy()[features] for name in ("mean", "std", "mean_abs"))
    line = scores.slice(score[0], 1).to_pylist()[0]
    spread = (
        np.sqrt(np.square(std).sum()) if line["std"] is None else line["std"]
    )  # as if the features were independent
    ends = np.array([[line["base_value"], line["mean"]], [line["base_value_std"] or 0, spread]], float)
    return Sums.of(line["rows"], np.r_[mean, ends[0]], np.r_[std, ends[1]], np.r_[mean_abs, 0, 0])


def _places(table: pa.Table, segment: tuple[str | None, str | None]) -> np.ndarray:
    columns = zip((table["segment_column"], table["segment"]), segment, strict=True)
    found = [
        column.is_null() if value is None else pc.equal(column, value).fill_null(False) for column, value in columns
    ]
    return np.flatnonzero(pc.and_(*found).to_numpy())
