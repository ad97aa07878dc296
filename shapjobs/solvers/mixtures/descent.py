"""Takes 512 mixtures through a piece of a tree at once, with no branch, gather or scatter that depends on them.

Line k of a piece has a bit for each mixture that ends in leaf k or a later one. Each split makes one such line from
two earlier ones. XORs of the lines are the bits of the leaves' numbers, a transposition turns those bits into a byte
for each mixture, and byte shuffles look up the leaves' values.
"""

from typing import Any, NamedTuple

import numpy as np

from shapjobs.common.jit import inlined, inner
from shapjobs.solvers.mixtures.blocks import LINE_WORDS, SCORED, TABLE, less_bytes, look_up
from shapjobs.solvers.mixtures.decisions import BlockOutcomes, TestedPlayers, decide_tests
from shapjobs.solvers.mixtures.pieces import GIVEN_LINES, MOST_LEAVES, Pieces
from shapjobs.solvers.trees.simd import any_set, loader, read, splatter, store

LEVEL_WORDS = (MOST_LEAVES + 1) * LINE_WORDS
SCORED_WORDS = SCORED // 2
_NUMBER_BITS = 6
_PART = SCORED_WORDS // 4  # three vectors of this length fit in AVX2's registers

_load, _splat = loader(LINE_WORDS), splatter(LINE_WORDS)
_load_part, _splat_part = loader(_PART), splatter(_PART)


class DescentScratch(NamedTuple):
    """Holds the working arrays of `add_leaves`."""

    outcome_bytes: np.ndarray  # a line of outcomes for each slot, to which `pieces` assigns the tests
    outcomes: np.ndarray  # the same memory, in words
    lines: np.ndarray  # the leaves' lines, for the current piece at each level
    numbers: np.ndarray  # a line for each bit of the leaves' numbers, and then a byte for each mixture's leaf
    sums: np.ndarray  # (width × digits, 2, words): the sums of whole words, and the sums of their high bytes


@inner
def add_leaves(
    pieces: Pieces,
    tests: TestedPlayers,
    block: BlockOutcomes,
    inside: np.ndarray,
    scratch: DescentScratch,
    totals: np.ndarray,
) -> None:
    """Add the trees' values for one octet of coalitions to `totals`, which is (margins, mixtures)."""
    shared = pieces.decision_start[0]
    decide_tests(tests, pieces.decisions[:shared], block, inside, scratch.outcome_bytes, 0)
    for run in range(len(pieces.runs) - 1):
        scratch.sums.fill(0)
        piece = pieces.runs[run, 0]
        while piece < pieces.runs[run + 1, 0]:
            level = read(pieces.level, piece) * LEVEL_WORDS
            reach = _splat(np.uint16(0xFFFF))
            if level:
                above = scratch.lines[level - LEVEL_WORDS :]
                reach = _load(above, pieces.entry[piece, 0]) ^ _load(above, pieces.entry[piece, 1])
                if not any_set(reach):
                    piece = read(pieces.end, piece)
                    continue
                listed = pieces.decisions[pieces.decision_start[piece] : pieces.decision_start[piece + 1]]
                decide_tests(tests, listed, block, inside, scratch.outcome_bytes, shared)
            _number_leaves(pieces, piece, level, reach, scratch)
            _add_values(pieces, piece, scratch)
            piece += 1
        _add_to_totals(scratch.sums, pieces.units, pieces.runs[run, 1], totals)


@inlined
def _number_leaves(pieces: Pieces, piece: int, level: int, reach: Any, scratch: DescentScratch) -> None:
    """Write into `scratch.numbers` the leaf in which each mixture ends.

    `reach` has a bit for each mixture that enters the piece. The other mixtures get a negative number.
    """
    if pieces.is_symmetric[piece]:
        _copy_turns(pieces, piece, scratch)
    else:
        _follow_splits(pieces, piece, level, reach, scratch)
    _transpose(scratch.numbers, reach ^ _splat(np.uint16(0xFFFF)))


@inlined
def _copy_turns(pieces: Pieces, piece: int, scratch: DescentScratch) -> None:
    """Number the leaves of a symmetric piece, in which the outcomes at each depth are one bit of the number."""
    last = read(pieces.split_start, piece + 1) - 1
    depth = last + 1 - read(pieces.split_start, piece)
    for bit in range(_NUMBER_BITS):
        turns = _splat(np.uint16(0))
        if bit < depth:
            turns = _load(scratch.outcomes, read(pieces.splits, 4 * (last - bit) + 2))
        store(scratch.numbers, bit * LINE_WORDS, turns)


