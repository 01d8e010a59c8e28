"""The `cuda` device: memory, streams and graphs through CuPy."""

import contextlib
import contextvars
import ctypes
import importlib
import importlib.util
import itertools
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lightkern.device import Device, DeviceError, Graph, Launch, Shape
from lightkern_kernels.cuda.launching import INSTALL, Importer, importer
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.interface import Array

# CUDA's error codes
OUT_OF_MEMORY, NOT_INITIALIZED, DRIVER_TOO_OLD, NO_CARD = 2, 3, 35, 100

STAGING_BYTES = 4 << 20  # each of the two pinned buffers

FORKED = (
    "CUDA does not work in a process that was forked after CUDA had started; "
    "use multiprocessing's 'spawn' method, or device='cpu'"
)

_entered: contextvars.ContextVar["CudaDevice | None"] = contextvars.ContextVar("entered", default=None)
_NOTHING = contextlib.nullcontext()


class CudaDevice(Device):
    """One card. The work of all threads goes to one stream, so a buffer is safe to reuse as soon as it is freed.

    That stream and CUDA's default one wait for each other, so plain CuPy code sees finished results.
    """

    backend = "cuda"
    survives_fork = False

    def __init__(self, index: int, library: Importer = importlib.import_module) -> None:
        super().__init__(f"cuda:{index}")
        self.index = index
        self._library = library
        self._cupy = library("cupy")
        self._runtime = self._cupy.cuda.runtime
        self._process = os.getpid()
        self._ran_out = False
        self._card = self._cupy.cuda.Device(index)
        self.compute_capability = _compute_capability(self._runtime, index)  # 90 for an H100; bf16 needs 80
        self.card_name: str = self._runtime.getDeviceProperties(index)["name"].decode()
        with self._on_card():
            self.stream = self._cupy.cuda.Stream()
            self._staging = _Staging(self._cupy, self.stream)

    @property
    def usable(self) -> bool:
        return os.getpid() == self._process

    @property
    def tokens_at_once(self) -> int:  # type: ignore[override]
        return chosen["tokens_at_once"]

    def current(self, stream: Any = None) -> contextlib.AbstractContextManager[None]:
        """Make this card and its stream CuPy's current ones, and then restore the caller's. Inside such a block,
        another costs next to nothing."""
        if not self.usable:
            raise DeviceError(FORKED)
        return _NOTHING if stream is None and _entered.get() is self else self._entering(stream or self.stream)

    @contextlib.contextmanager
    def _entering(self, stream: Any) -> Iterator[None]:
        tokens = importer.set(self._library), _entered.set(self if stream is self.stream else None)
        try:
            with self._on_card(), stream:
                yield
        except (MemoryError, RuntimeError) as error:
            # The pool raises the first. Loading a kernel or building a graph raises the second.
            if isinstance(error, MemoryError) or getattr(error, "status", None) == OUT_OF_MEMORY:
                self._ran_out = True
                raise MemoryError(f"{self.name} is out of memory: {error}") from None
            raise
        finally:
            importer.reset(tokens[0])
            _entered.reset(tokens[1])

    def _on_card(self) -> Any:
        # Going back to card 0 would create a context there, which takes its memory and fails if it is full.
        # So a thread that has used no card yet stays on this one.
        if self.index and not self._cupy.cuda.driver.ctxGetCurrent():
            self._card.use()
        return self._card

    # Work

    def run(self, kernel: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        with self.current():
            kernel(*arguments)

    def capture(self, launches: Sequence[Launch]) -> Graph:
        one_by_one = super().capture
        stages = [
            (one_by_one if on_host else self._capture_kernels)(list(group))
            for on_host, group in itertools.groupby(launches, lambda launch: hasattr(launch[0], "on_host"))
        ]
        if len(stages) == 1:
            return stages[0]

        def graph(times: int) -> None:
            for _, stage in itertools.product(range(times), stages):
                stage(1)

        return graph

    def _capture_kernels(self, launches: Sequence[Launch]) -> Graph:
        from lightkern_kernels.cuda.merging import merge

        launches = merge(launches, self.allocate)
        with self.current():
            # A stream of its own keeps other threads' work out of the graph.
            stream = self._cupy.cuda.Stream(non_blocking=True)
        with self.current(stream):
            stream.begin_capture()
            try:
                for kernel, arguments in launches:
                    kernel(*arguments)
            except BaseException:
                with contextlib.suppress(RuntimeError):  # a broken capture raises again as it ends
                    stream.end_capture()
                raise
            captured = stream.end_capture()

        def graph(times: int) -> None:
            with self.current():
                for _ in range(times):
                    captured.launch(self.stream)

        graph.launches = launches  # type: ignore[attr-defined]  # merged ones hold scratch that the graph uses
        return graph

    def synchronize(self) -> None:
        with self.current():
            self.stream.synchronize()  # waiting for the whole card would break another thread's capture

    # Memory. Copies go straight to the runtime: CuPy's array methods would compile kernels for some.

    def allocate(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        with self.current():  # CuPy's pool hands freed memory only to the stream that allocated it
            if self._ran_out:
                # The pool now holds what the failed work let go. Kernels, graphs and cuBLAS need memory outside it.
                self._ran_out = False
                self._cupy.get_default_memory_pool().free_all_blocks()
            memory = self._cupy.cuda.alloc(math.prod(shape) * np.dtype(dtype).itemsize)
        return self._cupy.ndarray(shape, dtype, memory)

    def zeros(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        buffer = self.allocate(shape, dtype)
        if buffer.nbytes:
            with self.current():
                self._runtime.memsetAsync(buffer.data.ptr, 0, buffer.nbytes, self.stream.ptr)
        return buffer

    def adopt(self, array: np.ndarray) -> Array:
        return self.upload(array)

    def write(self, buffer: Array, array: np.ndarray) -> None:
        content = array if array.shape == buffer.shape else np.broadcast_to(array, buffer.shape)
        with self.current():
            self._staging.send(self._start(buffer), np.ascontiguousarray(content, buffer.dtype).ravel().view(np.uint8))

    def download(self, buffer: Array) -> np.ndarray:
        array = np.empty(buffer.shape, buffer.dtype)
        self._copy(array.ctypes.data, buffer, self._runtime.memcpyDeviceToHost)
        self.synchronize()
        return array

    def peek(self, buffer: Array) -> np.ndarray:
        return self.download(buffer)

    def clone(self, buffer: Array) -> Array:
        copy = self.allocate(buffer.shape, buffer.dtype)
        self._copy(copy.data.ptr, buffer, self._runtime.memcpyDeviceToDevice)
        return copy

    def address(self, buffer: Array) -> int:
        return buffer.data.ptr

    def view(self, address: int, shape: Shape, dtype: DTypeLike, owner: object) -> Array:
        cuda = self._cupy.cuda
        memory = cuda.UnownedMemory(address, math.prod(shape) * np.dtype(dtype).itemsize, owner, self.index)
        return self._cupy.ndarray(shape, dtype, cuda.MemoryPointer(memory, 0))

    def _copy(self, destination: int, buffer: Array, kind: int) -> None:
        if buffer.nbytes:
            with self.current():
                self._runtime.memcpyAsync(destination, self._start(buffer), buffer.nbytes, kind, self.stream.ptr)

    def _start(self, buffer: Array) -> int:
        if not buffer.flags.c_contiguous:
            raise ValueError(f"a buffer on {self.name} must be contiguous")
        return buffer.data.ptr


class _Staging:
    """Two pinned buffers that uploads pass through: the host fills one while the card reads the other.

    A copy from pinned memory only joins the stream's queue, so the next batch is sent while a step runs.
    """

    def __init__(self, cupy: Any, stream: Any) -> None:
        self._runtime, self._stream = cupy.cuda.runtime, stream
        self._buffers = [
            np.frombuffer(cupy.cuda.alloc_pinned_memory(STAGING_BYTES), np.uint8, STAGING_BYTES) for _ in range(2)
        ]
        self._addresses = [buffer.ctypes.data for buffer in self._buffers]
        self._emptied = [cupy.cuda.Event(disable_timing=True) for _ in range(2)]
        self._active = self._used = 0
        self._lock = threading.Lock()

    def send(self, address: int, content: np.ndarray) -> None:
        with self._lock:
            for start in range(0, len(content), STAGING_BYTES):
                part = content[start : start + STAGING_BYTES]
                place = self._reserve(len(part))
                self._buffers[self._active][place : place + len(part)] = part
                source, kind = self._addresses[self._active] + place, self._runtime.memcpyHostToDevice
                self._runtime.memcpyAsync(address + start, source, len(part), kind, self._stream.ptr)

    def _reserve(self, size: int) -> int:
        """A place in the active buffer."""
        if self._used + size > STAGING_BYTES:
            self._emptied[self._active].record(self._stream)
            self._emptied[1 - self._active].synchronize()
            self._active, self._used = 1 - self._active, 0
        start = self._used
        self._used += size + -size % 256  # aligned copies are faster
        return start


# Each card that was asked for, or why it cannot be used: `auto` asks every time.
_opened: dict[int, CudaDevice | str] = {}


def open_cuda_device(index: int) -> Device:
    """Card number `index`, or a `DeviceError` that says what is missing and how to get it."""
    if any(isinstance(device, CudaDevice) and not device.usable for device in list(_opened.values())):
        raise DeviceError(FORKED)
    if index not in _opened:
        try:
            _opened.setdefault(index, _open(index, _import_cupy()))  # of two threads, the first wins
        except DeviceError as error:
            _opened.setdefault(index, f"cannot use cuda:{index}: {error}")
    outcome = _opened[index]
    if isinstance(outcome, str):
        raise DeviceError(outcome)
    return outcome


def count_cards() -> int:
    """0 if CUDA cannot be used. No card is opened."""
    try:
        return _count_cards(_import_cupy().cuda.runtime)
    except DeviceError:
        return 0


def _has_driver() -> bool:
    if cupy := sys.modules.get("cupy"):
        with contextlib.suppress(AttributeError, RuntimeError):  # another thread may still be importing it
            return cupy.cuda.runtime.driverGetVersion() > 0
    try:  # much quicker than importing CuPy to ask
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _import_cupy() -> Any:
    if not _has_driver():
        installed = sys.modules.get("cupy") or importlib.util.find_spec("cupy")
        raise DeviceError(
            "no NVIDIA driver was found. With an NVIDIA GPU, install one from https://www.nvidia.com/drivers "
            "(in Docker, pass --gpus all); without one, use device='cpu'."
            + ("" if installed else f" CuPy is missing too: {INSTALL}")
        )
    try:
        return importlib.import_module("cupy")
    except Exception as error:  # a broken installation raises more than ImportError
        state = "is not installed" if getattr(error, "name", None) == "cupy" else f"does not load ({error})"
        raise DeviceError(f"CuPy {state}; {INSTALL}") from error


def _compute_capability(runtime: Any, index: int) -> int:
    properties = runtime.getDeviceProperties(index)  # unlike CuPy's `Device`, this creates no context
    return 10 * properties["major"] + properties["minor"]


def _count_cards(runtime: Any) -> int:
    try:
        return runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == NO_CARD:
            return 0
        if error.status == DRIVER_TOO_OLD:
            version = runtime.driverGetVersion()
            raise DeviceError(
                f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, which is too old for this "
                f"CuPy. Update the driver, or uninstall CuPy and then, {INSTALL}"
            ) from error
        hint = FORKED if error.status == NOT_INITIALIZED else "check that nvidia-smi works"
        raise DeviceError(f"CUDA did not start ({error}); {hint}") from error


def _open(index: int, cupy: Any) -> CudaDevice:
    cards = _count_cards(cupy.cuda.runtime)
    if index >= cards:
        raise DeviceError(f"the driver sees {cards} GPU(s), counted from 0; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    try:
        oldest = min(cupy.cuda.nvrtc.getSupportedArchs())
    except Exception as error:  # its type depends on how CuPy looks for libraries
        raise DeviceError(f"NVRTC, which compiles the kernels, does not load ({error}); {INSTALL}") from error
    try:
        capability = _compute_capability(cupy.cuda.runtime, index)
        if capability >= oldest:
            device = CudaDevice(index, lambda name: cupy if name == "cupy" else importlib.import_module(name))
            # One launch shows missing headers or a full card now, while `auto` can still choose the CPU.
            device.run(device.kernels.fill, (device.allocate((1,)), 0.0))
            device.synchronize()
            return device
    except Exception as error:
        hint = "see what holds it with nvidia-smi" if "memory" in str(error).lower() else INSTALL
        raise DeviceError(f"a trial kernel did not run ({error}); {hint}") from error
    raise DeviceError(
        f"its compute capability is {capability / 10}, and this NVRTC needs {oldest / 10}. "
        'CUDA 12 supports older cards: uninstall CuPy, and in a clone run pip install ".[cuda12]"'
    )
