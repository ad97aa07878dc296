"""Implements the box strategy, which solves each leaf that is too deep for a table, for 64 rows at a time.

In the kernels, `size` is the number of a box's players, and `met[i]` has a bit for each row that meets player i's
condition. `attributions` is flat (players, words, 64 rows), for a leaf whose value is 1.
"""

from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.trees.deep_leaves.patterns import Patterns, find_patterns
from shapjobs.solvers.trees.outcomes import decide
from shapjobs.solvers.trees.quadrature import rules
from shapjobs.solvers.trees.simd import ONE, WORD, ZERO, load, splat, store, where
from shapjobs.solvers.trees.tables.clauses import Clauses, build_clauses, evaluate
from shapjobs.solvers.trees.tables.groups import Groups, Nodes, cells_among

TILE_WORDS = 32  # the attributions of this many words of rows stay in the core's own cache while all boxes are added


class Leaves(NamedTuple):
    value: np.ndarray  # (boxes, width)
    slot: np.ndarray  # where the box's first output starts in a row's result
    players: int
    most: int  # players in the largest box


class Boxes:
    """Holds some deep leaves and, for each leaf, the distinct sets of its players that background rows miss."""

    entry_bytes = 0

    def __init__(self, forest: Forest, nodes: Nodes, groups: Groups, background: np.ndarray | None, size: int) -> None:
        self._clauses, self._tests = build_clauses(forest, nodes, groups)
        slot = nodes.output[groups.root].astype(np.int64) * cells_among(nodes, nodes.players)
        self._leaves = Leaves(nodes.value[groups.root].astype(np.float32), slot, nodes.players, int(groups.bits.max()))
        self._patterns = None
        if background is not None:
            outcomes = self.decide(background, 0, background.shape[1])
            self._patterns = find_patterns(self._clauses, outcomes, size)
        arrays = (*self._clauses, *self._tests, *self._leaves[:2], *(self._patterns or ()))
        self.bytes = sum(array.nbytes for array in arrays)

    def decide(self, columns: np.ndarray, start: int, stop: int) -> np.ndarray:
        return decide(self._tests, columns, start, stop)

    def build(self) -> np.ndarray:
        return np.zeros(0, np.float32)

    def add(self, entries: np.ndarray, outcomes: np.ndarray, out: np.ndarray, start: int, wanted: int) -> None:
        if self._patterns is None:
            _add_by_cover(self._clauses, self._leaves, rules(self._leaves.most), outcomes, out, start)
        else:
            _add_by_background(self._clauses, self._leaves, self._patterns, outcomes, out, start)


