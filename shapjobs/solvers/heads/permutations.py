"""Permutations that lead from a background row to the explained row, one player at a time.

A draw is a background row and an order. At each of its cuts, from 0 to the number of players, it has two coalitions:
the players before the cut, and those after it. These make the order's permutation and that of its reverse.
Arrays of permutations have the shape (margins or outputs, rows, 2, draws, cuts).
"""

import numpy as np

from shapjobs.common.jit import fused, kernel
from shapjobs.games.rng import random_bits
from shapjobs.solvers.heads.explained import Corrections, SlopeControls
from shapjobs.solvers.trees.simd import read, write

_FRACTION = np.uint64(2**48 - 1)
_BITS = np.uint64(48)
_SPENT = 2**24  # once the picks made from one random fraction have this many outcomes, the next takes a new one


@kernel
def random_orders(keys: np.ndarray, first: int, draws: int, players: int) -> np.ndarray:
    """(rows, draws, players), for the draws numbered from `first` on."""
    orders = np.empty((len(keys), draws, players), np.int16)
    at = 0
    for row in range(len(keys)):
        for draw in range(draws):
            key = random_bits(keys[row], first + draw)
            fraction = np.uint64(0)
            outcomes = _SPENT
            for player in range(players):
                outcomes *= player + 1
                if outcomes >= _SPENT:
                    fraction = random_bits(key, player)
                    outcomes = player + 1
                fraction = (fraction & _FRACTION) * np.uint64(player + 1)
                place = at + np.int64(fraction >> _BITS)
                write(orders, at + player, read(orders, place))
                write(orders, place, np.int16(player))
            at += players
    return orders


@kernel
def stratified_picks(keys: np.ndarray, first: int, draw_pairs: int, strata: int, ranked: np.ndarray) -> np.ndarray:
    """(rows, draws): two picks from each of some of the equal slices of the ranked background rows."""
    picks = np.empty((len(keys), 2 * draw_pairs), np.int64)
    size = len(ranked)
    for row in range(len(keys)):
        for draw in range(2 * draw_pairs):
            within = np.int64(
                (random_bits(~keys[row], 2 * first + draw) >> np.uint64(32)) * np.uint64(size) >> np.uint64(32)
            )
            picks[row, draw] = ranked[((first + draw // 2) * size + within) // strata]
    return picks


@kernel
def additive_permutations(
    starts: np.ndarray, shifts: np.ndarray, own: np.ndarray, other: np.ndarray, picks: np.ndarray, orders: np.ndarray
) -> np.ndarray:
    """The margins if each player added its amount in `own` less that in the background row's `other`.

    `starts` are the background's margins. `own` and `other` are (rows, margins, players), with the sum last.
    """
    (rows, draws, players) = orders.shape
    margins = starts.shape[1]
    permutations = np.empty((margins, rows, 2, draws, players + 1), np.float32)
    half = draws * (players + 1)
    width = players + 1
    for margin in range(margins):
        for row in range(rows):
            mine = (row * margins + margin) * width
            for draw in range(draws):
                pick = picks[row, draw]
                order = (row * draws + draw) * players
                theirs = (pick * margins + margin) * width
                at = (margin * rows + row) * 2 * half + draw * width
                before = starts[pick, margin] + shifts[row]
                after = before + (read(own, mine + players) - read(other, theirs + players))
                for cut in range(players):
                    write(permutations, at + cut, before)
                    write(permutations, at + half + cut, after)
                    player = read(orders, order + cut)
                    step = read(own, mine + player) - read(other, theirs + player)
                    before = before + step
                    after = after - step
                write(permutations, at + players, before)
                write(permutations, at + half + players, after)
    return permutations


@fused
def gains(scores: np.ndarray, permutations: np.ndarray, slopes: np.ndarray, output: int) -> np.ndarray:
    """(rows, draws × cuts): what one output has before each cut less after it, beyond its slopes' part in that.

    `scores` is that output along the permutations, whose draws and cuts are one axis here.
    """
    found = np.empty((len(scores), scores.shape[2]), np.float32)
    for row in range(len(found)):
        gain = found[row]
        before = scores[row, 0]
        after = scores[row, 1]
        for i in range(len(gain)):
            gain[i] = before[i] - after[i]
        for margin in range(len(permutations)):
            slope = slopes[row, output, margin]
            before = permutations[margin, row, 0]
            after = permutations[margin, row, 1]
            for i in range(len(gain) if slope else 0):
                gain[i] -= slope * (before[i] - after[i])
    return found


@fused
def add_attributions(
    gains: np.ndarray,
    orders: np.ndarray,
    picks: np.ndarray,
    rows: Corrections,
    slope_controls: SlopeControls,
    output: int,
    sums: np.ndarray,
) -> None:
    """Tally the draws, in pairs. `sums` is (rows, outputs, 3, players): a Tally's total, squares and fourths.

    A player gets half its step in the gains, less its slope control. What their sum then lacks is shared out.
    """
    _, draws, players = orders.shape
    attributions = np.empty((draws, players + 1), np.float32)
    lacks = np.empty(draws)
    for row in range(len(orders)):
        for draw in range(draws):
            at = (row * draws + draw) * (players + 1)
            order = (row * draws + draw) * players
            for cut in range(players):
                step = read(gains, at + cut + 1) - read(gains, at + cut)
                write(attributions, draw * (players + 1) + read(orders, order + cut), np.float32(0.5) * step)
            attributions[draw, players] = np.float32(0.5) * (read(gains, at + players) - read(gains, at))
        if rows.slope_controls[row, output]:
            _subtract_slope_controls(
                attributions,
                picks[row],
                rows.attributions[row],
                rows.slope_controls[row, output],
                slope_controls,
                output,
            )
        for draw in range(draws):
            lacks[draw] = rows.rest[row, output] - attributions[draw, players]
        total = sums[row, output, 0]
        squares = sums[row, output, 1]
        fourths = sums[row, output, 2]
        shares = rows.shares[row, output]
        for draw in range(0, draws, 2):
            first = attributions[draw]
            second = attributions[draw + 1]
            for player in range(players):
                one = first[player] + lacks[draw] * shares[player]
                two = second[player] + lacks[draw + 1] * shares[player]
                square = 0.25 * (one - two) ** 2
                total[player] += 0.5 * (one + two)
                squares[player] += square
                fourths[player] += square * square


@fused
def _subtract_slope_controls(
    attributions: np.ndarray,
    picks: np.ndarray,
    own: np.ndarray,
    weight: float,
    slope_controls: SlopeControls,
    output: int,
) -> None:
    for draw in range(len(picks)):
        attribution = attributions[draw]
        theirs = slope_controls.attributions[picks[draw], output]
        for player in range(len(attribution)):
            attribution[player] += weight * theirs[player]
        for margin in range(len(own)):
            slope = weight * slope_controls.slopes[picks[draw], output, margin]
            mine = own[margin]
            for player in range(len(attribution)):
                attribution[player] -= slope * mine[player]
