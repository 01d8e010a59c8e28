"""Sums over rows, in an order that does not depend on the number of threads."""

import numpy as np

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.launching import Part, kernel, share
from lightkern_kernels.cpu.operands import load_reals
from lightkern_kernels.cpu.simd import LANES, Vector, load_first, store_first
from lightkern_kernels.cpu.strips import STRIP
from lightkern_kernels.interface import Array

CHUNKS = 32  # a backward kernel sums each of this many runs of rows by itself, and `sum_columns` adds those up
ALL_CHUNKS = np.array([CHUNKS], np.int32)


@helper
def add_into(sums: Array, index: int, count: int, values: Vector) -> None:
    store_first(sums, index, count, load_first(sums, index, count) + values)


@kernel(work=lambda out, x, live: x.size)
def sum_columns(part: Part, out: Array, x: Array, live: Array) -> None:
    """`out = x[: live[0]].sum(0)`, for an operand `x`."""
    start, stop = share(part, len(out), STRIP)
    for column in range(start, stop):
        out[column] = 0
    for row in range(live[0]):
        for column in range(start, stop, LANES):
            add_into(out, column, stop - column, load_reals(x, row * len(out) + column, stop - column))
