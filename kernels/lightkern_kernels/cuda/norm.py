from typing import Any

import numpy as np

from lightkern_kernels.cuda.launching import WARP, Source, carve, divide_up, workspace_bytes
from lightkern_kernels.cuda.operands import VARIANTS, dropout_arguments, narrow_strips, optional, variant
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.encoder_interface import Dropout, Norm, Normalized, NormGradients, Tokens
from lightkern_kernels.interface import Array

SOURCE = Source("norm.cu", **VARIANTS)
WIDEST = 4096  # four columns for each thread of the largest block


def _threads(width: int) -> int:
    if width > WIDEST:
        raise ValueError(f"on the GPU an encoder is at most {WIDEST} wide, not {width}; use device='cpu'")
    return WARP * divide_up(width, 4 * WARP)


def _forward(
    name: str, out: Normalized, inputs: tuple[Any, ...], vectors: tuple[Array, ...], norm: Norm, dropout: Dropout
) -> None:
    """`vectors` are those of the `inputs` that are read four columns at a time."""
    rows, width = out.out.shape
    typed = out.operand if len(out.operand) else out.units
    macros = variant(width, typed, out.out, out.units, *vectors, norm.scale, norm.shift)
    arguments = *map(optional, out), *inputs, *norm, *dropout_arguments(dropout), width
    SOURCE.launch(name, rows, *arguments, threads=_threads(width), **macros)


def embed_norm_forward(
    out: Normalized,
    places: Array,
    liveness: Array,
    tokens: Tokens,
    words: Array,
    positions: Array,
    bias: Array,
    norm: Norm,
    dropout: Dropout,
) -> None:
    inputs = places, liveness, *tokens, len(tokens.offsets) - 1, words, positions, optional(bias)
    _forward("embed_norm_forward", out, inputs, (words, positions, bias), norm, dropout)


def add_norm_forward(
    out: Normalized, branch: Array, bias: Array, residual: Array, norm: Norm, dropout: Dropout, live: Array
) -> None:
    _forward("add_norm_forward", out, (branch, bias, residual, live), (branch, bias, residual), norm, dropout)


def _backward_blocks(rows: int, width: int) -> int:
    return max(1, min(divide_up(rows, chosen["norm_rows"]), chosen["busy_threads"] // _threads(width)))


def norm_workspace_bytes(rows: int, width: int) -> int:
    return workspace_bytes(4 * 3 * _backward_blocks(rows, width) * width)


def embed_norm_backward(
    grads: NormGradients,
    workspace: Array,
    grad_out: Array,
    units: Array,
    inverses: Array,
    norm: Norm,
    dropout: Dropout,
    live: Array,
) -> None:
    add_norm_backward(grads, units[:0], workspace, grad_out, units, inverses, norm, dropout, live)


def add_norm_backward(
    grads: NormGradients,
    grad_branch: Array,
    workspace: Array,
    grad_out: Array,
    units: Array,
    inverses: Array,
    norm: Norm,
    dropout: Dropout,
    live: Array,
) -> None:
    rows, width = grad_out.shape
    blocks, macros = _backward_blocks(rows, width), variant(width, units, *grads, grad_branch, grad_out, norm.scale)
    sums = carve(workspace, 4 * 3 * blocks * width)[0].view(np.float32)
    outputs = grads.total, optional(grad_branch), sums
    inputs = grad_out, units, inverses, norm.scale, live, *dropout_arguments(dropout), rows, width
    SOURCE.launch("norm_backward", blocks, *outputs, *inputs, threads=_threads(width), **macros)
    grid, lanes = narrow_strips(width, sums.itemsize)
    SOURCE.launch("finish_sums", (*grid, 3), *grads[1:], sums, blocks, width, lanes, **macros)
