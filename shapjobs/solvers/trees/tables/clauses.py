"""Spells out the bits of each group as conditions on the outcomes of tests."""

from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.trees.outcomes import Tests, tests_at
from shapjobs.solvers.trees.tables.groups import Groups, Nodes


class Clauses(NamedTuple):
    """Lists the groups' clauses. A clause is one bit of a group's index, set for a row that meets all its conditions.

    A group's first clauses are the path above it, one for each player. Each of the others says that
    one of the group's own tests goes right.
    """

    first: np.ndarray  # (groups + 1,) spans of clauses
    player: np.ndarray
    share: np.ndarray  # for a clause of the path, the share of the training cover that meets it
    inner_test: np.ndarray  # the test's number in the forest; -1 on the path
    turn: np.ndarray  # 2 * the clause's lowest node, plus 1 for going left there. Equal turns mean equal path clauses
    start: np.ndarray  # (clauses + 1,) spans of conditions
    test: np.ndarray  # for each condition, its line in the outcomes
    flip: np.ndarray  # all ones where the condition is to go left


def build_clauses(forest: Forest, nodes: Nodes, groups: Groups) -> tuple[Clauses, Tests]:
    """Return the groups' clauses, and the distinct tests that their conditions need."""
    first = np.concatenate([[0], np.cumsum(groups.bits, dtype=np.int64)])
    player = np.empty(first[-1], np.int32)
    share = np.ones(first[-1])
    inner_test = np.full(first[-1], -1, np.int32)
    clause, node, left = _list_conditions(nodes, groups.root, first, player, share, inner_test).T
    order = np.argsort(clause, kind="stable")
    start = np.searchsorted(clause[order], np.arange(first[-1] + 1))
    _, example, test = np.unique(nodes.test[node[order]], return_index=True, return_inverse=True)
    turn = (2 * node + left)[order[start[:-1]]].astype(np.uint32)
    flip = (-left[order]).astype(np.uint64)
    clauses = Clauses(first, player, share, inner_test, turn, start, test.astype(np.int32), flip)
    return clauses, tests_at(forest, node[order][example])


@kernel
def _list_conditions(
    nodes: Nodes,
    roots: np.ndarray,
    first: np.ndarray,
    player: np.ndarray,
    share: np.ndarray,
    inner_test: np.ndarray,
) -> np.ndarray:
    """Fill in each clause, and list the conditions as rows of (clause, node, 1 if to the left)."""
    most = 0
    for group in range(len(roots)):
        most += first[group + 1] - first[group]
        node = roots[group]
        while node >= 0:
            most = most + 1
            node = nodes.parent[node]
    conditions = np.empty((most, 3), np.int64)
    count = 0
    for group in range(len(roots)):
        used = first[group]
        child = roots[group]
        while nodes.parent[child] >= 0:
            node = nodes.parent[child]
            clause = find(player, first[group], used, nodes.player[node])
            player[clause] = nodes.player[node]
            used = max(used, clause + 1)
            share[clause] *= nodes.share[child]
            conditions[count, 0], conditions[count, 1], conditions[count, 2] = clause, node, child == node + 1
            count = count + 1
            child = node
        for node in range(roots[group], nodes.end[roots[group]]):
            if nodes.test[node] >= 0 and find(inner_test, first[group], used, nodes.test[node]) == used:
                player[used] = nodes.player[node]
                inner_test[used] = nodes.test[node]
                conditions[count, 0], conditions[count, 1], conditions[count, 2] = used, node, 0
                count = count + 1
                used = used + 1
    return conditions[:count]


@inner
def find(items: np.ndarray, start: int, stop: int, wanted: int) -> int:
    """Return the first index of `wanted` in `items[start:stop]`, counted from the start of `items`, or else `stop`."""
    for position in range(start, stop):
        if items[position] == wanted:
            return position
    return stop


@inner
def evaluate(clauses: Clauses, group: int, outcomes: np.ndarray, word: int, words: int, met: np.ndarray) -> int:
    """Set `met[bit, :words]` to the rows, from `word` on, that meet each clause, and return the number of bits."""
    first = clauses.first[group]
    bits = clauses.first[group + 1] - first
    for bit in range(bits):
        evaluate_clause(clauses, first + bit, outcomes, word, words, met, bit)
    return bits


@inner
def evaluate_clause(
    clauses: Clauses, clause: int, outcomes: np.ndarray, word: int, words: int, met: np.ndarray, line: int
) -> None:
    """Set `met[line, :words]` to the rows, from `word` on, that meet all the conditions of one clause."""
    for i in range(words):
        met[line, i] = ~np.uint64(0)
    for condition in range(clauses.start[clause], clauses.start[clause + 1]):
        test = clauses.test[condition]
        flip = clauses.flip[condition]
        for i in range(words):
            met[line, i] &= outcomes[test, np.uint64(word + i)] ^ flip
