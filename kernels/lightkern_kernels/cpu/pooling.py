import numpy as np

from lightkern_kernels.cpu.launching import Part, kernel, share
from lightkern_kernels.cpu.operands import store_reals
from lightkern_kernels.cpu.simd import LANES, exp, load_first, splat, store_first, where
from lightkern_kernels.interface import Array


@kernel(work=lambda out, operand, x, offsets, mean: x.size if mean else out.size)
def pool_forward(part: Part, out: Array, operand: Array, x: Array, offsets: Array, mean: bool) -> None:
    width = out.shape[1]
    for text in range(*share(part, len(out))):
        start, length = offsets[text], offsets[text + 1] - offsets[text]
        pooled = length if mean else min(1, length)
        for column in range(0, width, LANES):
            count, sums = width - column, splat(0.0)
            for row in range(start, start + pooled):
                sums += load_first(x, row * width + column, count)
            sums /= max(1, pooled)
            store_first(out, text * width + column, count, sums)
            if len(operand):
                store_reals(operand, text * width + column, count, sums)


@kernel()
def pool_backward(part: Part, grad_x: Array, grad_out: Array, offsets: Array, mean: bool) -> None:
    width = grad_x.shape[1]
    for text in range(*share(part, len(grad_out))):
        start, length = offsets[text], offsets[text + 1] - offsets[text]
        pooled = length if mean else 1
        factor = np.float32(1 / max(1, pooled))
        for place in range(length):
            for column in range(0, width, LANES):
                grad = load_first(grad_out, text * width + column, width - column if place < pooled else 0)
                store_first(grad_x, (start + place) * width + column, width - column, grad * factor)


@kernel()
def tanh_forward(part: Part, out: Array, x: Array) -> None:
    start, stop = share(part, len(out), LANES)
    for i in range(start, stop, LANES):
        values = load_first(x, i, stop - i)
        small, z = exp(abs(values) * -2.0), values * values
        far = where(values < 0.0, small - 1.0, 1.0 - small) / (1.0 + small)
        near = values * (1.0 + z * (-1 / 3 + z * (2 / 15 + z * (-17 / 315 + z * (62 / 2835)))))
        store_first(out, i, stop - i, where(abs(values) < 0.3, near, far))  # near 0, `1 - small` cancels


@kernel()
def tanh_backward(part: Part, grad_x: Array, grad_out: Array, out: Array) -> None:
    for i in range(*share(part, len(out), LANES)):
        grad_x[i] = grad_out[i] * (np.float32(1) - out[i] * out[i])
