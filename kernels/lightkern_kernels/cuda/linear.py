"""cuBLAS multiplies whole buffers: a graph cannot change a product's size, and spare rows hold 0."""

from lightkern_kernels.cuda.blas import multiply
from lightkern_kernels.cuda.launching import Source, flat_shape
from lightkern_kernels.cuda.operands import (
    VARIANTS,
    Grid,
    card_has_bfloat16,
    column_sums_bytes,
    is_bfloat16,
    sum_columns,
    variant,
    wide_strips,
)
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.encoder_interface import Weights
from lightkern_kernels.interface import Array

SOURCE = Source("linear.cu", **VARIANTS)


def prefers_bfloat16() -> bool:
    return card_has_bfloat16()


def packed_size(outputs: int, inputs: int) -> int:
    return outputs * inputs


def pack_weights(packed: Array, master: Array) -> None:
    if not card_has_bfloat16():
        raise ValueError("this GPU cannot multiply bfloat16; use precision='auto' or 'float32', or device='cpu'")
    blocks, aligned = flat_shape(master.size, packed, master)
    SOURCE.launch("round_to_bfloat16", blocks, packed, master, master.size, aligned)


def _matrix(weights: Weights, operand: Array) -> Array:
    return weights.packed.reshape(weights.master.shape) if is_bfloat16(operand) else weights.master


def linear_forward(out: Array, x: Array, weights: Weights, bias: Array, live: Array) -> None:
    if len(bias):
        rows, width = out.shape
        grid, lanes = wide_strips(rows, width, out.itemsize, chosen["max_blocks"])
        SOURCE.launch("repeat_bias", grid, out, bias, rows, width, lanes, **variant(width, out, bias))
    multiply(out, x, _matrix(weights, x), transpose_b=True, accumulate=len(bias) > 0)


def linear_workspace_bytes(rows: int, outputs: int, inputs: int, bfloat16: bool) -> int:
    return column_sums_bytes(rows, outputs)


def linear_backward_input(
    grad_x: Array, workspace: Array, grad_out: Array, weights: Weights, live: Array, accumulate: bool
) -> None:
    multiply(grad_x, grad_out, _matrix(weights, grad_out), accumulate=accumulate)


def linear_backward_weights(
    grad_weights: Array, grad_bias: Array, workspace: Array, grad_out: Array, x: Array, live: Array
) -> None:
    def launch(grid: Grid, lanes: int, sums: Array) -> None:
        width = len(grad_bias)
        SOURCE.launch("sum_live_rows", grid, sums, grad_out, live, width, lanes, **variant(width, grad_out, sums))

    multiply(grad_weights, grad_out, x, transpose_a=True)
    if len(grad_bias):
        sum_columns(grad_bias, workspace, grad_out, launch)
