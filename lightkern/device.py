"""Choose a backend; allocate, upload, download and launch on it."""

import contextlib
import contextvars
import importlib
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from lightkern_kernels.encoder_interface import Backend
from lightkern_kernels.interface import Array

Shape = tuple[int, ...]
Launch = tuple[Callable[..., None], tuple[Any, ...]]
Graph = Callable[[int], None]  # runs its launches that many times
Function = TypeVar("Function", bound=Callable[..., None])


class DeviceError(RuntimeError):
    """The device that was asked for cannot be used."""


class Recorder(Protocol):
    """What `recording.py` hears of while it records a step."""

    def allocate(self, device: "Device", shape: Shape, dtype: DTypeLike) -> Array: ...
    def add_launch(self, device: "Device", launch: Launch) -> None: ...
    def assume(self, owner: object, *attributes: str) -> None: ...
    def add_check(self, values: np.ndarray, check: Callable[[np.ndarray], None]) -> None: ...
    def note_gradient(self, leaf: Any, cleared: bool) -> None: ...
    def made_gradient(self, leaf: Any) -> bool: ...


recorder: contextvars.ContextVar[Recorder | None] = contextvars.ContextVar("recorder", default=None)


def assume(owner: object, *attributes: str) -> None:
    """Say that the launches being made depend on these attributes: a replay records afresh if one changes."""
    if active := recorder.get():
        active.assume(owner, *attributes)


def on_host(function: Function) -> Function:
    """Mark a function to be launched that reads and writes buffers from the host. A GPU's graph stops for it."""
    function.on_host = True  # type: ignore[attr-defined]
    return function


def forbid_while_recording(action: str, remedy: str) -> None:
    if recorder.get():
        raise RuntimeError(f"{action} inside a replayed step would happen only the first time; {remedy}")


class Device:
    """The `numpy` device, which runs the reference kernels, and the base of the others."""

    backend = "reference"
    tokens_at_once = 2048  # in an encoder's batch for prediction: enough to be efficient, few enough to stay in cache
    survives_fork = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.kernels: Backend = importlib.import_module(f"lightkern_kernels.{self.backend}")

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return get_device, (self.name,)

    @property
    def usable(self) -> bool:
        """False for a GPU in a process that was forked after it was opened: its buffers are out of reach there."""
        return True

    def real_dtype(self, dtype: np.dtype) -> np.dtype:
        """The type in which reals of type `dtype` are held. Only the reference computes in float64."""
        return np.dtype(np.float64 if dtype == np.float64 and self.backend == "reference" else np.float32)

    # Work

    def current(self) -> contextlib.AbstractContextManager[None]:
        """A block around several calls, which spares a GPU from being made current for each."""
        return contextlib.nullcontext()

    def launch(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Run a kernel. All work goes through here, so that a step can be recorded."""
        self.run(kernel, arguments)
        if active := recorder.get():
            active.add_launch(self, (kernel, arguments))

    def run(self, kernel: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        with np.errstate(all="ignore"):  # the other backends cannot warn either
            kernel(*arguments)

    def capture(self, launches: Sequence[Launch]) -> Graph:
        """Prepare to run again launches that have run once. The caller keeps their buffers alive."""

        def graph(times: int) -> None:
            for _ in range(times):
                for kernel, arguments in launches:
                    self.run(kernel, arguments)

        return graph

    def synchronize(self) -> None:
        """Wait for all launched work."""

    # Memory

    def empty(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        """A buffer for one step's results. A recording reuses its memory once nothing refers to it."""
        active = recorder.get()
        return active.allocate(self, shape, dtype) if active else self.allocate(shape, dtype)

    def workspace(self, size: int) -> Array:
        return self.empty((size,), np.uint8)

    def allocate(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        """A buffer that keeps its contents between steps."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < 4096:
            return np.empty(shape, dtype)
        padded = np.empty(size + 63, np.uint8)  # a vector that straddles two cache lines costs two loads
        return np.ndarray(shape, dtype, padded, -self.address(padded) % 64)

    def zeros(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        """Like `allocate`. It is cleared now, and not again by a replay."""
        buffer = self.allocate(shape, dtype)
        buffer.fill(0)
        return buffer

    def upload(self, array: np.ndarray) -> Array:
        buffer = self.allocate(array.shape, array.dtype)
        self.write(buffer, array)
        return buffer

    def adopt(self, array: np.ndarray) -> Array:
        """Like `upload`, for an array that the caller gives up: a host device uses it without a copy."""
        return np.require(array, requirements=["C", "W"])

    def write(self, buffer: Array, array: np.ndarray) -> None:
        """Copy a host array of any layout into a buffer of its shape, converting to the buffer's type. It is
        ordered with the launches, and `array` may be changed as soon as this returns."""
        if array is not buffer:
            buffer[...] = array

    def download(self, buffer: Array) -> np.ndarray:
        """A copy on the host, after all launched work."""
        return buffer.copy()

    def peek(self, buffer: Array) -> np.ndarray:
        """`download`, without the copy where the buffer is on the host already."""
        return buffer

    def read(self, buffer: Array) -> np.ndarray:
        """`download`, refused inside a step that is being recorded."""
        forbid_while_recording("reading a tensor on the host", "return the tensor and read it outside")
        return self.download(buffer)

    def clone(self, buffer: Array) -> Array:
        """A copy on the device, made now and not again by a replay."""
        return buffer.copy()

    def address(self, buffer: Array) -> int:
        return buffer.ctypes.data

    def view(self, address: int, shape: Shape, dtype: DTypeLike, owner: object) -> Array:
        """An array over memory that is already allocated. It and its views keep `owner` alive."""
        return (
            np.asarray(_HostMemory(address, math.prod(shape) * np.dtype(dtype).itemsize, owner))
            .view(dtype)
            .reshape(shape)
        )


class _HostMemory:
    def __init__(self, address: int, size: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}


class CpuDevice(Device):
    backend = "cpu"

    def run(self, kernel: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        kernel(*arguments)

    def capture(self, launches: Sequence[Launch]) -> Graph:
        from lightkern_kernels.cpu.launching import capture

        return capture(launches)


_devices: dict[str, Device] = {"numpy": Device("numpy"), "cpu": CpuDevice("cpu")}


def get_device(name: "str | Device | None" = "auto") -> Device:
    """The device called `auto`, `cuda`, `cuda:N`, `cpu` or `numpy`. `auto` is the GPU if CuPy can use one."""
    if isinstance(name, Device):
        return name
    if name in _devices:
        return _devices[name]
    if name is None or name == "auto":
        try:
            return get_device("cuda")
        except DeviceError:
            return _devices["cpu"]
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", str(name))):
        raise ValueError(f"unknown device {name!r}; choose auto, cuda, cuda:N, cpu or numpy")
    from lightkern.cuda_device import open_cuda_device

    return open_cuda_device(int(match[1] or 0))
