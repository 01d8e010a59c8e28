"""Dropout on a vector: `random.random_bits` for 16 neighbouring elements at once."""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.random import drop_threshold
from lightkern_kernels.cpu.simd import FLOATS, INTEGERS, LANES, Vector, repeat, splat, vector
from lightkern_kernels.encoder_interface import Dropout

Mask = tuple[np.uint32, np.uint32, np.uint32, np.float32]  # the key's words, the threshold, the kept ones' factor


@intrinsic
def _factors(typing: Any, index: Any, first_word: Any, second_word: Any, threshold: Any, boost: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        index, first_word, second_word, threshold, boost = (repeat(builder, value) for value in values)

        def mix(bits: Any) -> Any:
            for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
                bits = builder.mul(builder.xor(bits, builder.lshr(bits, INTEGERS(shift))), INTEGERS(factor))
            return builder.xor(bits, builder.lshr(bits, INTEGERS(16)))

        indices = builder.add(index, INTEGERS(list(range(LANES))))
        bits = mix(builder.xor(mix(builder.add(indices, first_word)), second_word))
        return builder.select(builder.icmp_unsigned(">=", bits, threshold), boost, FLOATS(None))

    return vector(*[types.uint32] * 4, types.float32), generate


@helper
def make_mask(dropout: Dropout) -> Mask:
    return dropout.key[0], dropout.key[1], drop_threshold(dropout.rate), np.float32(1 / (1 - dropout.rate))


@helper
def mask_factors(mask: Mask, index: int) -> Vector:
    """What dropout multiplies the elements from `index` by."""
    return _factors(np.uint32(index), mask[0], mask[1], mask[2], mask[3]) if mask[2] else splat(1.0)
