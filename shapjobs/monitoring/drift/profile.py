"""Defines what drift needs of a day's summary, and of several days side by side."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.monitoring.summary.histograms import BINS, EDGES, SIDE, SIZES, Histograms

USUAL_DAYS = 7  # fewer say too little of how days differ
POOLED_ROWS = 150  # a smaller day is also judged together with the days before it
_NUMBERS = ("mean", "mean_abs", "std", "null_rate", "constant", "input_min", "input_mean", "input_max")


class Spread(NamedTuple):
    """Says how the predictions of some rows are spread."""

    rows: int
    mean: float
    std: float
    points: np.ndarray  # the percentiles

    @classmethod
    def pooled(cls, parts: Sequence["Spread"]) -> "Spread":
        """Return the spread of all these rows together, without percentiles."""
        rows, means, stds = np.array([part[:3] for part in parts]).T
        mean = np.average(means, weights=rows)
        return cls(int(rows.sum()), mean, np.sqrt(np.average(stds**2 + (means - mean) ** 2, weights=rows)), np.zeros(0))


@dataclass(frozen=True)
class Profile:
    """Holds one day's summary over all rows. Each array has an entry for each output and player."""

    names: pa.Table  # output and feature
    rows: int
    numbers: dict[str, np.ndarray]
    histograms: Histograms
    floor: np.ndarray  # how many bins on either side the bin for zero took in
    ceiling: np.ndarray  # the last bin on either side
    scores: dict[tuple[str, str | None, str | None], Spread] = field(default_factory=dict)  # by output and segment

    @cached_property
    def side_by_side(self) -> np.ndarray:
        """Return all the numbers as (numbers, cells + 1). The last cell is NaN, for one that the day lacks."""
        return np.array([np.append(self.numbers[name], np.nan) for name in _NUMBERS])

    @classmethod
    def of(cls, summary: pa.Table) -> "Profile":
        table = summary.filter(
            pc.and_(summary["segment_column"].is_null(), summary["rows"].is_valid())
        ).combine_chunks()
        bins = pc.list_flatten(table["histogram"])
        cell = pc.list_parent_indices(table["histogram"]).to_numpy()
        low, high, counts = (pc.struct_field(bins, name).to_numpy() for name in ("low", "high", "count"))
        zero = (low < 0) & (high > 0)
        open_ended = np.isinf(low) | np.isinf(high)
        floor = np.zeros(len(table), np.int64)
        ceiling = np.full(len(table), SIDE)
        floor[cell[zero]] = np.searchsorted(SIZES, high[zero])
        ceiling[cell[open_ended]] = np.searchsorted(SIZES, np.minimum(abs(low), abs(high))[open_ended]) + 1
        histograms = Histograms(cell * BINS + np.where(zero, SIDE, np.searchsorted(EDGES, low)), counts)
        numbers = {name: table[name].to_numpy().astype(float) for name in _NUMBERS}
        rows = table["rows"][0].as_py() if len(table) else 0
        return cls(table.select(["output", "feature"]), rows, numbers, histograms, floor, ceiling)


@dataclass(frozen=True)
class BaselineDay:
    profile: Profile
    comparable: bool  # otherwise it is of another game, and only its inputs count
    alerted: Collection[str] = ()


@dataclass(frozen=True)
class Past:
    """Holds some days in date order. Arrays are (days, today's cells), with NaN where a day lacks a cell."""

    rows: np.ndarray
    numbers: dict[str, np.ndarray]
    sound: np.ndarray  # which days each cell is compared with

    @classmethod
    def of(cls, days: Sequence[BaselineDay], features: list[str]) -> "Past":
        places = [_places(day, features) for day in days]
        by_day = np.array([day.profile.side_by_side[:, at] for day, at in zip(days, places, strict=True)])
        numbers = {name: by_day[:, place] for place, name in enumerate(_NUMBERS)}
        present = np.array(places) >= 0
        # A feature that is still alerting is compared with the days before it began, while enough of them remain.
        flags = np.array([[name in day.alerted for name in features] for day in days])
        before = present & ~np.logical_and.accumulate(flags[::-1])[::-1]
        return cls(
            np.array([day.profile.rows for day in days]),
            numbers,
            before | (present & (before.sum(axis=0) < USUAL_DAYS)),
        )

    def least(self, name: str) -> np.ndarray:
        return np.fmin.reduce(np.where(self.sound, self.numbers[name], np.nan))

    def most(self, name: str) -> np.ndarray:
        return np.fmax.reduce(np.where(self.sound, self.numbers[name], np.nan))

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.average(values, 0, self.sound * self.rows[:, None])


def _places(day: BaselineDay, features: list[str]) -> np.ndarray:
    if day.comparable:
        return np.arange(len(features))
    place_of = {name: place for place, name in enumerate(day.profile.names["feature"].to_pylist())}
    return np.array([place_of.get(name, -1) for name in features])
