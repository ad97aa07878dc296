"""Cuts trees into pieces of at most 64 leaves, and turns their leaves into tables of bytes.

A leaf of a piece is a leaf of the tree, or the root of a lower piece. A piece's leaves are numbered from left to right.
Each leaf has a line of bits, which `descent` makes. The arrays here refer to a line by its offset in 16-bit words.
"""

from typing import NamedTuple

import numpy as np

from shapjobs.models.structure.forest import Forest
from shapjobs.solvers.mixtures.blocks import LINE_WORDS, TABLE

MOST_LEAVES = 64
GIVEN_LINES = 2  # lines that no split makes: the first leaf's, and an empty line that stands after the last leaf
RUN_TREES = 256  # a byte from each of this many trees fits in a sum of 16 bits
DIGITS = (2, 4)  # a leaf's value is kept in fixed point, in one of these numbers of bytes


class Pieces(NamedTuple):
    """Holds the pieces in pre-order, so that a piece's descendants follow it.

    Trees of the same margins are adjacent.
    """

    end: np.ndarray  # the index of the first piece after this piece's descendants
    level: np.ndarray  # the number of pieces above it
    entry: np.ndarray  # (pieces, 2): the lines, in the piece above, of the leaf that is its root and of the next leaf
    leaves: np.ndarray  # the number of leaves in each piece
    is_symmetric: np.ndarray  # whether all the splits at one depth share their test. Only the first of those is listed
    split_start: np.ndarray
    # (splits, 4), parents first. A split makes the line of its right side's first leaf, from three other lines.
    # Column 0 is the line of the split's first leaf, 1 that of the leaf after its last, and 2 its test's outcomes.
    # Column 3 lists the lines that the piece's splits make, sorted by most trailing zero bits in the leaf's number.
    splits: np.ndarray
    decision_start: np.ndarray
    decisions: np.ndarray  # the tests to decide: first those of all the top pieces, and then each lower piece's others
    table_start: np.ndarray
    tables: np.ndarray  # for each piece, each of its outputs and each digit: a byte for each leaf
    runs: np.ndarray  # (runs + 1, 2): the first piece and the first margin of trees that are summed together
    units: np.ndarray  # (margins, digits): what 1 is worth in that digit
    lowest: np.ndarray  # (margins,): the sum of the trees' lowest leaves, from which the tables count
    width: int  # the number of margins that a leaf adds to


class _Cuts(NamedTuple):
    """Holds, for each node of the forest, where it lies among the pieces."""

    starts_piece: np.ndarray
    leaves: np.ndarray  # the number of leaves below the node, within the piece in which it splits
    first: np.ndarray  # the number of its first leaf in that piece
    place: np.ndarray  # the number of its first leaf in its parent's piece. It differs at the root of a piece
    top: np.ndarray  # the root of the piece in which it splits, or in which it is a leaf
    level: np.ndarray  # the number of pieces above that piece
    depth: np.ndarray  # the number of nodes above the node


def cut_into_pieces(forest: Forest, test: np.ndarray, precision: np.ndarray) -> Pieces:
    """Cut up a forest whose nodes have these tests. Rounding its leaves moves each margin by less than `precision`."""
    cuts = _cut(forest)
    roots = np.flatnonzero(cuts.starts_piece)
    roots = roots[np.argsort(forest.output[roots], kind="stable")]
    piece_of_root = np.zeros(len(test), np.int64)
    piece_of_root[roots] = np.arange(len(roots))
    piece = piece_of_root[cuts.top]
    before = np.r_[0, np.cumsum(cuts.starts_piece)]
    end = np.arange(len(roots)) + before[forest.end[roots]] - before[roots]
    level, leaves = cuts.level[roots], cuts.leaves[roots]
    nodes, is_symmetric = _list_splits(forest, test, cuts, piece, end == np.arange(len(roots)) + 1)
    split_start = np.searchsorted(piece[nodes], np.arange(len(roots) + 1))
    first, middle = cuts.first[nodes], cuts.place[forest.end[nodes + 1]]
    line = np.ones((len(roots), MOST_LEAVES + 1), np.uint8)  # of each leaf of each piece
    line[:, 0], line[piece[nodes], middle] = 0, GIVEN_LINES + np.arange(len(nodes)) - split_start[piece[nodes]]
    bounds = line[piece[nodes], first], line[piece[nodes], first + cuts.leaves[nodes]]
    by_zeros = line[piece[nodes], middle][np.lexsort((-(middle & -middle), piece[nodes]))]
    entry = line[piece[forest.parent[roots], None], cuts.place[roots, None] + np.arange(2)]
    slots, decision_start, decisions = _assign_slots(test[nodes], piece[nodes], level)
    digits, units, lowest = _to_fixed_point(forest, precision)
    return Pieces(
        *(end, level, LINE_WORDS * entry.astype(np.int64), leaves, is_symmetric, split_start),
        (LINE_WORDS * np.column_stack([*bounds, slots, by_zeros])).astype(np.uint32),
        *(decision_start, decisions, *_tables(forest, cuts.place, piece, leaves, digits)),
        *(_runs(forest.output[roots], level), units, lowest, forest.value.shape[1]),
    )


