"""Vectors to and from operands: arrays of float32, or of bfloat16 held as uint16. An array's type picks the code.

Products work on 32-bit *words*, which hold one float32 or two bfloat16, and travel as the bits of a float vector.
Without AVX512-BF16 the same results come from shifts and float32 arithmetic, more slowly.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from lightkern_kernels.cpu.bytes import add_byte_products
from lightkern_kernels.cpu.simd import (
    FLOATS,
    I32,
    I64,
    INTEGERS,
    LANES,
    call_llvm,
    element_pointer,
    first_lanes,
    repeat,
    vector,
)

HAS_BFLOAT16 = "+avx512bf16" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")

I16 = ir.IntType(16)
HALVES = ir.VectorType(I16, LANES)


class _BfloatType(ir.HalfType):
    """LLVM has this type, and llvmlite has no name for it."""

    _instance_cache = None

    def __new__(cls) -> Any:
        return object.__new__(cls)

    def __str__(self) -> str:
        return "bfloat"


def _is_narrow(array: Any) -> bool:
    return array.dtype == types.uint16


def _narrow(builder: Any, floats: Any) -> Any:
    if HAS_BFLOAT16:
        kind = ir.VectorType(_BfloatType(), LANES)
        return builder.bitcast(call_llvm(builder, "llvm.x86.avx512bf16.cvtneps2bf16.512", kind, floats), HALVES)
    bits = builder.bitcast(floats, INTEGERS)
    odd = builder.and_(builder.lshr(bits, INTEGERS(16)), INTEGERS(1))
    rounded = builder.trunc(builder.lshr(builder.add(builder.add(bits, INTEGERS(0x7FFF)), odd), INTEGERS(16)), HALVES)
    return builder.select(builder.fcmp_unordered("uno", floats, floats), HALVES(0x7FC0), rounded)


def _as_words(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, FLOATS.as_pointer())


def _load(context: Any, builder: Any, array: Any, values: Any) -> Any:
    """LLVM code for 16 elements as they are stored, from the `values` array, index and count."""
    kind, name = (HALVES, "v16i16") if _is_narrow(array) else (FLOATS, "v16f32")
    pointer = builder.bitcast(element_pointer(context, builder, array, *values), kind.as_pointer())
    mask = first_lanes(builder, values[2])
    return call_llvm(builder, f"llvm.masked.load.{name}.p0", kind, pointer, I32(2), mask, kind(None))


@intrinsic
def per_word(typing: Any, array: Any) -> Any:
    """How many of the array's elements make a word; a constant to the compiler."""
    return types.int64(array), lambda *_: I64(2 if _is_narrow(array) else 1)


