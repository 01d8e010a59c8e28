"""The launchers' side of operands.cuh and strips.cuh."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lightkern_kernels.cuda.launching import BLOCK, WARP, carve, divide_up, library, power_of_two, workspace_bytes
from lightkern_kernels.cuda.reduction import sum_parts
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.encoder_interface import Dropout
from lightkern_kernels.interface import Array
from lightkern_kernels.reference.random import drop_threshold

VARIANTS: dict[str, tuple[object, ...]] = {"OPERAND": ("bfloat16", "float"), "ALIGNED": (1, 0)}
ROUND = 4  # as in strips.cuh

Grid = tuple[int, int]


def card_has_bfloat16() -> bool:
    return int(library("cupy").cuda.Device().compute_capability) >= 80


def is_bfloat16(operand: Array) -> bool:
    return operand.dtype == np.uint16


def variant(width: int, operand: Array, *others: Array) -> dict[str, Any]:
    """The macros for rows of this width in these arrays."""
    arrays = [array for array in (operand, *others) if array.size]
    aligned = width * operand.itemsize % 16 == 0 and all(array.data.ptr % 16 == 0 for array in arrays)
    return {"OPERAND": "bfloat16" if is_bfloat16(operand) else "float", "ALIGNED": int(aligned)}


def optional(array: Array) -> Array | None:
    return array if len(array) else None


def dropout_arguments(dropout: Dropout) -> tuple[Array, int, float]:
    return dropout.key, drop_threshold(dropout.rate), 1 / (1 - dropout.rate)


def wide_strips(rows: int, width: int, itemsize: int, most_blocks: int) -> tuple[Grid, int]:
    """The grid and the lanes of strips that are a warp wide, each shared among blocks."""
    vectors = divide_up(width * itemsize, 16)
    lanes = power_of_two(vectors, 1, WARP)
    strips = divide_up(vectors, lanes)
    return (strips, min(divide_up(rows, ROUND * BLOCK // lanes), divide_up(most_blocks, strips))), lanes


def narrow_strips(width: int, itemsize: int) -> tuple[Grid, int]:
    """The same for strips that have one block each, and are narrow enough to occupy the card even so."""
    vectors = divide_up(width * itemsize, 16)
    lanes = power_of_two(vectors // chosen["narrow_strips"], 2, WARP)  # two lanes fill a 32-byte sector
    return (divide_up(vectors, lanes), 1), lanes


def _summing_strips(rows: int, width: int, itemsize: int) -> tuple[Grid, int]:
    if rows <= chosen["one_launch_rows"]:
        return narrow_strips(width, itemsize)
    return wide_strips(rows, width, itemsize, chosen["busy_threads"] // BLOCK)


def column_sums_bytes(rows: int, width: int) -> int:
    parts = max(_summing_strips(rows, width, itemsize)[0][1] for itemsize in (2, 4))
    return workspace_bytes(4 * parts * width) if parts > 1 else 0


def sum_columns(out: Array, workspace: Array, x: Array, launch: Callable[[Grid, int, Array], None]) -> None:
    """`launch(grid, lanes, sums)` runs a kernel over the strips of `x`. The rows of its sums are added into `out`."""
    rows, width = x.shape
    grid, lanes = _summing_strips(rows, width, x.itemsize)
    parts = grid[1]
    sums = carve(workspace, 4 * parts * width)[0].view(np.float32) if parts > 1 else out
    launch(grid, lanes, sums)
    if parts > 1:
        sum_parts(out, sums.reshape(1, parts, width), 1)
