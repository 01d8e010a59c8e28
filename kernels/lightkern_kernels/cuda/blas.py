"""Matrix products by cuBLAS on the current stream.

CuPy's own binding refuses to run during a capture, so the five functions that are needed are called through ctypes.
"""

import threading
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from lightkern_kernels.cuda.elementwise import fill
from lightkern_kernels.cuda.launching import INSTALL, library
from lightkern_kernels.interface import Array

WORKSPACE_BYTES = 32 << 20  # what cuBLAS asks for on Hopper

# From cublas_api.h and library_types.h, which a test compares them with.
CUBLAS_STATUS_ALLOC_FAILED = 3
CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_COMPUTE_32F = 68
CUBLAS_GEMM_DEFAULT = -1
CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
CUDA_R_32F, CUDA_R_16BF = 0, 14
_MATRIX = c_void_p, c_int, c_int  # address, type, leading dimension
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cublasCreate_v2": (POINTER(c_void_p),),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmEx": (c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int),
}


def load() -> Any:
    """The library, from wherever CuPy would load it. Its functions raise where they would return a bad status."""
    try:
        cublas = library("ctypes").CDLL(library("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path)
    except (OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise ImportError(f"an encoder on the GPU needs cuBLAS ({reason}); {INSTALL}; or use device='cpu'") from error
    cublas.cublasGetStatusString.restype = c_char_p

    def check(status: int, function: Any, arguments: Any) -> None:
        if status:
            kind = MemoryError if status == CUBLAS_STATUS_ALLOC_FAILED else RuntimeError
            raise kind(f"{function.__name__} failed: {cublas.cublasGetStatusString(status).decode()}")

    for name, parameters in SIGNATURES.items():
        function = getattr(cublas, name)
        function.argtypes, function.errcheck = parameters, check
    return cublas


class _Card:
    """A card's handle. It is made by the first product, which is never captured: a step runs before it is."""

    def __init__(self, cupy: Any) -> None:
        self.cublas, self.handle, self.lock = load(), c_void_p(), threading.Lock()
        # A product may be several kernels that share the workspace, and another thread may launch a graph between
        # them. So graphs, which run whole and one after another, have a workspace to themselves.
        self.workspaces = {captured: cupy.cuda.alloc(WORKSPACE_BYTES) for captured in (False, True)}
        self.cublas.cublasCreate_v2(byref(self.handle))
        # Partial sums stay in float32 even if the result is bfloat16. TF32 stays off.
        self.cublas.cublasSetMathMode(self.handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)


_cards: dict[tuple[Any, int], _Card] = {}
_opening = threading.Lock()


def _current_card(cupy: Any) -> _Card:
    key = cupy, cupy.cuda.Device().id
    with _opening:
        if key not in _cards:
            _cards[key] = _Card(cupy)
        return _cards[key]


def multiply(
    out: Array, a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False, accumulate: bool = False
) -> None:
    """`out = a @ b`, or `out += a @ b`, with float32 sums. `out` is float32, or has the type of `a` and `b`."""
    if not a.size or not b.size:
        if not accumulate:
            fill(out.reshape(-1).view(np.float32), 0)
        return
    cupy, (rows, columns) = library("cupy"), out.shape
    card, stream = _current_card(cupy), cupy.cuda.get_current_stream()
    with card.lock:
        card.cublas.cublasSetStream_v2(card.handle, stream.ptr)  # this forgets the workspace, so it comes first
        card.cublas.cublasSetWorkspace_v2(card.handle, card.workspaces[stream.is_capturing()].ptr, WORKSPACE_BYTES)
        # cuBLAS reads by columns, and so sees each matrix transposed: it is asked for out.T = b.T @ a.T.
        card.cublas.cublasGemmEx(
            card.handle,
            CUBLAS_OP_T if transpose_b else CUBLAS_OP_N,
            CUBLAS_OP_T if transpose_a else CUBLAS_OP_N,
            columns,
            rows,
            a.shape[0] if transpose_a else a.shape[1],
            byref(c_float(1)),  # the factors are read during the call, also when it is captured
            *_described(b),
            *_described(a),
            byref(c_float(accumulate)),
            *_described(out),
            CUBLAS_COMPUTE_32F,
            CUBLAS_GEMM_DEFAULT,
        )


def _described(matrix: Array) -> tuple[int, int, int]:
    return matrix.data.ptr, CUDA_R_16BF if matrix.dtype == np.uint16 else CUDA_R_32F, matrix.shape[1]
