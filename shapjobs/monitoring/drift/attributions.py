"""Measures how a day's attributions differ from those of its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapjobs.monitoring.drift.profile import USUAL_DAYS, BaselineStats, Profile
from shapjobs.monitoring.summary.histograms import BINS, Histograms

FALSE_ALARMS = 1e-4  # the chance that a day without drift alerts, over all of its features and models


@dataclass(frozen=True)
class Shift:
    """Says how each cell, which is an output and a player, has moved from the baseline.

    A `usual_` field is the largest such change of one baseline day against the others, or NaN with too few days.
    """

    psi: np.ndarray
    usual_psi: np.ndarray
    mean_shift: np.ndarray
    baseline_mean_abs: np.ndarray
    ndcg: np.ndarray
    usual_rank_loss: np.ndarray  # the largest 1 - NDCG of a baseline day against the others
    size_changed_most: np.ndarray  # True for the player of each output whose mean absolute value changed most
    is_significant: np.ndarray  # by a G-test of today's histogram against the baseline's
    impact: np.ndarray  # how far the mean or the mean absolute value moved, as a share of the score's spread


def shift_between(today: Profile, days: Sequence[Profile], past: BaselineStats, false_alarms: float) -> Shift:
    """Measure how today's attributions differ from those of the comparable days."""
    psi, usual_psi, is_significant = _distribution_shift(today, days, past, false_alarms)
    outputs = len(today.names["output"].unique())
    ndcg, usual_rank_loss, size_changed_most = _ranking_shift(today.numbers["mean_abs"].reshape(outputs, -1), past)
    return Shift(
        psi=psi,
        usual_psi=usual_psi,
        mean_shift=today.numbers["mean"] - past.mean(past.numbers["mean"]),
        baseline_mean_abs=past.mean(past.numbers["mean_abs"]),
        ndcg=ndcg,
        usual_rank_loss=usual_rank_loss,
        size_changed_most=size_changed_most,
        is_significant=is_significant,
        impact=_impact(today, past, outputs),
    )


def _distribution_shift(
    today: Profile, days: Sequence[Profile], past: BaselineStats, false_alarms: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each cell's PSI on the baseline's deciles, the usual PSI, and whether the shift is significant."""
    from scipy.special import chdtri

    todays, *others = _with_common_bins([today, *days])
    edges = _deciles(Histograms.sum(others), len(today.names), past.rows.sum())
    counts = todays.between(edges)
    by_day = np.array([day.between(edges) for day in others])
    included = by_day * past.included[..., None]
    pooled = included.sum(axis=0)
    usual_psi = _largest_in_baseline(past.included * psi_between(by_day, pooled - included), past.rows)
    degrees_of_freedom = np.maximum((counts + pooled > 0).sum(axis=1) - 1, 1)
    is_significant = likelihood_ratio(counts, pooled) > chdtri(degrees_of_freedom, false_alarms / len(counts))
    return psi_between(counts, pooled), usual_psi, is_significant


def _impact(today: Profile, past: BaselineStats, outputs: int) -> np.ndarray:
    """Return how far each cell's mean or mean absolute value has moved, as a share of the score's spread.

    That spread is taken as the root of the summed variances of the output's attributions in the baseline.
    """
    mean, mean_abs = past.mean(past.numbers["mean"]), past.mean(past.numbers["mean_abs"])
    variances = past.mean(past.numbers["std"] ** 2 + (past.numbers["mean"] - mean) ** 2).reshape(outputs, -1)
    spread = np.repeat(np.sqrt(variances.sum(axis=1)), variances.shape[1])
    change = np.maximum(np.abs(today.numbers["mean"] - mean), np.abs(today.numbers["mean_abs"] - mean_abs))
    return np.divide(change, spread, out=np.where(change > 0, np.inf, 0), where=spread > 0)


def _with_common_bins(days: Sequence[Profile]) -> list[Histograms]:
    """Coarsen the days' histograms to the same bins: the widest zero bin and the innermost last bin of any day."""
    zero_bin_width = np.max([day.zero_bin_width for day in days], axis=0)
    last_bin = np.min([day.last_bin for day in days], axis=0)
    return [day.histograms.coarsened(zero_bin_width, last_bin) for day in days]


def _deciles(pooled: Histograms, cells: int, rows: int) -> np.ndarray:
    """Return the edges of each cell's deciles, each as `cell * BINS + bin`.

    A bin that holds a tenth of the rows by itself gives both of its edges.
    """
    cell = np.arange(cells)[:, None]
    decile_bin = np.searchsorted(pooled.running, (cell + np.arange(1, 10) / 10) * rows) - 1
    above = pooled.keys[decile_bin] + 1
    below = np.where(pooled.counts[decile_bin] >= rows / 10, above - 1, above)
    return np.sort(np.hstack([cell * BINS, below, above, (cell + 1) * BINS]))


def psi_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the population stability index. Half a row is added to each bin in use, so none gives infinity."""
    used = first + second > 0
    p, q = ((counts + 0.5) / (counts + used / 2).sum(axis=-1, keepdims=True) for counts in (first, second))
    return (used * (p - q) * np.log(p / q)).sum(axis=-1)


def likelihood_ratio(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the G statistic for the hypothesis that both (cells, bins) of counts come from one distribution."""
    seen = np.array([first, second], float)
    expected = seen.sum(axis=0) * seen.sum(axis=2, keepdims=True) / seen.sum(axis=(0, 2))[:, None]
    return 2 * (seen * np.log(np.divide(seen, expected, out=np.ones_like(seen), where=seen > 0))).sum(axis=(0, 2))


def _largest_in_baseline(changes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the largest change of a baseline day against the others, or NaN with fewer than USUAL_DAYS days.

    Days with far fewer rows than the others are noisy, and are left out.
    """
    large_days = changes[rows >= np.median(rows) / 10]
    return large_days.max(axis=0) if len(large_days) >= USUAL_DAYS else np.full(changes.shape[1:], np.nan)


def _ranking_shift(now: np.ndarray, past: BaselineStats) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return today's NDCG, the usual rank loss and the player that changed most. `now` is (outputs, players)."""
    days = past.numbers["mean_abs"].reshape(-1, *now.shape)
    weighted = past.rows[:, None, None] * days
    pooled = weighted.sum(axis=0)
    ndcg = _ndcg(now, pooled)
    usual = _largest_in_baseline(1 - _ndcg(days, pooled - weighted), past.rows)
    change = np.abs(now - pooled / past.rows.sum())
    largest = change == change.max(axis=1, keepdims=True)
    return np.repeat(ndcg, now.shape[1]), np.repeat(usual, now.shape[1]), largest.ravel()


def _ndcg(sizes: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    """Return the normalised discounted cumulative gain of ranking by `sizes`, along the last axis. 1 is the best."""
    discount = 1 / np.log2(np.arange(sizes.shape[-1]) + 2)
    gained = np.take_along_axis(relevance, np.argsort(-sizes, kind="stable"), -1) @ discount
    ideal = -np.sort(-relevance) @ discount
    return np.divide(gained, ideal, out=np.ones_like(ideal), where=ideal > 0)
