import numpy as np

from lightkern_kernels.interface import Array
from lightkern_kernels.reference.operands import write_rows


def _pooled_rows(offsets: Array, mean: bool) -> list[tuple[int, int, int]]:
    """Each text that has rows, with the start and stop of those that count."""
    return [
        (t, offsets[t], offsets[t + 1] if mean else offsets[t] + 1) for t in map(int, np.diff(offsets).nonzero()[0])
    ]


def pool_forward(out: Array, operand: Array, x: Array, offsets: Array, mean: bool) -> None:
    out[:] = 0
    for text, start, stop in _pooled_rows(offsets, mean):
        out[text] = x[start:stop].mean(0)
    write_rows(operand, out)


def pool_backward(grad_x: Array, grad_out: Array, offsets: Array, mean: bool) -> None:
    grad_x[:] = 0
    for text, start, stop in _pooled_rows(offsets, mean):
        grad_x[start:stop] = grad_out[text] / int(stop - start)


def tanh_forward(out: Array, x: Array) -> None:
    np.tanh(x, out=out)


def tanh_backward(grad_x: Array, grad_out: Array, out: Array) -> None:
    grad_x[:] = grad_out * (1 - out * out)
