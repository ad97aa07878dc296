"""Works out chosen entries of one leaf's table. An index has a bit for each of the leaf's players that a row meets.

`wanted` lists the indices whose entries are written. `bits` has, for each lane of an entry, the bit of the lane's
player. An unused lane has no bit, and gets the value 0.
"""

from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inner
from shapjobs.solvers.trees.entries import (
    LANES,
    MAX_BITS,
    disjoint,
    lane_sum,
    load_entry,
    lowest_bit,
    splat_entry,
    where_among,
)
from shapjobs.solvers.trees.simd import ONE, WORD, ZERO, count_bits, load, loader, read, splatter, store, write

POINTS = MAX_BITS // 2
# Offsets in `scratch`: products over each half of the players, each point's slopes and loss, and room for two vectors.
LOW, HIGH, SLOPES, LOSSES, PRODUCTS, SCRATCH = (POINTS * line for line in (0, 256, 512, 528, 529, 531))

load_points, splat_points = loader(POINTS), splatter(POINTS)


class Misses(NamedTuple):
    """Lists the distinct sets of each leaf's players that the background's rows miss."""

    first: np.ndarray  # (leaves + 1,): each leaf's span of the other two arrays
    players: np.ndarray  # each set, as a bit mask
    share: np.ndarray  # the share of the background that misses exactly that set


@cache
def shapley_weights() -> np.ndarray:
    """Return a table whose entry [c, a] holds a gain and a loss, for a leaf whose value is 1.

    The background row misses `a` players, who each get the gain. The explained row misses `c` other players, who each
    take the loss.
    """
    sizes = range(MAX_BITS + 1)
    weights = [[[1 / (count * comb(a + c, a)) if count else 0 for count in (a, c)] for a in sizes] for c in sizes]
    return np.array(weights, np.float32)


@inner
def by_background(
    misses: Misses,
    leaf: int,
    size: int,
    weights: np.ndarray,
    value: np.float32,
    bits: np.ndarray,
    wanted: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Write the `wanted` entries of a leaf's table, against the background."""
    lanes = load_entry(bits, 0)
    first = misses.first[leaf]
    stop = misses.first[leaf + 1]
    for entry in range(len(wanted)):
        index = wanted[entry]
        missed = np.uint16(((1 << size) - 1) ^ index)
        row_weights = weights[count_bits(missed)]
        gains = splat_entry(ZERO)
        loss = ZERO
        for start in range(first, stop, WORD):
            reaching = disjoint(load(misses.players, start), missed) & (
                ~np.uint64(0) >> np.uint64(max(start + WORD - stop, 0))
            )
            while reaching:
                nth = start + lowest_bit(reaching)
                reaching = reaching & (reaching - np.uint64(1))
                background_missed = read(misses.players, nth)
                share = read(misses.share, nth)
                gain = splat_entry(share * read(row_weights, 2 * count_bits(background_missed)))
                gains = gains + where_among(lanes, background_missed, gain, splat_entry(ZERO))
                loss -= share * read(row_weights, 2 * count_bits(background_missed) + 1)
        store(entries, entry * LANES, where_among(lanes, missed, splat_entry(loss), gains) * splat_entry(value))


@inner
def by_cover(
    shares: np.ndarray,
    rule: np.ndarray,
    value: np.float32,
    bits: np.ndarray,
    wanted: np.ndarray,
    entries: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Write the `wanted` entries of a leaf's table, by training cover.

    At each point of the rule, an attribution is the product of all players' factors times the player's own slope.
    """
    size = len(shares)
    lanes = load_entry(bits, 0)
    half = size // 2
    _write_products(shares[:half], rule, scratch, LOW)
    _write_products(shares[half:], rule, scratch, HIGH)
    for q in range(POINTS):  # points beyond the rule's own have a weight of 0
        t = rule[0, q]
        weight = value * rule[1, q]
        scratch[LOSSES + q] = -weight / (1 - t)
        for lane in range(LANES):
            share = shares[lowest_bit(bits[lane])] if bits[lane] and weight else 1.0
            scratch[SLOPES + q * LANES + lane] = weight * (1 - share) / (t + (1 - t) * share)
    # Park the products in the entries, since a lane is broadcast far more quickly from memory than from a register.
    for entry in range(len(wanted)):
        low = LOW + (wanted[entry] & ((1 << half) - 1)) * POINTS
        high = HIGH + (wanted[entry] >> half) * POINTS
        products = load_points(scratch, low) * load_points(scratch, high)
        store(entries, entry * LANES, products)
        write(entries, entry * LANES + POINTS, lane_sum(products * load_points(scratch, LOSSES)))
    for entry in range(len(wanted)):
        gains = splat_entry(ZERO)
        loss = splat_entry(read(entries, entry * LANES + POINTS))
        for q in range(POINTS):
            gains = gains + splat_entry(read(entries, entry * LANES + q)) * load_entry(scratch, SLOPES + q * LANES)
        store(entries, entry * LANES, where_among(lanes, ((1 << size) - 1) ^ wanted[entry], loss, gains))


@inner
def _write_products(shares: np.ndarray, rule: np.ndarray, scratch: np.ndarray, at: int) -> None:
    """Write the product of the factors for each set of these players that is met, with a lane for each point."""
    store(scratch, at, splat_points(ONE))
    for player in range(len(shares)):
        for q in range(POINTS):
            scratch[PRODUCTS + q] = (1 - rule[0, q]) * shares[player] if rule[1, q] else 0
            scratch[PRODUCTS + POINTS + q] = rule[0, q] + scratch[PRODUCTS + q]
        if_missed = load_points(scratch, PRODUCTS)
        if_met = load_points(scratch, PRODUCTS + POINTS)
        for others in range(1 << player):
            product = load_points(scratch, at + others * POINTS)
            store(scratch, at + others * POINTS, product * if_missed)
            store(scratch, at + (others + (1 << player)) * POINTS, product * if_met)
