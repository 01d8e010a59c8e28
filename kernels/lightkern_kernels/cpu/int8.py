"""Products with int8 weights, on the panels of `panels.py`. A thread rounds a block of rows to bytes, keeps them in
cache while the panels pass over them, and turns each strip of integer sums back into reals."""

import numpy as np

from lightkern_kernels.cpu.bytes import HAS_VNNI, store_bytes, sums_as_reals
from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.launching import Part, kernel, launcher, share
from lightkern_kernels.cpu.operands import per_word, store_reals
from lightkern_kernels.cpu.panels import TILE_ROWS, flag, i64, multiply, pack_columns, panels_size, round_up, routine
from lightkern_kernels.cpu.simd import LANES, item, largest, load, load_first, prefetch, splat, total
from lightkern_kernels.cpu.strips import STRIP, Strip, load_strip
from lightkern_kernels.cpu.team import thread_count
from lightkern_kernels.encoder_interface import SMALLEST_STEP, Int8Weights
from lightkern_kernels.interface import Array

BLOCK_ROWS = 16 * TILE_ROWS
PARTS_A_THREAD = 3


def prefers_int8() -> bool:
    return HAS_VNNI


def int8_packed_size(outputs: int, inputs: int) -> int:
    return 4 * panels_size(inputs // 4, outputs)


def _words(values: Array) -> Array:
    return values.reshape(-1).view(np.float32)


@kernel()
def _pack(part: Part, panels: Array, words: Array, outputs: int, depth: int) -> None:
    start, stop = share(part, outputs, STRIP)
    pack_columns(panels[panels_size(depth, start) :], (words[start * depth :], depth), depth, stop - start)


@launcher
def pack_int8(packed: Array, values: Array) -> None:
    _pack(_words(packed), _words(values), len(values), values.shape[1] // 4)


def int8_workspace_bytes(inputs: int) -> int:
    """For each row of each part's block: a strip of sums, a step and a zero, and the bytes."""
    return thread_count() * PARTS_A_THREAD * BLOCK_ROWS * (4 * STRIP + 8 + round_up(inputs, STRIP))


@helper
def _load_operands(x: Array, index: int, count: int) -> Strip:
    if count >= STRIP:  # constant counts need no masks
        return load_strip(x, index, STRIP)
    return load_strip(x, index, count)


@routine
def _round_rows(levels: Array, steps: Array, zeros: Array, x: Array, rows: int, inputs: int) -> None:
    """Afterwards a row of `x` is about `(levels - zero) * step`. Rows of `levels` are padded to whole strips."""
    for row in range(rows):
        lowest = highest = sums = splat(0.0)
        for column in range(0, inputs, STRIP):
            a, b, c, d = _load_operands(x, row * inputs + column, inputs - column)
            lowest, highest = min(lowest, min(min(a, b), min(c, d))), max(highest, max(max(a, b), max(c, d)))
            sums += (a + b) + (c + d)
        below = largest(-lowest)
        step = max((largest(highest) + below) / np.float32(254), np.float32(SMALLEST_STEP))
        inverse = np.float32(1) / step
        zero = np.rint(below * inverse)
        steps[row], zeros[row] = step + total(sums * 0.0), zero  # `min` and `max` pass over a NaN, which must show
        for column in range(0, inputs, STRIP):
            a, b, c, d = _load_operands(x, row * inputs + column, inputs - column)
            scaled = a * inverse, b * inverse, c * inverse, d * inverse
            store_bytes(levels, row * round_up(inputs, STRIP) + column, scaled, zero)


@helper
def _write_strip(
    out: Array, sums: Array, rows: tuple[Array, Array], weights: Int8Weights, bias: Array, first_column: int
) -> None:
    (steps, zeros), columns = rows, len(weights.scales)
    for column in range(first_column, min(first_column + STRIP, columns), LANES):
        count, added = columns - column, load_first(bias, column, len(bias) - column)
        scales, of_ones = load_first(weights.scales, column, count), load_first(weights.sums, column, count)
        for row in range(len(steps)):
            whole = sums_as_reals(load(sums, row * STRIP + column - first_column)) - of_ones * item(zeros, row)
            store_reals(out, row * columns + column, count, whole * (scales * item(steps, row)) + added)


@kernel(work=lambda out, *others: out.size * others[-1] // 64, parts_a_thread=PARTS_A_THREAD)
def _multiply(
    part: Part,
    out: Array,
    scratch: tuple[Array, Array, Array],
    x: Array,
    weights: Int8Weights,
    bias: Array,
    live: Array,
    inputs: int,
) -> None:
    reals, columns, depth = scratch[0][part[0]], len(weights.scales), inputs // 4
    sums, steps, zeros = reals, reals[BLOCK_ROWS * STRIP :], reals[BLOCK_ROWS * (STRIP + 1) :]
    first_word = BLOCK_ROWS * (STRIP + 2)
    words, levels = scratch[1][part[0]][first_word:], scratch[2][part[0]][4 * first_word :]
    blocks, strips = (live[0] + BLOCK_ROWS - 1) // BLOCK_ROWS, (columns + STRIP - 1) // STRIP
    size = panels_size(depth, STRIP)
    start, stop = share(part, blocks * strips)
    for task in range(start, stop):
        (top, bottom), strip = share((task // strips, blocks), i64(live[0]), TILE_ROWS), task % strips
        rows = bottom - top
        if task == start or strip == 0:
            _round_rows(levels, steps, zeros, x[top * inputs :], rows, inputs)
        for row in range(top, bottom):
            for lane in range(0, STRIP, LANES * per_word(out)):
                prefetch(out, row * columns + strip * STRIP + lane)
        left, panel = (words, round_up(depth, LANES), i64(1)), (weights.packed[strip * size :], size)
        multiply((sums, i64(STRIP)), left, panel, (rows, i64(STRIP), depth), bias[:0], flag(False))
        _write_strip(out[top * columns :], sums, (steps[:rows], zeros), weights, bias, strip * STRIP)


@launcher
def int8_linear_forward(out: Array, workspace: Array, x: Array, weights: Int8Weights, bias: Array, live: Array) -> None:
    by_part = workspace.reshape(thread_count() * PARTS_A_THREAD, -1)
    scratch = by_part.view(np.float32), by_part.view(np.int32), by_part
    weights = weights._replace(packed=weights.packed.view(np.int32))
    _multiply(out.reshape(-1), scratch, x.reshape(-1), weights, bias, live, x.shape[1])
