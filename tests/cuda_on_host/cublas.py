"""Stands in for `nvmath.bindings.cublas`: it refuses what the library would, and computes from the raw addresses.

Enums and parameter names are those of the installed bindings, and the rules are those of the cuBLAS manual.
"""

import ctypes
import functools
import importlib
import importlib.util
import inspect
import operator
import threading
import weakref
from dataclasses import dataclass

import numpy as np

from lightkern_kernels.reference.operands import reals, to_bfloat16
from tests.cuda_on_host import require

FLOAT32, BFLOAT16 = 0, 14  # cudaDataType
DTYPES = {FLOAT32: np.dtype(np.float32), BFLOAT16: np.dtype(np.uint16)}
# The types of A, B and C that cublasGemmEx takes with CUBLAS_COMPUTE_32F.
SUPPORTED = {(FLOAT32, FLOAT32, FLOAT32), (BFLOAT16, BFLOAT16, BFLOAT16), (BFLOAT16, BFLOAT16, FLOAT32)}
C_INTEGERS = {"int": range(-(2**31), 2**31), "intptr_t": range(-(2**63), 2**63), "size_t": range(2**64)}


class CublasError(Exception):
    """The real one asks the library for its message."""

    def __init__(self, status, reason=""):
        super().__init__(f"{status.name}: {reason}")
        self.status = int(status)


@dataclass
class Handle:
    card: int
    stream: int = 0
    workspace: tuple[int, int] | None = None
    math_mode: int = 0
    thread: int | None = None  # that last set the stream


def binding(method):
    """Take the arguments as the real function does, which is as C integers."""

    @functools.wraps(method)
    def call(self, *arguments):
        real = getattr(self.real, method.__name__)
        names = list(inspect.signature(real).bind(*arguments).arguments)
        declared = real.__doc__.partition("(")[2].partition(")")[0].split(", ")
        values = dict(zip(names, map(operator.index, arguments), strict=True))
        for ctype, name in map(str.split, filter(None, declared)):
            if values[name] not in C_INTEGERS[ctype]:
                raise OverflowError(f"{name} does not fit in {ctype}")
        return method(self, **values)

    return call


class Cublas:
    cuBLASError = CublasError

    def __init__(self, driver):
        require(importlib.util.find_spec("nvmath"), 'nvmath-python: pip install ".[cuda-on-host]"')
        self.driver, self.real, self.handles = driver, importlib.import_module("nvmath.bindings.cublas"), []
        for name in ("ComputeType", "GemmAlgo", "Math", "Operation", "Status"):
            setattr(self, name, getattr(self.real, name))
        self.workspaces_used = set()  # (captured, address)

    def _check(self, condition, status, reason):
        if not condition:
            raise CublasError(self.Status[status], reason)

    def _handle(self, number):
        self._check(0 < number <= len(self.handles), "NOT_INITIALIZED", "no such handle")
        handle = self.handles[number - 1]
        self._check(handle.card == self.driver.current.card, "EXECUTION_FAILED", "the handle is another card's")
        return handle

    def _allocation(self, address, size):
        """A weak reference: neither cuBLAS nor a graph keeps memory alive."""
        holder = self.driver.holder(address)
        inside = holder and address + size <= holder.address + holder.size
        self._check(inside, "EXECUTION_FAILED", "a buffer does not lie within an allocation")
        return weakref.ref(holder)

    @binding
    def create(self):
        self.driver.get_current_stream().refuse_if_capturing("cublasCreate, which allocates and waits,")
        self.handles.append(Handle(self.driver.current.card))
        return len(self.handles)

    @binding
    def set_math_mode(self, handle, mode):
        self._handle(handle).math_mode = mode

    @binding
    def set_stream(self, handle, stream_id):
        state = self._handle(handle)
        state.stream, state.workspace, state.thread = stream_id, None, threading.get_ident()

    @binding
    def set_workspace(self, handle, workspace, workspace_size_in_bytes):
        self._check(workspace % 256 == 0, "INVALID_VALUE", "the workspace is not aligned to 256 bytes")
        self._handle(handle).workspace = workspace, workspace_size_in_bytes

    @binding
    def gemm_ex(self, handle, transa, transb, m, n, k, alpha, a, atype, lda, b, btype, ldb, beta, c, ctype, ldc, **how):
        state, check = self._handle(handle), self._check
        check(state.thread == threading.get_ident(), "INTERNAL_ERROR", "another thread has changed the stream")
        check(state.workspace, "INTERNAL_ERROR", "with no workspace set, a graph would allocate one")
        check(min(m, n, k) >= 0 and {transa, transb} <= {0, 1}, "INVALID_VALUE", "a size or an operation")
        check((atype, btype, ctype) in SUPPORTED, "NOT_SUPPORTED", "these types")
        check(atype == FLOAT32 or int(self.driver.compute_capability) >= 80, "ARCH_MISMATCH", "no bfloat16")
        in_float32 = how == {"compute_type": self.ComputeType.COMPUTE_32F, "algo": self.GemmAlgo.DEFAULT}
        in_float32 &= state.math_mode == self.Math.DISALLOW_REDUCED_PRECISION_REDUCTION
        check(in_float32, "NOT_SUPPORTED", "these settings allow sums in less than float32")
        check(not self.driver.holder(alpha) and not self.driver.holder(beta), "INVALID_VALUE", "factors on the card")
        factors = [ctypes.c_float.from_address(address).value for address in (alpha, beta)]  # a graph freezes them

        buffers = [self._allocation(*state.workspace)]
        left = self._matrix(buffers, a, atype, lda, *((k, m) if transa else (m, k)))
        right = self._matrix(buffers, b, btype, ldb, *((n, k) if transb else (k, n)))
        out = self._matrix(buffers, c, ctype, ldc, m, n)
        check(not any(np.may_share_memory(out, x) for x in (left, right)), "INVALID_VALUE", "C overlaps A or B")
        self.workspaces_used.add((self.driver.streams[state.stream].is_capturing(), state.workspace[0]))

        def run():
            check(all(buffer() for buffer in buffers), "EXECUTION_FAILED", "a buffer was freed after its capture")
            with np.errstate(all="ignore"):
                product = factors[0] * (reals(left.T if transa else left) @ reals(right.T if transb else right))
                total = product + factors[1] * reals(out) if factors[1] else product  # with beta 0, C is not read
            out[:] = to_bfloat16(total) if ctype == BFLOAT16 else total

        self.driver.enqueue(state.stream, run, "gemm")

    def _matrix(self, buffers, address, data_type, leading, rows, columns):
        """A view of a matrix that is stored by columns."""
        dtype = DTYPES[data_type]
        self._check(leading >= max(1, rows), "INVALID_VALUE", "a leading dimension is too small")
        self._check(rows and columns, "NOT_SUPPORTED", "versions differ on empty matrices")
        # cuBLAS itself asks only for whole elements, but would leave its fast kernels.
        alignment = 16 if data_type == BFLOAT16 else 4
        self._check((address | leading * dtype.itemsize) % alignment == 0, "NOT_SUPPORTED", "a matrix is misaligned")
        size = ((columns - 1) * leading + rows) * dtype.itemsize
        buffers.append(self._allocation(address, size))
        memory = (ctypes.c_char * size).from_address(address)
        return np.ndarray((rows, columns), dtype, memory, strides=(dtype.itemsize, leading * dtype.itemsize))
