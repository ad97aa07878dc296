"""Detects broken inputs, and describes what has happened to them.

The checks need no model, so they also work across a change of model.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from shapjobs.common.sentinels import SENTINELS
from shapjobs.monitoring.drift.profile import POOLED_ROWS, USUAL_DAYS, BaselineDay, BaselineStats, Profile

ENOUGH_ROWS = 30  # Fewer rows can all be null or equal by chance.
JUMP = 3  # A mean has jumped if it is outside the span of the baseline's daily means by this many times that span.
RANGE_MARGIN = 0.1  # A mean may leave the baseline's range by this share, since weather and prices often set records.
ANOTHER_UNIT = 50  # A change by this factor suggests another unit. A day of the month never changes so much.
FACTS = ("rows", "null_rate", "constant", "input_mean")
LEAST_NULL_CHANGE = 0.02


def is_daily(today: Profile, past: BaselineStats) -> np.ndarray:
    """Mark the inputs that have one value a day, such as the month or an interest rate. They change by nature."""
    return (past.least("constant") == 1) & (today.numbers["constant"] == 1)


def broken_inputs(
    today: Profile, past: BaselineStats, moved: np.ndarray, margin: float, rows: int
) -> dict[str, np.ndarray]:
    """Return each cause of an alert, with a mask of the cells where it holds.

    `moved` is False where the attributions show that the change had no effect. `margin` is the share of the baseline's
    range by which a mean may leave it. `rows` is the number of rows that count as evidence, which may span several
    days.
    """
    now = today.numbers
    daily = is_daily(today, past)
    range_min = past.least("input_min")
    range_max = past.most("input_max")
    mean = now["input_mean"]
    enough = rows * (1 - now["null_rate"]) >= ENOUGH_ROWS
    outside = np.maximum(range_min - mean, mean - range_max) > margin * (range_max - range_min)
    outside |= (now["input_max"] < range_min) | (now["input_min"] > range_max)
    lowest_mean = past.least("input_mean")
    highest_mean = past.most("input_mean")
    noise = np.sqrt(max(np.median(past.rows) / today.rows, 1))  # the mean of a small day strays further
    jumped = (np.maximum(mean - highest_mean, lowest_mean - mean) > JUMP * noise * (highest_mean - lowest_mean)) & (
        past.included.sum(axis=0) >= USUAL_DAYS
    )
    return {
        "the input went null": (rows >= ENOUGH_ROWS) & (now["null_rate"] > 0.95) & (past.most("null_rate") < 0.9),
        "the input went constant": moved & enough & (now["constant"] > past.most("constant")),
        "the input left its range": moved & outside & (~daily | _is_implausible(mean, past)),
        "the input's mean jumped": moved & jumped & ~daily,
    }


def lasting_breaks(
    today: Profile, baseline: Sequence[BaselineDay], recent: Sequence[BaselineDay], margin: float
) -> Iterator[dict[str, np.ndarray]]:
    """Yield the causes that hold on a small day and on each day just before it, once those have enough rows in all.

    The run of days grows backwards a day at a time. Each run is compared with the baseline without the run's days,
    which would hide the break.
    """
    features = today.names["feature"].to_pylist()
    run = [today]
    for day in reversed(recent if today.rows < POOLED_ROWS else ()):
        run.append(day.profile)
        others = [other for other in baseline if not any(other.profile is profile for profile in run)]
        if len(others) < USUAL_DAYS or day.profile.names != today.names:
            return
        if not _may_be_broken(run, BaselineStats.of(others[:USUAL_DAYS], features), margin):
            return
        if sum(other.rows for other in run) >= ENOUGH_ROWS:
            yield _broken_on_every_day(
                run, BaselineStats.of(others, features), margin, sum(other.rows for other in run)
            )


def _broken_on_every_day(
    run: Sequence[Profile], past: BaselineStats, margin: float, rows: int
) -> dict[str, np.ndarray]:
    by_day = [broken_inputs(day, past, np.ones(len(day.names), np.bool_), margin, rows) for day in run]
    return {cause: np.logical_and.reduce([of_day[cause] for of_day in by_day]) for cause in by_day[0]}


def _may_be_broken(run: Sequence[Profile], oldest: BaselineStats, margin: float) -> bool:
    """Say whether any input is broken against the oldest days alone. This ends the search early on most days."""
    return any(where.any() for where in _broken_on_every_day(run, oldest, margin, POOLED_ROWS).values())


def _is_implausible(value: np.ndarray, past: BaselineStats) -> np.ndarray:
    """Mark the daily inputs whose new value has another unit, or is what a broken feed writes for a gap."""
    least = past.least("input_min")
    most = past.most("input_max")
    smallest = np.where(least * most > 0, np.minimum(np.abs(least), np.abs(most)), 0)
    largest = np.maximum(np.abs(least), np.abs(most))
    grown = np.abs(value) > ANOTHER_UNIT * np.where(largest > 0, largest, 1)
    shrunk = np.abs(value) * ANOTHER_UNIT < smallest
    # A weekday is 0 once a week, which a short baseline may not have seen yet.
    is_counter = (past.included.sum(axis=0) < USUAL_DAYS) & (least % 1 == 0) & (most % 1 == 0)
    is_sentinel = np.isin(value, SENTINELS) & (np.maximum(least - value, value - most) > 1)
    return grown | (shrunk & ~((value == 0) & is_counter)) | is_sentinel


def what_happened(today: Mapping[str, float], baseline: Mapping[str, np.ndarray]) -> str | None:
    """Describe how one feature's `FACTS` differ from the baseline days', or return None if they are within range."""
    if not len(baseline["rows"]):
        return None
    nulls, past_nulls = today["null_rate"], _weighted_mean(baseline["null_rate"], baseline["rows"])
    if _is_outside(nulls, baseline["null_rate"]) and abs(nulls - past_nulls) >= LEAST_NULL_CHANGE:
        return f"nulls went from {past_nulls:.0%} to {nulls:.0%}"
    mean, present = today["input_mean"], baseline["rows"] * (1 - baseline["null_rate"])
    if min(today["rows"] * (1 - nulls), np.nansum(present)) < ENOUGH_ROWS:  # Such a mean could reveal a row.
        return None
    if today["constant"] == 1 and not (baseline["constant"] == 1).any():
        return "all rows have one value" if np.isnan(mean) else f"all rows have the value {mean:,.6g}"
    if _is_outside(mean, baseline["input_mean"]):
        past_mean = _weighted_mean(baseline["input_mean"], present)
        digits = next((digits for digits in range(3, 9) if f"{past_mean:.{digits}g}" != f"{mean:.{digits}g}"), 9) + 1
        return f"its mean went from {past_mean:,.{digits}g} to {mean:,.{digits}g}"
    return None


def _is_outside(value: float, baseline: np.ndarray) -> bool:
    known = baseline[~np.isnan(baseline)]
    return bool(len(known)) and bool(value < known.min() or value > known.max())


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> float:
    known = ~np.isnan(values) & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else np.nan
