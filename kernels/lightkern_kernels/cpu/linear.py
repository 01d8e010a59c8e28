"""Products with weights: bfloat16 on the panels of `panels.py`, and float32 by BLAS. Only live rows are touched."""

import numpy as np

from lightkern_kernels.cpu.columns import sum_columns
from lightkern_kernels.cpu.launching import Part, in_python, kernel, launcher, share
from lightkern_kernels.cpu.operands import HAS_BFLOAT16
from lightkern_kernels.cpu.panels import (
    DEPTH_MULTIPLE,
    TILE_ROWS,
    i64,
    multiply,
    pack_columns,
    pack_rows,
    panels_size,
    round_up,
)
from lightkern_kernels.cpu.strips import STRIP
from lightkern_kernels.encoder_interface import Weights
from lightkern_kernels.interface import Array

BLOCK_ROWS = 768  # this many rows of the activations stay in cache while every panel passes over them
LEFT_WIDTH = 16 * TILE_ROWS  # of the panels that hold a transposed left-hand factor
NO_BIAS = np.empty(0, np.float32)


def prefers_bfloat16() -> bool:
    return HAS_BFLOAT16


def packed_size(outputs: int, inputs: int) -> int:
    return panels_size(inputs, outputs)


def linear_workspace_bytes(rows: int, outputs: int, inputs: int, bfloat16: bool) -> int:
    if not bfloat16:
        return 4 * rows * inputs
    return 2 * max(panels_size(outputs, inputs), _left_size(rows, outputs) + panels_size(rows, inputs))


def _left_size(rows: int, outputs: int) -> int:
    return round_up(rows, DEPTH_MULTIPLE) * round_up(outputs, LEFT_WIDTH)


@kernel()
def _pack_transpose(part: Part, packed: Array, master: Array, outputs: int, inputs: int) -> None:
    start, stop = share(part, outputs, STRIP)
    pack_columns(packed[panels_size(inputs, start) :], (master[start * inputs :], inputs), inputs, stop - start)


@launcher
def pack_weights(packed: Array, master: Array) -> None:
    _pack_transpose(packed, master.reshape(-1), *master.shape)


@kernel()
def _pack_weights_as_they_are(part: Part, panels: Array, master: Array, outputs: int, inputs: int) -> None:
    start, stop = share(part, outputs, 2)
    pack_rows(panels, i64(STRIP), (master, inputs), outputs, inputs, start, stop)


@kernel()
def _pack_live_rows(part: Part, panels: Array, width: int, x: Array, columns: int, live: Array) -> None:
    rows = i64(live[0])
    start, stop = share(part, rows, 2)
    pack_rows(panels, width, (x, columns), rows, columns, start, stop)


@kernel(work=lambda out, x, panels, bias, live, columns, depth, _: out.size * depth // 32, parts_a_thread=3)
def _multiply_rows(
    part: Part, out: Array, x: Array, panels: Array, bias: Array, live: Array, columns: int, depth: int, add: bool
) -> None:
    size, blocks = panels_size(depth, STRIP), (live[0] + BLOCK_ROWS - 1) // BLOCK_ROWS
    for block in range(blocks):
        top, bottom = share((block, blocks), i64(live[0]), TILE_ROWS)
        height = round_up(bottom - top, TILE_ROWS)
        # With the panels' strips of output laid end to end, each part takes an equal run of rows.
        start, stop = share(part, (columns + STRIP - 1) // STRIP * height, TILE_ROWS)
        while start < stop:
            panel, row = start // height, top + start % height
            rows, column = min(stop - start, top + height - row), panel * STRIP
            shape = min(rows, bottom - row), min(STRIP, columns - column), depth
            target, left = (out[row * columns + column :], columns), (x[row * depth :], depth, i64(2))
            multiply(target, left, (panels[panel * size :], size), shape, bias[column:], add)
            start += rows


@kernel(work=lambda out, left, *_: out.size + 32 * left.size, parts_a_thread=3)
def _multiply_columns(
    part: Part, out: Array, left: Array, right: Array, live: Array, outputs: int, inputs: int
) -> None:
    depth = i64(live[0])
    padded, across = round_up(depth, DEPTH_MULTIPLE), (inputs + STRIP - 1) // STRIP
    start, stop = share(part, (outputs + LEFT_WIDTH - 1) // LEFT_WIDTH * across)
    blocks = max(1, (depth + BLOCK_ROWS - 1) // BLOCK_ROWS)
    for block in range(blocks):
        top, bottom = share((block, blocks), depth, 2)
        for task in range(start, stop):
            row, column = task // across * LEFT_WIDTH, task % across * STRIP
            shape = min(LEFT_WIDTH, outputs - row), min(STRIP, inputs - column), bottom - top
            transposed = left[row * padded + top * LEFT_WIDTH :], i64(2), i64(2 * LEFT_WIDTH)
            panel = right[column * padded + top * STRIP :], padded * STRIP
            multiply((out[row * inputs + column :], inputs), transposed, panel, shape, out[:0], block > 0)


def _blas_rows(out: Array, x: Array, matrix: Array, live: Array, bias: Array, scratch: Array | None) -> None:
    """With `scratch`, the product is added to `out`."""
    out, x = out[: live[0]], x[: live[0]]
    with np.errstate(all="ignore"):
        if scratch is None:
            np.matmul(x, matrix, out=out)
        else:
            out += np.matmul(x, matrix, out=scratch[: out.size].reshape(out.shape))
        if len(bias):
            out += bias


def _blas_columns(out: Array, grad_out: Array, x: Array, live: Array) -> None:
    with np.errstate(all="ignore"):
        np.matmul(grad_out[: live[0]].T, x[: live[0]], out=out)


@launcher
def linear_forward(out: Array, x: Array, weights: Weights, bias: Array, live: Array) -> None:
    if x.dtype == np.float32:
        in_python(_blas_rows, out, x, weights.master.T, live, bias, None)
    else:
        outputs, inputs = weights.master.shape
        _multiply_rows(out.reshape(-1), x.reshape(-1), weights.packed, bias, live, outputs, inputs, False)


@launcher
def linear_backward_input(
    grad_x: Array, workspace: Array, grad_out: Array, weights: Weights, live: Array, accumulate: bool
) -> None:
    scratch, (outputs, inputs) = workspace.view(grad_out.dtype), weights.master.shape
    if grad_out.dtype == np.float32:
        in_python(_blas_rows, grad_x, grad_out, weights.master, live, NO_BIAS, scratch if accumulate else None)
        return
    # Keeping this second layout too would take more memory, and as long to refresh after each update.
    _pack_weights_as_they_are(scratch, weights.master.reshape(-1), outputs, inputs)
    _multiply_rows(grad_x.reshape(-1), grad_out.reshape(-1), scratch, NO_BIAS, live, inputs, outputs, accumulate)


@launcher
def linear_backward_weights(
    grad_weights: Array, grad_bias: Array, workspace: Array, grad_out: Array, x: Array, live: Array
) -> None:
    if len(grad_bias):
        sum_columns(grad_bias, grad_out, live)
    if x.dtype == np.float32:
        in_python(_blas_columns, grad_weights, grad_out, x, live)
        return
    outputs, inputs = grad_weights.shape
    left, right = np.split(workspace.view(np.uint16), [_left_size(len(x), outputs)])
    _pack_live_rows(left, LEFT_WIDTH, grad_out.reshape(-1), outputs, live)
    _pack_live_rows(right, STRIP, x.reshape(-1), inputs, live)
    _multiply_columns(grad_weights.reshape(-1), left, right, live, outputs, inputs)
