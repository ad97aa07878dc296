"""Measures whether the score itself has moved from its baseline, and which features account for that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.config.monitoring import SCORE, Alerts
from shapjobs.monitoring.drift.attributions import FALSE_ALARMS, likelihood_ratio, psi_between
from shapjobs.monitoring.drift.profile import POOLED_ROWS, USUAL_DAYS, BaselineDay, Profile, ScoreSpread
from shapjobs.monitoring.summary.scores import bin_starts

SHORT_BASELINE = 3  # The adaptive mode multiplies thresholds by this if the baseline has fewer than USUAL_DAYS days.
NAMED, ACCOUNTED = 3, 0.8  # the most features that an alert names, and the share after which it names no more

Cell = tuple[str, str | None, str | None]  # output, segment column and segment


class ScoreMove(NamedTuple):
    """Says how far a score has moved from its baseline."""

    psi: float
    shift: float  # today's mean less the baseline's
    mean: float  # the baseline's mean
    alerts: bool


def spreads_in(scores: pa.Table) -> dict[Cell, ScoreSpread]:
    """Return the spread of each line of `scores` that has a standard deviation. Expired days have no percentiles."""
    scores = scores.filter(scores["std"].is_valid())
    cells = zip(*(scores[name].to_pylist() for name in ("output", "segment_column", "segment")), strict=True)
    ends = np.cumsum(pc.list_value_length(scores["percentiles"]).fill_null(0).to_numpy())
    points = np.split(pc.list_flatten(scores["percentiles"]).to_numpy(), ends)[:-1]
    numbers = zip(*(scores[name].to_pylist() for name in ("rows", "mean", "std")), points, strict=True)
    return {cell: ScoreSpread(*fields) for cell, fields in zip(cells, numbers, strict=True)}


def score_drift(
    scores: pa.Table,
    today: Profile,
    baseline: Sequence[BaselineDay],
    recent: Sequence[BaselineDay],
    alerts: Alerts,
    false_alarms: float = FALSE_ALARMS,
) -> tuple[np.ndarray, list[str | None]]:
    """Return the PSI of each line of the table, and the cause of its alert. Only the lines for all rows alert."""
    reference = _days_before_alert([day for day in baseline if day.comparable])
    cells = zip(*(scores[name].to_pylist() for name in ("output", "segment_column", "segment")), strict=True)
    psi = np.full(len(scores), np.nan)
    causes: list[str | None] = [None] * len(scores)
    for line, cell in enumerate(cells):
        days = [day.profile for day in reference if cell in day.profile.scores]
        if not days or cell not in today.scores:
            continue
        if cell[1] is not None:
            psi[line] = _distribution_shift([today.scores[cell]], [day.scores[cell] for day in days], false_alarms)[0]
            continue
        move = _measure_move([today.scores[cell]], [day.scores[cell] for day in days], alerts, false_alarms)
        psi[line] = move.psi
        if SCORE not in alerts.ignore:
            causes[line] = _describe_move(cell, [today], days, move, alerts) or _pooled_cause(
                cell, today, days, recent, move, alerts, false_alarms
            )
    return psi, causes


def _days_before_alert(days: list[BaselineDay]) -> list[BaselineDay]:
    """Return the days before the score began to alert, if it still does and enough of them remain."""
    stop = len(days)
    while stop and SCORE in days[stop - 1].alerted:
        stop -= 1
    return days[:stop] if stop >= USUAL_DAYS else days


def _pooled_cause(
    cell: Cell,
    today: Profile,
    days: list[Profile],
    recent: Sequence[BaselineDay],
    todays: ScoreMove,
    alerts: Alerts,
    false_alarms: float,
) -> str | None:
    """Return the cause of an alert for a small day when it is pooled with the days just before it, or None.

    Days are pooled for as long as each has moved the same way as today, until they have POOLED_ROWS rows.
    """
    pool = [today]
    for day in reversed(recent):
        spread = day.profile.scores.get(cell) if day.comparable else None
        if (
            sum(pooled.rows for pooled in pool) >= POOLED_ROWS
            or not spread
            or (spread.mean - todays.mean) * todays.shift <= 0
        ):
            break
        pool.append(day.profile)
    others = [day for day in days if not any(day is pooled for pooled in pool)]
    if len(pool) == 1 or len(others) < USUAL_DAYS:
        return None
    move = _measure_move(
        [pooled.scores[cell] for pooled in pool], [day.scores[cell] for day in others], alerts, false_alarms
    )
    cause = _describe_move(cell, pool, others, move, alerts) if abs(todays.shift) >= abs(move.shift) / 2 else None
    return cause and f"over the last {len(pool)} days, {cause}"


def _measure_move(
    judged: Sequence[ScoreSpread], days: Sequence[ScoreSpread], alerts: Alerts, false_alarms: float
) -> ScoreMove:
    """Measure how the `judged` days' score has moved from the baseline `days`, and decide whether that alerts.

    To alert, a move must be significant, larger than the differences among the baseline's days, and large enough.
    """
    from scipy.special import ndtri

    now, past = ScoreSpread.pooled(judged), ScoreSpread.pooled(days)
    shift = now.mean - past.mean
    large = [day for day, is_large in zip(days, _are_large(days), strict=True) if is_large]
    usual_shift, least_impact = 0.0, alerts.least_impact * SHORT_BASELINE
    if len(large) >= USUAL_DAYS:
        usual_shift, least_impact = _usual_shift(large, len(judged)), alerts.least_impact
    critical_shift = -ndtri(false_alarms / 2) * max(past.std, now.std) * np.sqrt(1 / now.rows + 1 / past.rows)
    rounding = 1e-9 * abs(past.mean)
    moved = abs(shift) > max(critical_shift, alerts.beyond_usual * usual_shift, least_impact * past.std, rounding)
    psi, usual_psi, is_significant = _distribution_shift(judged, days, false_alarms)
    reshaped = is_significant and psi > max(
        alerts.psi * (1 if usual_psi else SHORT_BASELINE), alerts.beyond_usual * usual_psi
    )
    if alerts.mode == "thresholds":
        return ScoreMove(
            psi, shift, past.mean, bool(is_significant and psi > max(alerts.psi, alerts.beyond_usual * usual_psi))
        )
    return ScoreMove(psi, shift, past.mean, bool(moved or reshaped))


def _are_large(days: Sequence[ScoreSpread]) -> np.ndarray:
    """Mark the days that have at least a tenth of the median number of rows. Smaller days are too noisy."""
    rows = np.array([day.rows for day in days])
    return rows >= np.median(rows) / 10


def _distribution_shift(
    judged: Sequence[ScoreSpread], days: Sequence[ScoreSpread], false_alarms: float
) -> tuple[float, float, bool]:
    """Return the PSI, the largest PSI of a baseline day against the others, and whether the shift is significant.

    Only days that have percentiles count. The second number is 0 if the baseline has too few large days.
    """
    from scipy.special import chdtri

    judged, days = ([spread for spread in period if len(spread.points)] for period in (judged, days))
    if not (judged and days):
        return np.nan, 0.0, False
    counts, pooled, by_day = _decile_counts(judged, days)
    large = _are_large(days)
    usual_psi = psi_between(by_day, pooled - by_day)[large].max() if large.sum() >= USUAL_DAYS else 0.0
    threshold = chdtri(max((counts + pooled > 0).sum() - 1, 1), false_alarms)
    return float(psi_between(counts, pooled)), usual_psi, likelihood_ratio(counts[None], pooled[None])[0] > threshold


def _usual_shift(days: Sequence[ScoreSpread], length: int) -> float:
    """Return the furthest that the mean of `length` consecutive days lies from the mean of the other days."""
    window = np.ones(min(length, len(days) // 2))
    rows = np.array([day.rows for day in days])
    totals = rows * [day.mean for day in days]
    window_rows, window_totals = np.convolve(rows, window, "valid"), np.convolve(totals, window, "valid")
    return float(
        np.abs(window_totals / window_rows - (totals.sum() - window_totals) / (rows.sum() - window_rows)).max()
    )


def _decile_counts(
    judged: Sequence[ScoreSpread], days: Sequence[ScoreSpread]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count the rows between the baseline's deciles: of the judged days, of the baseline, and of each of its days."""
    # A percentile is its bin's mean, so a score that many rows share would otherwise differ a little from day to day.
    points = bin_starts(np.array([spread.points for spread in (*judged, *days)]))
    rows = np.array([spread.rows for spread in (*judged, *days)])
    past = points[len(judged) :].ravel()
    order = np.argsort(past)
    running = np.cumsum(np.repeat(rows[len(judged) :], points.shape[1])[order])
    edges = np.unique(past[order][np.searchsorted(running, running[-1] * np.arange(1, 10) / 10)])
    below = (points[:, :, None] <= edges).mean(axis=1)
    counts = np.diff(below, prepend=0, append=1) * rows[:, None]
    return counts[: len(judged)].sum(axis=0), counts[len(judged) :].sum(axis=0), counts[len(judged) :]


