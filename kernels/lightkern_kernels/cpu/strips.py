"""Strips of four vectors: 64 floats of a row, summed in registers. `count` is how many of them exist."""

import numpy as np

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.operands import load_reals
from lightkern_kernels.cpu.simd import LANES, Vector, splat, store_first
from lightkern_kernels.interface import Array

STRIP = 4 * LANES
Strip = tuple[Vector, Vector, Vector, Vector]


@helper
def load_strip(x: Array, index: int, count: int) -> Strip:
    return (
        load_reals(x, index, count),
        load_reals(x, index + LANES, count - LANES),
        load_reals(x, index + 2 * LANES, count - 2 * LANES),
        load_reals(x, index + 3 * LANES, count - 3 * LANES),
    )


@helper
def store_strip(out: Array, index: int, count: int, strip: Strip) -> None:
    store_first(out, index, count, strip[0])
    store_first(out, index + LANES, count - LANES, strip[1])
    store_first(out, index + 2 * LANES, count - 2 * LANES, strip[2])
    store_first(out, index + 3 * LANES, count - 3 * LANES, strip[3])


@helper
def add_multiple(sums: Strip, factor: float | np.float32, strip: Strip) -> Strip:
    return (
        sums[0] + factor * strip[0],
        sums[1] + factor * strip[1],
        sums[2] + factor * strip[2],
        sums[3] + factor * strip[3],
    )


@helper
def zero_strip() -> Strip:
    return splat(0.0), splat(0.0), splat(0.0), splat(0.0)
