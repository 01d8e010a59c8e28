"""Shapes: `reshape`, `sum`, `mean` and broadcasting."""

import math
from collections.abc import Sequence

import numpy as np

from lightkern.autograd import Tensor, result
from lightkern.device import Device, Shape
from lightkern_kernels.interface import Array


def as_real(x: Tensor) -> Tensor:
    """An integer or bool tensor as float32, converted on the device."""
    if x.dtype.kind == "f":
        return x
    x.note_use()
    if x.host_values is not None and not np.can_cast(x.host_values.dtype, np.int32):
        x.check(_fits_int32)
    out = x.device.empty(x.shape)
    x.device.launch(x.device.kernels.cast, out.reshape(-1), x.data.reshape(-1), 0)
    return Tensor(out, x.device)


def _fits_int32(values: np.ndarray) -> None:
    if values.size and (values.max() >= 2**31 or values.min() < -(2**31)):
        raise OverflowError("an integer tensor holds values beyond 32 bits; make it from real numbers")


def reshape(x: Tensor, *shape: int | Sequence[int]) -> Tensor:
    wanted = tuple(np.ravel(shape).tolist())
    if not all(isinstance(size, int) for size in wanted):
        raise TypeError(f"reshape: sizes must be integers, not {wanted}")
    try:
        data = x.data.reshape(wanted)
    except ValueError:
        raise ValueError(f"reshape: {x.shape} cannot become {wanted}") from None
    original = x.shape
    return result(data, [x], lambda grad: [grad.reshape(original)], reads=()).as_view_of(x)


def _around(shape: Shape, first: int, last: int) -> Shape:
    """`shape` as three axes, with axes `first` to `last` merged into the middle one."""
    return math.prod(shape[:first]), math.prod(shape[first : last + 1]), math.prod(shape[last + 1 :])


def _differing_runs(small: Shape, large: Shape, scale: float) -> list[tuple[int, int]]:
    """The first and last axis of each run along which `small` is 1 and `large` is not."""
    runs: list[tuple[int, int]] = []
    for axis in (axis for axis in range(len(large)) if small[axis] != large[axis]):
        runs.append((runs.pop()[0] if runs and runs[-1][1] == axis - 1 else axis, axis))
    return runs if runs or scale == 1 else [(0, -1)]  # a run of no axes, whose kernel only scales


def sum_to(device: Device, x: Array, shape: Shape, scale: float = 1.0) -> Array:
    """Sum a buffer down to a shape that broadcasts to its own."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    for first, last in _differing_runs(padded, x.shape, scale):
        outer, middle, inner = _around(x.shape, first, last)
        out = device.empty(padded[: last + 1] + x.shape[last + 1 :], x.dtype)
        workspace = device.workspace(device.kernels.sum_workspace_bytes(outer, middle, inner))
        device.launch(
            device.kernels.sum_middle, out.reshape(outer, inner), workspace, x.reshape(outer, middle, inner), scale
        )
        x, scale = out, 1.0
    return x.reshape(shape)


def broadcast_to(device: Device, x: Array, shape: Shape, scale: float = 1.0) -> Array:
    """The inverse of `sum_to`, and its gradient."""
    x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape)
    for first, last in _differing_runs(x.shape, shape, scale):
        out = device.empty(shape[: last + 1] + x.shape[last + 1 :], x.dtype)
        outer, middle, inner = _around(out.shape, first, last)
        device.launch(device.kernels.repeat_middle, out.reshape(outer, middle, inner), x.reshape(outer, inner), scale)
        x, scale = out, 1.0
    return x


def axis_of(op: str, x: Tensor, dim: int) -> int:
    if not -x.ndim <= dim < x.ndim:
        raise ValueError(f"{op}: a tensor of shape {x.shape} has no dimension {dim}")
    return dim % x.ndim


def _reduce(op: str, x: Tensor, dim: int | Sequence[int] | None, keepdim: bool) -> Tensor:
    x = as_real(x)
    device, shape = x.device, x.shape
    axes = set(range(x.ndim)) if dim is None else {axis_of(op, x, int(axis)) for axis in np.ravel(dim)}
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    count = math.prod(shape[axis] for axis in axes)
    scale = 1.0 if op == "sum" else 1 / count if count else math.nan
    out = sum_to(device, x.data, kept, scale)
    if not keepdim:
        out = out.reshape(tuple(size for axis, size in enumerate(shape) if axis not in axes))
    return result(out, [x], lambda grad: [broadcast_to(device, grad.reshape(kept), shape, scale)], reads=())


def total(x: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    return _reduce("sum", x, dim, keepdim)


def mean(x: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    return _reduce("mean", x, dim, keepdim)
