"""Checks of the inputs themselves. They need no model, so they hold across a change of it."""

import numpy as np

from shapjobs.common.sentinels import SENTINELS
from shapjobs.monitoring.drift.profile import USUAL_DAYS, Past, Profile

ENOUGH_ROWS = 30  # fewer can all be null or equal by chance
JUMP = 3  # times the span of the baseline's daily means
RANGE_MARGIN = 0.1  # of the baseline's range. Weather and prices set small records all the time
ANOTHER_UNIT = 50  # times as large or as small: more than a day of the month ever changes


def is_daily(today: Profile, past: Past) -> np.ndarray:
    """True for an input that has one value a day, such as the month or an interest rate. It changes by nature."""
    return (past.least("constant") == 1) & (today.numbers["constant"] == 1)


def broken_inputs(today: Profile, past: Past, moved: np.ndarray, margin: float) -> dict[str, np.ndarray]:
    """Each cause, and where it holds. `moved` is False where the attributions show that nothing came of it."""
    now = today.numbers
    daily = is_daily(today, past)
    least = past.least("input_min")
    most = past.most("input_max")
    mean = now["input_mean"]
    enough = today.rows * (1 - now["null_rate"]) >= ENOUGH_ROWS
    outside = np.maximum(least - mean, mean - most) > margin * (most - least)
    outside |= (now["input_max"] < least) | (now["input_min"] > most)
    low = past.least("input_mean")
    high = past.most("input_mean")
    noise = np.sqrt(max(np.median(past.rows) / today.rows, 1))  # the mean of a small day strays further
    jumped = (np.maximum(mean - high, low - mean) > JUMP * noise * (high - low)) & (
        past.sound.sum(axis=0) >= USUAL_DAYS
    )
    return {
        "the input went null": (today.rows >= ENOUGH_ROWS) & (now["null_rate"] > 0.95) & (past.most("null_rate") < 0.9),
        "the input went constant": moved & enough & (now["constant"] > past.most("constant")),
        "the input left its range": moved & outside & (~daily | _is_implausible(mean, past)),
        "the input's mean jumped": moved & jumped & ~daily,
    }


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
