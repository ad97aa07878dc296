"""Picks the background row of each draw.

The background is ranked by its predictions and cut into slices. This is importance sampling: a slice's chance grows
with its likely noise, which is the head's slope towards it times the distance between its attributions and the row's.
The cumulative chances are cut into strata of about equal width, and each stratum gets one pair of draws.
"""

from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inlined, kernel
from shapjobs.games.rng import uniform
from shapjobs.solvers.mixtures.blocks import LANES, PAIRS

MOST_SLICES = 256
EVEN_SHARE = 0.25  # this share of the chances is spread evenly, so that no importance weight is above 4


class Slices(NamedTuple):
    """Describes the background, ranked by its predictions and cut into slices."""

    ranked: np.ndarray  # the indices of the background rows, in ranked order
    bounds: np.ndarray  # where each slice begins in `ranked`, and where the last one ends
    band: np.ndarray  # each slice's band. The slices of one band share their slopes
    centres: np.ndarray  # (margins, players, slices): the mean attributions
    scatter: np.ndarray  # (margins, slices): the mean square distance of the attributions from `centres`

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
    weights: np.ndarray  # the importance weight: the row's share of the background, divided by its chance


@kernel
def find_chances(slices: Slices, attributions: np.ndarray, steepness: np.ndarray) -> np.ndarray:
    """Return (rows, slices + 1): the cumulative chance of picking each slice, from 0 to 1.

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
            for i in range(count):
                distances[i] = slices.scatter[margin, i]
            for player in range(players):
                attribution, centres = attributions[row, margin, player], slices.centres[margin, player]
                for i in range(count):
                    distances[i] += (attribution - centres[i]) * (attribution - centres[i])
            for i in range(count):
                noise[i] += steepness[row, slices.band[i], margin] * distances[i]
        whole = 0.0
        for i in range(count):
            whole += np.sqrt(noise[i]) * (slices.bounds[i + 1] - slices.bounds[i])
            totals[row, i + 1] = whole
        for i in range(1, count + 1):
            even = slices.bounds[i] / size
            by_noise = totals[row, i] / whole if 0 < whole < np.inf else even
            totals[row, i] = by_noise + EVEN_SHARE * (even - by_noise)
    return totals


@kernel
def pick(slices: Slices, chances: np.ndarray, keys: np.ndarray, first_block: int, blocks: int, strata: int) -> Picks:
    """Pick the background rows for `blocks` blocks of a round, from `first_block` on.

    The round has `strata` pairs of draws. Lanes that are left over after the last stratum repeat that stratum.
    """
    shape = len(keys), blocks, LANES
    picks = Picks(np.empty(shape, np.int32), np.empty(shape, np.int32), np.empty(shape, np.float32))
    for row in range(len(keys)):
        totals, first = chances[row], 0
        for block, pair in np.ndindex(blocks, PAIRS):
            stratum = min((first_block + block) * PAIRS + pair, strata - 1)
            first = _slice_at(totals, stratum / strata, first)
            low = _stratum_start(totals, stratum, strata, first)
            width = _stratum_start(totals, stratum + 1, strata, first) - low
            for lane in (pair, pair + PAIRS):
                point = low + width * uniform(keys[row], 2 * stratum + lane // PAIRS)
                picked = _slice_at(totals, point, first)
                chance, size = totals[picked + 1] - totals[picked], slices.bounds[picked + 1] - slices.bounds[picked]
                within = min(int((point - totals[picked]) / chance * size), size - 1)
                picks.rows[row, block, lane] = slices.ranked[slices.bounds[picked] + within]
                picks.bands[row, block, lane] = slices.band[picked]
                picks.weights[row, block, lane] = strata * width * size / (len(slices.ranked) * chance)
    return picks


@inlined
def _stratum_start(totals: np.ndarray, stratum: int, strata: int, earlier: int) -> float:
    """Return the cumulative chance at which a stratum begins, searching on from the slice `earlier`.

    The start moves to the edge of a slice if one is near, so that few slices lie in two strata.
    """
    even = stratum / strata
    slice_index = _slice_at(totals, even, earlier)
    below, above = totals[slice_index], totals[slice_index + 1]
    nearest = below if even - below < above - even else above
    return nearest if abs(nearest - even) * strata < 0.5 else even


@inlined
def _slice_at(totals: np.ndarray, point: float, slice_index: int) -> int:
    """Return the slice that holds this point, searching on from the slice `slice_index`."""
    while slice_index < len(totals) - 2 and totals[slice_index + 1] <= point:
        slice_index += 1
    return slice_index
