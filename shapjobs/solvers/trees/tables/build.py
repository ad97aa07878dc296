"""Works out a group's attributions for every value of its index.

A set of a leaf's players is a bit mask over their positions in the leaf's box.
"""

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.solvers.pair_numbers import pair_number
from shapjobs.solvers.trees.entries import LANES, MAX_BITS
from shapjobs.solvers.trees.tables.bundles import Bundles, group_players
from shapjobs.solvers.trees.tables.clauses import Clauses, find
from shapjobs.solvers.trees.tables.groups import Groups, Nodes, cells_among


@kernel
def fill_tables(
    nodes: Nodes,
    groups: Groups,
    clauses: Clauses,
    bundles: Bundles,
    census: np.ndarray,
    rules: np.ndarray,
    most_bits: int,
    entries: np.ndarray,
) -> None:
    """Write every group's table into `entries`.

    `census` holds the background's share at each index of each group in turn. It is empty if there is no
    background, and the training cover is used instead.
    """
    most = 1 << most_bits
    players = np.empty(MAX_BITS, np.int32)
    box_players = np.empty(MAX_BITS, np.int32)
    missed_by_bit = np.empty((MAX_BITS, 2), np.int64)
    share = np.empty(MAX_BITS)
    missed = np.empty(most, np.int64)
    weight = np.empty(most)
    cells = np.empty(cells_among(nodes, most_bits), np.int64)
    attributions = np.empty((len(cells), most))
    scratch = np.empty((3, most))
    census_start = 0
    for group in range(len(groups.root)):
        root = groups.root[group]
        bits = groups.bits[group]
        count = group_players(clauses, group, players)
        for leaf in range(root, nodes.end[root]):
            if nodes.test[leaf] >= 0:
                continue
            size = _read_box(nodes, clauses, group, root, leaf, box_players, missed_by_bit, share)
            _missed_by_index(missed_by_bit, bits, missed)
            if len(census):
                _background_weights(census[census_start : census_start + (1 << bits)], missed, size, weight)
            else:
                _cover_weights(share, size, weight)
            for i in range(size):
                box_players[i] = find(players, 0, count, box_players[i])
            _box_attributions(weight, size, rules[(size + 1) // 2], nodes.pairs, attributions, scratch)
            for cell in range(_cells_in_group(nodes.pairs, box_players, size, count, cells)):
                for output in range(nodes.value.shape[1]):
                    offset = bundles.place[
                        bundles.first_place[group] + output * cells_among(nodes, count) + cells[cell]
                    ]
                    value = nodes.value[leaf, output]
                    for index in range(1 << bits if value else 0):
                        entries[np.uint64(offset + index * LANES)] += (
                            value * attributions[cell, np.uint64(missed[index])]
                        )
        census_start += 1 << bits


@inner
def _read_box(
    nodes: Nodes,
    clauses: Clauses,
    group: int,
    root: int,
    leaf: int,
    players: np.ndarray,
    missed_by_bit: np.ndarray,
    share: np.ndarray,
) -> int:
    """List the leaf's players and their shares of the training cover, and return how many players there are.

    `missed_by_bit[bit, v]` becomes the set of players that a row misses if that bit of its index is v.
    """
    first = clauses.first[group]
    stop = clauses.first[group + 1]
    missed_by_bit.fill(0)
    size = 0
    while first + size < stop and clauses.inner_test[first + size] < 0:
        players[size] = clauses.player[first + size]
        share[size] = clauses.share[first + size]
        missed_by_bit[size, 0] = 1 << size
        size += 1
    child = leaf
    while child != root:
        node = nodes.parent[child]
        i = find(players, 0, size, nodes.player[node])
        if i == size:
            players[i] = nodes.player[node]
            share[i] = 1.0
            size = size + 1
        share[i] *= nodes.share[child]
        missed_by_bit[find(clauses.inner_test, first, stop, nodes.test[node]) - first, int(child == node + 1)] |= 1 << i
        child = node
    return size


@inner
def _cells_in_group(pairs: bool, positions: np.ndarray, size: int, count: int, cells: np.ndarray) -> int:
    """Write where each attribution of a box goes among those of its group's `count` players, and return how many."""
    used = 0
    for i in range(size):
        for j in range(i + 1, size if pairs else i + 2):
            cells[used] = pair_number(positions[i], positions[j], count) if pairs else positions[i]
            used = used + 1
    return used


@inner
def _missed_by_index(missed_by_bit: np.ndarray, bits: int, missed: np.ndarray) -> None:
    """Set `missed[index]` to the set of the box's players that a row with this index misses."""
    missed[0] = 0
    for bit in range(bits):
        for index in range(1 << bit):
            missed[index + (1 << bit)] = missed[index] | missed_by_bit[bit, 1]
            missed[index] |= missed_by_bit[bit, 0]


@inner
def _background_weights(census: np.ndarray, missed: np.ndarray, size: int, weight: np.ndarray) -> None:
    """Write the share of the background that misses exactly each set of the box's players."""
    weight[: 1 << size].fill(0)
    for index in range(len(census)):
        weight[missed[index]] += census[index]


@inner
def _cover_weights(share: np.ndarray, size: int, weight: np.ndarray) -> None:
    """Write the share that misses each set by training cover, as if the players missed independently."""
    weight[0] = 1
    for i in range(size):
        for subset in range(1 << i):
            weight[subset + (1 << i)] = weight[subset] * (1 - share[i])
            weight[subset] *= share[i]


@inner
def _box_attributions(
    weight: np.ndarray, size: int, rule: np.ndarray, pairs: bool, attributions: np.ndarray, scratch: np.ndarray
) -> None:
    """Set `attributions[i, X]` to what a leaf of value 1 gives player i, for a row that misses the players X.

    A background row that misses Z counts only if Z and X are disjoint. With f = t^|Z| (1-t)^|X|, each player in Z gains
    ∫ f / t dt, and each player in X loses ∫ f / (1-t) dt. At each quadrature point t, `reach[X]` is a subset sum: that
    of weight[Z] t^|Z| over all such Z. With `pairs`, i numbers the pairs of players.
    """
    subsets = 1 << size
    reach = scratch[0]
    rising = scratch[1]
    falling = scratch[2]
    for i in range(size * (size - 1) // 2 if pairs else size):
        attributions[i, :subsets].fill(0)
    for q in range((size + 1) // 2):
        t = rule[0, q]
        rising[0] = 1
        falling[0] = rule[1, q]
        for i in range(size):
            for subset in range(1 << i):
                rising[subset + (1 << i)] = rising[subset] * t
                falling[subset + (1 << i)] = falling[subset] * (1 - t)
        for subset in range(subsets):
            reach[subsets - 1 - subset] = weight[subset] * rising[subset]
        for i in range(size):
            for nth in range(subsets // 2):
                passing, missing = _twins(nth, i)
                reach[passing] += reach[missing]
        if pairs:
            _add_pairs(reach, falling, size, t, attributions)
            continue
        gain = 1 / t
        loss = 1 / (1 - t)
        for i in range(size):
            for nth in range(subsets // 2):
                passing, missing = _twins(nth, i)
                attributions[i, passing] += falling[passing] * gain * (reach[passing] - reach[missing])
                attributions[i, missing] -= falling[missing] * loss * reach[missing]


@inner
def _add_pairs(reach: np.ndarray, falling: np.ndarray, size: int, t: float, attributions: np.ndarray) -> None:
    """Add the interactions at one point, from the second derivative. Each of the two players is in Z or in X."""
    cell = 0
    gain = 1 / t
    for i in range(size):
        for j in range(i + 1, size):
            for rest in range(1 << (size - 2)):
                without_i, with_i = _twins(rest, i)
                neither, only_j = _twins(int(np.int64(without_i)), j)
                only_i, both = _twins(int(np.int64(with_i)), j)
                scale = falling[neither]
                i_in_z = reach[only_j] - reach[both]
                attributions[cell, neither] += scale * gain * gain * (reach[neither] - reach[only_i] - i_in_z)
                attributions[cell, only_i] -= scale * gain * (reach[only_i] - reach[both])
                attributions[cell, only_j] -= scale * gain * i_in_z
                attributions[cell, both] += scale * reach[both]
            cell += 1


@inner
def _twins(nth: int, player: int) -> tuple[np.uint64, np.uint64]:
    """Return the nth set without the player, and the same set with it. Unsigned indices need no sign check."""
    without = nth + (nth >> player << player)
    return np.uint64(without), np.uint64(without + (1 << player))
