"""Stands in for the parts of CuPy that call the CUDA driver. Arrays and pointers are CuPy's own.

Anything else that is asked of CuPy, such as arithmetic on an array, fails for want of a driver.
"""

import collections
import ctypes
import functools
import itertools
import threading
import weakref
from types import SimpleNamespace

import cupy
import numpy as np

from tests.cuda_on_host.building import SANITIZING
from tests.cuda_on_host.cublas import Cublas
from tests.cuda_on_host.kernel import RawKernel
from tests.cuda_on_host.memory import POISON, Allocation


class CaptureError(RuntimeError):
    """CUDA or CuPy does not allow this while a stream is being captured."""


class Driver:
    """A machine with some cards. `library` stands in for `importlib.import_module`."""

    def __init__(self, cards=1, compute_capability="90", memory_bytes=1 << 40):
        self.cards, self.compute_capability, self.memory_bytes = cards, compute_capability, memory_bytes
        shared_kib = {"75": 64, "80": 163, "90": 227, "100": 227}.get(compute_capability, 99)
        self.attributes = {"MultiProcessorCount": 132, "MaxSharedMemoryPerBlockOptin": shared_kib << 10}
        self.current = _Current()
        self.contexts = set()  # the cards that have been made current
        self.calls = collections.Counter()  # what the host has asked for, by name
        self.streams = weakref.WeakValueDictionary()
        self.allocations = weakref.WeakSet()
        self._allocating = threading.Lock()
        self.pinned = []
        self.cublas = Cublas(self)
        self.libraries = {
            "cupy": _Cupy(self),
            "cuda.pathfinder": SimpleNamespace(load_nvidia_dynamic_lib=lambda name: SimpleNamespace(abs_path=name)),
            "ctypes": SimpleNamespace(CDLL=lambda path: {"cublas": self.cublas}[path].load()),
        }

    def library(self, name):
        return self.libraries[name]

    def properties(self, card):
        major, minor = divmod(int(self.compute_capability), 10)
        return {"name": b"host runner", "major": major, "minor": minor}

    def get_current_stream(self):
        if not self.current.streams:
            raise RuntimeError("work on the default stream would not be ordered with the device's own")
        return self.current.streams[-1]

    def enqueue(self, stream_pointer, work, name):
        """Run `work()` on a stream, or add it to the graph that the stream is capturing."""
        self.calls[name] += 1
        stream = self._stream(stream_pointer)
        if stream.captured is not None:
            stream.captured.append(work)
        else:
            with stream.lock:
                stream.drain()
                work()

    def alloc(self, size):
        if self.get_current_stream().captured is not None:
            raise CaptureError("a graph does not own pool memory that is allocated during its capture")
        used = sum(allocation.size for allocation in self._allocated()) if self.memory_bytes < 1 << 40 else 0
        if used + size > self.memory_bytes:
            raise cupy.cuda.memory.OutOfMemoryError(size, used)
        allocation = Allocation(size, guarded=not SANITIZING)
        with self._allocating:
            self.allocations.add(allocation)
        memory = cupy.cuda.UnownedMemory(allocation.address if size else 0, size, allocation, self.current.card)
        return cupy.cuda.MemoryPointer(memory, 0)

    def alloc_pinned_memory(self, size):
        self.pinned.append(np.full(size, POISON, np.uint8))
        return self.pinned[-1]

    def memcpy_async(self, destination, source, size, kind, stream_pointer):
        copy = functools.partial(ctypes.memmove, destination, source, size)
        if kind == cupy.cuda.runtime.memcpyDeviceToDevice:
            return self.enqueue(stream_pointer, copy, "copy")
        stream = self._stream(stream_pointer)
        stream.refuse_if_capturing("a copy to or from the host")
        if kind == cupy.cuda.runtime.memcpyHostToDevice and not self._is_pinned(source, size):
            raise RuntimeError("a copy from pageable memory may wait for the stream")
        self.calls["upload" if kind == cupy.cuda.runtime.memcpyHostToDevice else "download"] += 1
        # It happens as late as CUDA allows, so that a host that does not wait for it sees the wrong bytes.
        # The pool would not hand out the card's memory before then, so that is kept alive.
        stream.pending.append((copy, [self.holder(destination), self.holder(source)]))

    def memset_async(self, address, value, size, stream_pointer):
        self.enqueue(stream_pointer, functools.partial(ctypes.memset, address, value, size), "memset")

    def _allocated(self):
        with self._allocating:
            return list(self.allocations)

    def holder(self, address):
        """The allocation that `address` lies in, if any."""
        return next((each for each in self._allocated() if 0 <= address - each.address < each.size), None)

    def _is_pinned(self, address, size):
        return any(0 <= address - array.ctypes.data <= len(array) - size for array in self.pinned)

    def _stream(self, pointer):
        stream = self.streams[pointer]
        stream.check_card()
        return stream