def _cut(forest: Forest) -> _Cuts:
    """From the bottom up, cut off the larger side of each split that has too many leaves."""
    is_split = forest.column >= 0
    depths = []
    nodes = np.flatnonzero(forest.parent < 0)
    while len(splits := nodes[is_split[nodes]]):
        depths.append((splits, splits + 1, forest.end[splits + 1]))
        nodes = np.concatenate(depths[-1][1:])
    starts_piece = is_split & (forest.parent < 0)
    leaves, counted = np.ones((2, len(is_split)), np.int64)  # the root of a piece counts as 1 in the piece above
    for splits, lefts, rights in reversed(depths):
        for _ in ("one side", "the other"):
            larger = np.where(counted[lefts] >= counted[rights], lefts, rights)
            cut_off = larger[counted[lefts] + counted[rights] > MOST_LEAVES]
            starts_piece[cut_off], counted[cut_off] = True, 1
        leaves[splits] = counted[splits] = counted[lefts] + counted[rights]
    first, place, level, depth = np.zeros((4, len(is_split)), np.int64)
    top = np.arange(len(is_split))
    for splits, lefts, rights in depths:
        place[lefts], place[rights] = first[splits], first[splits] + counted[lefts]
        for children in (lefts, rights):
            first[children] = np.where(starts_piece[children], 0, place[children])
            top[children] = np.where(starts_piece[children], children, top[splits])
            level[children] = level[splits] + starts_piece[children]
            depth[children] = depth[splits] + 1
    return _Cuts(starts_piece, leaves, first, place, top, level, depth)


def _list_splits(
    forest: Forest, test: np.ndarray, cuts: _Cuts, piece: np.ndarray, is_lowest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the splits' nodes in the order of use, and which pieces are symmetric."""
    nodes = np.flatnonzero(test >= 0)
    nodes = nodes[np.lexsort((cuts.depth[nodes], piece[nodes]))]
    first, middle = cuts.first[nodes], cuts.place[forest.end[nodes + 1]]
    stop = first + cuts.leaves[nodes]
    leftmost = np.maximum.accumulate(np.where(first == 0, np.arange(len(nodes)), 0))
    is_uneven = (stop - middle != middle - first) | (test[nodes] != test[nodes[leftmost]])
    is_symmetric = is_lowest & (np.bincount(piece[nodes], is_uneven, len(is_lowest)) == 0)
    listed = (first == 0) | ~is_symmetric[piece[nodes]]
    return nodes[listed], is_symmetric


def _assign_slots(test: np.ndarray, piece: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the slot that holds each split's outcomes, where each piece's decisions start, and the tests to decide.

    The tests of the top pieces are decided once, and keep their slots. Most mixtures miss a lower piece, so that
    decides its other tests only when it is reached, in the slots that follow.
    """
    shared = np.unique(test[level[piece] == 0])
    is_unshared = ~np.isin(test, shared)
    start = np.searchsorted(piece[is_unshared], np.arange(len(level) + 1))
    slots = np.searchsorted(shared, test)
    slots[is_unshared] = len(shared) + np.arange(is_unshared.sum()) - start[piece[is_unshared]]
    return slots, len(shared) + start, np.r_[shared, test[is_unshared]].astype(np.int32)


def _to_fixed_point(forest: Forest, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the leaves in fixed point as bytes of (nodes, width, digits), and then `Pieces.units` and `lowest`.

    A leaf is stored as its height above the lowest leaf of its tree.
    """
    is_leaf, is_root = (forest.column < 0)[:, None], forest.parent < 0
    margin = forest.output[:, None] + np.arange(forest.value.shape[1])
    lows = np.minimum.reduceat(np.where(is_leaf, forest.value, np.inf), np.flatnonzero(is_root))
    heights = np.where(is_leaf, forest.value - lows[np.cumsum(is_root) - 1], 0)
    highest = np.full(len(forest.bias), np.finfo(np.float32).tiny, np.float64)
    np.maximum.at(highest, margin, heights)
    trees = np.bincount(margin[is_root].ravel(), minlength=len(highest))
    for count in DIGITS:
        unit = highest / (256**count - 1)
        if (unit * np.sqrt(trees / 12) <= precision).all():  # the standard deviation of the summed rounding errors
            break
    whole = np.rint(heights / unit[margin]).astype("<u4")
    lowest = forest.bias + np.bincount(margin[is_root].ravel(), lows.ravel(), len(highest))
    return whole[:, :, None].view(np.uint8)[:, :, :count], unit[:, None] * 256.0 ** np.arange(count), lowest


def _tables(
    forest: Forest, place: np.ndarray, piece: np.ndarray, leaves: np.ndarray, digits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return where each piece's tables start, and the tables.

    One instruction looks up among 16 leaves, and gives 0 for the leaves before those. So each 16 are stored XORed with
    the 16 before them, and the XOR of all the look-ups is the leaf's own byte.
    """
    channels = digits.shape[1] * digits.shape[2]
    nodes = np.flatnonzero((forest.column < 0) & (forest.parent >= 0))
    full = np.zeros((len(leaves), channels, MOST_LEAVES), np.uint8)
    full[piece[nodes], :, place[nodes]] = digits[nodes].reshape(-1, channels)
    full[:, :, TABLE:] ^= full[:, :, :-TABLE].copy()
    lengths = -(-leaves // TABLE) * TABLE
    is_used = np.broadcast_to(np.arange(MOST_LEAVES) < lengths[:, None, None], full.shape)
    return channels * (np.cumsum(lengths) - lengths), full[is_used]


def _runs(output: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Return `Pieces.runs`. A run is up to `RUN_TREES` trees that add to the same margins."""
    tops = np.flatnonzero(level == 0)
    among_alike = np.arange(len(tops)) - np.searchsorted(output[tops], output[tops])
    firsts = tops[among_alike % RUN_TREES == 0]
    return np.column_stack([np.r_[firsts, len(level)], np.r_[output[firsts], 0]]).astype(np.int64)
