"""Finds which entry of a group's table each row selects. The index has a bit for each of the group's clauses.

Every clause gets a line of outcomes, with a bit for each row, so that transposing a group's lines gives the indices. A
clause of one condition uses its test's line. A longer clause gets an extra line, which the groups below it share.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from shapjobs.common.jit import inner, kernel
from shapjobs.solvers.trees.entries import MAX_BITS, SQUARE
from shapjobs.solvers.trees.outcomes import Tests, decide
from shapjobs.solvers.trees.simd import WORD, address, fetch, spread
from shapjobs.solvers.trees.tables.clauses import Clauses, evaluate_clause

AHEAD = 4 * SQUARE  # rows to fetch early: too many lines are read in turn for the CPU to see what comes next


class Lines(NamedTuple):
    """Says which line of the outcomes gives each bit of each group's index."""

    of_bit: np.ndarray  # (groups, MAX_BITS). The last line is all 0, for the bits that a group lacks
    flip: np.ndarray  # for each group, the bits whose condition is to go left
    joined: np.ndarray  # the clause of each extra line. These lines follow the tests' lines


def assign_lines(clauses: Clauses, tests: Tests, shift: int = 0) -> Lines:
    """Give every clause a line of outcomes, for indices that are moved up by `shift` bits."""
    line = clauses.test[clauses.start[:-1]]
    left = clauses.flip[clauses.start[:-1]] != 0
    long = np.flatnonzero(np.diff(clauses.start) > 1)
    _, example, number = np.unique(clauses.turn[long], return_index=True, return_inverse=True)
    line[long] = len(tests.column) + number
    left[long] = False
    group = np.repeat(np.arange(len(clauses.first) - 1), np.diff(clauses.first))
    bit = np.arange(len(group)) - clauses.first[group] + shift
    of_bit = np.full((len(clauses.first) - 1, MAX_BITS), len(tests.column) + len(example), np.int32)
    of_bit[group, bit] = line
    return Lines(of_bit, np.bincount(group, left << bit).astype(np.uint16), long[example])


def decide_lines(
    clauses: Clauses, tests: Tests, lines: Lines, columns: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """Return (lines, words) for rows `start` to `stop`: the tests' lines, the extra lines, and a line of zeros."""
    outcomes = decide(tests, columns, start, stop, spare=len(lines.joined) + 1)
    _fill_extra_lines(clauses, lines.joined, outcomes, outcomes[len(tests.column) :])
    outcomes[-1] = 0
    return outcomes


@kernel
def _fill_extra_lines(clauses: Clauses, joined: np.ndarray, outcomes: np.ndarray, out: np.ndarray) -> None:
    for line in range(len(joined)):
        evaluate_clause(clauses, joined[line], outcomes, 0, outcomes.shape[1], out, line)


@inner
def index_place(row: int) -> int:
    """Return where a row's index is stored. `index_square` writes each square of 16 by 16 rows transposed."""
    return row // SQUARE * SQUARE + row % MAX_BITS * MAX_BITS + row // MAX_BITS % MAX_BITS


@intrinsic
def index_square(_: Any, lines: Any, group: Any, outcomes: Any, row: Any, ahead: Any, index: Any, at: Any) -> Any:
    """Set `index[at + index_place(r)]` to the index of row `row + r`, for a square of rows."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def field(name: str, offset: Any) -> Any:
            nth = lines.fields.index(name)
            return builder.load(address(context, builder, lines[nth], builder.extract_value(args[0], nth), offset))

        size = args[1].type
        kind = ir.VectorType(ir.IntType(MAX_BITS), MAX_BITS)
        bits = []
        stride = builder.extract_value(context.make_array(outcomes)(context, builder, args[2]).shape, 1)
        for bit in range(MAX_BITS):
            line = builder.sext(field("of_bit", builder.add(builder.mul(args[1], size(MAX_BITS)), size(bit))), size)
            start = builder.add(builder.mul(line, stride), builder.udiv(args[3], size(WORD)))
            pointer = address(context, builder, outcomes, args[2], start, SQUARE // WORD)
            bits.append(builder.bitcast(builder.load(pointer, align=8), kind))
            fetch(builder, builder.gep(pointer, [builder.sdiv(args[4], size(SQUARE))]), cache=2)
        flip = spread(builder, field("flip", args[1]), MAX_BITS)
        for nth, indices in enumerate(_transposed_bits(builder, bits)):
            pointer = address(context, builder, index, args[5], builder.add(args[6], size(nth * MAX_BITS)), MAX_BITS)
            builder.store(builder.xor(indices, flip), pointer, align=2)

    return types.void(lines, types.intp, outcomes, types.intp, types.intp, index, types.intp), emit


def _transposed_bits(builder: Any, lines: list[Any]) -> list[Any]:
    """Transpose the matrix of 16 by 16 bits in each lane, by swapping the corners of ever smaller blocks."""
    for step, mask in ((8, 0x00FF), (4, 0x0F0F), (2, 0x3333), (1, 0x5555)):
        shift, keep = (ir.Constant(lines[0].type, [number] * MAX_BITS) for number in (step, mask))
        for low in (line for line in range(MAX_BITS) if not line & step):
            swapped = builder.and_(builder.xor(builder.lshr(lines[low], shift), lines[low + step]), keep)
            lines[low] = builder.xor(lines[low], builder.shl(swapped, shift))
            lines[low + step] = builder.xor(lines[low + step], swapped)
    return lines
