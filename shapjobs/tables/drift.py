"""`drift`: compare a day's attributions with its baseline's.

Three things must hold for an alert: the change is over the job's threshold, it is more than the day's number of
rows could give by chance, and it is more than the baseline's own days differ from each other. A feature that is
broken in a way no baseline day was needs none of the last.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.config.job import Job
from shapjobs.config.monitoring import Alerts
from shapjobs.errors import refuse_unknown
from shapjobs.tables.base import Table
from shapjobs.tables.summary.histograms import BINS, EDGES, SIDE, SIZES, Histograms

FALSE_ALARMS = 1e-4  # the chance that a day of the same population alerts, over all of its features
USUAL_DAYS = 7  # fewer say too little of how days differ
TELLING_ROWS = 30  # fewer can all be null or equal by chance
JUMP = 3  # times the span of the baseline's daily means
_NUMBERS = ("mean", "mean_abs", "std", "null_rate", "constant", "input_min", "input_mean", "input_max")
_MEASURES = ("psi", "usual_psi", "mean_shift", "baseline_mean_abs", "ndcg")


@dataclass(frozen=True)
class Profile:
    """One day's summary over all rows. Each array has an entry for each output and player."""

    names: pa.Table  # output and feature
    rows: int
    numbers: dict[str, np.ndarray]
    histograms: Histograms
    floor: np.ndarray  # how many bins on either side the bin for zero took in
    ceiling: np.ndarray  # the last bin on either side

    @property
    def too_coarse(self) -> bool:
        """Version 0.1 had no bins below 2^-24 or above 2^40."""
        largest = self.numbers["mean_abs"].max(initial=0)
        return 0 < largest < SIZES[self.floor.max(initial=0)] or largest > SIZES[self.ceiling.min(initial=SIDE) - 1]

    @classmethod
    def of(cls, summary: pa.Table) -> "Profile":
        table = summary.filter(pc.is_null(summary["segment_column"])).combine_chunks()
        bins, cell = pc.list_flatten(table["histogram"]), pc.list_parent_indices(table["histogram"]).to_numpy()
        low, high, counts = (pc.struct_field(bins, name).to_numpy() for name in ("low", "high", "count"))
        zero, open_ended = (low < 0) & (high > 0), np.isinf(low) | np.isinf(high)
        floor, ceiling = np.zeros(len(table), np.int64), np.full(len(table), SIDE)
        floor[cell[zero]] = np.searchsorted(SIZES, high[zero])
        ceiling[cell[open_ended]] = np.searchsorted(SIZES, np.minimum(abs(low), abs(high))[open_ended]) + 1
        histograms = Histograms(cell * BINS + np.where(zero, SIDE, np.searchsorted(EDGES, low)), counts)
        numbers = {name: table[name].to_numpy().astype(float) for name in _NUMBERS}
        rows = table["rows"][0].as_py() if len(table) else 0
        return cls(table.select(["output", "feature"]), rows, numbers, histograms, floor, ceiling)


@dataclass(frozen=True)
class Drift(Table):
    """It is made from the summaries of several days, so `pipeline/baselines.py` writes it."""

    name = "drift"
    depends_on = ("monitor.alerts", "monitor.baseline")
    rebuildable = True

    @classmethod
    def for_job(cls, job: Job, players: Sequence[str], outputs: Sequence[str]) -> Self:
        refuse_unknown(job.monitor.alerts.ignore, players, "monitor.alerts.ignore: there is no feature or group")
        return cls()


def drift_table(
    today: Profile, baseline: Sequence[Profile], alerted: Sequence[Collection[str]], alerts: Alerts, note: str | None
) -> pa.Table:
    """`alerted` has the features that alerted on each baseline day, in date order."""
    features = today.names["feature"].to_pylist()
    count, comparable = len(features), bool(baseline and today.rows)
    measures, causes = dict[str, Any](), np.full(count, "")
    if comparable:
        measures, causes = _compare(today, baseline, _before_the_trouble(features, alerted), alerts)
    causes = np.where(np.isin(features, alerts.ignore), "", causes)
    columns = {
        "output": today.names["output"],
        "feature": today.names["feature"],
        **{name: pa.array(measures.get(name, np.full(count, np.nan)), from_pandas=True) for name in _MEASURES},
        "alert": causes != "",
        "cause": pa.array([cause or None for cause in causes.tolist()], pa.string()),
        "comparable": np.full(count, comparable),
        "baseline_days": np.full(count, len(baseline), np.int64),
        "note": pa.repeat(pa.scalar(note, pa.string()), count),
    }
    return pa.table(columns)


