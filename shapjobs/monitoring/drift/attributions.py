"""Measures how a day's attributions differ from those of its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapjobs.monitoring.drift.profile import USUAL_DAYS, Past, Profile
from shapjobs.monitoring.summary.histograms import BINS, Histograms

FALSE_ALARMS = 1e-4  # the chance that a day of the same population alerts, over all of its features and models


@dataclass(frozen=True)
class Shift:
    """Says how each output and player has moved. The `usual_` fields are NaN where the baseline is too short."""

    psi: np.ndarray
    usual_psi: np.ndarray
    mean_shift: np.ndarray
    baseline_mean_abs: np.ndarray
    ndcg: np.ndarray
    usual_disorder: np.ndarray  # of 1 - NDCG
    resized_most: np.ndarray  # True for the player of each output whose size changed most
    real: np.ndarray  # whether it is more than so few rows could give by chance
    impact: np.ndarray  # how far its mean or its size moved, over the spread of the baseline's scores


def shift_between(today: Profile, days: Sequence[Profile], past: Past, false_alarms: float) -> Shift:
    """Measure how today's attributions differ from those of the comparable days."""
    from scipy.special import chdtri

    rows = past.rows
    sound = past.sound
    now = today.numbers
    todays, *others = _with_common_bins([today, *days])
    edges = _deciles(Histograms.sum(others), len(today.names), rows.sum())
    counts = todays.between(edges)
    by_day = np.array([day.between(edges) for day in others])
    pooled = (by_day * sound[..., None]).sum(axis=0)
    level = false_alarms / len(counts)
    usual = _usual(sound * psi_between(by_day, pooled - by_day * sound[..., None]), rows)
    real = likelihood_ratio(counts, pooled) > chdtri(np.maximum((counts + pooled > 0).sum(axis=1) - 1, 1), level)
    mean = past.mean(past.numbers["mean"])
    size = past.mean(past.numbers["mean_abs"])
    outputs = len(today.names["output"].unique())
    variances = past.mean(past.numbers["std"] ** 2 + (past.numbers["mean"] - mean) ** 2).reshape(outputs, -1)
    spread = np.repeat(np.sqrt(variances.sum(axis=1)), variances.shape[1])
    change = np.maximum(np.abs(now["mean"] - mean), np.abs(now["mean_abs"] - size))
    impact = np.divide(change, spread, out=np.where(change > 0, np.inf, 0), where=spread > 0)
    ranking = _ranking(now["mean_abs"].reshape(outputs, -1), past)
    return Shift(psi_between(counts, pooled), usual, now["mean"] - mean, size, *ranking, real, impact)


def _with_common_bins(days: Sequence[Profile]) -> list[Histograms]:
    floor = np.max([day.floor for day in days], axis=0)
    ceiling = np.min([day.ceiling for day in days], axis=0)
    return [day.histograms.coarsened(floor, ceiling) for day in days]


def _deciles(pooled: Histograms, cells: int, rows: int) -> np.ndarray:
    """Return each cell's deciles as keys. A bin that holds a tenth of the rows alone gets both of its edges."""
    first = np.arange(cells)[:, None]
    holder = np.searchsorted(pooled.running, (first + np.arange(1, 10) / 10) * rows) - 1
    above = pooled.keys[holder] + 1
    below = np.where(pooled.counts[holder] >= rows / 10, above - 1, above)
    return np.sort(np.hstack([first * BINS, below, above, (first + 1) * BINS]))


def psi_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the population stability index. Half a row is added to each bin in use, so none gives infinity."""
    used = first + second > 0
    p, q = ((counts + 0.5) / (counts + used / 2).sum(axis=-1, keepdims=True) for counts in (first, second))
    return (used * (p - q) * np.log(p / q)).sum(axis=-1)


def likelihood_ratio(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the G statistic for both being drawn from one distribution."""
    seen = np.array([first, second], float)
    expected = seen.sum(axis=0) * seen.sum(axis=2, keepdims=True) / seen.sum(axis=(0, 2))[:, None]
    return 2 * (seen * np.log(np.divide(seen, expected, out=np.ones_like(seen), where=seen > 0))).sum(axis=(0, 2))


def _usual(changes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the largest change of a baseline day against the rest. Far smaller days are noise, and are left out."""
    large_days = changes[rows >= np.median(rows) / 10]
    return large_days.max(axis=0) if len(large_days) >= USUAL_DAYS else np.full(changes.shape[1:], np.nan)


def _ranking(now: np.ndarray, past: Past) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return today's NDCG, the usual disorder and the player that changed most. `now` is (outputs, players)."""
    days = past.numbers["mean_abs"].reshape(-1, *now.shape)
    weighted = past.rows[:, None, None] * days
    pooled = weighted.sum(axis=0)
    ndcg = _ndcg(now, pooled)
    usual = _usual(1 - _ndcg(days, pooled - weighted), past.rows)
    change = np.abs(now - pooled / past.rows.sum())
    largest = change == change.max(axis=1, keepdims=True)
    return np.repeat(ndcg, now.shape[1]), np.repeat(usual, now.shape[1]), largest.ravel()


def _ndcg(sizes: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    discount = 1 / np.log2(np.arange(sizes.shape[-1]) + 2)
    gained = np.take_along_axis(relevance, np.argsort(-sizes, kind="stable"), -1) @ discount
    ideal = -np.sort(-relevance) @ discount
    return np.divide(gained, ideal, out=np.ones_like(ideal), where=ideal > 0)
