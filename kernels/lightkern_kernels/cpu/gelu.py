import math

import numpy as np

from lightkern_kernels.cpu.columns import ALL_CHUNKS, CHUNKS, add_into, sum_columns
from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.launching import Part, kernel, launcher, share
from lightkern_kernels.cpu.operands import load_reals, store_reals
from lightkern_kernels.cpu.simd import LANES, Vector, exp, load_first, prefetch, where
from lightkern_kernels.interface import Array

AHEAD = 2048  # elements that are prefetched, which halves these kernels' time
ROOT_HALF, DENSITY = math.sqrt(0.5), 1 / math.sqrt(2 * math.pi)


@helper
def _normal(v: Vector) -> tuple[Vector, Vector]:
    """The normal distribution function, within 1e-7 (Abramowitz and Stegun, 7.1.26), and `exp(-v * v / 2)`."""
    bell = exp(v * v * -0.5)
    t = 1.0 / (1.0 + abs(v) * (0.3275911 * ROOT_HALF))
    tail = bell * t * (0.127414796 + t * (-0.142248368 + t * (0.7107068705 + t * (-0.7265760135 + t * 0.5307027145))))
    return where(v < 0.0, tail, 1.0 - tail), bell


@kernel(work=lambda out, *_: 4 * out.size)
def bias_gelu_forward(part: Part, out: Array, x: Array, bias: Array, live: Array) -> None:
    width = len(bias)
    for row in range(*share(part, live[0])):
        for column in range(0, width, LANES):
            index, count = row * width + column, width - column
            prefetch(x, index + AHEAD)
            prefetch(out, index + AHEAD)
            v = load_reals(x, index, count) + load_first(bias, column, count)
            store_reals(out, index, count, v * _normal(v)[0])


def gelu_workspace_bytes(rows: int, width: int) -> int:
    return 4 * CHUNKS * width


@kernel(work=lambda grad_x, *_: 4 * grad_x.size)
def _backward(part: Part, grad_x: Array, sums: Array, grad_out: Array, x: Array, bias: Array, live: Array) -> None:
    width = len(bias)
    for chunk in range(*share(part, CHUNKS)):
        for column in range(width):
            sums[chunk, column] = 0
        for row in range(*share((chunk, CHUNKS), live[0])):
            for column in range(0, width, LANES):
                index, count = row * width + column, width - column
                v = load_reals(x, index, count) + load_first(bias, column, count)
                prefetch(x, index + AHEAD)
                prefetch(grad_out, index + AHEAD)
                below, bell = _normal(v)
                grad = load_reals(grad_out, index, count) * (below + v * bell * DENSITY)
                store_reals(grad_x, index, count, grad)
                add_into(sums, chunk * width + column, count, grad)


@launcher
def bias_gelu_backward(
    grad_x: Array, grad_bias: Array, workspace: Array, grad_out: Array, x: Array, bias: Array, live: Array
) -> None:
    sums = workspace.view(np.float32).reshape(CHUNKS, len(bias))
    _backward(grad_x, sums, grad_out, x, bias, live)
    sum_columns(grad_bias, sums, ALL_CHUNKS)
