"""Words of four bytes, for int8 products. Like other words they travel as the bits of a float vector, and so do
their int32 sums. Without AVX512-VNNI the same sums come from shifts and 32-bit multiplications, far more slowly."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from lightkern_kernels.cpu.simd import (
    FLOATS,
    I32,
    INTEGERS,
    LANES,
    call_llvm,
    element_pointer,
    first_lanes,
    lanewise,
    repeat,
    vector,
)

HAS_VNNI = "+avx512vnni" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")
BYTES = ir.VectorType(ir.IntType(8), LANES)


def add_byte_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """LLVM code for `sums` plus, in each lane, the dot product of four unsigned and four signed bytes."""
    sums, unsigned, signed = (builder.bitcast(words, INTEGERS) for words in (sums, unsigned, signed))
    if HAS_VNNI:
        sums = call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", INTEGERS, sums, unsigned, signed)
    else:
        for shift in (0, 8, 16, 24):
            left = builder.lshr(builder.shl(unsigned, INTEGERS(shift)), INTEGERS(24))
            right = builder.ashr(builder.shl(signed, INTEGERS(shift)), INTEGERS(24))
            sums = builder.add(sums, builder.mul(left, right))
    return builder.bitcast(sums, FLOATS)


sums_as_reals = lanewise(lambda builder, sums: builder.sitofp(builder.bitcast(sums, INTEGERS), FLOATS))


@intrinsic
def store_bytes(typing: Any, array: Any, index: Any, count: Any, value: Any, zero: Any) -> Any:
    """Store `round(value) + zero`, which is from 0 to 255, for the first `count` lanes. A tie goes to even."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rounded = call_llvm(builder, "llvm.rint.v16f32", FLOATS, values[3])
        shifted = builder.fadd(rounded, repeat(builder, builder.fadd(values[4], ir.FloatType()(2.0**23))))
        lanes = builder.trunc(builder.bitcast(shifted, INTEGERS), BYTES)  # above 2**23, the lowest bits count ones
        pointer = builder.bitcast(element_pointer(context, builder, array, *values[:3]), BYTES.as_pointer())
        mask = first_lanes(builder, values[2])
        call_llvm(builder, "llvm.masked.store.v16i8.p0", ir.VoidType(), lanes, pointer, I32(1), mask)

    return types.void(array, types.int64, types.int64, vector, types.float32), generate
