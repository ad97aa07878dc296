"""Takes the control variates out of each draw's estimates, and adds up what is left."""

import numpy as np

from shapjobs.common.jit import fused
from shapjobs.solvers.heads.picks import Picks
from shapjobs.solvers.mixtures.blocks import LANES, PAIRS, as_doubles, load_lanes, splat_lanes
from shapjobs.solvers.mixtures.terms import find_gaps
from shapjobs.solvers.trees.simd import ZERO, loader, read, splatter, store, write

_load, _splat = loader(PAIRS), splatter(PAIRS)
_ONES_THEN_ZEROS = np.repeat([1.0, 0.0], PAIRS)


@fused
def find_controls(
    attributions: np.ndarray, background: np.ndarray, band_slopes: np.ndarray, picks: Picks
) -> np.ndarray:
    """Return each draw's control variate, as (rows, blocks, outputs, players, lanes).

    It approximates what the players earn beyond the row's mean slopes. It is what the draw's band adds to the slopes,
    times the explained row's attributions less the background row's.
    """
    (rows, blocks, _), (_, outputs, _, margins), players = picks.rows.shape, band_slopes.shape, attributions.shape[2]
    controls = np.zeros((rows, blocks, outputs, players, LANES), np.float32)
    gaps = np.empty((margins, players, LANES), np.float32)
    slopes = np.empty(LANES, np.float32)
    for row, block in np.ndindex(rows, blocks):
        find_gaps(attributions[row], background, picks.rows[row, block], gaps)
        for output, margin in np.ndindex(outputs, margins):
            for lane in range(LANES):
                write(slopes, lane, band_slopes[row, output, picks.bands[row, block, lane], margin])
            control, gap = controls[row, block, output], gaps[margin]
            for at in range(0, players * LANES, LANES):
                store(control, at, load_lanes(control, at) + load_lanes(slopes, 0) * load_lanes(gap, at))
    return controls


@fused
def tally(
    values: np.ndarray,
    controls: np.ndarray,
    weights: np.ndarray,
    pairs: int,
    rest: np.ndarray,
    shares: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the first `pairs` pairs of draws to `sums`, which is (rows, outputs, 3, players).

    The three sums are a Tally's total, squares and fourths. What a weighted draw lacks of the row's `rest` has a mean
    of 0, so dividing it among the players by `shares` makes every draw add up, and adds no bias.
    """
    rows, blocks, outputs, players, _ = values.shape
    by_pair = np.empty((3, players, PAIRS))
    weighted = np.empty((players + 1, LANES), np.float32)  # the last line is their sum
    for row, output in np.ndindex(rows, outputs):
        by_pair.fill(0)
        for block in range(blocks):
            estimate, control, whole = values[row, block, output], controls[row, block, output], splat_lanes(ZERO)
            for at in range(0, players * LANES, LANES):
                value = load_lanes(weights[row, block], 0) * (load_lanes(estimate, at) - load_lanes(control, at))
                store(weighted, at, value)
                whole = whole + value
            store(weighted, players * LANES, whole)
            counted = _load(_ONES_THEN_ZEROS, max((block + 1) * PAIRS - pairs, 0))
            first_lack = _splat(rest[row, output]) - as_doubles(_load(weighted, players * LANES))
            second_lack = _splat(rest[row, output]) - as_doubles(_load(weighted, players * LANES + PAIRS))
            for player in range(players):
                share, half = _splat(shares[row, output, player]), counted * _splat(0.5)
                first = as_doubles(_load(weighted, player * LANES)) + first_lack * share
                second = as_doubles(_load(weighted, player * LANES + PAIRS)) + second_lack * share
                square = half * half * (first - second) * (first - second)
                for line, amount in enumerate((half * (first + second), square, square * square)):
                    at = (line * players + player) * PAIRS
                    store(by_pair, at, _load(by_pair, at) + amount)
        for cell in range(3 * players):
            total = read(sums[row, output], cell)
            for pair in range(PAIRS):
                total += read(by_pair, cell * PAIRS + pair)
            write(sums[row, output], cell, total)
