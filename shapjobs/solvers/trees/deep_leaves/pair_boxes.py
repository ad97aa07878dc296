"""Extends the box strategy to interactions, by solving each pair of a deep leaf's players for 64 rows at a time."""

from typing import Any

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.solvers.pair_numbers import pair_number
from shapjobs.solvers.trees.deep_leaves.boxes import Boxes, Leaves
from shapjobs.solvers.trees.deep_leaves.patterns import Patterns
from shapjobs.solvers.trees.quadrature import rules
from shapjobs.solvers.trees.simd import WORD, ZERO, load, splat, store, where
from shapjobs.solvers.trees.tables.clauses import Clauses, evaluate


class PairBoxes(Boxes):
    def add(self, entries: np.ndarray, outcomes: np.ndarray, out: np.ndarray, start: int, wanted: int) -> None:
        if self._patterns is None:
            _add_by_cover(self._clauses, self._leaves, rules(self._leaves.most), outcomes, out, start)
        else:
            weights = _weights(self._leaves.most)
            _add_by_background(self._clauses, self._leaves, self._patterns, weights, outcomes, out, start)


def _weights(most: int) -> np.ndarray:
    """Return a table whose entry [a + 2, c + 2] is the integral of t^a (1-t)^c, or 0 where a or c is negative."""
    from scipy.special import beta

    counts = np.arange(1, most + 2)
    return np.pad(beta(counts[:, None], counts), (2, 0)).astype(np.float32)


@kernel
def _add_by_cover(
    clauses: Clauses, leaves: Leaves, rules: np.ndarray, outcomes: np.ndarray, out: np.ndarray, start: int
) -> None:
    """Add the interactions by training cover.

    At each point, a pair's effect is the product of all factors times the two players' relative slopes.
    """
    met = np.empty((leaves.most, 1), np.uint64)
    slopes = np.empty(leaves.most * WORD, np.float32)
    effects = np.empty(leaves.most**2 * WORD, np.float32)
    for word in range(outcomes.shape[1]):
        for box in range(len(leaves.slot)):
            size = evaluate(clauses, box, outcomes, word, 1, met)
            effects[: size * size * WORD].fill(0)
            for q in range(size // 2):
                t = rules[size // 2, 0, q]
                product = splat(np.float32(rules[size // 2, 1, q]))
                for i in range(size):
                    share = clauses.share[clauses.first[box] + i]
                    factor = _either(met[i, 0], t + (1 - t) * share, (1 - t) * share)
                    store(slopes, i * WORD, _either(met[i, 0], (1 - share) / (t + (1 - t) * share), -1 / (1 - t)))
                    product = product * factor
                for i in range(size):
                    scaled = product * load(slopes, i * WORD)
                    for j in range(i + 1, size):
                        _increase(effects, (i * size + j) * WORD, scaled * load(slopes, j * WORD))
            _add_to_result(clauses, leaves, box, effects, out, start + word * WORD)


@kernel
def _add_by_background(
    clauses: Clauses,
    leaves: Leaves,
    patterns: Patterns,
    weights: np.ndarray,
    outcomes: np.ndarray,
    out: np.ndarray,
    start: int,
) -> None:
    """Add the interactions against the background. `effects` is flat (players, players, 64 rows), for one box."""
    met = np.empty((leaves.most, 1), np.uint64)
    missed = np.empty(WORD, np.int64)
    effects = np.empty(leaves.most**2 * WORD, np.float32)
    mixed = np.empty((leaves.most + 1) * WORD, np.float32)
    gains = np.empty(3 * WORD, np.float32)
    for word in range(outcomes.shape[1]):
        for box in range(len(leaves.slot)):
            size = evaluate(clauses, box, outcomes, word, 1, met)
            effects[: size * size * WORD].fill(0)
            mixed[: size * WORD].fill(0)
            for row in range(WORD):
                missed[row] = size
                for i in range(size):
                    missed[row] -= np.int64(met[i, 0] >> np.uint64(row) & np.uint64(1))
                mixed[size * WORD + row] = patterns.inside[box] * weights[2, missed[row]]
            _sum_patterns(patterns, box, size, met, missed, weights, gains, effects, mixed)
            for i in range(size):
                for j in range(i + 1, size):
                    i_met = where(met[j, 0], load(effects, (i * size + j) * WORD), load(mixed, i * WORD))
                    i_missed = where(met[j, 0], load(mixed, j * WORD), load(mixed, size * WORD))
                    store(effects, (i * size + j) * WORD, where(met[i, 0], i_met, i_missed))
            _add_to_result(clauses, leaves, box, effects, out, start + word * WORD)


@inner
def _sum_patterns(
    patterns: Patterns,
    box: int,
    size: int,
    met: np.ndarray,
    missed: np.ndarray,
    weights: np.ndarray,
    gains: np.ndarray,
    effects: np.ndarray,
    mixed: np.ndarray,
) -> None:
    """Add up the background's patterns for one box. Each pair of players falls into one of three cases.

    If the pattern has both players, the interaction goes to their entry of `effects`. If the pattern has player i and
    the row misses the other, it goes to entry i of `mixed`, since it is the same for any such other. If the row misses
    both players, it goes to entry `size` of `mixed`.
    """
    a = 0
    for pattern in range(patterns.first[box], patterns.first[box + 1]):
        members = patterns.members[patterns.start[pattern] : patterns.start[pattern + 1]]
        alive = ~np.uint64(0)
        for i in members:
            alive &= met[i, 0]
        if not alive:
            continue
        if a != len(members):  # patterns come in order of size
            a = len(members)
            for row in range(WORD):
                gains[row], gains[WORD + row] = weights[a, missed[row] + 2], -weights[a + 1, missed[row] + 1]
                gains[2 * WORD + row] = weights[a + 2, missed[row]]
        share = where(alive, splat(patterns.share[pattern]), splat(ZERO))
        _increase(mixed, size * WORD, share * load(gains, 2 * WORD))
        for nth in range(a):
            _increase(mixed, members[nth] * WORD, share * load(gains, WORD))
            for j in members[nth + 1 :]:
                _increase(effects, (members[nth] * size + j) * WORD, share * load(gains, 0))


@inner
def _add_to_result(
    clauses: Clauses, leaves: Leaves, box: int, effects: np.ndarray, out: np.ndarray, start: int
) -> None:
    """Add a box's interactions, times each of its leaf's values, to their slots in `out`."""
    players = clauses.player[clauses.first[box] : clauses.first[box + 1]]
    for output in range(leaves.value.shape[1]):
        slot = leaves.slot[box] + output * leaves.players * (leaves.players - 1) // 2
        for i in range(len(players) if leaves.value[box, output] else 0):
            for j in range(i + 1, len(players)):
                at = (slot + pair_number(players[i], players[j], leaves.players)) * out.shape[1] + start
                _increase(out, at, splat(leaves.value[box, output]) * load(effects, (i * len(players) + j) * WORD))


@inner
def _increase(array: np.ndarray, at: int, amounts: Any) -> None:
    store(array, at, load(array, at) + amounts)


@inner
def _either(rows: np.uint64, yes: float, no: float) -> Any:
    return where(rows, splat(np.float32(yes)), splat(np.float32(no)))
