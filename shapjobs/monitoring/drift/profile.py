"""Defines what drift needs of a day's summary, and of several days side by side."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.monitoring.summary.histograms import BINS, EDGES, SIDE, SIZES, Histograms

USUAL_DAYS = 7  # It takes this many baseline days to estimate the normal variation from day to day.
POOLED_ROWS = 150  # a smaller day is also judged together with the days before it
_NUMBERS = ("mean", "mean_abs", "std", "null_rate", "constant", "input_min", "input_mean", "input_max")


class ScoreSpread(NamedTuple):
    """Holds the distribution of some rows' predictions."""

    rows: int
    mean: float
    std: float
    points: np.ndarray  # the percentiles 1 to 99, or empty if they are unknown

    @classmethod
    def pooled(cls, parts: Sequence["ScoreSpread"]) -> "ScoreSpread":
        """Return the spread of all these rows together, without percentiles."""
        rows, means, stds = np.array([part[:3] for part in parts]).T
        mean = np.average(means, weights=rows)
        return cls(int(rows.sum()), mean, np.sqrt(np.average(stds**2 + (means - mean) ** 2, weights=rows)), np.zeros(0))


@dataclass(frozen=True)
class Profile:
    """Holds one day's summary over all rows. Each array has an entry for each cell, which is an output and a player."""

    names: pa.Table  # output and feature
    rows: int
    numbers: dict[str, np.ndarray]
    histograms: Histograms
    zero_bin_width: np.ndarray  # how many bins on either side were merged into the bin for zero
    last_bin: np.ndarray  # the distance from zero, in bins, of the open-ended bin on either side
    scores: dict[tuple[str, str | None, str | None], ScoreSpread] = field(default_factory=dict)  # by output and segment

    @cached_property
    def side_by_side(self) -> np.ndarray:
        """Return `numbers` as one array (statistics, cells + 1). The last column is NaN, so index -1 means no cell."""
        return np.array([np.append(self.numbers[name], np.nan) for name in _NUMBERS])

    @classmethod
    def of(cls, summary: pa.Table) -> "Profile":
        """Make a profile from one model's lines of the `summary` table. Lines for segments are ignored."""
        table = summary.filter(
            pc.and_(summary["segment_column"].is_null(), summary["rows"].is_valid())
        ).combine_chunks()
        bins = pc.list_flatten(table["histogram"])
        cell = pc.list_parent_indices(table["histogram"]).to_numpy()
        low, high, counts = (pc.struct_field(bins, name).to_numpy() for name in ("low", "high", "count"))
        zero = (low < 0) & (high > 0)
        open_ended = np.isinf(low) | np.isinf(high)
        zero_bin_width = np.zeros(len(table), np.int64)
        last_bin = np.full(len(table), SIDE)
        zero_bin_width[cell[zero]] = np.searchsorted(SIZES, high[zero])
        last_bin[cell[open_ended]] = np.searchsorted(SIZES, np.minimum(abs(low), abs(high))[open_ended]) + 1
        histograms = Histograms(cell * BINS + np.where(zero, SIDE, np.searchsorted(EDGES, low)), counts)
        numbers = {name: table[name].to_numpy().astype(float) for name in _NUMBERS}
        rows = table["rows"][0].as_py() if len(table) else 0
        return cls(table.select(["output", "feature"]), rows, numbers, histograms, zero_bin_width, last_bin)


@dataclass(frozen=True)
class BaselineDay:
    profile: Profile
    comparable: bool  # False if the day had another model or fill. Then only its inputs are compared
    alerted: Collection[str] = ()  # the features that alerted on that day


@dataclass(frozen=True)
class BaselineStats:
    """Holds the baseline's days in date order. Arrays are (days, today's cells), with NaN where a day lacks a cell."""

    rows: np.ndarray
    numbers: dict[str, np.ndarray]
    included: np.ndarray  # True where the day has the cell, and is not part of an alert on it that is still going on

    @classmethod
    def of(cls, days: Sequence[BaselineDay], features: list[str]) -> "BaselineStats":
        indices = [_cell_indices(day, features) for day in days]
        by_day = np.array([day.profile.side_by_side[:, at] for day, at in zip(days, indices, strict=True)])
        numbers = {name: by_day[:, index] for index, name in enumerate(_NUMBERS)}
        present = np.array(indices) >= 0
        # A feature that is still alerting is compared with the days before its alert, while enough of them remain.
        alerted = np.array([[name in day.alerted for name in features] for day in days])
        before_alert = present & ~np.logical_and.accumulate(alerted[::-1])[::-1]
        return cls(
            np.array([day.profile.rows for day in days]),
            numbers,
            before_alert | (present & (before_alert.sum(axis=0) < USUAL_DAYS)),
        )

    def least(self, name: str) -> np.ndarray:
        return np.fmin.reduce(np.where(self.included, self.numbers[name], np.nan))

    def most(self, name: str) -> np.ndarray:
        return np.fmax.reduce(np.where(self.included, self.numbers[name], np.nan))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average (days, cells) of values over each cell's included days, weighted by their rows."""
        return np.average(values, 0, self.included * self.rows[:, None])


def _cell_indices(day: BaselineDay, features: list[str]) -> np.ndarray:
    """Return the index in a baseline day of each of today's cells, or -1 where the day lacks the feature."""
    if day.comparable:
        return np.arange(len(features))
    index_of = {name: index for index, name in enumerate(day.profile.names["feature"].to_pylist())}
    return np.array([index_of.get(name, -1) for name in features])
