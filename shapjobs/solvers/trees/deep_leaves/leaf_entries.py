"""Works out chosen entries of one leaf's table. An index has a bit for each of the leaf's players that a row meets.

`bits` says which of those bits each lane is for, and lanes that are for none get 0.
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
# Places in `scratch`: products over each half of the players, each point's slopes and loss, and room for two vectors.
LOW, HIGH, SLOPES, LOSSES, PRODUCTS, SCRATCH = (POINTS * place for place in (0, 256, 512, 528, 529, 531))

load_points, splat_points = loader(POINTS), splatter(POINTS)


class Misses(NamedTuple):
    """Lists the distinct sets of each leaf's players that the background's rows miss."""

    first: np.ndarray  # (leaves + 1,) spans
    players: np.ndarray  # as bits
    share: np.ndarray


@cache
def shapley_weights() -> np.ndarray:
    """Return a table whose entry [c, a] holds a player's gain and its loss.

    The gain is for one of a players whose conditions the background row fails, and the loss for one of c that the
    explained row fails.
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
    for place in range(len(wanted)):
        index = wanted[place]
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
        store(entries, place * LANES, where_among(lanes, missed, splat_entry(loss), gains) * splat_entry(value))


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
    _products(shares[:half], rule, scratch, LOW)
    _products(shares[half:], rule, scratch, HIGH)
    for q in range(POINTS):  # those beyond the rule's own have no weight
        t = rule[0, q]
        weight = value * rule[1, q]
        scratch[LOSSES + q] = -weight / (1 - t)
        for lane in range(LANES):
            share = shares[lowest_bit(bits[lane])] if bits[lane] and weight else 1.0
            scratch[SLOPES + q * LANES + lane] = weight * (1 - share) / (t + (1 - t) * share)
    # The products go by way of the entries, since a lane is spread far more quickly from memory than from a register.
    for place in range(len(wanted)):
        low = LOW + (wanted[place] & ((1 << half) - 1)) * POINTS
        high = HIGH + (wanted[place] >> half) * POINTS
        products = load_points(scratch, low) * load_points(scratch, high)
        store(entries, place * LANES, products)
        write(entries, place * LANES + POINTS, lane_sum(products * load_points(scratch, LOSSES)))
    for place in range(len(wanted)):
        gains = splat_entry(ZERO)
        loss = splat_entry(read(entries, place * LANES + POINTS))
        for q in range(POINTS):
            gains = gains + splat_entry(read(entries, place * LANES + q)) * load_entry(scratch, SLOPES + q * LANES)
        store(entries, place * LANES, where_among(lanes, ((1 << size) - 1) ^ wanted[place], loss, gains))


@inner
def _products(shares: np.ndarray, rule: np.ndarray, scratch: np.ndarray, at: int) -> None:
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
