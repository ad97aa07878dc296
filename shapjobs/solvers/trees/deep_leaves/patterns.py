"""Counts which sets of a deep leaf's players the background misses, which is all that the leaf needs of it."""

from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inner, kernel
from shapjobs.solvers.trees.simd import WORD, splat, store, where
from shapjobs.solvers.trees.tables.clauses import Clauses, evaluate


class Patterns(NamedTuple):
    """Lists each box's patterns. A pattern is the set of the box's players that some background rows miss."""

    inside: np.ndarray  # (boxes,) the share of the background that misses nothing
    first: np.ndarray  # (boxes + 1,) spans of patterns, smallest first
    share: np.ndarray  # the share of the background that has each pattern
    start: np.ndarray  # (patterns + 1,) spans of members
    members: np.ndarray  # positions among the box's players


def find_patterns(clauses: Clauses, outcomes: np.ndarray, rows: int) -> Patterns:
    sizes = np.diff(clauses.first)
    most = np.minimum(rows, 2.0 ** np.minimum(sizes, 60)).astype(np.int64)
    patterns = Patterns(
        inside=np.zeros(len(sizes), np.float32),
        first=np.zeros(len(sizes) + 1, np.int64),
        share=np.empty(most.sum(), np.float32),
        start=np.zeros(most.sum() + 1, np.int64),
        members=np.empty((most * sizes).sum(), np.uint16),
    )
    # A set's hash is the sum of its members' keys: two of a million sets collide once in 30 million boxes.
    keys = np.random.default_rng(0).integers(2**64, size=sizes.max(), dtype=np.uint64)
    _fill_patterns(clauses, outcomes, rows, keys, patterns)
    count = patterns.first[-1]
    share = patterns.share[:count]
    start = patterns.start[: count + 1]
    members = patterns.members
    return patterns._replace(share=share.copy(), start=start.copy(), members=members[: start[-1]].copy())


@kernel
def _fill_patterns(clauses: Clauses, outcomes: np.ndarray, rows: int, keys: np.ndarray, out: Patterns) -> None:
    """Fill `out` from the test outcomes of the background, which has `rows` rows."""
    words = outcomes.shape[1]
    met = np.empty((len(keys), words), np.uint64)
    hashes = np.empty(words * WORD, np.uint64)
    example = np.empty(rows, np.int64)
    count = np.empty(rows, np.int64)
    length = np.empty(rows, np.int64)
    slots = np.empty(4 * rows, np.int64)
    used = 0
    for box in range(len(out.inside)):
        size = evaluate(clauses, box, outcomes, 0, words, met)
        for word in range(words):
            total = splat(np.uint64(0))
            for i in range(size):
                total = where(met[i, word], total, total + splat(keys[i]))
            store(hashes, word * WORD, total)
        distinct = _tally(hashes[:rows], min(rows, 1 << min(size, 40)), slots, example, count)
        for n in range(distinct):
            length[n] = _list_missed(met, size, example[n], out.members, out.start[used])
            if length[n] == 0:
                out.inside[box] = count[n] / rows
        for wanted in range(1, size + 1):
            for n in range(distinct):
                if length[n] == wanted:
                    _list_missed(met, size, example[n], out.members, out.start[used])
                    out.share[used] = count[n] / rows
                    out.start[used + 1] = out.start[used] + wanted
                    used += 1
        out.first[box + 1] = used


@inner
def _tally(hashes: np.ndarray, most: int, slots: np.ndarray, example: np.ndarray, count: np.ndarray) -> int:
    """Count equal hashes in an open-addressed table, and return how many are distinct, which is at most `most`.

    `example` gets the first row of each distinct hash, and `count` its number of rows.
    """
    capacity = 2
    while capacity < 2 * most:
        capacity *= 2
    slots[:capacity].fill(-1)
    distinct = 0
    for row in range(len(hashes)):
        slot = np.int64(hashes[row] >> np.uint64(20)) & (capacity - 1)
        while slots[slot] >= 0 and hashes[example[slots[slot]]] != hashes[row]:
            slot = (slot + 1) & (capacity - 1)
        if slots[slot] < 0:
            slots[slot] = distinct
            example[distinct] = row
            count[distinct] = 0
            distinct += 1
        count[slots[slot]] += 1
    return distinct


@inner
def _list_missed(met: np.ndarray, size: int, row: int, members: np.ndarray, at: int) -> int:
    """Write the players that a row misses into `members`, from `at` on, and return how many there are."""
    length = 0
    for i in range(size):
        if not met[i, row // WORD] >> np.uint64(row % WORD) & np.uint64(1):
            members[at + length] = i
            length += 1
    return length