def _compare(
    today: Profile, baseline: Sequence[Profile], sound: np.ndarray, alerts: Alerts
) -> tuple[dict[str, Any], np.ndarray]:
    """`sound` has shape (baseline days, cells): which days each cell is compared with."""
    from scipy.special import chdtri

    rows, now = np.array([day.rows for day in baseline]), today.numbers
    past = {name: np.array([day.numbers[name] for day in baseline]) for name in _NUMBERS}
    least, most = (
        {name: pick.reduce(np.where(sound, past[name], np.nan)) for name in past} for pick in (np.fmin, np.fmax)
    )
    own, *others = _with_common_bins([today, *baseline])
    edges = _deciles(Histograms.sum(others), len(today.names), rows.sum())
    counts, days = own.between(edges), np.array([day.between(edges) for day in others])
    pooled, level = (days * sound[..., None]).sum(axis=0), FALSE_ALARMS / len(counts)
    psi, usual = _psi(counts, pooled), _usual(sound * _psi(days, pooled - days * sound[..., None]), rows)
    real = _likelihood_ratio(counts, pooled) > chdtri(np.maximum((counts + pooled > 0).sum(axis=1) - 1, 1), level)
    moved = real & (psi > alerts.psi)
    ndcg, reordered = _ranking(today, past["mean_abs"], rows, alerts)
    outside = (now["input_mean"] < least["input_min"]) | (now["input_mean"] > most["input_max"])
    low, high = least["input_mean"], most["input_mean"]
    jumped = np.maximum(now["input_mean"] - high, low - now["input_mean"]) > JUMP * (high - low)
    causes = {
        "the input went null": (today.rows >= TELLING_ROWS) & (now["null_rate"] > 0.95) & (most["null_rate"] < 0.9),
        "the input went constant": moved & (now["constant"] > most["constant"]),
        "the input left its range": moved & outside,
        "the input's mean jumped": moved & jumped & (sound.sum(axis=0) >= USUAL_DAYS),
        "its attributions shifted": moved & ~(psi <= alerts.beyond_usual * usual),
        "the ranking changed": real & reordered,
    }
    mean, size = (np.average(past[name], 0, sound * rows[:, None]) for name in ("mean", "mean_abs"))
    measures = dict(zip(_MEASURES, (psi, usual, now["mean"] - mean, size, ndcg), strict=True))
    return measures, np.select(list(causes.values()), list(causes), "")


def _with_common_bins(days: Sequence[Profile]) -> list[Histograms]:
    floor, ceiling = np.max([day.floor for day in days], axis=0), np.min([day.ceiling for day in days], axis=0)
    return [day.histograms.coarsened(floor, ceiling) for day in days]


def _before_the_trouble(features: list[str], alerted: Sequence[Collection[str]]) -> np.ndarray:
    """A feature that is still alerting is compared with the days before it began, while enough of them remain."""
    flags = np.array([[name in day for name in features] for day in alerted])
    sound = ~np.logical_and.accumulate(flags[::-1])[::-1]
    return sound | (sound.sum(axis=0) < USUAL_DAYS)


def _deciles(pooled: Histograms, cells: int, rows: int) -> np.ndarray:
    """(cells, edges) as keys. A bin that holds a tenth of the rows alone gets both of its edges."""
    first = np.arange(cells)[:, None]
    holder = np.searchsorted(pooled.running, (first + np.arange(1, 10) / 10) * rows) - 1
    above = pooled.keys[holder] + 1
    below = above - (pooled.counts[holder] >= rows / 10)
    return np.sort(np.hstack([first * BINS, below, above, (first + 1) * BINS]))


def _psi(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Half a row is added to each bin in use, so that an empty one counts for much but not for infinity."""
    used = first + second > 0
    p, q = ((counts + 0.5) / (counts + used / 2).sum(axis=-1, keepdims=True) for counts in (first, second))
    return (used * (p - q) * np.log(p / q)).sum(axis=-1)


def _likelihood_ratio(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The G statistic for both being drawn from one distribution."""
    seen = np.array([first, second], float)
    expected = seen.sum(axis=0) * seen.sum(axis=2, keepdims=True) / seen.sum(axis=(0, 2))[:, None]
    return 2 * (seen * np.log(np.divide(seen, expected, out=np.ones_like(seen), where=seen > 0))).sum(axis=(0, 2))


def _usual(changes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The largest change of a baseline day against the rest. A far smaller day than the others is mostly noise."""
    telling = changes[rows >= np.median(rows) / 10]
    return telling.max(axis=0) if len(telling) >= USUAL_DAYS else np.full(changes.shape[1:], np.nan)


def _ranking(today: Profile, past: np.ndarray, rows: np.ndarray, alerts: Alerts) -> tuple[np.ndarray, np.ndarray]:
    """Each output's NDCG, and the feature to blame where it is too low: the one whose size changed most."""
    shape = len(today.names["output"].unique()), -1
    now, days = today.numbers["mean_abs"].reshape(shape), past.reshape(len(past), *shape)
    weighted = rows[:, None, None] * days
    pooled = weighted.sum(axis=0)
    ndcg, usual = _ndcg(now, pooled), _usual(1 - _ndcg(days, pooled - weighted), rows)
    change = np.abs(now - pooled / rows.sum())
    low = (ndcg < alerts.ndcg) & ~(1 - ndcg <= alerts.beyond_usual * usual)
    blamed = low[:, None] & (change == change.max(axis=1, keepdims=True))
    return np.repeat(ndcg, now.shape[1]), blamed.ravel()


def _ndcg(sizes: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    discount = 1 / np.log2(np.arange(sizes.shape[-1]) + 2)
    gained = np.take_along_axis(relevance, np.argsort(-sizes, kind="stable"), -1) @ discount
    ideal = -np.sort(-relevance) @ discount
    return np.divide(gained, ideal, out=np.ones_like(ideal), where=ideal > 0)
