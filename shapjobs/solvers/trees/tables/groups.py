"""Cuts each tree into groups, which are the subtrees that are cheapest to explain as a whole.

A group's leaves share one table, indexed by a bit for each player on the path above the group and a
bit for each distinct test inside it. A leaf whose whole table would cost more than it saves gets a sparse one, or
is left as a box.
The choice depends on the model and the background's size alone, so no batch can change a row's result.
"""

from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.solvers.trees.entries import LANES, MAX_BITS

# In place of a number of tables: a leaf solved as a box, a leaf with a sparse table, and a split with no table.
BOX, SPARSE, APART = 0, -1, -2

# Costs in CPU cycles for each explained row, fitted to benchmarks/trees.py.
LOOKUP, SPARSE_LOOKUP = 4.0, 8.0
ENTRY = 1 / 2000  # for each entry of a table, since a larger table falls out of the faster caches
BUILD = 1 / 20_000  # a step of building a table, spread over the rows of a modest job
DEEP_BUILD = 4 * BUILD  # in a forest of mostly deep leaves, whose tables are many and would save little


class Nodes(NamedTuple):
    """Holds what the kernels need of a forest."""

    end: np.ndarray
    parent: np.ndarray
    test: np.ndarray  # -1 at a leaf
    player: np.ndarray  # the player that the node's test reads
    share: np.ndarray
    value: np.ndarray
    output: np.ndarray
    players: int
    pairs: bool  # whether attributions go to pairs of players


class Groups(NamedTuple):
    root: np.ndarray  # each group's top node
    bits: np.ndarray  # the number of bits in its index
    tables: np.ndarray  # the number of tables that its attributions are spread over; or BOX, or SPARSE


@inner
def cells_among(nodes: Nodes, players: int) -> int:
    """Return how many attributions this number of players gets for one output."""
    return players * (players - 1) // 2 if nodes.pairs else players


def find_groups(nodes: Nodes, background_rows: int) -> Groups:
    """Cut the trees into their cheapest groups. `background_rows` is 0 for the path_dependent fill."""
    for build in (BUILD, DEEP_BUILD):
        bits, tables, _ = _cheapest_cuts(nodes, background_rows, build)
        root = _topmost(nodes.end, tables)
        root = root[bits[root] > 0]  # a single leaf has no attribution to give, nor has a single player any pairs
        root = root[(nodes.test[root] >= 0) | nodes.value[root].any(axis=1)]  # nor has a leaf that is worth 0
        if 2 * (tables[root] == SPARSE).sum() <= len(root):
            break
    return Groups(root, bits[root], tables[root])


def cycles_per_row(nodes: Nodes, background_rows: int) -> float:
    """Estimate the CPU cycles that the forest's exact attributions take for one row."""
    return float(_cheapest_cuts(nodes, background_rows, BUILD)[2][nodes.parent < 0].sum())


