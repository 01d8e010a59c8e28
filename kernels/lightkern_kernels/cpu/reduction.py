import numpy as np

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.launching import Part, kernel, launcher, share
from lightkern_kernels.cpu.simd import LANES, load_first, splat, store_first, total
from lightkern_kernels.interface import Array

# A long sum is taken in chunks, whose sums are then added. That keeps float32 accurate, and lets threads share
# it in a way that does not depend on their number.
CHUNK = 2048


def _chunks(middle: int) -> int:
    return -(-middle // CHUNK)


def sum_workspace_bytes(outer: int, middle: int, inner: int) -> int:
    return 4 * outer * _chunks(middle) * inner if middle > CHUNK else 0


@helper
def _sum_run(x: Array, start: int, stop: int) -> float:
    sums = splat(0.0)
    for i in range(start, stop, LANES):
        sums += load_first(x, i, stop - i)
    return total(sums)


@kernel(work=lambda out, x, *_: x.size)
def _sum_chunks(part: Part, out: Array, x: Array, chunk: int, scale: float) -> None:
    outer, chunks, inner = out.shape
    middle = x.shape[1]
    for task in range(*share(part, outer * chunks)):
        block, first = task // chunks, task % chunks * chunk
        start, stop = block * middle + first, block * middle + min(first + chunk, middle)
        if inner == 1:
            out[block, task % chunks, 0] = np.float32(scale) * _sum_run(x, start, stop)
            continue
        for column in range(0, inner, LANES):
            sums = splat(0.0)
            for row in range(start, stop):
                sums += load_first(x, row * inner + column, inner - column)
            store_first(out, task * inner + column, inner - column, sums * scale)


@launcher
def sum_middle(out: Array, workspace: Array, x: Array, scale: float) -> None:
    outer, middle, inner = x.shape
    if middle > CHUNK:
        partial_sums = workspace.view(np.float32).reshape(outer, _chunks(middle), inner)
        _sum_chunks(partial_sums, x, CHUNK, 1.0)
        x = partial_sums
    _sum_chunks(out.reshape(outer, 1, inner), x, x.shape[1], float(scale))


@kernel()
def repeat_middle(part: Part, out: Array, x: Array, scale: float) -> None:
    outer, middle, inner = out.shape
    if inner == 1:
        for block in range(*share(part, outer)):
            for i in range(0, middle, LANES):
                store_first(out, block * middle + i, middle - i, splat(x[block, 0]) * scale)
        return
    for row in range(*share(part, outer * middle)):
        for i in range(0, inner, LANES):
            store_first(out, row * inner + i, inner - i, load_first(x, row // middle * inner + i, inner - i) * scale)


@kernel(work=lambda *_: 0)
def append(part: Part, log: Array, cursor: Array, value: Array) -> None:
    log[cursor[0] % len(log)] = value[0]
    cursor[0] += 1
