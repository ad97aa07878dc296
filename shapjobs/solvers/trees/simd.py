"""Defines vector operations for kernels, in which one 64-bit word holds a yes or no for each of 64 rows.

These emit LLVM's portable vector types, which it lowers to whatever the CPU has. Numba's automatic
vectoriser cannot turn the bits of a word into lane masks, and that is most of what is needed here.
Offsets count elements of a contiguous array and are not checked.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from shapjobs.common.jit import cpu_has

HAS_AVX512 = cpu_has("avx512bw")
WORD = 64  # rows in a word, and lanes in a vector
ZERO, ONE = np.float32(0), np.float32(1)

_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = WORD) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes))


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int = 0) -> Any:
    """Emit a pointer to the array's element at `offset` or, with `lanes`, to a vector that begins there."""
    pointer = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    element = context.get_value_type(kind.dtype)
    return builder.bitcast(pointer, ir.VectorType(element, lanes).as_pointer()) if lanes else pointer


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(picks)), picks))


def spread(builder: Any, value: Any, lanes: int) -> Any:
    """Emit a vector with `value` in every lane."""
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, value, _INT(0)), empty, [0] * lanes)


def loader(lanes: int) -> Any:
    """Make an intrinsic `load(array, offset)` that reads a vector of this many lanes."""

    def load(_: Any, array: Any, offset: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(address(context, builder, array, args[0], args[1], lanes), align=1)

        return Vector(array.dtype, lanes)(array, types.intp), emit

    return intrinsic(load)


def splatter(lanes: int) -> Any:
    """Make an intrinsic `splat(value)` that broadcasts a value to this many lanes."""

    def splat(_: Any, value: Any) -> Any:
        """Return a vector with the value in every lane."""
        return Vector(value, lanes)(value), lambda context, builder, signature, args: spread(builder, args[0], lanes)

    return intrinsic(splat)


load, splat = loader(WORD), splatter(WORD)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, array, args[0], args[1], vector.lanes), align=1)

    return types.void(array, types.intp, Vector(array.dtype, vector.lanes)), emit


@intrinsic
def read(_: Any, array: Any, offset: Any) -> Any:
    """Read one element, without Numba's check for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, array, *args))

    return array.dtype(array, types.intp), emit


@intrinsic
def write(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, array, args[0], args[1]))

    return types.void(array, types.intp, array.dtype), emit


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


def fetch(builder: Any, pointer: Any, cache: int) -> None:
    """Emit a prefetch of a cache line into the L1 or L2 cache, as `cache` says. Even an invalid address is safe."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), _INT(0), _INT(4 - cache), _INT(1)])


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        fetch(builder, address(context, builder, array, *args), cache=2)

    return types.void(array, types.intp), emit


@intrinsic
def where(_: Any, word: Any, yes: Any, no: Any) -> Any:
    """Take each lane from `yes` where the word has its bit set, and otherwise from `no`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = min(yes.dtype.bitwidth, 32)
        if HAS_AVX512 or yes.dtype.bitwidth != size:
            return builder.select(builder.bitcast(args[0], ir.VectorType(ir.IntType(1), WORD)), args[1], args[2])
        # Without mask registers, each lane gets the piece of the word that has its bit, and tests that.
        pieces = builder.bitcast(args[0], ir.VectorType(ir.IntType(size), WORD // size))
        pieces = shuffle(builder, pieces, pieces, [lane // size for lane in range(WORD)])
        bits = ir.Constant(pieces.type, [1 << lane % size for lane in range(WORD)])
        return builder.select(builder.icmp_unsigned("==", builder.and_(pieces, bits), bits), args[1], args[2])

    return yes(types.uint64, yes, yes), emit


def bit_places() -> np.ndarray:
    """Return (256, 8): for each byte, the positions of its set bits and then of the others. `list_bits` needs this."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    return np.argsort(1 - bits, axis=1, kind="stable").astype(np.int32)


@intrinsic
def list_bits(_: Any, word: Any, base: Any, places: Any, out: Any, count: Any) -> Any:
    """Append `base` plus each set bit's position to the first `count` elements of `out`, and return the new count.

    It has no branch to mispredict, and may overwrite the 8 elements after those that it appends.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = args[4].type
        count = args[4]
        eight = ir.VectorType(_INT, 8)
        bases = spread(builder, args[1], 8)
        for shift in range(0, WORD, 8):
            byte = builder.and_(builder.lshr(args[0], size(shift)), size(255))
            positions = builder.load(address(context, builder, places, args[2], builder.mul(byte, size(8)), 8), align=4)
            positions = builder.add(positions, builder.add(bases, ir.Constant(eight, [shift] * 8)))
            builder.store(positions, address(context, builder, out, args[3], count, 8), align=4)
            count = builder.add(count, builder.ctpop(byte))
        return count

    return types.intp(types.uint64, types.int32, places, out, types.intp), emit


def _comparison(method: str) -> Any:
    """Make an intrinsic that returns a word with a bit for each lane in which one vector of floats exceeds another."""

    def compare(_: Any, vector: Any, bound: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.bitcast(getattr(builder, method)(">", *args), ir.IntType(WORD))

        return types.uint64(vector, vector), emit

    return intrinsic(compare)


above = _comparison("fcmp_ordered")
above_or_missing = _comparison("fcmp_unordered")


@intrinsic
def less(_: Any, a: Any, b: Any) -> Any:
    """Return a word with a bit for each lane in which the integer `a` is less than `b`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.icmp_signed("<", *args), ir.IntType(WORD))

    return types.uint64(a, a), emit


@intrinsic
def any_set(_: Any, vector: Any) -> Any:
    """Say whether a vector of integers has any bit set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.icmp_unsigned("!=", args[0], ir.Constant(args[0].type, None))
        word = builder.bitcast(lanes, ir.IntType(vector.lanes))
        return builder.icmp_unsigned("!=", word, word.type(0))

    return types.boolean(vector), emit


def _extreme(comparison: str) -> Any:
    def choose(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(builder.icmp_signed(comparison, *args), *args)

        return a(a, a), emit

    return intrinsic(choose)


smaller, larger = _extreme("<"), _extreme(">")  # for integers


def _define(operation: Any, on_floats: str, on_integers: str) -> None:
    """Overload a Python operator for two vectors of the same type, given its LLVM instructions."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if isinstance(a.dtype, types.Float):
                return getattr(builder, on_floats)(*args, flags=("contract",))
            return getattr(builder, on_integers)(*args)

        return a(a, a), emit

    @overload(operation, strict=False)
    def on_vectors(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None


_define(operator.add, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.truediv, "fdiv", "udiv")
_define(operator.rshift, "", "lshr")
_define(operator.lshift, "", "shl")
_define(operator.and_, "", "and_")
_define(operator.or_, "", "or_")
_define(operator.xor, "", "xor")