@kernel
def _add_by_cover(
    clauses: Clauses, leaves: Leaves, rules: np.ndarray, outcomes: np.ndarray, out: np.ndarray, start: int
) -> None:
    met = np.empty((leaves.most, TILE_WORDS), np.uint64)
    attributions = np.empty(leaves.most * TILE_WORDS * WORD, np.float32)
    factors = np.empty((rules.shape[2], leaves.most + 1, 3), np.float32)
    flags = np.empty(leaves.most * WORD, np.float32)
    products = np.empty(rules.shape[2] * WORD, np.float32)
    for first in range(0, outcomes.shape[1], TILE_WORDS):
        words = min(TILE_WORDS, outcomes.shape[1] - first)
        for box in range(len(leaves.slot)):
            size = evaluate(clauses, box, outcomes, first, words, met)
            _cover_factors(clauses.share[clauses.first[box] :], size, rules[(size + 1) // 2], factors)
            _cover_attributions(met, size, words, factors, flags, products, attributions)
            _add_to_result(clauses, leaves, box, attributions, words, out, start + first * WORD)


@inner
def _cover_factors(share: np.ndarray, size: int, rule: np.ndarray, factors: np.ndarray) -> None:
    """Write `factors[q, i]` for each quadrature point q and player i.

    Its three numbers are what meeting the condition adds to the player's factor, the factor if the condition is missed,
    and the weight of the player's gain. `share` is the share of the training cover that meets each condition.
    """
    for q in range((size + 1) // 2):
        t = rule[0, q]
        weight = rule[1, q]
        for i in range(size):
            factors[q, i, 0], factors[q, i, 1] = t, (1 - t) * share[i]
            factors[q, i, 2] = weight * (1 - share[i]) / (t + (1 - t) * share[i])
        factors[q, size, 2] = -weight / (1 - t)  # the weight of any player that is missed


@inner
def _cover_attributions(
    met: np.ndarray,
    size: int,
    words: int,
    factors: np.ndarray,
    flags: np.ndarray,
    products: np.ndarray,
    attributions: np.ndarray,
) -> None:
    """Write one box's attributions by training cover.

    Each is a weighted sum over the points of the factors' product.
    """
    points = (size + 1) // 2
    for word in range(words):
        for i in range(size):  # multiplying by these is cheaper than choosing by bits
            store(flags, i * WORD, where(met[i, word], splat(ONE), splat(ZERO)))
        loss = splat(ZERO)
        for q in range(points):
            product = splat(ONE)
            for i in range(size):
                product = product * (load(flags, i * WORD) * splat(factors[q, 0, 0]) + splat(factors[q, i, 1]))
            store(products, q * WORD, product)
            loss = loss + product * splat(factors[q, size, 2])
        for i in range(size):
            gain = splat(ZERO)
            for q in range(points):
                gain = gain + load(products, q * WORD) * splat(factors[q, i, 2])
            store(attributions, (i * words + word) * WORD, where(met[i, word], gain, loss))


@kernel
def _add_by_background(
    clauses: Clauses, leaves: Leaves, patterns: Patterns, outcomes: np.ndarray, out: np.ndarray, start: int
) -> None:
    met = np.empty((leaves.most, TILE_WORDS), np.uint64)
    alive = np.empty(TILE_WORDS, np.uint64)
    attributions = np.empty(leaves.most * TILE_WORDS * WORD, np.float32)
    missed = np.empty(TILE_WORDS * WORD, np.float32)
    weight = np.empty(TILE_WORDS * WORD, np.float32)
    for first in range(0, outcomes.shape[1], TILE_WORDS):
        words = min(TILE_WORDS, outcomes.shape[1] - first)
        for box in range(len(leaves.slot)):
            size = evaluate(clauses, box, outcomes, first, words, met)
            attributions[: size * words * WORD].fill(0)
            _count_missed(met, size, words, missed, weight)
            _background_gains(patterns, box, met, words, missed, weight, alive, attributions)
            _background_losses(met, size, words, missed, patterns.inside[box], attributions)
            _add_to_result(clauses, leaves, box, attributions, words, out, start + first * WORD)


@inner
def _count_missed(met: np.ndarray, size: int, words: int, missed: np.ndarray, weight: np.ndarray) -> None:
    """Write the number c of conditions that each row misses, and 1 / (c + 1), the gain from a pattern of one player."""
    for word in range(words):
        count = splat(ZERO)
        for i in range(size):
            count = where(met[i, word], count, count + splat(ONE))
        store(missed, word * WORD, count)
        store(weight, word * WORD, splat(ONE) / (count + splat(ONE)))


@inner
def _background_gains(
    patterns: Patterns,
    box: int,
    met: np.ndarray,
    words: int,
    missed: np.ndarray,
    weight: np.ndarray,
    alive: np.ndarray,
    attributions: np.ndarray,
) -> None:
    """Add what the players gain from each pattern, which is a set of players that some background rows miss.

    If a row meets all `a` players of a pattern and misses `c` others, each of the `a` gains (a-1)! c! / (a+c)! times
    the pattern's share of the background.
    """
    a = 1
    for pattern in range(patterns.first[box], patterns.first[box + 1]):
        start = patterns.start[pattern]
        stop = patterns.start[pattern + 1]
        while a < stop - start:  # patterns come in order of size, so `weight` only ever moves on
            for word in range(words):
                ratio = splat(np.float32(a)) / (load(missed, word * WORD) + splat(np.float32(a + 1)))
                store(weight, word * WORD, load(weight, word * WORD) * ratio)
            a += 1
        alive.fill(~np.uint64(0))
        for member in range(start, stop):
            for word in range(words):
                alive[word] &= met[patterns.members[np.uint64(member)], word]
        for word in range(words):
            if alive[word]:
                gain = where(alive[word], load(weight, word * WORD) * splat(patterns.share[pattern]), splat(ZERO))
                for member in range(start, stop):
                    at = (patterns.members[np.uint64(member)] * words + word) * WORD
                    store(attributions, at, load(attributions, at) + gain)


@inner
def _background_losses(
    met: np.ndarray, size: int, words: int, missed: np.ndarray, inside: np.float32, attributions: np.ndarray
) -> None:
    """Write the losses of the players that a row misses, who share equally.

    Such a row is outside the box, so its attributions must sum to minus `inside`, the background's share in the box.
    """
    for word in range(words):
        total = splat(inside)
        for i in range(size):
            total = total + load(attributions, (i * words + word) * WORD)
        loss = (splat(ZERO) - total) / load(missed, word * WORD)
        for i in range(size):
            at = (i * words + word) * WORD
            store(attributions, at, where(met[i, word], load(attributions, at), loss))


@inner
def _add_to_result(
    clauses: Clauses, leaves: Leaves, box: int, attributions: np.ndarray, words: int, out: np.ndarray, start: int
) -> None:
    """Add a box's attributions, times each of its leaf's values, to their slots in `out`."""
    first = clauses.first[box]
    for output in range(leaves.value.shape[1]):
        if leaves.value[box, output] == 0:  # most classes, in a pure leaf
            continue
        value = splat(leaves.value[box, output])
        for i in range(clauses.first[box + 1] - first):
            at = (leaves.slot[box] + output * leaves.players + clauses.player[first + i]) * out.shape[1] + start
            for word in range(words):
                attribution = value * load(attributions, (i * words + word) * WORD)
                store(out, at + word * WORD, load(out, at + word * WORD) + attribution)