def _describe_move(
    cell: Cell, judged: Sequence[Profile], days: Sequence[Profile], move: ScoreMove, alerts: Alerts
) -> str | None:
    """Describe a move that alerts, with the features that account for it.

    Returns None if the move does not alert, or mostly comes from features that are ignored or have one value a day.
    """
    if not move.alerts:
        return None
    in_output = np.array(judged[0].names["output"].to_pylist()) == cell[0]
    features = np.array(judged[0].names["feature"].to_pylist())[in_output]

    def change(name: str) -> np.ndarray:
        now, past = (
            np.average([day.numbers[name] for day in period], 0, [day.rows for day in period])
            for period in (judged, days)
        )
        return (now - past)[in_output]

    std = ScoreSpread.pooled([day.scores[cell] for day in days]).std
    if abs(move.shift) > alerts.least_impact * std and move.shift:
        what = f"its mean {'rose' if move.shift > 0 else 'fell'} from {move.mean:.4g} to {move.mean + move.shift:.4g}"
        shares = change("mean") / move.shift
    else:
        what = f"its distribution changed, with a PSI of {move.psi:.2g}"
        shares = np.abs(change("std")) / (np.abs(change("std")).sum() or 1)
    daily = np.all([profile.numbers["constant"] == 1 for profile in (*judged, *days)], axis=0)[in_output]
    if shares[np.isin(features, alerts.ignore) | daily].sum() > 0.5:
        return None
    which = "" if in_output.all() else f"for the output {cell[0]}, "
    return f"{which}{what}{_name_contributors(features, shares)}"


def _name_contributors(features: np.ndarray, shares: np.ndarray) -> str:
    """Return words such as ", through age (60%), income (25%)" for the features with the largest shares."""
    order = np.argsort(-shares, kind="stable")[: int((shares > 0).sum())]
    enough = min(int(np.searchsorted(np.cumsum(shares[order]), ACCOUNTED)) + 1, len(order))
    named = ", ".join(f"{features[i]} ({shares[i]:.0%})" for i in order[: min(enough, NAMED)])
    more = f" and {enough - NAMED} more" if enough > NAMED else ""
    return f", through {named}{more}" if named else ""