class _Current(threading.local):
    """CUDA's current card and CuPy's current stream belong to a thread."""

    def __init__(self):
        self.card, self.has_context, self.earlier_cards, self.streams = 0, False, [], []


class _Card:
    def __init__(self, driver, index=None):
        self.driver, self.id = driver, driver.current.card if index is None else index
        self.compute_capability, self.attributes = driver.compute_capability, driver.attributes

    def use(self):
        if not 0 <= self.id < self.driver.cards:
            raise cupy.cuda.runtime.CUDARuntimeError(101)  # invalid device ordinal
        self.driver.current.card, self.driver.current.has_context = self.id, True
        self.driver.contexts.add(self.id)

    def __enter__(self):
        self.driver.current.earlier_cards.append(self.driver.current.card)
        self.use()

    def __exit__(self, *error):
        _Card(self.driver, self.driver.current.earlier_cards.pop()).use()


class _Stream:
    _pointers = itertools.count(16)

    def __init__(self, driver, non_blocking=False):
        self.driver, self.non_blocking = driver, non_blocking
        self.device_id, self.ptr = driver.current.card, next(self._pointers)
        self.pending = collections.deque()
        self.captured = None
        self.lock = threading.RLock()
        driver.streams[self.ptr] = self

    def __enter__(self):
        self.check_card()
        self.driver.current.streams.append(self)
        return self

    def __exit__(self, *error):
        self.driver.current.streams.pop()

    def check_card(self):
        if self.device_id != self.driver.current.card:
            raise RuntimeError(f"a stream of card {self.device_id} was used on card {self.driver.current.card}")

    def refuse_if_capturing(self, action):
        if self.captured is not None:
            raise CaptureError(f"{action} is not allowed during capture")

    def drain(self):
        with self.lock:
            while self.pending:
                self.advance()

    def advance(self):
        work, _kept_alive = self.pending.popleft()
        work()

    def synchronize(self):
        self.refuse_if_capturing("waiting for the stream")
        self.driver.calls["synchronize"] += 1
        self.drain()

    def is_capturing(self):
        return self.captured is not None

    def begin_capture(self):
        self.refuse_if_capturing("another capture")
        if not self.non_blocking:
            raise CaptureError("any thread's use of the default stream would break the capture of a blocking stream")
        self.captured = []

    def end_capture(self):
        nodes, self.captured = self.captured, None
        return _Graph(self.driver, nodes)


class _Graph:
    def __init__(self, driver, nodes):
        self.driver, self.nodes = driver, nodes

    def launch(self, stream):
        stream.refuse_if_capturing("launching a graph")
        self.driver.enqueue(stream.ptr, lambda: [node() for node in self.nodes], "graph")


class _Event:
    def __init__(self, driver, disable_timing=False):
        self.card, self.stream, self.reached = driver.current.card, None, threading.Event()

    def record(self, stream):
        stream.refuse_if_capturing("an event that the host will wait for")
        if stream.device_id != self.card:
            raise RuntimeError("an event was recorded on a stream of another card")
        self.stream, self.reached = stream, threading.Event()
        stream.pending.append((self.reached.set, None))

    def synchronize(self):
        if self.stream:
            with self.stream.lock:
                while not self.reached.is_set():
                    self.stream.advance()


class _Cupy:
    ndarray = cupy.ndarray

    def __init__(self, driver):
        real = cupy.cuda.runtime
        self.RawKernel = functools.partial(RawKernel, driver)
        pool = SimpleNamespace(free_all_blocks=lambda: driver.calls.update(["free_all_blocks"]))
        self.get_default_memory_pool = lambda: pool
        self.cuda = SimpleNamespace(
            MemoryPointer=cupy.cuda.MemoryPointer,
            UnownedMemory=cupy.cuda.UnownedMemory,
            Device=functools.partial(_Card, driver),
            Stream=functools.partial(_Stream, driver),
            Event=functools.partial(_Event, driver),
            get_current_stream=driver.get_current_stream,
            alloc=driver.alloc,
            alloc_pinned_memory=driver.alloc_pinned_memory,
            nvrtc=cupy.cuda.nvrtc,
            driver=SimpleNamespace(ctxGetCurrent=lambda: int(driver.current.has_context)),
            runtime=SimpleNamespace(
                CUDARuntimeError=real.CUDARuntimeError,
                memcpyHostToDevice=real.memcpyHostToDevice,
                memcpyDeviceToHost=real.memcpyDeviceToHost,
                memcpyDeviceToDevice=real.memcpyDeviceToDevice,
                memcpyAsync=driver.memcpy_async,
                memsetAsync=driver.memset_async,
                getDeviceCount=lambda: driver.cards,
                getDeviceProperties=driver.properties,
                driverGetVersion=lambda: 13000,
            ),
        )
