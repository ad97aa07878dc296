"""Implements the array functions that heads are made of. A sampler spends much of its time here, in float32."""

import numpy as np

from shapjobs.common.jit import fused, kernel

BUCKETS = 4096  # A polyline's range is cut into this many, each of which knows where to start searching for a knot.
_ONE = np.float32(1)
_LARGEST = np.float32(87)  # its exponential, and that of its negative, are normal float32 numbers
_ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
_LOG2_E, _LN2_HIGH = np.float32(np.log2(np.e)), np.float32(355 / 512)
_LN2_LOW = np.float32(np.log(2) - 355 / 512)
_SERIES = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))  # Taylor's, for exp


def exp(x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return _exps(x.ravel()).reshape(x.shape) if x.dtype == np.float32 else np.exp(x)


def sigmoid(x: np.ndarray, sign: int = 1) -> np.ndarray:
    if x.dtype == np.float32:
        return _sigmoids(x.ravel(), np.float32(-sign)).reshape(x.shape)
    return 1 / (1 + exp(-sign * x))


def softmax(*margins: np.ndarray) -> list[np.ndarray]:
    largest = margins[0].copy()
    for margin in margins[1:]:
        np.maximum(largest, margin, out=largest)
    return normalised(*(exp(margin - largest) for margin in margins))


def normalised(*amounts: np.ndarray, least: float = 0, otherwise: float = 0) -> list[np.ndarray]:
    """Return each amount's share of the total, or `otherwise` where the total is at most `least`."""
    whole = amounts[0] + amounts[1]
    for amount in amounts[2:]:
        whole += amount
    if whole.min(initial=1) > least:
        return [amount / whole for amount in amounts]
    return [np.where(whole <= least, otherwise, amount / whole) for amount in amounts]


class Polyline:
    """Interpolates linearly between knots, and is constant beyond the first and the last."""

    def __init__(self, knots: np.ndarray, heights: np.ndarray) -> None:
        self._knots = np.r_[knots.astype(float), np.inf]
        self._heights = heights.astype(float)
        self._slopes = np.r_[np.diff(self._heights) / np.diff(self._knots[:-1]), 0]
        self._per_unit = BUCKETS / ((self._knots[-2] - self._knots[0]) or 1)
        # Each bucket's search starts a little early, so that rounding cannot put it past a knot.
        edges = self._knots[0] + (np.arange(BUCKETS + 1) - 0.01) / self._per_unit
        self._first = np.maximum(np.searchsorted(self._knots, edges, "right") - 1, 0).astype(np.uint32)

    def __call__(self, x: np.ndarray) -> list[np.ndarray]:
        heights = _interpolate(x.ravel(), self._knots, self._heights, self._slopes, self._first, self._per_unit)
        return [heights.reshape(x.shape)]


@fused
def exp32(x: np.float32) -> np.float32:
    """Return the exponential to two units in the last place. Unlike the C library's, this can be vectorised.

    It writes x as power × ln 2 + rest, and multiplies the series for exp(rest) by 2^power, built from its bits.
    """
    x = _LARGEST if x > _LARGEST else x
    x = -_LARGEST if x < -_LARGEST else x
    rounded = np.float32(x * _LOG2_E + _ROUNDER)
    power = rounded - _ROUNDER
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    series = np.float32(1 / 5040)
    for coefficient in _SERIES:
        series = series * rest + coefficient
    return series * np.int32((rounded.view(np.int32) + 127) << 23).view(np.float32)


@fused
def _exps(x: np.ndarray) -> np.ndarray:
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = exp32(x[i])
    return out


@fused
def _sigmoids(x: np.ndarray, factor: np.float32) -> np.ndarray:
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = _ONE / (_ONE + exp32(factor * x[i]))
    return out


@kernel
def _interpolate(
    x: np.ndarray,
    knots: np.ndarray,
    heights: np.ndarray,
    slopes: np.ndarray,
    first_knot: np.ndarray,
    buckets_per_unit: float,
) -> np.ndarray:
    out = np.empty_like(x)
    low = knots[0]
    high = knots[-2]
    for i in range(len(x)):
        clipped = min(x[i], high) if x[i] > low else low
        knot = np.uint64(first_knot[np.uint32((clipped - low) * buckets_per_unit)])
        while knots[knot + np.uint64(1)] <= clipped:
            knot += np.uint64(1)
        out[i] = heights[knot] + slopes[knot] * (clipped - knots[knot]) if x[i] == x[i] else np.nan
    return out
