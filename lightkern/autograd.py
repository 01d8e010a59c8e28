"""Tensors, and the reverse pass over the ops that made them."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lightkern.device import Device, Shape, assume, forbid_while_recording, get_device, recorder
from lightkern.sparse import RowGradient
from lightkern_kernels.interface import Array, Operation

Gradient: TypeAlias = Array | RowGradient  # never changed in place, so ops may share and pass on buffers
Backward = Callable[[Array], Sequence[Gradient | None]]  # the output's gradient -> one for each input

grad_enabled = contextvars.ContextVar("grad_enabled", default=True)


@contextlib.contextmanager
def no_grad() -> Iterator[None]:
    """Within this block, in this thread, ops keep nothing for a backward pass."""
    token = grad_enabled.set(False)
    try:
        yield
    finally:
        grad_enabled.reset(token)


class Tensor:
    """An array on a device. Make one with `lightkern.tensor`.

    An integer or bool tensor also keeps its `host_values`, so that ids are checked without reading the device.
    """

    # `lightkern.ops` defines these.
    __add__: ClassVar[Callable[..., "Tensor"]]
    __sub__: ClassVar[Callable[..., "Tensor"]]
    __mul__: ClassVar[Callable[..., "Tensor"]]
    __truediv__: ClassVar[Callable[..., "Tensor"]]
    __matmul__: ClassVar[Callable[..., "Tensor"]]
    sum: ClassVar[Callable[..., "Tensor"]]
    mean: ClassVar[Callable[..., "Tensor"]]
    reshape: ClassVar[Callable[..., "Tensor"]]
    __array_ufunc__ = None  # so that `array * tensor` comes to the tensor

    def __init__(
        self, data: Array, device: Device, requires_grad: bool = False, host_values: np.ndarray | None = None
    ) -> None:
        self.data, self.device, self.requires_grad, self.host_values = data, device, requires_grad, host_values
        self._grad: Tensor | RowGradient | None = None
        self._inputs: Sequence[Tensor] = ()
        self._backward: Backward | None = None

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def grad(self) -> "Tensor | RowGradient | None":
        if (active := recorder.get()) and not active.made_gradient(self):
            active.assume(self, "_grad")
        return self._grad

    @grad.setter
    def grad(self, value: "Tensor | RowGradient | None") -> None:
        fits = isinstance(value, Tensor | RowGradient) and (value.shape, value.device) == (self.shape, self.device)
        if value is not None and not (fits and value.dtype.kind == "f"):  # an optimizer's kernel would overrun it
            raise ValueError(f"grad: must be a real tensor of shape {self.shape} on {self.device}, or None")
        if active := recorder.get():
            active.note_gradient(self, cleared=value is None)
        self._grad = value

    def numpy(self) -> np.ndarray:
        """A copy on the host."""
        values = self.device.read(self.data)
        return values if self.host_values is None else self.host_values.reshape(self.shape).copy()

    def item(self) -> Any:
        if self.data.size != 1:
            raise ValueError(f"item: needs one element, but the shape is {self.shape}")
        return self.numpy().item()

    def detach(self) -> "Tensor":
        return Tensor(self.data, self.device, host_values=self.host_values)

    def to(self, device: str | Device) -> "Tensor":
        """This tensor on `device`. Gradients flow back to the original."""
        target = get_device(device)
        if target is self.device:
            return self
        moved = tensor(self.numpy(), device=target)
        moved = result(moved.data, [self], lambda grad: [tensor(target.read(grad), device=self.device).data], target)
        moved.host_values = self.host_values
        return moved

    def check(self, test: Callable[[np.ndarray], None]) -> None:
        """Run `test` on an integer tensor's flat values, now and before each replay that is given new ones."""
        if self.host_values is None:  # it was worked out on the device
            self.host_values = self.numpy().ravel()
        test(self.host_values)
        if active := recorder.get():
            active.add_check(self.host_values, test)

    def backward(self) -> None:
        """Add this scalar's gradient to `.grad` of every tensor that asked for one, and free the graph."""
        if self.data.size != 1:
            raise ValueError(f"backward: needs a scalar, but the shape is {self.shape}; take its sum or mean")
        if not self.requires_grad:
            raise RuntimeError("backward: this tensor comes from none that requires a gradient, or from no_grad()")
        _propagate(self)

    def __len__(self) -> int:
        return len(self.data)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        make = Parameter if isinstance(self, Parameter) else tensor
        return make, (self.numpy(), self.requires_grad, self.device)

    def __repr__(self) -> str:
        values = f"shape={self.shape}" if recorder.get() else np.array2string(self.numpy(), separator=", ")
        return f"tensor({values}, device='{self.device}'{', requires_grad=True' * self.requires_grad})"


