"""Stands in for `cupy.RawKernel`, and refuses what the real one would pass on as garbage."""

import ctypes
import itertools
import math
import re
import threading
import weakref

import cupy
import numpy as np

from tests.cuda_on_host.building import load_module, scheduler
from tests.cuda_on_host.memory import Allocation

DTYPE_NAMES = {
    "bool": "bool",
    "unsigned char": "uint8",
    "short unsigned int": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long long int": "int64",
    "long long unsigned int": "uint64",
    "float": "float32",
    "double": "float64",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
}
MAX_GRID, MAX_BLOCK, MAX_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024

_one_grid_at_a_time = threading.Lock()
_seeds = itertools.count(1)  # each launch has its own order of blocks and warps


class KernelFault(RuntimeError):
    """A kernel did what is undefined on a GPU."""


class RawKernel:
    def __init__(self, driver, code, name, options=()):
        self.driver, self.name = driver, name
        self.module = load_module(code, options)
        self.entry = self.module.library[f"run_{name}"]
        self.parameters = self.module.parameters(name)
        self.max_threads = min(MAX_THREADS, _launch_bound(code, name, options))
        self._shared_limits = {}

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._shared_limits.get(self.driver.current.card, 48 << 10)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        if size > self.driver.attributes["MaxSharedMemoryPerBlockOptin"]:
            raise ValueError(f"{self.name}: the card has no room for {size} bytes of shared memory")
        self._shared_limits[self.driver.current.card] = size

    def __call__(self, grid, block, arguments, shared_mem=0):
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        fits = all(1 <= size <= limit for size, limit in zip(grid + block, MAX_GRID + MAX_BLOCK, strict=True))
        if not fits or math.prod(block) > self.max_threads or shared_mem > self.max_dynamic_shared_size_bytes:
            raise ValueError(f"{self.name}: invalid launch of {grid} blocks of {block} with {shared_mem} shared bytes")
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, not {len(arguments)}")
        values = [self._value(index, argument) for index, argument in enumerate(arguments)]
        # Like a CUDA graph, the launch keeps the values of its arguments, and does not keep their memory alive.
        owners = [getattr(array.data.mem, "_owner", None) for array in arguments if isinstance(array, cupy.ndarray)]
        owners += map(self.driver.holder, _listed_addresses(values))
        allocations = [weakref.ref(owner) for owner in owners if isinstance(owner, Allocation)]
        stream = self.driver.get_current_stream()
        self.driver.enqueue(stream.ptr, lambda: self._run(grid, block, values, shared_mem, allocations), self.name)

    def _value(self, index, argument):
        """The bytes that CuPy would pass."""
        declared = self.parameters[index]
        wanted = DTYPE_NAMES.get(declared.removeprefix("const ").removesuffix("*"))
        problem = f"argument {index} of {self.name} is declared {declared}, but got"
        if declared.startswith("List<"):  # CuPy passes the bytes of a NumPy array of one element
            size = self.module.parameter_size(self.name, index)
            if not isinstance(argument, np.ndarray) or (argument.size, argument.nbytes) != (1, size):
                raise TypeError(f"{problem} other than one element of {size} bytes")
            return argument.copy()
        if not declared.endswith("*"):
            value = np.array(argument) if np.isscalar(argument) else None  # int gives int64, and float float64
            if value is None or value.dtype.name != wanted:
                raise TypeError(f"{problem} {type(argument).__name__}")
            return value
        if argument is None:
            return np.array(0, np.uintp)
        if not isinstance(argument, cupy.ndarray):
            raise TypeError(f"{problem} {type(argument).__name__}")
        # A pointer to void takes any array, and a pointer to a struct takes raw bytes.
        if "void" not in declared and argument.dtype.name != (wanted or "uint8"):
            raise TypeError(f"{problem} an array of {argument.dtype}")
        if not argument.flags.c_contiguous:
            raise TypeError(f"{problem} a strided array")
        if argument.data.device_id != self.driver.current.card:
            raise TypeError(f"{problem} an array on another card")
        return np.array(argument.data.ptr, np.uintp)

    def _run(self, grid, block, values, shared_bytes, references):
        allocations = [reference() for reference in references]
        if None in allocations:
            raise KernelFault(f"{self.name}: a buffer was freed after the launch was captured")
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        shapes = (ctypes.c_uint * 3)(*grid), (ctypes.c_uint * 3)(*block)
        with _one_grid_at_a_time:
            error = scheduler().run_grid(
                self.entry, pointers, *shapes, ctypes.c_size_t(shared_bytes), self.module.shared_regions, next(_seeds)
            )
        if error:
            raise KernelFault(f"{self.name}: {error.decode()}")
        if any(allocation.overrun() for allocation in allocations):
            raise KernelFault(f"{self.name}: wrote past the end of a buffer")


def _listed_addresses(values):
    lists = [value["entries"] for value in values if value.dtype.names]
    fields = [entries[name] for entries in lists for name in entries.dtype.names if entries.dtype[name] == np.uintp]
    return {address for field in fields for address in field.ravel().tolist()} - {0}


def _launch_bound(code, name, options):
    """The most threads that a kernel's `__launch_bounds__` allows, where that is a number or names one."""
    bound = re.search(rf"__launch_bounds__\((\w+)[,)][^(]*\b{name}\(", code)
    value = bound and re.search(rf"\b(?:-?D)?{bound[1]} ?= ?(\d+)(?:;| |$)", " ".join((*options, code)))
    return int(bound[1]) if bound and bound[1].isdigit() else int(value[1]) if value else MAX_THREADS
