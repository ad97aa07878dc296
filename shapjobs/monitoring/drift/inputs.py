"""Check the inputs themselves, and say what has happened to them. That needs no model, so it holds across a new one."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from shapjobs.common.sentinels import SENTINELS
from shapjobs.monitoring.drift.profile import POOLED_ROWS, USUAL_DAYS, BaselineDay, Past, Profile

ENOUGH_ROWS = 30  # fewer can all be null or equal by chance
JUMP = 3  # times the span of the baseline's daily means
RANGE_MARGIN = 0.1  # of the baseline's range. Weather and prices set small records all the time
ANOTHER_UNIT = 50  # times as large or as small: more than a day of the month ever changes
FACTS = ("rows", "null_rate", "constant", "input_mean")
LEAST_NULL_CHANGE = 0.02


def is_daily(today: Profile, past: Past) -> np.ndarray:
    """Mark the inputs that have one value a day, such as the month or an interest rate. They change by nature."""
    return (past.least("constant") == 1) & (today.numbers["constant"] == 1)


def broken_inputs(today: Profile, past: Past, moved: np.ndarray, margin: float, rows: int) -> dict[str, np.ndarray]:
    """Return each cause with a mask of where it holds, on the evidence of so many `rows`.

    `moved` is False where the attributions show that nothing came of it.
    """
    now = today.numbers
    daily = is_daily(today, past)
    least = past.least("input_min")
    most = past.most("input_max")
    mean = now["input_mean"]
    enough = rows * (1 - now["null_rate"]) >= ENOUGH_ROWS
    outside = np.maximum(least - mean, mean - most) > margin * (most - least)
    outside |= (now["input_max"] < least) | (now["input_min"] > most)
    low = past.least("input_mean")
    high = past.most("input_mean")
    noise = np.sqrt(max(np.median(past.rows) / today.rows, 1))  # the mean of a small day strays further
    jumped = (np.maximum(mean - high, low - mean) > JUMP * noise * (high - low)) & (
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
    """Yield the causes that hold on a small day and on each day just before it, over enough rows in all.

    Each longer run of days is held against the baseline without those days, which would hide the break.
    """
    features = today.names["feature"].to_pylist()
    run = [today]
    for day in reversed(recent if today.rows < POOLED_ROWS else ()):
        run.append(day.profile)
        others = [other for other in baseline if not any(other.profile is profile for profile in run)]
        if len(others) < USUAL_DAYS or day.profile.names != today.names:
            return
        if not _may_be_broken(run, Past.of(others[:USUAL_DAYS], features), margin):
            return
        if sum(other.rows for other in run) >= ENOUGH_ROWS:
            yield _on_each(run, Past.of(others, features), margin, sum(other.rows for other in run))


def _on_each(run: Sequence[Profile], past: Past, margin: float, rows: int) -> dict[str, np.ndarray]:
    found = [broken_inputs(day, past, np.ones(len(day.names), np.bool_), margin, rows) for day in run]
    return {cause: np.logical_and.reduce([of_day[cause] for of_day in found]) for cause in found[0]}


def _may_be_broken(run: Sequence[Profile], oldest: Past, margin: float) -> bool:
    """Check against the oldest days alone, which stops the search early on an ordinary day."""
    return any(where.any() for where in _on_each(run, oldest, margin, POOLED_ROWS).values())


def _is_implausible(value: np.ndarray, past: Past) -> np.ndarray:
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
    """Compare one feature's `FACTS` with those of some days. Returns None if they are within what those days had."""
    if not len(baseline["rows"]):
        return None
    nulls, usual_nulls = today["null_rate"], _mean(baseline["null_rate"], baseline["rows"])
    if _is_outside(nulls, baseline["null_rate"]) and abs(nulls - usual_nulls) >= LEAST_NULL_CHANGE:
        return f"nulls went from {usual_nulls:.0%} to {nulls:.0%}"
    mean, present = today["input_mean"], baseline["rows"] * (1 - baseline["null_rate"])
    if min(today["rows"] * (1 - nulls), np.nansum(present)) < ENOUGH_ROWS:  # a mean of a few says too much of each
        return None
    if today["constant"] == 1 and not (baseline["constant"] == 1).any():
        return "all rows have one value" if np.isnan(mean) else f"all rows have the value {mean:,.6g}"
    if _is_outside(mean, baseline["input_mean"]):
        usual = _mean(baseline["input_mean"], present)
        digits = next((digits for digits in range(3, 9) if f"{usual:.{digits}g}" != f"{mean:.{digits}g}"), 9) + 1
        return f"its mean went from {usual:,.{digits}g} to {mean:,.{digits}g}"
    return None


def _is_outside(value: float, usual: np.ndarray) -> bool:
    known = usual[~np.isnan(usual)]
    return bool(len(known)) and bool(value < known.min() or value > known.max())


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    known = ~np.isnan(values) & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else np.nan
