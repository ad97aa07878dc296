"""Packs tables into bundles whose entries agree on what each of the 16 lanes means.

A bundle's entries are then summed as whole vectors, and only the sum is sorted into the result.
So an entry is one cache line, however many features and classes the model has.
A large bundle is summed in several passes over the rows, each with as many tables as the cache holds.
"""

from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.solvers.pair_numbers import pair_number
from shapjobs.solvers.trees.entries import LANES, MAX_BITS
from shapjobs.solvers.trees.tables.clauses import Clauses, find
from shapjobs.solvers.trees.tables.groups import Groups, Nodes, cells_among

PASS_TABLES = 16  # the most tables in one pass. More would gain little
PASS_ENTRIES = 4096  # so that a pass and the next both fit in the core's own cache
OPEN_BUNDLES = 96  # how far back to look for a bundle that fits


class Bundles(NamedTuple):
    """Lists the tables in the order in which they are summed, by bundle and then by pass."""

    first: np.ndarray  # (passes + 1,) spans of tables
    closes: np.ndarray  # whether each pass is its bundle's last
    slots: np.ndarray  # (passes, LANES): where each lane goes in a row's result; -1 if unused
    group: np.ndarray  # each table's group
    start: np.ndarray  # (tables + 1,) spans of entries
    place: np.ndarray  # for each attribution of each group, the offset in floats of its lane in its table's first entry
    first_place: np.ndarray  # (groups + 1,) spans of `place`


def bundle(nodes: Nodes, groups: Groups, clauses: Clauses) -> Bundles:
    """Spread each group's attributions over tables of 16 lanes, and pack the tables into bundles and passes."""
    slots = np.empty(groups.tables.sum() * LANES, np.int64)
    first_place = np.zeros(len(groups.root) + 1, np.int64)
    _list_slots(nodes, groups, clauses, slots, first_place)
    slots = slots[: first_place[-1]]
    group = np.repeat(np.arange(len(groups.root)), groups.tables)
    nth = np.arange(len(group)) - (np.cumsum(groups.tables) - groups.tables)[group]
    spans = np.append(first_place[group] + nth * LANES, len(slots))
    bundle_of, lane, bundle_slots = pack(slots, spans, len(group))
    order = np.argsort(bundle_of, kind="stable")
    sizes = 1 << groups.bits[group[order]].astype(np.int64)
    start = np.concatenate([[0], np.cumsum(sizes)])
    place = np.repeat(start[np.argsort(order)], np.diff(spans)) * LANES + lane
    first = _passes(bundle_of[order], sizes)
    bundle_of_pass = bundle_of[order][first]
    closes = np.diff(bundle_of_pass, append=-1) != 0
    return Bundles(
        np.append(first, len(group)), closes, bundle_slots[bundle_of_pass], group[order], start, place, first_place
    )


def _passes(bundle_of: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """Return the first table of each pass, given every table's bundle, in order, and its number of entries."""
    share = (entries / PASS_ENTRIES).clip(1 / PASS_TABLES, 1 / 4)
    before = np.cumsum(share) - share
    nth = np.floor(before - before[np.searchsorted(bundle_of, bundle_of)])
    return np.flatnonzero((np.diff(bundle_of, prepend=-1) != 0) | (np.diff(nth, prepend=0) != 0))


@inner
def group_players(clauses: Clauses, group: int, players: np.ndarray) -> int:
    """List the group's distinct players in `players`, and count them."""
    count = 0
    for clause in range(clauses.first[group], clauses.first[group + 1]):
        if find(players, 0, count, clauses.player[clause]) == count:
            players[count] = clauses.player[clause]
            count += 1
    return count


@kernel
def _list_slots(nodes: Nodes, groups: Groups, clauses: Clauses, slots: np.ndarray, first: np.ndarray) -> None:
    """List each group's attributions, output by output, as positions in a row's flattened (outputs, cells)."""
    players = np.empty(MAX_BITS, np.int32)
    used = 0
    for group in range(len(groups.root)):
        count = group_players(clauses, group, players)
        output = nodes.output[groups.root[group]]
        for value_column in range(nodes.value.shape[1]):
            start = (output + value_column) * cells_among(nodes, nodes.players)
            for i in range(count):
                for j in range(i + 1, count if nodes.pairs else i + 2):
                    slots[used] = start + (
                        pair_number(players[i], players[j], nodes.players) if nodes.pairs else players[i]
                    )
                    used += 1
        first[group + 1] = used


def pack(slots: np.ndarray, spans: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each table's bundle, each attribution's lane, and each bundle's slots.

    Table t has the attributions `slots[spans[t] : spans[t + 1]]`. A bundle takes up to `most` tables.
    """
    tables = len(spans) - 1
    bundle_of = np.empty(tables, np.int64)
    lane = np.empty(len(slots), np.int64)
    held = np.full((tables, LANES), -1)
    lanes, taken = np.zeros((2, tables), np.int64)
    _pack(slots, spans, most, bundle_of, lane, held, lanes, taken, np.full(slots.max() + 1, -1))
    return bundle_of, lane, held[: bundle_of.max() + 1].copy()


@kernel
def _pack(
    slots: np.ndarray,
    spans: np.ndarray,
    most: int,
    bundle_of: np.ndarray,
    lane: np.ndarray,
    bundle_slots: np.ndarray,
    lane_counts: np.ndarray,
    table_counts: np.ndarray,
    wanted_by: np.ndarray,
) -> None:
    """Put each table in the open bundle to which it adds the fewest lanes, or in a new bundle if none has room.

    `wanted_by[slot]` is the latest table that has the slot.
    """
    count = 0
    for table in range(len(bundle_of)):
        for i in range(spans[table], spans[table + 1]):
            wanted_by[slots[i]] = table
        best = count
        fewest = LANES + 1
        for candidate in range(max(0, count - OPEN_BUNDLES), count):
            if table_counts[candidate] < most:
                added = spans[table + 1] - spans[table]
                for i in range(lane_counts[candidate]):
                    if wanted_by[bundle_slots[candidate, i]] == table:
                        added -= 1
                if added < fewest and lane_counts[candidate] + added <= LANES:
                    best, fewest = candidate, added
        bundle_of[table] = best
        table_counts[best] = table_counts[best] + 1
        count = max(count, best + 1)
        for i in range(spans[table], spans[table + 1]):
            lane[i] = find(bundle_slots[best], 0, lane_counts[best], slots[i])
            bundle_slots[best, lane[i]] = slots[i]
            lane_counts[best] = max(lane_counts[best], lane[i] + 1)
