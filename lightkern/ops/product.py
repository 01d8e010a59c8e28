"""Matrix products: `@` and `linear`."""

import math

import numpy as np

from lightkern.autograd import Tensor, result
from lightkern.device import Device
from lightkern.ops.checks import device_of, real_dtype
from lightkern.ops.reduction import sum_to
from lightkern_kernels.interface import Array


def multiply(
    device: Device, a: Array, b: Array, bias: Array | None = None, transpose_a: bool = False, transpose_b: bool = False
) -> Array:
    """The product of two 2-D buffers."""
    rows, depth = a.shape[::-1] if transpose_a else a.shape
    columns = b.shape[0 if transpose_b else 1]
    out = device.empty((rows, columns), np.result_type(a.dtype, b.dtype, a.dtype if bias is None else bias.dtype))
    workspace = device.workspace(device.kernels.matmul_workspace_bytes(rows, columns, depth, transpose_b))
    device.launch(device.kernels.matmul, out, workspace, a, b, bias, transpose_a, transpose_b)
    return out


def _product(op: str, x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
    device = device_of(op, input=x, weight=weight, bias=bias)
    real_dtype(op, input=x, weight=weight, bias=bias)
    if x.ndim == 0 or weight.ndim != 2 or x.shape[-1] != weight.shape[transposed]:
        layout = "[outputs, inputs]" if transposed else "[inputs, outputs]"
        raise ValueError(f"{op}: shapes {x.shape} and {weight.shape} do not fit [..., inputs] and {layout}")
    columns = weight.shape[not transposed]
    if bias is not None and bias.shape != (columns,):
        raise ValueError(f"{op}: bias {bias.shape} does not match {columns} outputs")
    rows = x.data.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    out = multiply(device, rows, weight.data, None if bias is None else bias.data, transpose_b=transposed)

    def backward(grad: Array) -> list[Array | None]:
        grad = grad.reshape(len(rows), columns)
        left, right = (grad, rows) if transposed else (rows, grad)
        grads = [
            multiply(device, grad, weight.data, transpose_b=not transposed).reshape(x.shape)
            if x.requires_grad
            else None,
            multiply(device, left, right, transpose_a=True) if weight.requires_grad else None,
        ]
        return grads if bias is None else [*grads, sum_to(device, grad, bias.shape) if bias.requires_grad else None]

    inputs = [x, weight] if bias is None else [x, weight, bias]
    reads = [factor for factor, other in ((x, weight), (weight, x)) if other.requires_grad]
    return result(out.reshape(*x.shape[:-1], columns), inputs, backward, reads=reads)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, where `a` has any number of leading dimensions and `b` is a matrix or a vector."""
    if isinstance(b, Tensor) and b.ndim == 1 and a.shape[-1:] == b.shape:
        return _product("matmul", a, b.reshape(len(b), 1), None, transposed=False).reshape(a.shape[:-1])
    return _product("matmul", a, b, None, transposed=False)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    return _product("linear", x, weight, bias, transposed=True)
