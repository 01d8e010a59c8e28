import numpy as np

from lightkern_kernels.interface import Array, Operation

_FUNCTIONS = {
    Operation.ADD: np.add,
    Operation.SUBTRACT: np.subtract,
    Operation.MULTIPLY: np.multiply,
    Operation.DIVIDE: np.divide,
}


def fill(out: Array, value: float) -> None:
    out[:] = value


def cast(out: Array, x: Array, shift: int) -> None:
    out[:] = x + shift


def arithmetic(out: Array, a: Array, b: Array, operation: Operation) -> None:
    _FUNCTIONS[operation](a, b, out=out)


def relu_forward(out: Array, x: Array) -> None:
    np.maximum(x, 0, out=out)


def relu_backward(grad_x: Array, grad_out: Array, out: Array) -> None:
    grad_x[:] = np.where(out > 0, grad_out, 0)