class Parameter(Tensor):
    """A tensor that a `Module` owns and an optimizer updates in place."""

    packed: Array | None = None  # a bfloat16 copy for matrix products; whatever changes `data` calls `repack`

    def __init__(self, values: ArrayLike, requires_grad: bool = True, device: str | Device | None = None) -> None:
        made = tensor(values, requires_grad, device)
        super().__init__(made.data, made.device, requires_grad)

    @classmethod
    def over(cls, buffer: Array, device: Device) -> "Parameter":
        """One that takes over a device's buffer of reals, without a copy."""
        Tensor.__init__(parameter := cls.__new__(cls), buffer, device, True)
        return parameter

    def assign(self, values: np.ndarray) -> None:
        """Overwrite the values in place, so that recorded steps see them."""
        forbid_while_recording("assign", "call it outside")
        self.device.write(self.data, values)
        self.repack()

    def repack(self) -> None:
        assume(self, "packed")
        if self.packed is not None:
            self.device.launch(self.device.kernels.pack_weights, self.packed, self.data)


def storage_dtype(dtype: np.dtype, device: Device) -> np.dtype:
    """Integers are held as int32, and narrow floats are widened, so every sum is kept in float32 or better."""
    if dtype.kind in "biu":
        return np.dtype(bool if dtype.kind == "b" else np.int32)
    if dtype.kind == "f" or dtype.name == "bfloat16":
        return device.real_dtype(dtype)
    raise TypeError(f"tensor: needs numbers, not {dtype}")


def tensor(values: ArrayLike, requires_grad: bool = False, device: str | Device | None = None) -> Tensor:
    """Copy `values` to a device. Reals become float32, but a float64 array stays so on the `numpy` device."""
    forbid_while_recording("making a tensor from host values", "pass the array to the step as an argument")
    if device is None and isinstance(values, Tensor):
        device = values.device
    target, array = get_device(device), np.asarray(values)
    if array.dtype == np.float64 and not hasattr(values, "dtype"):
        array = array.astype(np.float32)
    dtype = storage_dtype(array.dtype, target)
    if requires_grad and dtype.kind != "f":
        raise TypeError(f"tensor: only real numbers can require a gradient, not {array.dtype}")
    data = target.allocate(array.shape, dtype)
    target.write(data, array)
    return Tensor(data, target, requires_grad, None if dtype.kind == "f" else array.flatten())


def result(data: Array, inputs: Sequence[Tensor], backward: Backward, device: Device | None = None) -> Tensor:
    """Wrap an op's output, and remember how to take its gradient back to `inputs`."""
    out = Tensor(data, device or inputs[0].device)
    for source in inputs:
        if isinstance(source, Parameter):
            assume(source, "data", "requires_grad")
    if grad_enabled.get() and any(source.requires_grad for source in inputs):
        out.requires_grad, out._inputs, out._backward = True, inputs, backward
    return out


@functools.cache
def unit(device: Device, dtype: np.dtype, shape: Shape = ()) -> Array:
    """The gradient that a backward pass starts from. A loss knows it by identity, and skips multiplying by it."""
    return device.upload(np.ones(shape, dtype))


def add_gradients(device: Device, first: Gradient | None, second: Gradient) -> Gradient:
    if first is None:
        return second
    if isinstance(first, RowGradient) and isinstance(second, RowGradient):
        return first + second
    first, second = dense(first), dense(second)
    out = device.empty(first.shape, np.result_type(first.dtype, second.dtype))
    device.launch(device.kernels.arithmetic, out.reshape(-1), first.reshape(-1), second.reshape(-1), Operation.ADD)
    return out


def dense(gradient: Gradient) -> Array:
    return gradient.dense() if isinstance(gradient, RowGradient) else gradient


def gradient_of(leaf: Tensor) -> Gradient | None:
    """`leaf.grad` as a buffer or a RowGradient."""
    grad = leaf.grad
    return grad.data if isinstance(grad, Tensor) else grad


def set_gradient(leaf: Tensor, gradient: Gradient | None) -> None:
    leaf.grad = gradient if gradient is None or isinstance(gradient, RowGradient) else Tensor(gradient, leaf.device)


def _already_freed(grad: Array) -> Sequence[Gradient]:
    raise RuntimeError("backward: an earlier backward pass freed this graph; add the losses and call it once")


def _inputs_first(root: Tensor) -> list[Tensor]:
    order, seen, stack = [], {id(root)}, [(root, iter(root._inputs))]
    while stack:
        node, inputs = stack[-1]
        following = next((source for source in inputs if source.requires_grad and id(source) not in seen), None)
        if following is None:
            order.append(stack.pop()[0])
        else:
            seen.add(id(following))
            stack.append((following, iter(following._inputs)))
    return order


def _propagate(root: Tensor) -> None:
    order = _inputs_first(root)
    pending: dict[int, Gradient] = {id(root): unit(root.device, root.dtype, root.shape)}
    while order:
        node = order.pop()
        if (grad := pending.pop(id(node), None)) is None:
            continue
        if node._backward is None:
            if (active := recorder.get()) and node._grad is not None and not active.made_gradient(node):
                raise RuntimeError("backward: a replayed step cannot add to an earlier gradient; zero_grad() in it")
            set_gradient(node, add_gradients(node.device, gradient_of(node), grad))
            continue
        for source, share in zip(node._inputs, node._backward(dense(grad)), strict=True):
            if source.requires_grad and share is not None:
                pending[id(source)] = add_gradients(source.device, pending.get(id(source)), share)
        node._inputs, node._backward = (), _already_freed  # lets go of the activations
