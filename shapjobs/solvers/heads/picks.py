"""Picks the background row of each draw.

The background is ranked by its predictions and cut into slices. A slice's chance follows how much noise it is likely
to bring: the head's slope towards it, times the distance between its attributions and the row's. Each pair of draws
then takes about an equal share of those chances, in order, as its stratum.
"""

from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inlined, kernel
from shapjobs.games.rng import uniform
from shapjobs.solvers.mixtures.blocks import LANES, PAIRS

MOST_SLICES = 256
EVEN_SHARE = 0.25  # of the chances is shared out evenly, so that no draw weighs more than 4 times the usual


class Slices(NamedTuple):
    """Describes the background, ranked by its predictions and cut into slices."""

    ranked: np.ndarray  # the background rows
    bounds: np.ndarray  # where each slice begins among those, and where the last one ends
    band: np.ndarray  # of each slice. The slices of one band share their slopes
    centres: np.ndarray  # (margins, players, slices): the mean attributions
    scatter: np.ndarray  # (margins, slices): the mean square distance from those

    @classmethod
    def of(cls, ranked: np.ndarray, attributions: np.ndarray, bands: int) -> "Slices":
        count = min(len(ranked), MOST_SLICES)
        bounds = np.arange(count + 1) * len(ranked) // count
        members = [attributions[rows] for rows in np.split(ranked, bounds[1:-1])]
        centres = np.stack([in_slice.mean(axis=0) for in_slice in members], axis=-1)
        scatter = np.stack([in_slice.var(axis=0).sum(axis=1) for in_slice in members], axis=-1)
        return cls(ranked, bounds, np.arange(count) * bands // count, centres, scatter)


class Picks(NamedTuple):
    """Holds each draw's background row, with its band and weight, as (rows, blocks, lanes)."""

    rows: np.ndarray
    bands: np.ndarray
    weights: np.ndarray  # a row's share of the background, over its chance


@kernel
def find_chances(slices: Slices, attributions: np.ndarray, steepness: np.ndarray) -> np.ndarray:
    """Return (rows, slices + 1): the running total of the chances.

    `steepness` is (rows, bands, margins): the squares of the slopes, summed over the outputs.
    """
    rows, margins, players = attributions.shape
    count, size = len(slices.band), len(slices.ranked)
    totals = np.zeros((rows, count + 1))
    distances = np.empty(count, np.float32)
    noise = np.empty(count)
    for row in range(rows):
        noise.fill(0)
        for margin in range(margins):
            for number in range(count):
                distances[number] = slices.scatter[margin, number]
            for player in range(players):
                attribution, centres = attributions[row, margin, player], slices.centres[margin, player]
                for number in range(count):
                    distances[number] += (attribution - centres[number]) * (attribution - centres[number])
            for number in range(count):
                noise[number] += steepness[row, slices.band[number], margin] * distances[number]
        whole = 0.0
        for number in range(count):
            whole += np.sqrt(noise[number]) * (slices.bounds[number + 1] - slices.bounds[number])
            totals[row, number + 1] = whole
        for number in range(1, count + 1):
            even = slices.bounds[number] / size
            by_noise = totals[row, number] / whole if 0 < whole < np.inf else even
            totals[row, number] = by_noise + EVEN_SHARE * (even - by_noise)
    return totals


@kernel
def pick(slices: Slices, chances: np.ndarray, keys: np.ndarray, first_block: int, blocks: int, strata: int) -> Picks:
    """Pick for some of a round's blocks. Lanes that are left over after its last stratum repeat that."""
    shape = len(keys), blocks, LANES
    picks = Picks(np.empty(shape, np.int32), np.empty(shape, np.int32), np.empty(shape, np.float32))
    for row in range(len(keys)):
        totals, first = chances[row], 0
        for block, pair in np.ndindex(blocks, PAIRS):
            stratum = min((first_block + block) * PAIRS + pair, strata - 1)
            first = _slice_at(totals, stratum / strata, first)
            low = _bound(totals, stratum, strata, first)
            width = _bound(totals, stratum + 1, strata, first) - low
            for lane in (pair, pair + PAIRS):
                point = low + width * uniform(keys[row], 2 * stratum + lane // PAIRS)
                found = _slice_at(totals, point, first)
                chance, size = totals[found + 1] - totals[found], slices.bounds[found + 1] - slices.bounds[found]
                within = min(int((point - totals[found]) / chance * size), size - 1)
                picks.rows[row, block, lane] = slices.ranked[slices.bounds[found] + within]
                picks.bands[row, block, lane] = slices.band[found]
                picks.weights[row, block, lane] = strata * width * size / (len(slices.ranked) * chance)
    return picks


@inlined
def _bound(totals: np.ndarray, stratum: int, strata: int, earlier: int) -> float:
    """Return where a stratum begins. That is at the edge of a slice if one is near, so that few slices are shared."""
    even = stratum / strata
    number = _slice_at(totals, even, earlier)
    below, above = totals[number], totals[number + 1]
    nearest = below if even - below < above - even else above
    return nearest if abs(nearest - even) * strata < 0.5 else even


@inlined
def _slice_at(totals: np.ndarray, point: float, number: int) -> int:
    """Return the slice that holds this point, searching on from the slice `number`."""
    while number < len(totals) - 2 and totals[number + 1] <= point:
        number += 1
    return number
