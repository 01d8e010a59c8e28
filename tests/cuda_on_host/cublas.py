"""Stands in for the cuBLAS library: C functions that refuse what its manual forbids, and compute from raw addresses."""

import ctypes
import functools
import threading
import weakref
from ctypes import POINTER, c_float, c_int, c_size_t, c_ssize_t, c_void_p
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from lightkern_kernels.reference.operands import reals, to_bfloat16

FLOAT32, BFLOAT16 = 0, 14  # cudaDataType
DTYPES = {FLOAT32: np.dtype(np.float32), BFLOAT16: np.dtype(np.uint16)}
# The types of A, B and C that cublasGemmEx takes with CUBLAS_COMPUTE_32F.
SUPPORTED = {(FLOAT32, FLOAT32, FLOAT32), (BFLOAT16, BFLOAT16, BFLOAT16), (BFLOAT16, BFLOAT16, FLOAT32)}
SUMS_IN_FLOAT32 = 68, -1, 16  # the compute type, the algorithm and the math mode
STATUSES = {
    "NOT_INITIALIZED": 1,
    "ALLOC_FAILED": 3,
    "INVALID_VALUE": 7,
    "ARCH_MISMATCH": 8,
    "EXECUTION_FAILED": 13,
    "INTERNAL_ERROR": 14,
    "NOT_SUPPORTED": 15,
}
ADDRESS = c_ssize_t
MATRIX = ADDRESS, c_int, c_int
FUNCTIONS = {
    "cublasCreate_v2": ("create", POINTER(c_void_p)),
    "cublasSetMathMode": ("set_math_mode", ADDRESS, c_int),
    "cublasSetStream_v2": ("set_stream", ADDRESS, ADDRESS),
    "cublasSetWorkspace_v2": ("set_workspace", ADDRESS, ADDRESS, c_size_t),
    "cublasGemmEx": ("gemm", ADDRESS, *[c_int] * 5, ADDRESS, *MATRIX, *MATRIX, ADDRESS, *MATRIX, c_int, c_int),
}


class CublasError(Exception):
    def __init__(self, status, reason=""):
        super().__init__(f"{status}: {reason}")
        self.status = STATUSES[status]


@dataclass
class Handle:
    card: int
    stream: int = 0
    workspace: tuple[int, int] | None = None
    math_mode: int = 0
    thread: int | None = None  # that last set the stream


class Cublas:
    def __init__(self, driver):
        self.driver, self.handles = driver, []
        self.workspaces_used = set()  # (captured, address)
        self._reason = b""

    def load(self):
        """What `ctypes.CDLL` would give. A caller must declare the parameters, or its addresses are cut short."""
        library = SimpleNamespace(callbacks=[], cublasGetStatusString=lambda status: self._reason)
        for name, (method, *parameters) in FUNCTIONS.items():
            library.callbacks.append(ctypes.CFUNCTYPE(c_int, *parameters)(functools.partial(self._status_of, method)))
            function = ctypes.CDLL(None)._FuncPtr(ctypes.cast(library.callbacks[-1], c_void_p).value)
            function.__name__ = name
            setattr(library, name, function)
        return library

    def _status_of(self, method, *arguments):
        try:
            getattr(self, method)(*arguments)
        except BaseException as error:  # none can pass through C
            self._reason = str(error).encode()
            return error.status if isinstance(error, CublasError) else STATUSES["INTERNAL_ERROR"]
        return 0

    def _check(self, condition, status, reason):
        if not condition:
            raise CublasError(status, reason)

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

    def create(self, handle):
        self.driver.get_current_stream().refuse_if_capturing("cublasCreate, which allocates and waits,")
        self.handles.append(Handle(self.driver.current.card))
        handle[0] = len(self.handles)

    def set_math_mode(self, handle, mode):
        self._handle(handle).math_mode = mode

    def set_stream(self, handle, stream_id):
        state = self._handle(handle)
        state.stream, state.workspace, state.thread = stream_id, None, threading.get_ident()

    def set_workspace(self, handle, workspace, workspace_size_in_bytes):
        self._check(workspace % 256 == 0, "INVALID_VALUE", "the workspace is not aligned to 256 bytes")
        self._handle(handle).workspace = workspace, workspace_size_in_bytes

    def gemm(self, handle, transa, transb, m, n, k, alpha, a, atype, lda, b, btype, ldb, beta, c, ctype, ldc, *how):
        state, check = self._handle(handle), self._check
        check(state.thread == threading.get_ident(), "INTERNAL_ERROR", "another thread has changed the stream")
        check(state.workspace, "INTERNAL_ERROR", "with no workspace set, a graph would allocate one")
        check(min(m, n, k) >= 0 and {transa, transb} <= {0, 1}, "INVALID_VALUE", "a size or an operation")
        check((atype, btype, ctype) in SUPPORTED, "NOT_SUPPORTED", "these types")
        check(atype == FLOAT32 or int(self.driver.compute_capability) >= 80, "ARCH_MISMATCH", "no bfloat16")
        check((*how, state.math_mode) == SUMS_IN_FLOAT32, "NOT_SUPPORTED", "sums may be in less than float32")
        check(not self.driver.holder(alpha) and not self.driver.holder(beta), "INVALID_VALUE", "factors on the card")
        factors = [c_float.from_address(address).value for address in (alpha, beta)]  # a graph freezes them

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
