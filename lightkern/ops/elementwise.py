"""`+ - * /` with broadcasting, ReLU, tanh and dropout."""

import math
import numbers

import numpy as np

from lightkern.autograd import Tensor, result, tensor
from lightkern.device import Device
from lightkern.ops.checks import check_dropout_rate, device_of, real_dtype
from lightkern.ops.reduction import as_real, broadcast_to, sum_to
from lightkern.random import generator
from lightkern_kernels.interface import Array, Operation

Operand = Tensor | float | np.ndarray


def combine(device: Device, a: Array, b: Array, operation: Operation) -> Array:
    """One arithmetic operation on two buffers, with broadcasting."""
    out = device.empty(np.broadcast_shapes(a.shape, b.shape), np.result_type(a.dtype, b.dtype))
    a, b = (x if x.size == 1 else broadcast_to(device, x, out.shape) for x in (a, b))
    device.launch(device.kernels.arithmetic, out.reshape(-1), a.reshape(-1), b.reshape(-1), operation)
    return out


def _constant(device: Device, value: float, dtype: np.dtype) -> Array:
    return device.upload(np.array(value, device.real_dtype(dtype)))


def _as_tensor(value: Operand, like: Tensor) -> Tensor:
    if isinstance(value, numbers.Real):
        return Tensor(_constant(like.device, float(value), like.dtype), like.device)
    return as_real(value if isinstance(value, Tensor) else tensor(value, device=like.device))


def arithmetic(operation: Operation, left: Operand, right: Operand) -> Tensor:
    op, like = operation.name.lower(), left if isinstance(left, Tensor) else right
    assert isinstance(like, Tensor)
    a, b = _as_tensor(left, like), _as_tensor(right, like)
    device = device_of(op, left=a, right=b)
    if any(m != n and 1 not in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False)):
        raise ValueError(f"{op}: shapes {a.shape} and {b.shape} do not broadcast")
    out = combine(device, a.data, b.data, operation)

    def slope_of_a(grad: Array) -> Array:
        return grad if operation in (Operation.ADD, Operation.SUBTRACT) else combine(device, grad, b.data, operation)

    def slope_of_b(grad: Array) -> Array:
        if operation == Operation.ADD:
            return grad
        if operation == Operation.MULTIPLY:
            return combine(device, grad, a.data, Operation.MULTIPLY)
        if operation == Operation.DIVIDE:
            grad = combine(device, slope_of_a(grad), out, Operation.MULTIPLY)
        return combine(device, grad, _constant(device, -1.0, grad.dtype), Operation.MULTIPLY)

    def backward(grad: Array) -> list[Array | None]:
        slopes = ((a, slope_of_a), (b, slope_of_b))
        return [sum_to(device, slope(grad), x.shape) if x.requires_grad else None for x, slope in slopes]

    reads = [x for x, other in ((a, b), (b, a)) if other.requires_grad or operation == Operation.DIVIDE]
    return result(out, [a, b], backward, reads=() if operation in (Operation.ADD, Operation.SUBTRACT) else reads)


def relu(x: Tensor) -> Tensor:
    return _activation("relu", x)


def tanh(x: Tensor) -> Tensor:
    return _activation("tanh", x)


def _activation(op: str, x: Tensor) -> Tensor:
    """A function whose slope follows from its output."""
    device = device_of(op, x=x)
    out = device.empty(x.shape, real_dtype(op, x=x))
    device.launch(getattr(device.kernels, f"{op}_forward"), out.reshape(-1), x.data.reshape(-1))

    def backward(grad: Array) -> list[Array]:
        grad_x = device.empty(out.shape, grad.dtype)
        device.launch(getattr(device.kernels, f"{op}_backward"), grad_x.reshape(-1), grad.reshape(-1), out.reshape(-1))
        return [grad_x]

    return result(out, [x], backward, reads=())


def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each element with probability `p`, and divide the others by `1 - p`."""
    device = device_of("dropout", x=x)
    real_dtype("dropout", x=x)
    check_dropout_rate("dropout", p)
    if not training or p == 0:
        return x
    key = generator().draw_key(device, math.prod(x.shape[:1]), math.prod(x.shape[1:]))

    def masked(values: Array) -> Array:
        out = device.empty(values.shape, values.dtype)
        device.launch(device.kernels.dropout, out.reshape(-1), values.reshape(-1), key, float(p))
        return out

    return result(masked(x.data), [x], lambda grad: [masked(grad)], reads=())
