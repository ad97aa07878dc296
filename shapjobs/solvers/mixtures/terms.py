"""Scores the terms of a margin on mixtures. A term reads one player."""

from typing import Any

import numpy as np

from shapjobs.common.jit import inlined, inner, kernel
from shapjobs.solvers.mixtures.blocks import (
    LANES,
    OCTET,
    SCORED,
    Mixtures,
    Paths,
    load_lanes,
    nonzero,
    splat_lanes,
    where_bit,
)
from shapjobs.solvers.trees.simd import ZERO, read, store, write


@kernel
def add_terms(terms: np.ndarray, background: np.ndarray, players: np.ndarray, mixtures: Mixtures) -> None:
    """Add to each mixture's margins its terms, less the background row's.

    `terms` and `background` are both (rows, margins, players).
    """
    rows, blocks, octets, margins = mixtures.margins.shape[:4]
    gaps = np.empty((margins, len(players), LANES), np.float32)
    for row in range(rows):
        for block in range(blocks):
            find_gaps(terms[row], background, mixtures.picks[row, block], gaps)
            for margin in range(margins):
                whole = _mark_live(gaps[margin], players, mixtures.live[row, block])
                for octet in range(octets):
                    inside, scored = mixtures.inside[row, block, octet], mixtures.margins[row, block, octet]
                    for coalition in range(OCTET):
                        moved = sum_over_members(gaps[margin], players, inside, coalition)
                        at = margin * SCORED + coalition * 2 * LANES
                        store(scored, at, load_lanes(scored, at) + moved)
                        store(scored, at + LANES, load_lanes(scored, at + LANES) + (whole - moved))


@kernel
def add_term_steps(terms: np.ndarray, background: np.ndarray, players: np.ndarray, paths: Paths) -> None:
    """Add each term's step along the permutations. Both arrays of terms are (rows, margins, players)."""
    rows, blocks, margins, time_count = paths.steps.shape[:4]
    for row, block, margin in np.ndindex(rows, blocks, margins):
        times, steps, row_terms = paths.times[row, block], paths.steps[row, block, margin], terms[row, margin]
        for lane in range(LANES):
            picked_terms = background[paths.picks[row, block, lane], margin]
            for i in range(len(players)):
                gap, time = (
                    read(row_terms, i) - read(picked_terms, i),
                    read(times, read(players, i) * LANES + lane),
                )
                forwards, backwards = 2 * time * LANES + lane, (2 * (time_count - 1 - time) + 1) * LANES + lane
                write(steps, forwards, read(steps, forwards) + gap)
                write(steps, backwards, read(steps, backwards) + gap)


@inner
def find_gaps(amounts: np.ndarray, background: np.ndarray, picks: np.ndarray, gaps: np.ndarray) -> None:
    """Fill `gaps`, (margins, players, lanes), with one row's amounts less those of each draw's background row."""
    for lane in range(LANES):
        first = read(picks, lane) * amounts.size
        for cell in range(amounts.size):
            write(gaps, cell * LANES + lane, read(amounts, cell) - read(background, first + cell))


@inlined
def sum_over_members(amounts: np.ndarray, players: np.ndarray, inside: np.ndarray, coalition: int) -> Any:
    """In each lane, add up the amounts of the players that are in this coalition of an octet."""
    total, bit = splat_lanes(ZERO), np.uint8(1 << coalition)
    for i in range(len(players)):
        total = total + where_bit(inside, read(players, i) * LANES, bit, load_lanes(amounts, i * LANES))
    return total


@inlined
def _mark_live(gaps: np.ndarray, players: np.ndarray, live: np.ndarray) -> Any:
    """Mark the players whose terms differ between the two rows, and return the sum of all the gaps."""
    whole = splat_lanes(ZERO)
    for i in range(len(players)):
        gap, line = load_lanes(gaps, i * LANES), read(players, i) * LANES
        store(live, line, load_lanes(live, line) | nonzero(gap))
        whole = whole + gap
    return whole
