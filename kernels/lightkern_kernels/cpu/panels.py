"""The matrix product that the linear layers and attention are built from, in float32 or bfloat16.

A matrix here is a flat array that starts at its first element, and the stride between its rows. The right-hand
factor is first packed into *panels* of 64 columns. A panel is a list of steps, and a step has a word for each column:
one row of float32, or two of bfloat16 side by side. The inner loop then reads memory in order.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from lightkern_kernels.cpu.compiling import OPTIONS, helper
from lightkern_kernels.cpu.operands import (
    add_products,
    load_reals,
    load_words,
    per_word,
    repeat_word,
    store_reals,
    store_words,
    transpose_words,
)
from lightkern_kernels.cpu.simd import LANES, prefetch
from lightkern_kernels.cpu.strips import STRIP, Strip, load_strip
from lightkern_kernels.interface import Array

Function = TypeVar("Function", bound=Callable[..., Any])
Matrix = tuple[Array, int]

TILE_ROWS = 6  # six strips of sums take 24 of the 32 registers
DEPTH_MULTIPLE = 2 * LANES  # `pack_columns` writes whole squares of words

# Numba compiles a routine again for each type, and each constant, that it is passed. These casts prevent that.
i64: Any = np.int64
flag: Any = np.bool_


def routine(function: Function) -> Function:
    """Like `helper`, for a function that is too long to copy into each caller."""
    return numba.njit(**OPTIONS, no_cpython_wrapper=True, _nrt=False)(function)


@numba.extending.register_jitable
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@numba.extending.register_jitable
def panels_size(depth: int, columns: int) -> int:
    """How many elements the panels of a [depth, columns] matrix take."""
    return round_up(depth, DEPTH_MULTIPLE) * round_up(columns, STRIP)


@routine
def pack_rows(panels: Array, width: int, source: Matrix, depth: int, columns: int, start: int, stop: int) -> None:
    """Pack rows `start` (even) to `stop` of a [depth, columns] matrix into panels of `width` columns."""
    values, stride = source
    pair, size = per_word(panels), round_up(depth, DEPTH_MULTIPLE) * width
    for row in range(start, stop, pair):
        second_columns = columns if row + 1 < depth else 0
        step = row * width
        for first_column in range(0, columns, width):
            for lane in range(0, width, LANES):
                column = first_column + lane
                prefetch(values, (row + 2) * stride + column)
                prefetch(values, (row + 3) * stride + column)
                first = load_reals(values, row * stride + column, columns - column)
                second = load_reals(values, (row + 1) * stride + column, (second_columns - column) * (pair - 1))
                store_words(panels, step + lane * pair, first, second)
            step += size


@routine
def pack_columns(panels: Array, source: Matrix, depth: int, columns: int) -> None:
    """Pack a [depth, columns] matrix, given its transpose."""
    values, stride = source
    pair, size = per_word(panels), panels_size(depth, STRIP)
    for column in range(0, round_up(columns, STRIP), LANES):
        for row in range(0, depth, LANES * pair):
            square = column // STRIP * size + row * STRIP + column % STRIP * pair
            corner, shape = column * stride + row, (columns - column, depth - row)
            for line in range(LANES):
                prefetch(panels, square + size + line * STRIP * pair)
            transpose_words(panels, (square, STRIP * pair), values, (corner, stride), shape)


@helper
def _add_step(sums: Strip, left: Array, index: int, step: Strip) -> Strip:
    word = repeat_word(left, index)
    return (
        add_products(left, sums[0], word, step[0]),
        add_products(left, sums[1], word, step[1]),
        add_products(left, sums[2], word, step[2]),
        add_products(left, sums[3], word, step[3]),
    )


@helper
def _write(out: Array, index: int, count: int, sums: Strip, accumulate: bool) -> None:
    first, second, third, fourth = sums
    if accumulate:
        first += load_reals(out, index, count)
        second += load_reals(out, index + LANES, count - LANES)
        third += load_reals(out, index + 2 * LANES, count - 2 * LANES)
        fourth += load_reals(out, index + 3 * LANES, count - 3 * LANES)
    store_reals(out, index, count, first)
    store_reals(out, index + LANES, count - LANES, second)
    store_reals(out, index + 2 * LANES, count - 2 * LANES, third)
    store_reals(out, index + 3 * LANES, count - 3 * LANES, fourth)


@routine
def multiply(
    out: Matrix,
    left: tuple[Array, int, int],
    right: Matrix,
    shape: tuple[int, int, int],
    bias: Array,
    accumulate: bool,
) -> None:
    """`out = left @ right + bias`, plus `out` if `accumulate`, where `shape` is (rows, columns, depth).

    `left` comes with its strides between rows and between steps, so it may be a panel of its own transpose.
    `right` is panels, and the stride between them. `bias` may be empty.
    """
    (target, out_stride), (factors, row_stride, step_stride), (panels, panel_stride) = out, left, right
    rows, columns, depth = shape
    line = LANES * per_word(panels)  # the elements in a cache line
    steps = (depth + per_word(panels) - 1) // per_word(panels)
    for column in range(0, columns, STRIP):
        count, panel = columns - column, column // STRIP * panel_stride
        initial = load_strip(bias, column, min(count, len(bias) - column))
        # Weights come from main memory. The first tiles each fetch a share of the next panel while they multiply.
        ahead = panel + panel_stride
        for row in range(0, rows, TILE_ROWS):
            last = min(TILE_ROWS, rows - row) - 1  # past the last row, a tile works out that row again
            for i in range(last + 1):
                for lane in range(0, STRIP, LANES * per_word(target)):
                    prefetch(target, (row + i) * out_stride + column + lane)
            at0, ahead_step = row * row_stride, line // 2 if row < 8 * TILE_ROWS else 0
            at1, at2, at3 = (
                at0 + min(1, last) * row_stride,
                at0 + min(2, last) * row_stride,
                at0 + min(3, last) * row_stride,
            )
            at4, at5 = at0 + min(4, last) * row_stride, at0 + min(5, last) * row_stride
            sums0 = sums1 = sums2 = sums3 = sums4 = sums5 = initial
            for k in range(steps):
                prefetch(panels, ahead)
                ahead += ahead_step
                start, along = panel + 4 * line * k, k * step_stride
                step = (
                    load_words(panels, start),
                    load_words(panels, start + line),
                    load_words(panels, start + 2 * line),
                    load_words(panels, start + 3 * line),
                )
                sums0 = _add_step(sums0, factors, at0 + along, step)
                sums1 = _add_step(sums1, factors, at1 + along, step)
                sums2 = _add_step(sums2, factors, at2 + along, step)
                sums3 = _add_step(sums3, factors, at3 + along, step)
                sums4 = _add_step(sums4, factors, at4 + along, step)
                sums5 = _add_step(sums5, factors, at5 + along, step)
            corner = row * out_stride + column
            _write(target, corner, count, sums0, accumulate)
            if last >= 1:
                _write(target, corner + out_stride, count, sums1, accumulate)
            if last >= 2:
                _write(target, corner + 2 * out_stride, count, sums2, accumulate)
            if last >= 3:
                _write(target, corner + 3 * out_stride, count, sums3, accumulate)
            if last >= 4:
                _write(target, corner + 4 * out_stride, count, sums4, accumulate)
            if last >= 5:
                _write(target, corner + 5 * out_stride, count, sums5, accumulate)
