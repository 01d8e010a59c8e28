"""Vectors of 16 lanes for Numba code: one register with AVX-512, and split by LLVM on other processors.

A float vector has `+ - * /`, `abs`, `min`, `max` and comparisons, which give 1.0 or 0.0 a lane. A scalar
operand is rounded to float32 and repeated, so a Python constant never turns the arithmetic into float64.
`load` and `store` take an index into the flattened array, and are not bounds-checked unless NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from lightkern_kernels.cpu.compiling import helper

LANES = 16
Vector: TypeAlias = Any

I32, I64 = ir.IntType(32), ir.IntType(64)
FLOATS, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(I32, LANES)


class VectorType(types.Type):
    """Sixteen float32 values."""


vector = VectorType("float32x16")
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def repeat(builder: Any, scalar: Any) -> Any:
    """LLVM code for a vector with `scalar` in every lane."""
    blank = ir.VectorType(scalar.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(blank, scalar, I32(0)), blank, INTEGERS(None))


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _on_vectors(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's code generator for `emit(builder, *vectors)`, with scalar operands repeated."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            value if kind == vector else repeat(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *operands)

    return generate


def lanewise(emit: Callable[..., Any]) -> Any:
    """A function of vectors, from `emit(builder, *vectors)`, which writes its LLVM code."""
    generate = _on_vectors(emit)
    return intrinsic(
        [
            lambda typing, a: (vector(a), generate),
            lambda typing, a, b: (vector(a, b), generate),
            lambda typing, a, b, c: (vector(a, b, c), generate),
        ][emit.__code__.co_argcount - 2]
    )


def _define(functions: tuple[Any, ...], emit: Callable[..., Any]) -> None:
    """Give Python's operators or built-ins a meaning on vectors."""
    operands = emit.__code__.co_argcount - 1

    def type_call(template: Any, kinds: Any, keywords: Any) -> Any:
        fits = all(isinstance(kind, VectorType | types.Number) for kind in kinds)
        return vector(*kinds) if len(kinds) == operands and vector in kinds and fits else None

    mixed = [(vector, vector), (vector, types.Number), (types.Number, vector)]
    for function in functions:
        infer_global(function)(type("VectorTemplate", (AbstractTemplate,), {"generic": type_call}))
        for kinds in mixed if operands == 2 else [(vector,)]:
            lower_builtin(function, *kinds)(_on_vectors(emit))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(symbol, a, b), FLOATS)


_define((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define((operator.sub, operator.isub), lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define((operator.mul, operator.imul), lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define((operator.truediv, operator.itruediv), lambda builder, a, b: builder.fdiv(a, b))
_define((operator.neg,), lambda builder, a: builder.fneg(a))
_define((abs,), lambda builder, a: call_llvm(builder, "llvm.fabs.v16f32", FLOATS, a))
# As in Python, a NaN first operand is returned.
_define((max,), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
_define((min,), lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
for _function, _symbol in [(operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.ge, ">=")]:
    _define((_function,), _comparison(_symbol))
_define((operator.eq,), _comparison("=="))

splat = lanewise(lambda builder, a: a)
sqrt = lanewise(lambda builder, a: call_llvm(builder, "llvm.sqrt.v16f32", FLOATS, a))
where = lanewise(lambda builder, test, a, b: builder.select(builder.fcmp_unordered("!=", test, FLOATS(None)), a, b))
# A float's exponent field is bits 23 to 30, so this moves an integer from the lowest bits into it.
_shift_into_exponent = lanewise(
    lambda builder, a: builder.bitcast(builder.shl(builder.bitcast(a, INTEGERS), INTEGERS(23)), FLOATS)
)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    return vector(), lambda *_: FLOATS([float(lane) for lane in range(LANES)])


def _across_lanes(combine: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (value,) = values
        for distance in (8, 4, 2, 1):  # a fixed order, so every processor rounds alike
            partners = INTEGERS([lane ^ distance for lane in range(LANES)])
            value = combine(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, I32(0))

    return intrinsic(lambda typing, a: (types.float32(vector), generate))


total = _across_lanes(lambda builder, a, b: builder.fadd(a, b))
largest = _across_lanes(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))


def element_pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: Any = None) -> Any:
    """LLVM code for the address of `array.flat[index]`, where `count` lanes are about to be read or written."""
    fields = context.make_array(kind)(context, builder, array)
    if count is not None and numba.config.BOUNDSCHECK:
        count = builder.select(builder.icmp_signed("<", count, I64(LANES)), count, I64(LANES))
        with builder.if_then(builder.icmp_signed(">", count, I64(0))):
            for end in (index, builder.add(index, builder.sub(count, I64(1)))):
                cgutils.do_boundscheck(context, builder, end, fields.nitems)
    return builder.gep(fields.data, [index])


def first_lanes(builder: Any, count: Any) -> Any:
    """LLVM code for a mask of the first `count` lanes."""
    count = builder.select(builder.icmp_signed("<", count, I64(LANES)), count, I64(LANES))
    return builder.icmp_signed("<", INTEGERS(list(range(LANES))), repeat(builder, builder.trunc(count, I32)))


def _holds_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load_first(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """Like `load`, but lanes from `count` on are 0 and their memory is not touched."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.bitcast(element_pointer(context, builder, array, *values), FLOATS.as_pointer())
        mask = first_lanes(builder, values[2])
        return call_llvm(builder, "llvm.masked.load.v16f32.p0", FLOATS, pointer, I32(4), mask, FLOATS(None))

    return (vector(array, types.int64, types.int64), generate) if _holds_floats(array) else None


@intrinsic
def store_first(typing: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Like `store`, for the first `count` lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(element_pointer(context, builder, array, *values[:3]), FLOATS.as_pointer())
        mask = first_lanes(builder, values[2])
        call_llvm(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), values[3], pointer, I32(4), mask)

    return (types.void(array, types.int64, types.int64, vector), generate) if _holds_floats(array) else None


@helper
def load(array: np.ndarray, index: int) -> Vector:
    return load_first(array, index, LANES)  # LLVM drops a mask that is all ones


@helper
def store(array: np.ndarray, index: int, value: Vector) -> None:
    store_first(array, index, LANES, value)


@intrinsic
def item(typing: Any, array: Any, index: Any) -> Any:
    """`array.flat[index]`, without the test for a negative index that slows an inner loop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(element_pointer(context, builder, array, values[0], values[1], I64(1)))

    return array.dtype(array, types.int64), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to fetch the cache line of `array.flat[index]`. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(element_pointer(context, builder, array, *values), cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(array, types.int64), generate


@helper
def exp(x: Vector) -> Vector:
    """Within 2 ulp for `x` up to 88; 0 below -87."""
    # x = n ln 2 + r. Adding 1.5 * 2**23 rounds to an integer, which lands in the lowest bits with its bias.
    rounder = 12582912.0 + 127
    shifted = min(x, 88.0) * 1.44269504 + rounder
    n = shifted - rounder
    r = x - n * 0.693359375 + n * 2.12194440e-4  # ln 2 in two pieces, the first exact when multiplied
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * series)))
    return where(x < -87.0, 0.0, series * _shift_into_exponent(shifted))


@helper
def log1p(x: Vector) -> Vector:
    """`log(1 + x)` for `x` from 0 to 1, by the series of `2 * atanh(x / (2 + x))`."""
    s = x / (2.0 + x)
    z = s * s
    return s * (2.0 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9 + z * (2 / 11 + z * (2 / 13)))))))
