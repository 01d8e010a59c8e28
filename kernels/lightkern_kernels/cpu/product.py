"""Float32 matrix products. Small ones are done here, where a call into BLAS would cost as much as the work."""

import numpy as np

from lightkern_kernels.cpu.launching import Part, in_python, kernel, launcher, share
from lightkern_kernels.cpu.simd import LANES, item, load_first, splat, total
from lightkern_kernels.cpu.strips import STRIP, add_multiple, load_strip, store_strip, zero_strip
from lightkern_kernels.interface import Array
from lightkern_kernels.reference import product as reference

BLAS_FROM = 1 << 24  # multiplications
FEW_COLUMNS = 4  # so few would leave most of a strip empty
TILE_ROWS = 4  # four strips of the output stay in 16 registers


def matmul_workspace_bytes(rows: int, columns: int, depth: int, transpose_b: bool) -> int:
    return 4 * columns * depth if transpose_b and rows * columns * depth < BLAS_FROM else 0


@kernel(work=lambda out, x: x.size)
def _transpose(part: Part, out: Array, x: Array) -> None:
    for row in range(*share(part, len(out))):
        line = out[row]
        for column in range(len(line)):
            line[column] = item(x, column * len(out) + row)


@kernel(work=lambda out, a, b, *_: out.size * len(b) // 16)
def _multiply(part: Part, out: Array, a: Array, b: Array, bias: Array | None, transpose_a: bool) -> None:
    rows, columns = out.shape
    depth = len(b)
    row_step, depth_step = (1, rows) if transpose_a else (depth, 1)
    start, stop = share(part, rows, TILE_ROWS)
    for column in range(0, columns, STRIP):
        count = columns - column
        initial = zero_strip() if bias is None else load_strip(bias, column, count)
        for row0 in range(start, stop, TILE_ROWS):
            # Past the last row, a tile works out that row again.
            row1, row2, row3 = min(row0 + 1, stop - 1), min(row0 + 2, stop - 1), min(row0 + 3, stop - 1)
            sums0 = sums1 = sums2 = sums3 = initial
            for k in range(depth):
                strip = load_strip(b, k * columns + column, count)
                sums0 = add_multiple(sums0, item(a, row0 * row_step + k * depth_step), strip)
                sums1 = add_multiple(sums1, item(a, row1 * row_step + k * depth_step), strip)
                sums2 = add_multiple(sums2, item(a, row2 * row_step + k * depth_step), strip)
                sums3 = add_multiple(sums3, item(a, row3 * row_step + k * depth_step), strip)
            store_strip(out, row0 * columns + column, count, sums0)
            store_strip(out, row1 * columns + column, count, sums1)
            store_strip(out, row2 * columns + column, count, sums2)
            store_strip(out, row3 * columns + column, count, sums3)


@kernel(work=lambda out, a, b, bias: a.size * len(b) // 4)
def _dot_rows(part: Part, out: Array, a: Array, b: Array, bias: Array | None) -> None:
    depth = a.shape[1]
    for row in range(*share(part, len(out))):
        for column in range(len(b)):
            sums = splat(0.0)
            for k in range(0, depth, LANES):
                sums += load_first(a, row * depth + k, depth - k) * load_first(b, column * depth + k, depth - k)
            out[row, column] = total(sums) if bias is None else total(sums) + bias[column]


@launcher
def matmul(
    out: Array, workspace: Array, a: Array, b: Array, bias: Array | None, transpose_a: bool, transpose_b: bool
) -> None:
    if len(out) * b.size >= BLAS_FROM:
        in_python(reference.matmul, out, workspace, a, b, bias, transpose_a, transpose_b)
        return
    if transpose_b and not transpose_a and len(b) <= FEW_COLUMNS:
        _dot_rows(out, a, b, bias)
        return
    if transpose_b:
        transposed = workspace.view(np.float32).reshape(b.shape[::-1])
        _transpose(transposed, b)
        b = transposed
    _multiply(out, a, b, bias, transpose_a)
