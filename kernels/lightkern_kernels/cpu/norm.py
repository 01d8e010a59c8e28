"""LayerNorm with what comes before it. A row is read from memory once, and its later passes stay in cache."""

import numpy as np

from lightkern_kernels.cpu.columns import ALL_CHUNKS, CHUNKS, add_into, sum_columns
from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.launching import Part, kernel, launcher, share
from lightkern_kernels.cpu.masks import Mask, make_mask, mask_factors
from lightkern_kernels.cpu.operands import load_reals, store_reals
from lightkern_kernels.cpu.simd import (
    LANES,
    Vector,
    lane_numbers,
    load_first,
    prefetch,
    splat,
    store_first,
    total,
    where,
)
from lightkern_kernels.encoder_interface import Dropout, Norm, Normalized, NormGradients, Tokens
from lightkern_kernels.interface import Array


@helper
def _normalize(out: Normalized, row: int, sums: Vector, norm: Norm, mask: Mask) -> None:
    """Normalize a row of `out.out`, whose elements add up to `total(sums)`."""
    width = len(norm.scale)
    mean, squares = total(sums) / np.float32(width), splat(0.0)
    for column in range(0, width, LANES):
        count = width - column
        centred = where(lane_numbers() < count, load_first(out.out, row * width + column, count) - mean, 0.0)
        squares += centred * centred
    inverse = np.float32(1 / np.sqrt(total(squares) / width + norm.epsilon))
    if len(out.inverses):
        out.inverses[row] = inverse
    for column in range(0, width, LANES):
        index, count = row * width + column, width - column
        units = (load_first(out.out, index, count) - mean) * inverse
        values = units * load_first(norm.scale, column, count) + load_first(norm.shift, column, count)
        values *= mask_factors(mask, index)
        store_first(out.out, index, count, values)
        if len(out.operand):
            store_reals(out.operand, index, count, values)
        if len(out.units):
            store_reals(out.units, index, count, units)


@kernel(work=lambda out, *_: 2 * out.out.size)
def embed_norm_forward(
    part: Part,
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
    ids, offsets, first_position = tokens
    width, live, mask, text = len(norm.scale), offsets[-1], make_mask(dropout), 0
    for row in range(*share(part, live)):
        while offsets[text + 1] <= row:
            text += 1
        place, sums = row - offsets[text] + first_position, splat(0.0)
        places[row], liveness[row] = place, 1
        for column in range(0, width, LANES):
            count = width - column
            values = load_first(words, ids[row] * width + column, count) + load_first(bias, column, len(bias) - column)
            values += load_first(positions, place * width + column, count)
            store_first(out.out, row * width + column, count, values)
            sums += values
        _normalize(out, row, sums, norm, mask)
    for spare in range(*share(part, len(ids) - live)):
        places[live + spare], liveness[live + spare] = 0, 0


@kernel(work=lambda out, *_: 2 * out.out.size)
def add_norm_forward(
    part: Part, out: Normalized, branch: Array, bias: Array, residual: Array, norm: Norm, dropout: Dropout, live: Array
) -> None:
    width, mask, no_mask = len(bias), make_mask(dropout), make_mask(Dropout(dropout.key, 0.0))
    for row in range(*share(part, live[0])):
        sums = splat(0.0)
        for column in range(0, width, LANES):
            index, count = row * width + column, width - column
            prefetch(branch, index + width)
            prefetch(residual, index + width)
            prefetch(out.operand, index)
            prefetch(out.units, index)
            values = (load_first(branch, index, count) + load_first(bias, column, count)) * mask_factors(mask, index)
            values += load_first(residual, index, count)
            store_first(out.out, index, count, values)
            sums += values
        _normalize(out, row, sums, norm, no_mask)


def norm_workspace_bytes(rows: int, width: int) -> int:
    return 3 * 4 * CHUNKS * width


@kernel(work=lambda grad_total, *_: 4 * grad_total.size)
def _backward(
    part: Part,
    grad_total: Array,
    grad_branch: Array,
    sums: Array,
    grad_out: Array,
    saved: tuple[Array, Array, Array],
    before: Dropout,
    after: Dropout,
    live: Array,
) -> None:
    """`before` and `after` are the dropouts on either side of the normalization."""
    units, inverses, scale = saved
    width, mask_before, mask_after = len(scale), make_mask(before), make_mask(after)
    for chunk in range(*share(part, CHUNKS)):
        of_bias, of_scale, of_shift = sums[0, chunk], sums[1, chunk], sums[2, chunk]
        for column in range(width):
            of_bias[column] = of_scale[column] = of_shift[column] = 0
        for row in range(*share((chunk, CHUNKS), live[0])):
            plain = weighted = splat(0.0)
            for column in range(0, width, LANES):
                index, count = row * width + column, width - column
                prefetch(grad_out, index + width)
                prefetch(units, index + width)
                prefetch(grad_total, index + width)
                prefetch(grad_branch, index)
                grad = load_first(grad_out, index, count) * mask_factors(mask_after, index)
                unit = load_reals(units, index, count)
                add_into(of_scale, column, count, grad * unit)
                add_into(of_shift, column, count, grad)
                grad *= load_first(scale, column, count)
                store_first(grad_total, index, count, grad)
                plain += grad
                weighted += grad * unit
            mean, slope = total(plain) / np.float32(width), total(weighted) / np.float32(width)
            inverse = inverses[row]
            for column in range(0, width, LANES):
                index, count = row * width + column, width - column
                grad = (load_first(grad_total, index, count) - mean - load_reals(units, index, count) * slope) * inverse
                store_first(grad_total, index, count, grad)
                grad *= mask_factors(mask_before, index)
                add_into(of_bias, column, count, grad)
                if len(grad_branch):
                    store_reals(grad_branch, index, count, grad)


def _run_backward(grads: NormGradients, grad_branch: Array, workspace: Array, *inputs: Array) -> None:
    sums = workspace.view(np.float32).reshape(3, CHUNKS, len(grads.bias))
    _backward(grads.total, grad_branch, sums, *inputs)
    for grad, chunks in zip(grads[1:], sums, strict=True):
        sum_columns(grad, chunks, ALL_CHUNKS)


@launcher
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
    saved = units, inverses, norm.scale
    _run_backward(grads, units[:0], workspace, grad_out, saved, dropout._replace(rate=0.0), dropout, live)


@launcher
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
    saved = units, inverses, norm.scale
    _run_backward(grads, grad_branch, workspace, grad_out, saved, dropout, dropout._replace(rate=0.0), live)
