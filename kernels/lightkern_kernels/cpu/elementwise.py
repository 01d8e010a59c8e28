import numpy as np

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.launching import Part, kernel, launcher, share
from lightkern_kernels.cpu.simd import LANES, Vector, load_first, splat, store_first, where
from lightkern_kernels.interface import Array, Operation


@kernel()
def fill(part: Part, out: Array, value: float) -> None:
    start, stop = share(part, len(out), LANES)
    mine = out[start:stop]
    for i in range(len(mine)):
        mine[i] = value


@kernel()
def cast(part: Part, out: Array, x: Array, shift: int) -> None:
    start, stop = share(part, len(out), LANES)
    mine, source = out[start:stop], x[start:stop]
    for i in range(len(mine)):
        mine[i] = source[i] + np.int32(shift)


@helper
def _operand(x: Array, index: int, count: int) -> Vector:
    return splat(x[0]) if len(x) == 1 else load_first(x, index, count)


@kernel()
def _arithmetic(part: Part, out: Array, a: Array, b: Array, operation: int) -> None:
    start, stop = share(part, len(out), LANES)
    for i in range(start, stop, LANES):
        left, right = _operand(a, i, stop - i), _operand(b, i, stop - i)
        if operation == Operation.ADD:
            result = left + right
        elif operation == Operation.SUBTRACT:
            result = left - right
        elif operation == Operation.MULTIPLY:
            result = left * right
        else:
            result = left / right
        store_first(out, i, stop - i, result)


@launcher
def arithmetic(out: Array, a: Array, b: Array, operation: Operation) -> None:
    _arithmetic(out, a, b, int(operation))  # Numba is very slow to find an enum's type


@kernel()
def relu_forward(part: Part, out: Array, x: Array) -> None:
    start, stop = share(part, len(out), LANES)
    for i in range(start, stop, LANES):
        store_first(out, i, stop - i, max(load_first(x, i, stop - i), 0.0))


@kernel()
def relu_backward(part: Part, grad_x: Array, grad_out: Array, out: Array) -> None:
    start, stop = share(part, len(out), LANES)
    for i in range(start, stop, LANES):
        passed = where(load_first(out, i, stop - i) > 0.0, load_first(grad_out, i, stop - i), 0.0)
        store_first(grad_x, i, stop - i, passed)
