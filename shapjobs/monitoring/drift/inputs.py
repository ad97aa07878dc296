"""Checks of the inputs themselves. They need no model, so they hold across a change of it."""

from collections.abc import Iterator, Sequence

import numpy as np

from shapjobs.common.sentinels import SENTINELS
from shapjobs.monitoring.drift.profile import POOLED_ROWS, USUAL_DAYS, BaselineDay, Past, Profile

ENOUGH_ROWS = 30  # fewer can all be null or equal by chance
JUMP = 3  # times the span of the baseline's daily means
RANGE_MARGIN = 0.1  # of the baseline's range. Weather and prices set small records all the time
ANOTHER_UNIT = 50  # times as large or as small: more than a day of the month ever changes


def is_daily(today: Profile, past: Past) -> np.ndarray:
    """True for an input that has one value a day, such as the month or an interest rate. It changes by nature."""
    return (past.least("constant") == 1) & (today.numbers["constant"] == 1)


def broken_inputs(today: Profile, past: Past, moved: np.ndarray, margin: float, rows: int) -> dict[str, np.ndarray]:
    """Each cause, and where it holds, on the evidence of so many `rows`.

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
        past.sound.sum(axis=0) >= USUAL_DAYS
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
    """For a small day: the causes that hold on it and on each day just before it, over enough rows in all.

    Each longer run of days is held against the baseline without those days, which would hide the break.
    """
    features = today.names["feature"].to_pylist()
    run = [today]
    for day in reversed(recent if today.rows < POOLED_ROWS else ()):
        run.append(day.profile)
        others = [each for each in baseline if not any(each.profile is own for own in run)]
        if len(others) < USUAL_DAYS or day.profile.names != today.names:
            return
        if not _may_be_broken(run, Past.of(others[:USUAL_DAYS], features), margin):
            return
        if sum(each.rows for each in run) >= ENOUGH_ROWS:
            yield _on_each(run, Past.of(others, features), margin, sum(each.rows for each in run))


def _on_each(run: Sequence[Profile], past: Past, margin: float, rows: int) -> dict[str, np.ndarray]:
    found = [broken_inputs(day, past, np.ones(len(day.names), np.bool_), margin, rows) for day in run]
    return {cause: np.logical_and.reduce([each[cause] for each in found]) for cause in found[0]}


def _may_be_broken(run: Sequence[Profile], oldest: Past, margin: float) -> bool:
    """Against the oldest days alone, which stops the search early on an ordinary day."""
    return any(where.any() for where in _on_each(run, oldest, margin, POOLED_ROWS).values())


def _is_implausible(value: np.ndarray, past: Past) -> np.ndarray:
    """Of a daily input's new value: it has another unit, or is what a broken feed writes for a missing one."""
    least = past.least("input_min")
    most = past.most("input_max")
    smallest = np.where(least * most > 0, np.minimum(np.abs(least), np.abs(most)), 0)
    largest = np.maximum(np.abs(least), np.abs(most))
    grown = np.abs(value) > ANOTHER_UNIT * np.where(largest > 0, largest, 1)
    shrunk = np.abs(value) * ANOTHER_UNIT < smallest
    # A weekday is 0 once a week, which a short baseline may not have seen yet.
    is_counter = (past.sound.sum(axis=0) < USUAL_DAYS) & (least % 1 == 0) & (most % 1 == 0)
    is_sentinel = np.isin(value, SENTINELS) & (np.maximum(least - value, value - most) > 1)
    return grown | (shrunk & ~((value == 0) & is_counter)) | is_sentinel
