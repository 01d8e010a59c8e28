"""A thread takes one head of one text at a time, and holds the scores of a block of its queries in cache."""

import numpy as np

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.launching import Part, kernel, launcher, share
from lightkern_kernels.cpu.masks import make_mask, mask_factors
from lightkern_kernels.cpu.operands import load_reals, per_word, store_reals
from lightkern_kernels.cpu.panels import (
    TILE_ROWS,
    Matrix,
    flag,
    i64,
    multiply,
    pack_columns,
    pack_rows,
    panels_size,
    round_up,
    routine,
)
from lightkern_kernels.cpu.simd import LANES, exp, lane_numbers, largest, load, prefetch, splat, store, total, where
from lightkern_kernels.cpu.strips import STRIP
from lightkern_kernels.cpu.team import thread_count
from lightkern_kernels.encoder_interface import Attention, Dropout
from lightkern_kernels.interface import Array

BLOCK = 8 * TILE_ROWS  # queries
SLOTS = 11  # a thread's scratch matrices: seven of operands, then four of float32
HUGE = 3e38


def _slot_size(width: int, heads: int, longest: int) -> int:
    """Elements enough for any of the scratch matrices."""
    return round_up(width // heads, STRIP) * (round_up(longest, STRIP) + STRIP)


def attention_workspace_bytes(query_rows: int, key_rows: int, width: int, heads: int, longest: int) -> int:
    return 4 * thread_count() * SLOTS * _slot_size(width, heads, min(longest, key_rows))


def _scratch(workspace: Array, inputs: Attention) -> tuple[Array, Array]:
    """Two views as [part, slot, elements]: of operands, and of float32."""
    reals = workspace.view(np.float32).reshape(thread_count(), SLOTS, -1)
    return reals.view(inputs.queries.dtype), reals


def _flat(inputs: Attention) -> Attention:
    return inputs._replace(queries=inputs.queries.reshape(-1), keys_values=inputs.keys_values.reshape(-1))


def _work(out: Array, *_: Array) -> int:
    return 8 * out.size


@helper
def _my_heads(part: Part, text: int, texts: int, heads: int) -> tuple[int, int]:
    """Parts divide the heads before the texts, so that long texts are shared."""
    start, stop = share(part, heads * texts)
    return (start - text + texts - 1) // texts, (stop - text + texts - 1) // texts


@helper
def _times_panels(out: Matrix, left: Matrix, panels: Array, shape: tuple[int, int, int], nothing: Array) -> None:
    rows = left[0], left[1], per_word(panels)
    multiply(out, rows, (panels, panels_size(shape[2], STRIP)), shape, nothing, flag(False))


@routine
def _add_transposed_product(
    sums: Array,
    scratch: tuple[Array, Array],
    left: Matrix,
    right: Matrix,
    shape: tuple[int, int, int],
    accumulate: bool,
) -> None:
    """`sums[rows, columns] (+)= left.T @ right`. Both are first packed into `scratch`."""
    (rows, columns, depth), (left_panel, panels), zero = shape, scratch, i64(0)
    pack_rows(left_panel, left[1], left, depth, rows, zero, depth)
    pack_rows(panels, i64(STRIP), right, depth, columns, zero, depth)
    transposed = left_panel, per_word(panels), left[1] * per_word(panels)
    multiply((sums, columns), transposed, (panels, panels_size(depth, STRIP)), shape, sums[:0], accumulate)


@routine
def _copy(out: Matrix, source: Array, rows: int, columns: int) -> None:
    """From a contiguous float32 matrix. Where `source` ends, it writes zeros."""
    for row in range(rows):
        for column in range(0, columns, LANES):
            index = row * columns + column
            store_reals(out[0], row * out[1] + column, columns - column, load_reals(source, index, len(source) - index))


@routine
def _exponentiate(scores: Matrix, shape: tuple[int, int], scale: np.float32, log_sums: Array, masses: Array) -> None:
    """Replace scores by `exp((score - peak) * scale)`, with zeros up to a whole vector. `masses` are their sums.

    Each pass goes over all the rows, because the passes of one short row would wait for each other.
    """
    (values, stride), (rows, keys) = scores, shape
    last = (keys - 1) // LANES * LANES
    for row in range(rows):
        start = row * stride
        highest = where(lane_numbers() < keys - last, load(values, start + last), -HUGE)
        store(values, start + last, highest)
        for key in range(start, start + last, LANES):
            highest = max(load(values, key), highest)
        log_sums[row] = largest(highest)
    for row in range(rows):
        sums, peak = splat(0.0), log_sums[row]
        for key in range(row * stride, row * stride + keys, LANES):
            weights = exp((load(values, key) - peak) * scale)
            store(values, key, weights)
            sums += weights
        masses[row] = total(sums)
    for row in range(rows):
        log_sums[row] = log_sums[row] * scale + np.log(masses[row])


@helper
def _prefetch_block(matrix: Array, corner: int, stride: int, rows: int, columns: int) -> None:
    for row in range(rows):
        for column in range(0, columns, LANES * per_word(matrix)):
            prefetch(matrix, corner + row * stride + column)


@kernel(work=_work)
def _forward(
    part: Part, out: Array, log_sums: Array, scratch: tuple[Array, Array], inputs: Attention, width: int, drop: Dropout
) -> None:
    queries, keys_values, query_offsets, key_offsets, heads, longest = inputs
    operands, scores = scratch[0][part[0]], scratch[1][part[0], 7]
    key_panels, value_panels, probabilities, nothing = operands[0], operands[1], operands[2], scores[:0]
    logs, masses = scratch[1][part[0], 8], scratch[1][part[0], 9]
    texts, size, mask, zero = len(key_offsets) - 1, width // heads, make_mask(drop), i64(0)
    scale = np.float32(1 / np.sqrt(size))
    for text in range(texts):
        first_key, keys = i64(key_offsets[text]), i64(key_offsets[text + 1] - key_offsets[text])
        stride, stop = round_up(keys, STRIP) + 2 * LANES, i64(query_offsets[text + 1])
        for head in range(*_my_heads(part, text, texts, heads)):
            corner = first_key * 2 * width + head * size
            pack_columns(key_panels, (keys_values[corner:], 2 * width), size, keys)
            pack_rows(value_panels, i64(STRIP), (keys_values[corner + width :], 2 * width), keys, size, zero, keys)
            for top in range(query_offsets[text], stop, BLOCK):
                rows, at = min(BLOCK, stop - top), top * width + head * size
                _times_panels((scores, stride), (queries[at:], width), key_panels, (rows, keys, size), nothing)
                if keys <= BLOCK:  # a short text's next head comes too soon for the processor to foresee
                    _prefetch_block(queries, at + size, width, rows, size)
                    _prefetch_block(keys_values, corner + size, width, 2 * keys, size)
                _prefetch_block(out, at, width, rows, size)
                if keys:
                    _exponentiate((scores, stride), (rows, keys), scale, logs, masses)
                for row in range(rows):
                    number, inverse = ((top + row) * heads + head) * longest, np.float32(1) / masses[row]
                    log_sums[top + row, head] = logs[row] if keys else 0
                    for key in range(0, keys, LANES):
                        kept = load(scores, row * stride + key) * inverse * mask_factors(mask, number + key)
                        store_reals(probabilities, row * stride + key, LANES, kept)
                _times_panels((out[at:], width), (probabilities, stride), value_panels, (rows, size, keys), nothing)


@launcher
def attention_forward(out: Array, log_sums: Array, workspace: Array, inputs: Attention, dropout: Dropout) -> None:
    _forward(out.reshape(-1), log_sums, _scratch(workspace, inputs), _flat(inputs), out.shape[1], dropout)


@helper
def _dot(a: Array, b: Array, start: int, size: int) -> np.float32:
    sums = splat(0.0)
    for column in range(0, size, LANES):
        sums += load_reals(a, start + column, size - column) * load_reals(b, start + column, size - column)
    return total(sums)


@kernel(work=_work)
def _backward(
    part: Part,
    grad_queries: Array,
    grad_keys_values: Array,
    scratch: tuple[Array, Array],
    saved: tuple[Array, Array, Array],
    inputs: Attention,
    width: int,
    drop: Dropout,
) -> None:
    (grad_out, out, log_sums), (queries, keys_values, query_offsets, key_offsets, heads, longest) = saved, inputs
    operands, reals = scratch[0][part[0]], scratch[1][part[0]]
    key_columns, value_columns, key_rows = operands[0], operands[1], operands[2]
    probabilities, of_scores, spare = operands[3], operands[4], (operands[5], operands[6])
    scores, of_probabilities, of_keys, of_values, nothing = reals[7], reals[8], reals[9], reals[10], reals[7][:0]
    texts, size, mask, zero = len(key_offsets) - 1, width // heads, make_mask(drop), i64(0)
    scale = np.float32(1 / np.sqrt(size))
    for text in range(texts):
        first_key, keys = i64(key_offsets[text]), i64(key_offsets[text + 1] - key_offsets[text])
        start, stop = i64(query_offsets[text]), i64(query_offsets[text + 1])
        stride = round_up(keys, STRIP) + 2 * LANES
        for head in range(*_my_heads(part, text, texts, heads)):
            corner = first_key * 2 * width + head * size
            pack_columns(key_columns, (keys_values[corner:], 2 * width), size, keys)
            pack_columns(value_columns, (keys_values[corner + width :], 2 * width), size, keys)
            pack_rows(key_rows, i64(STRIP), (keys_values[corner:], 2 * width), keys, size, zero, keys)
            for top in range(start, stop, BLOCK):
                rows, at = min(BLOCK, stop - top), top * width + head * size
                asking, upstream = (queries[at:], width), (grad_out[at:], width)
                _times_panels((scores, stride), asking, key_columns, (rows, keys, size), nothing)
                _times_panels((of_probabilities, stride), upstream, value_columns, (rows, keys, size), nothing)
                if keys <= BLOCK:
                    _prefetch_block(queries, at + size, width, rows, size)
                    _prefetch_block(grad_out, at + size, width, rows, size)
                    _prefetch_block(out, at + size, width, rows, size)
                    _prefetch_block(keys_values, corner + size, width, 2 * keys, size)
                    _prefetch_block(grad_keys_values, corner, width, 2 * keys, size)
                for row in range(rows):
                    mean, log_sum = _dot(grad_out, out, at + row * width, size), log_sums[top + row, head]
                    number = ((top + row) * heads + head) * longest
                    for key in range(0, keys, LANES):
                        index, factors = row * stride + key, mask_factors(mask, number + key)
                        weights = exp(load_reals(scores, index, keys - key) * scale - log_sum)
                        weights = where(lane_numbers() < keys - key, weights, 0.0)
                        grad = load_reals(of_probabilities, index, keys - key) * factors - mean
                        store_reals(probabilities, index, LANES, weights * factors)
                        store_reals(of_scores, index, LANES, weights * grad * scale)
                _times_panels((grad_queries[at:], width), (of_scores, stride), key_rows, (rows, size, keys), nothing)
                _add_transposed_product(of_keys, spare, (of_scores, stride), asking, (keys, size, rows), top > start)
                shape = keys, size, rows
                _add_transposed_product(of_values, spare, (probabilities, stride), upstream, shape, top > start)
            written = keys * size if stop > start else 0
            _copy((grad_keys_values[corner:], 2 * width), of_keys[:written], keys, size)
            _copy((grad_keys_values[corner + width :], 2 * width), of_values[:written], keys, size)


@launcher
def attention_backward(
    grad_queries: Array,
    grad_keys_values: Array,
    workspace: Array,
    grad_out: Array,
    out: Array,
    log_sums: Array,
    inputs: Attention,
    dropout: Dropout,
) -> None:
    grads, saved = (grad_queries.reshape(-1), grad_keys_values.reshape(-1)), (grad_out.reshape(-1), out.reshape(-1))
    _backward(*grads, _scratch(workspace, inputs), (*saved, log_sums), _flat(inputs), out.shape[1], dropout)
