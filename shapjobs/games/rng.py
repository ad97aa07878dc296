"""Computes random numbers as a pure function of a key and a counter, so that no shard or retry can change one."""

import math

import numpy as np

from shapjobs.common.jit import inner

_FRACTION = np.uint64(2**48 - 1)
_BITS = np.uint64(48)
_SPENT = 2**24  # `shuffle` takes new random bits once its choices from the old ones have this many outcomes.


@inner
def random_bits(key: np.uint64, counter: int) -> np.uint64:
    """Return 64 random bits for a key and a counter, by SplitMix64."""
    state = np.uint64(key) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inner
def uniform(key: np.uint64, counter: int) -> float:
    """Return a random number that lies strictly between 0 and 1."""
    return (float(random_bits(key, counter) >> np.uint64(12)) + 0.5) / 2.0**52


@inner
def normal(key: np.uint64, counter: int) -> float:
    radius = math.sqrt(-2 * math.log(uniform(key, 2 * counter)))
    return radius * math.cos(2 * math.pi * uniform(key, 2 * counter + 1))


@inner
def shuffle(key: np.uint64, first: int, order: np.ndarray) -> None:
    """Fill `order` with the numbers from `first` on in a random order, by Fisher and Yates's method.

    One 48-bit random fraction serves several choices. Multiplied by the count of options, its integer part is the
    choice, and its fractional part is kept for the next.
    """
    fraction, outcomes = np.uint64(0), _SPENT
    for last in range(len(order)):
        outcomes *= last + 1
        if outcomes >= _SPENT:
            fraction, outcomes = random_bits(key, last), last + 1
        fraction = (fraction & _FRACTION) * np.uint64(last + 1)
        other = fraction >> _BITS
        order[last] = order[other]
        order[other] = first + last
