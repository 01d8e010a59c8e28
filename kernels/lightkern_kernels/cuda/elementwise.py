import numpy as np

from lightkern_kernels.cuda.launching import Source, flat_shape
from lightkern_kernels.interface import Array, Operation

SOURCE = Source("elementwise.cu")


def fill(out: Array, value: float) -> None:
    blocks, aligned = flat_shape(out.size, out)
    SOURCE.launch("fill", blocks, out.view(np.int32), out.dtype.type(value).view(np.int32), out.size, aligned)


def cast(out: Array, x: Array, shift: int) -> None:
    blocks, aligned = flat_shape(out.size, out, x)
    SOURCE.launch(f"cast_{x.dtype}_to_{out.dtype}", blocks, out, x, shift, out.size, aligned)


def arithmetic(out: Array, a: Array, b: Array, operation: Operation) -> None:
    blocks, aligned = flat_shape(out.size, out, *(operand for operand in (a, b) if operand.size > 1))
    SOURCE.launch("arithmetic", blocks, out, a, b, a.size == 1, b.size == 1, operation, out.size, aligned)


def relu_forward(out: Array, x: Array) -> None:
    blocks, aligned = flat_shape(out.size, out, x)
    SOURCE.launch("relu_forward", blocks, out, x, out.size, aligned)


def relu_backward(grad_x: Array, grad_out: Array, out: Array) -> None:
    blocks, aligned = flat_shape(out.size, grad_x, grad_out, out)
    SOURCE.launch("relu_backward", blocks, grad_x, grad_out, out, out.size, aligned)