@inlined
def _follow_splits(pieces: Pieces, piece: int, level: int, reach: Any, scratch: DescentScratch) -> None:
    """Make the piece's lines, and from those the bits of the leaves' numbers.

    Lines are stored in the order in which they are made. If a store's address had to be read first, many virtual
    machines would hold back the next split's loads, and take twice as long.
    """
    lines, splits = scratch.lines[level:], pieces.splits
    first, stop = 4 * read(pieces.split_start, piece), 4 * read(pieces.split_start, piece + 1)
    parity, line = _splat(np.uint16(0)), GIVEN_LINES * LINE_WORDS
    store(lines, 0, reach)
    store(lines, LINE_WORDS, parity)
    for at in range(first, stop, 4):
        goes_right = _load(lines, read(splits, at)) & _load(scratch.outcomes, read(splits, at + 2))
        store(lines, line, goes_right | _load(lines, read(splits, at + 1)))
        line += LINE_WORDS
    # Bit b of a number says whether it has reached an odd count of the multiples of 2^b.
    at = first
    for bit in range(_NUMBER_BITS - 1, -1, -1):
        while at < first + ((stop - first) >> (bit + 2) << 2):
            parity = parity ^ _load(lines, read(splits, at + 3))
            at += 4
        store(scratch.numbers, bit * LINE_WORDS, parity)


@inlined
def _transpose(numbers: np.ndarray, highest: Any) -> None:
    """In each byte, exchange bit j of line i with bit i of line j (Warren, Hacker's Delight, section 7-3).

    The first six lines are in `numbers`, and `highest` stands for both of the others.
    """
    a, b = _exchange(_load(numbers, 0), _load(numbers, LINE_WORDS), 1, 0x5555)
    c, d = _exchange(_load(numbers, 2 * LINE_WORDS), _load(numbers, 3 * LINE_WORDS), 1, 0x5555)
    (a, c), (b, d) = _exchange(a, c, 2, 0x3333), _exchange(b, d, 2, 0x3333)
    e, f = _exchange(_load(numbers, 4 * LINE_WORDS), _load(numbers, 5 * LINE_WORDS), 1, 0x5555)
    g, h = _exchange(highest, highest, 1, 0x5555)
    (e, g), (f, h) = _exchange(e, g, 2, 0x3333), _exchange(f, h, 2, 0x3333)
    for line, (low, high) in enumerate(((a, e), (b, f), (c, g), (d, h))):
        low, high = _exchange(low, high, 4, 0x0F0F)
        store(numbers, line * LINE_WORDS, low)
        store(numbers, (line + 4) * LINE_WORDS, high)


@inlined
def _exchange(first: Any, second: Any, distance: int, mask: int) -> tuple[Any, Any]:
    """Exchange the masked bits of `second` with those that are `distance` higher in `first`."""
    shift = _splat(np.uint16(distance))
    different = ((first >> shift) ^ second) & _splat(np.uint16(mask))
    return first ^ (different << shift), second ^ different


@inlined
def _add_values(pieces: Pieces, piece: int, scratch: DescentScratch) -> None:
    """Add each mixture's leaf value to the sums. Bytes are added in twos, as words, and `_add_to_totals` parts them."""
    sums, leaves, tables = scratch.sums, read(pieces.leaves, piece), pieces.tables
    length = (leaves + TABLE - 1) & -TABLE
    for channel in range(0, len(sums), 2):  # two digits at once, which share their indices
        table = read(pieces.table_start, piece) + channel * length
        for part in range(0, SCORED_WORDS, _PART):
            indices = _load_part(scratch.numbers, part)
            low, high = look_up(tables, table, indices), look_up(tables, table + length, indices)
            first = TABLE
            while first < leaves:
                indices = less_bytes(indices, np.uint8(TABLE))
                low = low ^ look_up(tables, table + first, indices)
                high = high ^ look_up(tables, table + length + first, indices)
                first += TABLE
            _add_bytes(sums, 2 * channel * SCORED_WORDS + part, low)
            _add_bytes(sums, 2 * (channel + 1) * SCORED_WORDS + part, high)


@inlined
def _add_bytes(sums: np.ndarray, at: int, digit_bytes: Any) -> None:
    store(sums, at, _load_part(sums, at) + digit_bytes)
    store(sums, at + SCORED_WORDS, _load_part(sums, at + SCORED_WORDS) + (digit_bytes >> _splat_part(np.uint16(8))))


@inner
def _add_to_totals(sums: np.ndarray, units: np.ndarray, first_margin: int, totals: np.ndarray) -> None:
    """Add the sums of the leaves' fixed-point digits to the margins' totals, each multiplied by its digit's unit."""
    digits = units.shape[1]
    for channel in range(len(sums)):
        margin = first_margin + channel // digits
        unit, total = units[margin, channel % digits], totals[margin]
        whole, high = sums[channel, 0], sums[channel, 1]
        for word in range(SCORED_WORDS):
            total[2 * word] += unit * np.int32(np.uint16(whole[word] - (high[word] << 8)))
            total[2 * word + 1] += unit * np.int32(high[word])
