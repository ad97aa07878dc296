"""Detects sentinels: numbers such as -999 that data sets write in place of a missing value."""

import numpy as np

SENTINELS = (-1, *(sign * (10**digits - 1) for digits in range(2, 8) for sign in (-1, 1)))
LEAST_SHARE = 0.005  # A sentinel fills at least this share of the rows.
SPIKE = 3  # To be a sentinel, -1 must be this many times as frequent as the median other value,
MANY_VALUES = 10  # and the column must have more distinct values than this.


def sentinel_in(numbers: np.ndarray) -> float | None:
    """Find a number such as -999 that is frequent in a column and lies apart from its other values."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) < 2:
        return None
    for end, neighbour in ((0, 1), (-1, -2)):
        value = float(values[end])
        other_counts = np.delete(counts, end)
        if value not in SENTINELS or counts[end] < LEAST_SHARE * len(numbers):
            continue
        if value == -1:  # It needs more evidence, since it may be an ordinary point of a scale such as -1, 0, 1.
            stands_out = (
                values[neighbour] >= 0 and len(values) > MANY_VALUES and counts[end] >= SPIKE * np.median(other_counts)
            )
        else:
            stands_out = abs(value - values[neighbour]) > abs(value) / 10
        if stands_out:
            return value
    return None
