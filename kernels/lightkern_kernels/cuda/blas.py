"""Matrix products by cuBLAS on the current stream. It is called through nvmath, as CuPy refuses to during a capture."""

import threading
from typing import Any

import numpy as np

from lightkern_kernels.cuda.elementwise import fill
from lightkern_kernels.cuda.launching import library
from lightkern_kernels.interface import Array

WORKSPACE_BYTES = 32 << 20  # what cuBLAS asks for on Hopper
DATA_TYPES = {np.dtype(np.float32): 0, np.dtype(np.uint16): 14}  # CUDA_R_32F and CUDA_R_16BF
INSTALL = 'in a clone, run pip install ".[cuda13]", or ".[cuda12]" if nvidia-smi shows CUDA 12'

_ZERO, _ONE = np.zeros(1, np.float32), np.ones(1, np.float32)  # cuBLAS reads its factors from the host, by address


class _Card:
    """A card's handle. It is made by the first product, which is never captured: a step runs before it is."""

    def __init__(self, cupy: Any, cublas: Any) -> None:
        # A product may be several kernels that share the workspace, and another thread may launch a graph between
        # them. So graphs, which run whole and one after another, have a workspace to themselves.
        self.workspaces = {captured: cupy.cuda.alloc(WORKSPACE_BYTES) for captured in (False, True)}
        self.lock = threading.Lock()
        try:
            self.handle = cublas.create()
        except RuntimeError as error:  # nvmath loads the library at its first call
            raise ImportError(f"cuBLAS does not load ({error}); {INSTALL}") from error
        # Partial sums stay in float32 even if the result is bfloat16. TF32 stays off.
        cublas.set_math_mode(self.handle, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)


_cards: dict[tuple[Any, int], _Card] = {}
_opening = threading.Lock()


def _current_card(cupy: Any, cublas: Any) -> _Card:
    key = cupy, cupy.cuda.Device().id
    with _opening:
        if key not in _cards:
            _cards[key] = _Card(cupy, cublas)
        return _cards[key]


def _bindings() -> Any:
    try:
        return library("nvmath.bindings.cublas")
    except ImportError as error:
        raise ImportError(f"an encoder on the GPU needs nvmath-python ({error}); {INSTALL}") from error


def multiply(
    out: Array, a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False, accumulate: bool = False
) -> None:
    """`out = a @ b`, or `out += a @ b`, with float32 sums. `out` is float32, or has the type of `a` and `b`."""
    if not a.size or not b.size:
        if not accumulate:
            fill(out.reshape(-1).view(np.float32), 0)
        return
    cupy, cublas = library("cupy"), _bindings()
    stream, (rows, columns) = cupy.cuda.get_current_stream(), out.shape
    try:
        card = _current_card(cupy, cublas)
        with card.lock:
            cublas.set_stream(card.handle, stream.ptr)  # this forgets the workspace, so it comes first
            cublas.set_workspace(card.handle, card.workspaces[stream.is_capturing()].ptr, WORKSPACE_BYTES)
            # cuBLAS reads by columns, and so sees each matrix transposed: it is asked for out.T = b.T @ a.T.
            cublas.gemm_ex(
                card.handle,
                cublas.Operation.T if transpose_b else cublas.Operation.N,
                cublas.Operation.T if transpose_a else cublas.Operation.N,
                columns,
                rows,
                a.shape[0] if transpose_a else a.shape[1],
                _ONE.ctypes.data,
                *_described(b),
                *_described(a),
                (_ONE if accumulate else _ZERO).ctypes.data,
                *_described(out),
                cublas.ComputeType.COMPUTE_32F,
                cublas.GemmAlgo.DEFAULT,
            )
    except cublas.cuBLASError as error:
        if error.status == cublas.Status.ALLOC_FAILED:
            raise MemoryError(f"cuBLAS found no room: {error}") from None
        raise


def _described(matrix: Array) -> tuple[int, int, int]:
    """Its address, type and leading dimension."""
    return matrix.data.ptr, DATA_TYPES[matrix.dtype], matrix.shape[1]
