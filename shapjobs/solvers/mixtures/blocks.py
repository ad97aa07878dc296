"""Defines how mixtures are laid out, and the vector operations on that layout.

A draw is one background row and some coalitions. A mixture takes a coalition's players from the explained row, and the
others from the background row. Each coalition comes with its complement. A block is 32 draws, one in each lane of a
vector, and a byte says for 8 of a draw's coalitions whether they hold a player. So one operation on a vector of bytes
serves 256 mixtures.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from shapjobs.common.jit import cpu_has
from shapjobs.solvers.trees.simd import HAS_AVX512, Vector, address, loader, shuffle, splatter, spread

LANES = 32  # draws in a block
PAIRS = LANES // 2  # pairs of draws in a block. The two draws of a pair are this many lanes apart
OCTET = 8  # coalitions in a byte
LINE = 2 * LANES  # bytes that hold a bit for each coalition of an octet, and then for each complement
LINE_WORDS = LINE // 2  # no vector shifts single bytes, so the trees work on words of 16 bits
SCORED = OCTET * LINE  # the mixtures of one octet of a block
TABLE = 16  # the bytes in a table that one byte shuffle can look up

load_lanes, splat_lanes = loader(LANES), splatter(LANES)

_BYTE = ir.IntType(8)


class Mixtures(NamedTuple):
    """Holds a few blocks of draws for each of a few rows. Each part of a model adds to `margins` and `live`."""

    picks: np.ndarray  # (rows, blocks, lanes): the background row of each draw
    inside: np.ndarray  # (rows, blocks, octets, players, lanes): a bit for each coalition that holds the player
    margins: np.ndarray  # (rows, blocks, octets, margins, 8, 2, lanes): of each coalition, and of its complement
    live: np.ndarray  # (rows, blocks, players, lanes): 0 where the player changes no mixture of the draw

    def take(self, rows: slice) -> "Mixtures":
        return Mixtures(*(array[rows] for array in self))


class Paths(NamedTuple):
    """Holds draws that are permutations, in which the players switch to the explained row's values one at a time.

    Each permutation comes with its reverse, in the second 32 lanes of `steps`. Each part of a model adds to `steps`.
    """

    picks: np.ndarray  # (rows, blocks, lanes)
    times: np.ndarray  # (rows, blocks, players, lanes): when each player switches, from 1 on
    steps: np.ndarray  # (rows, blocks, margins, times + 2, 2, lanes): a margin's move at each time. Both ends are spare


# Takes the arrays that a joint part has prepared for some rows. Adds to each mixture's margins the part's value for
# the mixture, less its value for the background row.
Scorer = Callable[[list[np.ndarray], Mixtures], None]


@intrinsic
def where_bit(_: Any, array: Any, offset: Any, bits: Any, vector: Any) -> Any:
    """Keep the vector's lanes whose byte, from `offset` on, has any of these bits. The others become 0.

    In a vector of more than 32 lanes, the bytes repeat.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.load(address(context, builder, array, args[0], args[1], LANES), align=1)
        flags = shuffle(builder, flags, flags, [lane % LANES for lane in range(vector.lanes)])
        wanted = spread(builder, args[2], vector.lanes)
        if vector.dtype.bitwidth > 8:  # to widen the bytes is cheaper than to widen the result of a comparison
            wide = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lanes)
            flags, wanted = builder.zext(flags, wide), builder.zext(wanted, wide)
        is_clear = builder.icmp_unsigned("==", builder.and_(flags, wanted), ir.Constant(flags.type, None))
        return builder.select(is_clear, ir.Constant(args[3].type, None), args[3])

    return vector(array, types.intp, types.uint8, vector), emit


@intrinsic
def nonzero(_: Any, vector: Any) -> Any:
    """Return a byte for each lane of floats: 255 where the lane is not 0, and otherwise 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        differs = builder.fcmp_unordered("!=", args[0], ir.Constant(args[0].type, None))
        return builder.sext(differs, ir.VectorType(_BYTE, vector.lanes))

    return Vector(types.uint8, vector.lanes)(vector), emit


def _conversion(instruction: str, dtype: Any) -> Any:
    def convert(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(args[0], context.get_value_type(signature.return_type))

        return Vector(dtype, vector.lanes)(vector), emit

    return intrinsic(convert)


low_bytes = _conversion("trunc", types.uint8)
as_singles, as_doubles = _conversion("fptrunc", types.float32), _conversion("fpext", types.float64)


@intrinsic
def less_bytes(_: Any, vector: Any, amount: Any) -> Any:
    """Subtract an amount from each byte of a vector of wider integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        octets = _as_bytes(builder, args[0])
        return builder.bitcast(builder.sub(octets, spread(builder, args[1], octets.type.count)), args[0].type)

    return vector(vector, types.uint8), emit


@intrinsic
def look_up(_: Any, tables: Any, offset: Any, indices: Any) -> Any:
    """Replace each byte of `indices` by its entry among the 16 bytes at `offset`.

    An index that is negative, as a signed byte, gives 0. One beyond the table wraps around.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = builder.load(address(context, builder, tables, args[0], args[1], TABLE), align=1)
        index_bytes = _as_bytes(builder, args[2])
        width = 64 if HAS_AVX512 else 32 if cpu_has("avx2") else TABLE
        starts = range(0, index_bytes.type.count, width)
        registers = (shuffle(builder, index_bytes, index_bytes, list(range(start, start + width))) for start in starts)
        looked_up = [_shuffled_bytes(builder, table, register) for register in registers]
        while len(looked_up) > 1:
            both = list(range(2 * looked_up[0].type.count))
            looked_up = [
                shuffle(builder, low, high, both) for low, high in zip(looked_up[::2], looked_up[1::2], strict=True)
            ]
        return builder.bitcast(looked_up[0], args[2].type)

    return indices(tables, types.intp, indices), emit


def _as_bytes(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(_BYTE, vector.type.count * vector.type.element.width // 8))


def _shuffled_bytes(builder: Any, table: Any, indices: Any) -> Any:
    """Emit x86's byte shuffle for one register or, on another CPU, spell out what that does."""
    kind = indices.type
    if kind.count > TABLE:
        name = {32: "llvm.x86.avx2.pshuf.b", 64: "llvm.x86.avx512.pshuf.b.512"}[kind.count]
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind, kind]), name)
        return builder.call(function, [shuffle(builder, table, table, [i % TABLE for i in range(kind.count)]), indices])
    shuffled = zeros = ir.Constant(kind, None)
    within = builder.and_(indices, ir.Constant(kind, [TABLE - 1] * TABLE))
    for lane in map(ir.IntType(32), range(TABLE)):
        shuffled = builder.insert_element(
            shuffled, builder.extract_element(table, builder.extract_element(within, lane)), lane
        )
    return builder.select(builder.icmp_signed("<", indices, zeros), zeros, shuffled)