def _cheapest_cuts(nodes: Nodes, background_rows: int, build: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each node, the bits, tables and cost of the cheapest way to explain its subtree.

    `tables` is APART where its two sides are cheaper as separate groups.
    """
    count = len(nodes.end)
    bits = np.zeros(count, np.int32)
    tables = np.full(count, APART, np.int32)
    cost = np.zeros(count)
    seen = np.full(nodes.players, -1), np.full(nodes.test.max() + 1, -1)
    _cut_bottom_up(nodes, background_rows, build, bits, tables, cost, np.zeros(count), *seen)
    return bits, tables, cost


@kernel
def _cut_bottom_up(
    nodes: Nodes,
    background_rows: int,
    build: float,
    bits: np.ndarray,
    tables: np.ndarray,
    cost: np.ndarray,
    solving: np.ndarray,
    player_seen: np.ndarray,
    test_seen: np.ndarray,
) -> None:
    """Fill in `bits`, `tables` and `cost`, from the leaves up.

    A leaf starts as a box or a sparse table, and a split as its two sides apart. Either becomes a whole table if that
    is cheaper. `solving` counts the steps that solve the subtree's leaves while such a table is built.
    """
    width = nodes.value.shape[1]
    for node in range(len(bits) - 1, -1, -1):
        above = _players_above(nodes, node, player_seen)
        tests, new_players = _tests_below(nodes, node, player_seen, test_seen)
        bits[node] = above + tests
        if nodes.test[node] < 0:
            nonzero_outputs = 0
            for output in range(width):
                if nodes.value[node, output] != 0:
                    nonzero_outputs += 1
            cost[node] = _box_cost(above, nonzero_outputs, background_rows) if nonzero_outputs else 0.0
            tables[node] = BOX
            if nodes.pairs:
                cost[node] *= above
            if (
                above <= MAX_BITS
                and not nodes.pairs
                and nonzero_outputs * _sparse_cost(above, background_rows) < cost[node]
            ):
                cost[node] = nonzero_outputs * _sparse_cost(above, background_rows)
                tables[node] = SPARSE
            solving[node] = 2.0 ** min(above, 60) * above * cells_among(nodes, above)
        else:
            right = nodes.end[node + 1]
            cost[node] = cost[node + 1] + cost[right]
            solving[node] = solving[node + 1] + solving[right]
        if cells_among(nodes, above + new_players) == 0 and bits[node] <= MAX_BITS:
            cost[node] = 0
            tables[node] = 0
            bits[node] = 0
        elif bits[node] <= MAX_BITS:
            entries = 2.0 ** bits[node]
            leaves = (nodes.end[node] - node + 1) // 2
            attributions = cells_among(nodes, above + new_players) * width
            table_count = -(-attributions // LANES)
            building = solving[node] + 2 * leaves * entries * attributions
            table_cost = table_count * (LOOKUP + ENTRY * entries) + build * building
            if table_cost < cost[node]:
                cost[node] = table_cost
                tables[node] = table_count


@inner
def _box_cost(players: int, width: int, background_rows: int) -> float:
    spreading = 4 + 0.5 * players * (1 + width)
    if background_rows == 0:
        return spreading + 0.15 * players * players
    return spreading + min(background_rows, 2.0 ** min(players, 60)) * (0.2 + 0.05 * players)


@inner
def _sparse_cost(players: int, background_rows: int) -> float:
    entry_cost = 15 + 0.6 * min(background_rows, 1.8**players)
    return SPARSE_LOOKUP + min(1.8**players / 10_000, 0.5) * entry_cost


@inner
def _players_above(nodes: Nodes, node: int, seen: np.ndarray) -> int:
    """Count the distinct players on the path above a node, and mark each by setting `seen[player]` to the node."""
    count = 0
    ancestor = nodes.parent[node]
    while ancestor >= 0:
        if seen[nodes.player[ancestor]] != node:
            count += 1
        seen[nodes.player[ancestor]] = node
        ancestor = nodes.parent[ancestor]
    return count


@inner
def _tests_below(nodes: Nodes, node: int, player_seen: np.ndarray, test_seen: np.ndarray) -> tuple[int, int]:
    """Count a subtree's distinct tests, and their players that `_players_above` has not just marked.

    The count stops once the tests are too many for a table.
    """
    tests = players = 0
    for below in range(node, nodes.end[node]):
        if nodes.test[below] >= 0 and test_seen[nodes.test[below]] != node:
            tests += 1
            if player_seen[nodes.player[below]] != node:
                players += 1
            test_seen[nodes.test[below]] = player_seen[nodes.player[below]] = node
            if tests > MAX_BITS:
                break
    return tests, players


@kernel
def _topmost(end: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """Return the groups' roots, which are the highest nodes that are not APART."""
    roots = np.empty(len(end), np.int64)
    count = 0
    node = 0
    while node < len(end):
        if tables[node] == APART:
            node += 1
        else:
            roots[count] = node
            count = count + 1
            node = end[node]
    return roots[:count]
