"""A thread owns whole bags in the gather and whole table rows in the scatters, so every sum has one order."""

import numpy as np

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.launching import Part, kernel, launcher, share
from lightkern_kernels.cpu.simd import LANES, item, largest, load_first, prefetch, splat, store_first, total
from lightkern_kernels.cpu.strips import STRIP, add_multiple, load_strip, store_strip, zero_strip
from lightkern_kernels.interface import Array, BagGradient, Bags, RowSums

AHEAD = 12  # how many positions early a row is prefetched


@helper
def prefetch_row(table: Array, row: int) -> None:
    width = table.shape[1]
    for column in range(0, min(width, 4 * STRIP), LANES):  # the processor follows a longer row by itself
        prefetch(table, row * width + column)


@helper
def weight_at(weights: Array | None, position: int) -> np.float32:
    return np.float32(1) if weights is None else item(weights, position)


@helper
def _live_stop(weights: Array | None, start: int, stop: int) -> int:
    """The end of a bag without its padding, which is skipped a vector at a time."""
    if weights is not None:
        while stop - LANES >= start and largest(abs(load_first(weights, stop - LANES, LANES))) == 0:
            stop -= LANES
    return stop


@kernel(work=lambda out, scales, table, bags, mean: len(bags.ids) * out.shape[1] // 8)
def embedding_bag_forward(part: Part, out: Array, scales: Array, table: Array, bags: Bags, mean: bool) -> None:
    ids, offsets, weights = bags
    width, last = table.shape[1], len(ids) - 1
    for bag in range(*share(part, len(out))):
        start = offsets[bag]
        stop = _live_stop(weights, start, offsets[bag + 1])
        scale = np.float32(1)
        if mean:
            mass = _mass(weights, start, stop)
            scale = np.float32(1) / mass if mass != 0 else np.float32(0)
        scales[bag] = scale
        if width <= LANES:
            sums = splat(0.0)
            for position in range(start, stop):
                prefetch(table, item(ids, min(position + 2 * AHEAD, last)) * width)
                weight = weight_at(weights, position)
                if weight != 0:
                    sums += weight * load_first(table, item(ids, position) * width, width)
            store_first(out, bag * width, width, sums * scale)
            continue
        for column in range(0, width, 2 * STRIP):
            count = width - column
            low = high = zero_strip()
            for position in range(start, stop):
                if column == 0:
                    prefetch_row(table, item(ids, min(position + AHEAD, last)))
                weight = weight_at(weights, position)
                if weight != 0:
                    index = item(ids, position) * width + column
                    low = add_multiple(low, weight, load_strip(table, index, count))
                    if count > STRIP:
                        high = add_multiple(high, weight, load_strip(table, index + STRIP, count - STRIP))
            store_strip(out, bag * width + column, count, add_multiple(zero_strip(), scale, low))
            store_strip(out, bag * width + column + STRIP, count - STRIP, add_multiple(zero_strip(), scale, high))


@helper
def _mass(weights: Array | None, start: int, stop: int) -> np.float32:
    if weights is None:
        return np.float32(stop - start)
    sums = splat(0.0)
    for position in range(start, stop, LANES):
        sums += load_first(weights, position, stop - position)
    return total(sums)


def scatter_workspace_bytes(positions: int, bags: int, width: int) -> int:
    return 0


@helper
def _owns(part: Part, row: int) -> bool:
    """Rows are dealt out by a hash, since common words have neighbouring ids."""
    return (np.int64(np.uint32(row * 0x9E3779B1)) * part[1]) >> 32 == part[0]


@helper
def _add_row(out: Array, row: int, factor: float, source: Array, source_row: int) -> None:
    width = out.shape[1]
    for column in range(0, width, LANES):
        count, index = width - column, row * width + column
        added = factor * load_first(source, source_row * width + column, count)
        store_first(out, index, count, load_first(out, index, count) + added)


def _scatter_work(grad: BagGradient) -> int:
    width = grad.upstream.shape[1]
    return len(grad.bags.ids) * width // 32 if width >= LANES else 0  # narrow rows share cache lines


@kernel(work=lambda table, workspace, grad, *_: _scatter_work(grad))
def scatter_add(
    part: Part, table: Array, workspace: Array, grad: BagGradient, rate: Array | None, scale: float
) -> None:
    ids, offsets, weights = grad.bags
    step, last = weight_at(rate, 0) * np.float32(scale), len(ids) - 1
    for bag in range(len(grad.scales)):
        bag_scale = grad.scales[bag]
        for position in range(offsets[bag], _live_stop(weights, offsets[bag], offsets[bag + 1])):
            coming = item(ids, min(position + AHEAD, last))
            if _owns(part, coming):
                prefetch_row(table, coming)
            row, weight = item(ids, position), weight_at(weights, position) * bag_scale
            if weight != 0 and _owns(part, row):
                _add_row(table, row, step * weight, grad.upstream, bag)


@helper
def slot_of(sums: RowSums, count: int, row: int) -> int:
    """Where `row` is among the first `count` rows of `sums`, or -1."""
    slot = item(sums.slots, row)
    return slot if 0 <= slot < count and item(sums.rows, slot) == row else -1


@kernel(work=lambda *_: 0)
def _number_rows(part: Part, out: RowSums, grad: BagGradient) -> None:
    ids, offsets, weights = grad.bags
    count, last = 0, len(ids) - 1
    for bag in range(len(grad.scales)):
        for position in range(offsets[bag], _live_stop(weights, offsets[bag], offsets[bag + 1])):
            prefetch(out.slots, item(ids, min(position + 2 * AHEAD, last)))
            row = item(ids, position)
            if weight_at(weights, position) * grad.scales[bag] != 0 and slot_of(out, count, row) < 0:
                out.rows[count], out.slots[row] = row, count
                count += 1
    out.count[0] = count


@kernel(work=lambda out, grad: _scatter_work(grad))
def _sum_rows(part: Part, out: RowSums, grad: BagGradient) -> None:
    ids, offsets, weights = grad.bags
    width = out.sums.shape[1]
    first, stop = share(part, out.count[0])
    for index in range(first * width, stop * width, LANES):
        store_first(out.sums, index, stop * width - index, splat(0.0))
    for bag in range(len(grad.scales)):
        for position in range(offsets[bag], _live_stop(weights, offsets[bag], offsets[bag + 1])):
            weight = weight_at(weights, position) * grad.scales[bag]
            if weight != 0:
                slot = item(out.slots, item(ids, position))
                if first <= slot < stop:
                    _add_row(out.sums, slot, weight, grad.upstream, bag)


@launcher
def scatter_rows(out: RowSums, workspace: Array, grad: BagGradient) -> None:
    _number_rows(out, grad)
    _sum_rows(out, grad)
