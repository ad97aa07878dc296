"""Defines vector operations on table entries. An entry is one vector of attributions, which a row's index selects."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from shapjobs.solvers.trees.simd import HAS_AVX512, WORD, address, fetch, loader, shuffle, splatter, spread

CACHE_LINE = 64
LANES = 16  # float32 attributions in an entry: one cache line
MAX_BITS = 16  # an index is a uint16
SQUARE = MAX_BITS * MAX_BITS  # rows whose indices are worked out at once. Row r's is at r % 16 * 16 + r // 16
ROWS = 16 if HAS_AVX512 else 8  # rows whose sums fit in the registers. It is also the float32 lanes in one register

load_entry, splat_entry = loader(LANES), splatter(LANES)
load_sums, splat_sums = loader(ROWS * LANES), splatter(ROWS * LANES)


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return an empty array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    padded = np.empty(size + CACHE_LINE, np.uint8)
    return padded[-padded.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


def aligned_zeros(count: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line."""
    padded = np.zeros(count + LANES, np.float32)
    return padded[-padded.ctypes.data % CACHE_LINE // 4 :][:count]


def _lanes(builder: Any, vector: Any, first: int, count: int) -> Any:
    return shuffle(builder, vector, vector, list(range(first, first + count)))


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose `ROWS` vectors of `ROWS` lanes.

    Each block of 4 by 4 is transposed first and then whole blocks are swapped, since moving lanes between blocks is
    slow.
    """
    low = [lane // 4 * 4 + lane % 4 // 2 + ROWS * (lane % 2) for lane in range(ROWS)]
    for _ in range(2):  # interleaving the halves of four rows twice transposes them
        rows = [
            shuffle(builder, rows[i], rows[i + 2], [pick + shift for pick in low])
            for i in range(ROWS)
            if i % 4 < 2
            for shift in (0, 2)
        ]
    for step in (step for step in (4, 8) if step < ROWS):
        low = [lane + ROWS - step if lane & step else lane for lane in range(ROWS)]
        for i in (i for i in range(ROWS) if not i & step):
            pair = rows[i], rows[i + step]
            rows[i], rows[i + step] = (shuffle(builder, *pair, [pick + shift for pick in low]) for shift in (0, step))
    return rows


@intrinsic
def sum_entries(_: Any, entries: Any, starts: Any, index: Any, stride: Any, first: Any, step: Any, sums: Any) -> Any:
    """Return `sums` plus the entries that each of `ROWS` rows selects from several tables. The sums stay in registers.

    Row r takes the entry that is `step * index[t * stride + first + r * 16]` floats into table t, which begins at
    entry `starts[t]`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pointer(argument: int, offset: Any, lanes: int = 0) -> Any:
            return address(context, builder, signature.args[argument], args[argument], offset, lanes)

        size, tables = args[3].type, context.make_array(starts)(context, builder, args[1]).nitems
        totals = [cgutils.alloca_once_value(builder, _lanes(builder, args[6], r * LANES, LANES)) for r in range(ROWS)]
        with cgutils.for_range(builder, tables) as loop:
            table = pointer(0, builder.mul(builder.load(pointer(1, loop.index)), size(LANES)))
            picks = pointer(2, builder.add(builder.mul(loop.index, args[3]), args[4]))
            for r, total in enumerate(totals):
                pick = builder.zext(builder.load(builder.gep(picks, [size(r * MAX_BITS)])), size)
                entry = builder.bitcast(builder.gep(table, [builder.mul(pick, args[5])]), total.type)
                builder.store(builder.fadd(builder.load(total), builder.load(entry, align=4)), total)
        rows = list(map(builder.load, totals))
        while len(rows) > 1:
            both = list(range(2 * rows[0].type.count))
            rows = [shuffle(builder, rows[i], rows[i + 1], both) for i in range(0, len(rows), 2)]
        return rows[0]

    return sums(entries, starts, index, types.intp, types.intp, types.intp, sums), emit


@intrinsic
def add_by_lane(_: Any, sums: Any, out: Any, targets: Any, at: Any) -> Any:
    """Add lane l of row r's sums to `out[targets[l] + at + r]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for start in range(0, LANES, ROWS):
            rows = [_lanes(builder, args[0], r * LANES + start, ROWS) for r in range(ROWS)]
            for lane, column in enumerate(_transposed(builder, rows), start):
                line = builder.load(address(context, builder, targets, args[2], args[3].type(lane)))
                target = address(context, builder, out, args[1], builder.add(line, args[3]), ROWS)
                builder.store(builder.fadd(builder.load(target, align=4), column), target, align=4)
                fetch(builder, builder.gep(target, [args[3].type(WORD // ROWS)]), cache=1)  # for later rows

    return types.void(sums, out, targets, types.intp), emit


@intrinsic
def where_among(_: Any, bits: Any, members: Any, yes: Any, no: Any) -> Any:
    """Take `yes` in the lanes where `bits` shares a bit with the mask `members`, and `no` in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shared = builder.and_(args[0], spread(builder, args[1], bits.lanes))
        return builder.select(builder.icmp_unsigned("==", shared, shared.type(None)), args[3], args[2])

    return yes(bits, bits.dtype, yes, yes), emit


@intrinsic
def disjoint(_: Any, sets: Any, members: Any) -> Any:
    """Return a word whose bit i is set if the ith of 64 bit masks, `sets`, shares no bit with the mask `members`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shared = builder.and_(args[0], spread(builder, args[1], WORD))
        return builder.bitcast(builder.icmp_unsigned("==", shared, shared.type(None)), ir.IntType(WORD))

    return types.uint64(sets, sets.dtype), emit


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    """Add up the lanes by halves, so that the sum is rounded alike on every CPU."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[0]
        while half := total.type.count // 2:
            total = builder.fadd(_lanes(builder, total, 0, half), _lanes(builder, total, half, half))
        return builder.extract_element(total, ir.IntType(32)(0))

    return vector.dtype(vector), emit


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit, in a word that is not 0."""
    return types.intp(types.uint64), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)
