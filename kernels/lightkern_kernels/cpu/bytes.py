"""Words of four bytes, for int8 products. Like other words they travel as the bits of a float vector, and so do
their int32 sums. Without AVX512-VNNI the same sums come from shifts and 32-bit multiplications, far more slowly."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from lightkern_kernels.cpu.simd import (
    FLOATS,
    I32,
    I64,
    INTEGERS,
    LANES,
    call_llvm,
    element_pointer,
    lanewise,
    repeat,
)

HAS_VNNI = "+avx512vnni" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")
BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)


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
def store_bytes(typing: Any, array: Any, index: Any, strip: Any, zero: Any) -> Any:
    """Store the 64 bytes `round(strip) + zero`, which are from 0 to 255. A tie goes to even."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        offset = repeat(builder, builder.fadd(values[3], ir.FloatType()(2.0**23)))  # the lowest bits then count ones
        rounded = (call_llvm(builder, "llvm.rint.v16f32", FLOATS, v) for v in cgutils.unpack_tuple(builder, values[2]))
        first, second, third, fourth = (builder.bitcast(builder.fadd(v, offset), BYTES) for v in rounded)
        lowest = ir.VectorType(I32, 2 * LANES)(list(range(0, 8 * LANES, 4)))
        halves = builder.shuffle_vector(first, second, lowest), builder.shuffle_vector(third, fourth, lowest)
        joined = builder.shuffle_vector(*halves, ir.VectorType(I32, 4 * LANES)(list(range(4 * LANES))))
        pointer = element_pointer(context, builder, array, values[0], values[1], I64(LANES))
        builder.store(joined, builder.bitcast(pointer, BYTES.as_pointer()), align=1)

    return types.void(array, types.int64, strip, types.float32), generate
