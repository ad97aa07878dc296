"""Numbers that data sets commonly write in place of a missing value."""

import numpy as np

SENTINELS = (-1, *(sign * (10**digits - 1) for digits in range(2, 8) for sign in (-1, 1)))
LEAST_SHARE = 0.005
SPIKE = 3  # times as frequent as a column's typical value
MANY_VALUES = 10


def sentinel_in(numbers: np.ndarray) -> float | None:
    """Find a number such as -999 that is frequent in a column and lies apart from its other values."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) < 2:
        return None
    for end, neighbour in ((0, 1), (-1, -2)):
        value = float(values[end])
        others = np.delete(counts, end)
        if value not in SENTINELS or counts[end] < LEAST_SHARE * len(numbers):
            continue
        if value == -1:  # also an ordinary step of a short scale
            stands_out = (
                values[neighbour] >= 0 and len(values) > MANY_VALUES and counts[end] >= SPIKE * np.median(others)
            )
        else:
            stands_out = abs(value - values[neighbour]) > abs(value) / 10
        if stands_out:
            return value
    return None
