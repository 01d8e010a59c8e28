"""Tensors, and the reverse pass over the ops that made them."""

import contextlib
import contextvars
import functools
import numbers
import operator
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
    __hash__ = object.__hash__

    data: Array = property(operator.attrgetter("_data"), lambda self, values: self._replace(values))
    _outside_steps = False  # whether it was made outside any recorded step, and so can change between two replays
    _read: Sequence[tuple[list[int], int]] = ()  # the `_changes` of what `_backward` reads, and the count then

    def __init__(
        self, data: Array, device: Device, requires_grad: bool = False, host_values: np.ndarray | None = None
    ) -> None:
        self._data, self.device, self.requires_grad, self.host_values = data, device, requires_grad, host_values
        self._changes = [0]  # how often the buffer was written to; its views share the count
        self._grad: Tensor | RowGradient | None = None
        self._inputs: Sequence[Tensor] = ()
        self._backward: Backward | None = None

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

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

    def fitting(self, name: str, values: ArrayLike) -> np.ndarray:
        """`values` as a host array, if they can stand for this tensor's. Optimizers and recordings rely on its size."""
        array = np.asarray(values)
        if storage_dtype(array.dtype, self.device) != self.dtype and self.dtype.kind != "f":
            raise TypeError(f"{name} holds {array.dtype}, but must hold {self.dtype}")
        if array.shape != self.shape:
            raise ValueError(f"{name} is {array.shape}, but must be {self.shape}")
        return array

    def _replace(self, values: ArrayLike) -> None:
        """Take a copy of `values` as a new buffer. Views keep the old one, and a step that used it records again."""
        forbid_while_recording("setting a tensor's data", "set it outside")
        if values is not self._data or self.dtype.kind != "f":  # `data -= ...` has written the buffer already
            array = self.fitting("the new data", self.device.read(values) if values is self._data else values)
            made = tensor(array.astype(self.dtype, copy=False) if self.dtype.kind == "f" else array, device=self.device)
            self._data, self.host_values = made.data, made.host_values
        self.note_change()

    def note_change(self) -> None:
        """Whatever writes to `data` calls this afterwards."""
        self._changes[0] += 1

    def note_use(self) -> None:
        """A step that is being recorded depends on this tensor's buffer, and on whether it wants a gradient."""
        if self._outside_steps:
            assume(self, "_data", "requires_grad")

    def numpy(self) -> np.ndarray:
        """A copy on the host."""
        values = self.device.read(self._data)
        return values if self.host_values is None else self.host_values.reshape(self.shape).copy()

    def item(self) -> Any:
        if self._data.size != 1:
            raise ValueError(f"item: needs one element, but the shape is {self.shape}")
        return self.numpy().item()

    def detach(self) -> "Tensor":
        self.note_use()
        return result(self._data, [], lambda grad: [], self.device).as_view_of(self)

    def as_view_of(self, base: "Tensor") -> "Tensor":
        self.host_values, self._changes = base.host_values, base._changes
        return self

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
        if self._data.size != 1:
            raise ValueError(f"backward: needs a scalar, but the shape is {self.shape}; take its sum or mean")
        if not self.requires_grad:
            raise RuntimeError("backward: this tensor comes from none that requires a gradient, or from no_grad()")
        _propagate(self)

    def __eq__(self, other: object) -> bool:
        """Between tensors it is identity, so that `in` finds a parameter in a list."""
        if isinstance(other, numbers.Number | np.ndarray | np.generic | list | tuple):
            raise TypeError("== and != do not compare a tensor's values; compare its .numpy() or .item()")
        return NotImplemented

    def __len__(self) -> int:
        return len(self._data)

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

    _outside_steps = True
    packed: Array | None = None  # a bfloat16 copy for matrix products; `note_change` refreshes it

    def __init__(self, values: ArrayLike, requires_grad: bool = True, device: str | Device | None = None) -> None:
        made = tensor(values, requires_grad, device)
        super().__init__(made.data, made.device, requires_grad, made.host_values)

    @classmethod
    def over(cls, buffer: Array, device: Device) -> "Parameter":
        """One that takes over a device's buffer of reals, without a copy."""
        Tensor.__init__(parameter := cls.__new__(cls), buffer, device, True)
        return parameter

    def assign(self, values: ArrayLike) -> None:
        """Overwrite the values in place, so that recorded steps see them."""
        forbid_while_recording("assign", "call it outside")
        if self.dtype.kind != "f":  # they may be ids, which a recorded step must check again
            return self._replace(values)
        self.device.write(self._data, self.fitting("assign: the array", values))
        self.note_change()

    def move(self, device: Device) -> None:
        """Go to another device, in place, and drop the gradient."""
        self._data = tensor(self.numpy(), device=device).data
        self.device, self.grad, self.packed = device, None, None
        self.note_change()

    def note_change(self) -> None:
        super().note_change()
        assume(self, "packed")
        if self.packed is not None:
            self.device.launch(self.device.kernels.pack_weights, self.packed, self._data)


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
    made = Tensor(data, target, requires_grad, None if dtype.kind == "f" else array.flatten())
    made._outside_steps = True
    return made


def result(
    data: Array,
    inputs: Sequence[Tensor],
    backward: Backward,
    device: Device | None = None,
    reads: Sequence[Tensor] | None = None,
) -> Tensor:
    """Wrap an op's output, and remember how to take its gradient back to `inputs`.

    `reads` are the inputs whose values `backward` needs, and which must not change until then: by default all.
    """
    out = Tensor(data, device or inputs[0].device)
    out._outside_steps = not recorder.get()
    for source in inputs:
        source.note_use()
    if grad_enabled.get() and any(source.requires_grad for source in inputs):
        out.requires_grad, out._inputs, out._backward = True, inputs, backward
        out._read = [(source._changes, source._changes[0]) for source in (inputs if reads is None else reads)]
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


def _unshared(device: Device, gradient: Gradient, taken: set[int]) -> Gradient:
    """Ops pass buffers on, but `.grad.data *= 0.5` must reach no other gradient. `taken` holds addresses."""
    if isinstance(gradient, RowGradient):
        return gradient
    if device.address(gradient) in taken:
        shared, gradient = gradient, device.empty(gradient.shape, gradient.dtype)
        device.launch(device.kernels.cast, gradient.reshape(-1), shared.reshape(-1), 0)
    taken.add(device.address(gradient))
    return gradient


def _propagate(root: Tensor) -> None:
    order, start = _inputs_first(root), unit(root.device, root.dtype, root.shape)
    if any(changes[0] != count for node in order for changes, count in node._read):
        raise RuntimeError("backward: a weight has changed since the forward pass; call it before optimizer.step()")
    pending: dict[int, Gradient] = {id(root): start}
    taken = {root.device.address(start)}
    while order:
        node = order.pop()
        if (grad := pending.pop(id(node), None)) is None:
            continue
        if node._backward is None:
            if (active := recorder.get()) and node._grad is not None and not active.made_gradient(node):
                raise RuntimeError("backward: a replayed step cannot add to an earlier gradient; zero_grad() in it")
            set_gradient(node, _unshared(node.device, add_gradients(node.device, gradient_of(node), grad), taken))
            continue
        for source, share in zip(node._inputs, node._backward(dense(grad)), strict=True):
            if source.requires_grad and share is not None:
                pending[id(source)] = add_gradients(source.device, pending.get(id(source)), share)
        node._inputs, node._read, node._backward = (), (), _already_freed  # lets go of the activations
