"""Estimates each player's value from the scores of a draw's coalitions.

The game here is the head less its slopes' part. Let g be the game's value for a coalition less its value for the
complement. With n players and coalitions of s, a player's value is n(n − 1) / 2s(n − s) times the mean of g over the
draw's coalitions, counting as 0 those that lack the player, plus a constant that makes the values add up.
"""

from typing import Any, NamedTuple

import numpy as np

from shapjobs.common.jit import fused, inlined, inner
from shapjobs.solvers.mixtures.blocks import LANES, OCTET, SCORED, Mixtures, load_lanes, splat_lanes, where_bit
from shapjobs.solvers.mixtures.terms import sum_over_members
from shapjobs.solvers.trees.simd import ONE, ZERO, read, store, write

GUESSED_SHARE = np.float32(0.75)  # the guess is this share of the control variate, which fits one row pair only partly
_ANY_BIT = np.uint8(255)


class HeadScores(NamedTuple):
    """Holds the head's outputs on the mixtures of some rows' draws."""

    mixtures: np.ndarray  # (rows, blocks, octets, outputs, 8, 2, lanes)
    wholes: np.ndarray  # (rows, blocks, outputs, lanes): what each draw's values must add up to
    sizes: np.ndarray  # (rows, blocks, lanes): the number of players in each of the draw's coalitions


class _Scratch(NamedTuple):
    """Holds the working arrays of `estimate_values`. Each has a last axis of lanes."""

    guesses: np.ndarray  # (players,)
    sums: np.ndarray  # (players,): the sum of g over the coalitions that hold the player
    amounts: np.ndarray  # (8,): g for one octet
    factors: np.ndarray  # (2,): see `_find_factors`


@fused
def estimate_values(
    slopes: np.ndarray, controls: np.ndarray, players: np.ndarray, mixtures: Mixtures, scores: HeadScores
) -> np.ndarray:
    """Return each draw's estimates, laid out as its `controls` are: (rows, blocks, outputs, players, lanes)."""
    rows, blocks, outputs, count, _ = controls.shape
    values = np.empty_like(controls)
    lines = np.empty((2 * count + OCTET + 2, LANES), np.float32)
    scratch = _Scratch(lines[:count], lines[count : 2 * count], lines[2 * count : -2], lines[-2:])
    for row, block, output in np.ndindex(rows, blocks, outputs):
        live, inside = mixtures.live[row, block], mixtures.inside[row, block]
        whole = load_lanes(scores.wholes[row, block], output * LANES)
        guessed = _guess(players, live, controls[row, block, output], scratch.guesses)
        _find_factors(scores.sizes[row, block], count, min(OCTET * len(inside), count), scratch.factors)
        offset = guessed - (whole - guessed) * load_lanes(scratch.factors, 0)
        scratch.sums.fill(0)
        for octet in range(len(inside)):
            scored, margins = scores.mixtures[row, block, octet, output], mixtures.margins[row, block, octet]
            _find_differences(scored, slopes[row, output], margins, offset, scratch.amounts)
            _add_differences(players, inside[octet], scratch)
        _write_values(players, live, whole, scratch, values[row, block, output])
    return values


@inlined
def _guess(players: np.ndarray, live: np.ndarray, controls: np.ndarray, guesses: np.ndarray) -> Any:
    """Write a guess at each player's value, so that only the guess's error is sampled. Return the guesses' sum."""
    guessed = splat_lanes(ZERO)
    for i in range(len(players)):
        guess = splat_lanes(GUESSED_SHARE) * load_lanes(controls, i * LANES)
        guess = where_bit(live, read(players, i) * LANES, _ANY_BIT, guess)
        store(guesses, i * LANES, guess)
        guessed = guessed + guess
    return guessed


@inner
def _find_factors(sizes: np.ndarray, players: int, coalitions: int, factors: np.ndarray) -> None:
    """Write two lines of factors, which depend on the size of each draw's coalitions.

    The first is the mean of g as a share of the draw's total. The second turns a player's sum of g into its value.
    """
    count = np.float32(players)
    for lane in range(LANES):
        size = np.float32(read(sizes, lane))
        write(factors, lane, (size + size) / count - ONE)
        cases = max(np.float32(2 * coalitions) * size * (count - size), ONE)  # a lone player has no coalition
        write(factors, LANES + lane, count * (count - ONE) / cases)


@inlined
def _find_differences(
    scored: np.ndarray, slopes: np.ndarray, margins: np.ndarray, offset: Any, amounts: np.ndarray
) -> None:
    """Write g plus `offset` into `amounts`, for each coalition of one octet."""
    for coalition in range(OCTET):
        at = coalition * 2 * LANES
        amount = load_lanes(scored, at) - load_lanes(scored, at + LANES)
        for margin in range(len(slopes)):
            moved = load_lanes(margins, margin * SCORED + at) - load_lanes(margins, margin * SCORED + at + LANES)
            amount = amount - splat_lanes(read(slopes, margin)) * moved
        store(amounts, coalition * LANES, amount + offset)


@inner
def _add_differences(players: np.ndarray, inside: np.ndarray, scratch: _Scratch) -> None:
    """Take the guess out of each g, and add the rest to the sums of the coalition's members."""
    amounts, sums = scratch.amounts, scratch.sums
    coalitions = min(OCTET, len(players))  # more would go around the circle again, and upset its balance
    for coalition in range(coalitions):
        guessed = sum_over_members(scratch.guesses, players, inside, coalition)
        store(amounts, coalition * LANES, load_lanes(amounts, coalition * LANES) - (guessed + guessed))
    for i in range(len(players)):
        total, line = load_lanes(sums, i * LANES), read(players, i) * LANES
        for coalition in range(coalitions):
            total = total + where_bit(inside, line, np.uint8(1 << coalition), load_lanes(amounts, coalition * LANES))
        store(sums, i * LANES, total)


@inlined
def _write_values(players: np.ndarray, live: np.ndarray, whole: Any, scratch: _Scratch, values: np.ndarray) -> None:
    """Write the values. A player that changes no mixture gets 0, and the others share what the sum lacks."""
    factor = load_lanes(scratch.factors, LANES)
    shortfall, live_players = whole, splat_lanes(ZERO)
    for i in range(len(players)):
        at, line = i * LANES, read(players, i) * LANES
        value = where_bit(live, line, _ANY_BIT, load_lanes(scratch.guesses, at) + factor * load_lanes(scratch.sums, at))
        store(values, at, value)
        shortfall, live_players = shortfall - value, live_players + where_bit(live, line, _ANY_BIT, splat_lanes(ONE))
    share = shortfall / live_players
    for i in range(len(players)):
        at = i * LANES
        store(values, at, load_lanes(values, at) + where_bit(live, read(players, i) * LANES, _ANY_BIT, share))