@intrinsic
def load_reals(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """`simd.load_first` for an operand."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _load(context, builder, array, values)
        if _is_narrow(array):
            return builder.bitcast(builder.shl(builder.zext(lanes, INTEGERS), INTEGERS(16)), FLOATS)
        return lanes

    return vector(array, types.int64, types.int64), generate


@intrinsic
def store_reals(typing: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """`simd.store_first` for an operand."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes, name = (_narrow(builder, values[3]), "v16i16") if _is_narrow(array) else (values[3], "v16f32")
        pointer = builder.bitcast(element_pointer(context, builder, array, *values[:3]), lanes.type.as_pointer())
        mask = first_lanes(builder, values[2])
        call_llvm(builder, f"llvm.masked.store.{name}.p0", ir.VoidType(), lanes, pointer, I32(2), mask)

    return types.void(array, types.int64, types.int64, vector), generate


@intrinsic
def load_words(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(
            _as_words(builder, element_pointer(context, builder, array, values[0], values[1], I64(LANES))), align=2
        )

    return vector(array, types.int64), generate


@intrinsic
def repeat_word(typing: Any, array: Any, index: Any) -> Any:
    """The word that starts at `array.flat[index]`, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = element_pointer(context, builder, array, values[0], values[1], I64(2 if _is_narrow(array) else 1))
        return repeat(builder, builder.load(builder.bitcast(pointer, ir.FloatType().as_pointer()), align=2))

    return vector(array, types.int64), generate


@intrinsic
def store_words(typing: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Store a word for each lane: that lane of `first` and, if there is room, of `second`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        words = values[2]
        if _is_narrow(array):
            order = ir.VectorType(I32, 2 * LANES)([lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)])
            pairs = builder.shuffle_vector(_narrow(builder, values[2]), _narrow(builder, values[3]), order)
            words = builder.bitcast(pairs, FLOATS)
        pointer = element_pointer(context, builder, array, values[0], values[1], I64(LANES))
        builder.store(words, _as_words(builder, pointer), align=2)

    return types.void(array, types.int64, vector, vector), generate


@intrinsic
def add_products(typing: Any, like: Any, sums: Any, left: Any, right: Any) -> Any:
    """`sums` plus, in each lane, the dot product of two words of the type of the array `like`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, total, *words = values
        if like.dtype == types.int32:
            return add_byte_products(builder, total, *words)
        if not _is_narrow(like):
            return call_llvm(builder, "llvm.fmuladd.v16f32", FLOATS, *words, total)
        if HAS_BFLOAT16:
            pairs = (builder.bitcast(word, ir.VectorType(_BfloatType(), 2 * LANES)) for word in words)
            return call_llvm(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, total, *pairs)
        for widen, constant in ((builder.and_, -0x10000), (builder.shl, 16)):  # the upper half, then the lower
            halves = [widen(builder.bitcast(word, INTEGERS), INTEGERS(constant)) for word in words]
            factors = (builder.bitcast(half, FLOATS) for half in halves)
            total = call_llvm(builder, "llvm.fmuladd.v16f32", FLOATS, *factors, total)
        return total

    return vector(like, vector, vector, vector), generate


def _load_as_words(context: Any, builder: Any, source: Any, values: Any, narrow: bool) -> Any:
    """LLVM code for 16 words of neighbouring elements, from the `values` array, index and count."""
    array, index, count = values
    if not narrow:
        return _load(context, builder, source, values)
    second = array, builder.add(index, I64(LANES)), builder.sub(count, I64(LANES))
    halves = [_load(context, builder, source, half) for half in (values, second)]
    halves = halves if _is_narrow(source) else [_narrow(builder, half) for half in halves]
    return builder.bitcast(builder.shuffle_vector(*halves, ir.VectorType(I32, 2 * LANES)([*range(2 * LANES)])), FLOATS)


@intrinsic
def transpose_words(typing: Any, out: Any, target: Any, source: Any, origin: Any, shape: Any) -> Any:
    """Write 16 x 16 words of `out`'s type. `target` and `origin` are each a first index and a stride between rows.
    Only `shape`, in rows and elements, is read of `source`, and the rest of the square is 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def row_of(corner: Any, row: int) -> Any:
            index, stride = cgutils.unpack_tuple(builder, corner)
            return builder.add(index, builder.mul(stride, I64(row)))

        (lines, count), rows = cgutils.unpack_tuple(builder, values[4]), []
        for row in range(LANES):
            wanted = builder.select(builder.icmp_signed(">", lines, I64(row)), count, I64(0))
            where = values[2], row_of(values[3], row), wanted
            rows.append(_load_as_words(context, builder, source, where, _is_narrow(out)))
        zips = [INTEGERS([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for start in (0, 8)]
        for _ in range(4):  # each round of zipping rotates the bits of (row, column) by one
            rows = [builder.shuffle_vector(rows[row], rows[row + 8], order) for row in range(8) for order in zips]
        for row, words in enumerate(rows):
            pointer = element_pointer(context, builder, out, values[0], row_of(values[1], row), I64(LANES))
            builder.store(words, _as_words(builder, pointer), align=2)

    pair = types.containers.UniTuple(types.int64, 2)
    return types.void(out, pair, source, pair, pair), generate
