"""Binary cross-entropy as a Numba-CUDA kernel, from the CPU kernel's formula. `tuning.choose(bce="numba")` picks it."""

import functools
import importlib.util
import math
from typing import Any

from lightkern_kernels.cuda.launching import BLOCK, library, looping_blocks
from lightkern_kernels.formulas import ONE, bce_formula
from lightkern_kernels.interface import Array

if not importlib.util.find_spec("numba_cuda"):  # Numba's own CUDA target is deprecated, and finds no wheels
    raise ImportError(
        'bce="numba" needs numba-cuda: in a clone, run pip install ".[cuda13,numba-cuda]" or ".[cuda12,numba-cuda12]"'
    )

try:
    from numba import cuda
except AttributeError as error:  # it uses a name that NumPy 2.5 removed
    raise ImportError(f'bce="numba" needs numba-cuda, which needs NumPy below 2.5 ({error})') from error

# Bare pointers: given a CuPy array, Numba would wait for its stream, which breaks a capture.
SIGNATURE = f"void({'CPointer(float32), ' * 5}boolean, float32, int64, int64)"
FEWEST_BLOCKS = 128  # Numba warns of a smaller grid

bce = cuda.jit(device=True)(bce_formula(math.exp, math.log1p))


def bce_kernel(
    losses: Any,
    grad: Any,
    logits: Any,
    targets: Any,
    weights: Any,
    weighted: bool,
    scale: float,
    columns: int,
    size: int,
) -> None:
    for i in range(cuda.grid(1), size, cuda.gridsize(1)):
        weight = weights[i // columns] if weighted else ONE
        loss, slope = bce(logits[i], targets[i])
        losses[i] = weight * loss
        grad[i] = scale * weight * slope


@functools.cache
def _compiled_for(card: int) -> Any:
    return cuda.jit(SIGNATURE)(bce_kernel)  # for the current card


def bce_with_logits(
    losses: Array, grad: Array, logits: Array, targets: Array, weights: Array | None, scale: float
) -> None:
    if not logits.size:
        return
    cupy = library("cupy")
    kernel = _compiled_for(cupy.cuda.Device().id)
    stream = cuda.external_stream(cupy.cuda.get_current_stream().ptr)
    pointers = [0 if array is None else array.data.ptr for array in (losses, grad, logits, targets, weights)]
    blocks = max(FEWEST_BLOCKS, looping_blocks(logits.size))
    kernel[blocks, BLOCK, stream](*pointers, weights is not None, scale, logits.shape[1], logits.size)
