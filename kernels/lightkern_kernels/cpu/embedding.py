"""A thread owns whole bags in the gather and whole table rows in the scatters, so every sum has one order."""

import numpy as np

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.launching import Part, kernel, launcher, share
from lightkern_kernels.cpu.simd import (
    LANES,
    item,
    lane_numbers,
    largest,
    load_first,
    prefetch,
    splat,
    store_first,
    total,
    where,
)
from lightkern_kernels.cpu.strips import STRIP, add_multiple, load_strip, store_strip, zero_strip
from lightkern_kernels.interface import Array, BagGradient, Bags, RowSums

AHEAD = 12  # how many positions early a row is prefetched
NARROW = 8
CACHED_SIZE = 1 << 20  # a table with fewer elements stays in cache, where prefetching only adds instructions


@helper
def prefetch_row(table: Array, row: int) -> None:
    width = table.shape[1]
    for column in range(0, min(width, 4 * STRIP), LANES):  # the processor follows a longer row by itself
        prefetch(table, row * width + column)


@helper
def weight_at(weights: Array | None, position: int) -> np.float32:
    return np.float32(1) if weights is None else item(weights, position)


@helper
def _live_span(offsets: Array, weights: Array | None, bag: int) -> tuple[int, int]:
    """A bag's start, and its end without the padding, which is skipped a vector at a time."""
    start, stop = item(offsets, bag) + 0, item(offsets, bag + 1) + 0  # adding widens to int64
    if weights is not None and stop > start and item(weights, stop - 1) == 0:
        ends = splat(0.0)
        first = max(start, stop - (1 << 20))  # lanes count in float32
        for position in range(first, stop, LANES):
            ends = where(load_first(weights, position, stop - position), lane_numbers() + (position - first + 1), ends)
        stop = first + int(largest(ends))
    return start, stop


@helper
def _coming_id(bags: Bags, bag: int, position: int, stop: int, distance: int) -> int:
    """The id that is likely to come `distance` positions on, past this bag's padding."""
    ahead = position + distance
    ahead += item(bags.offsets, bag + 1) - stop if ahead >= stop else 0
    return item(bags.ids, min(ahead, len(bags.ids) - 1))


@helper
def _mass(weights: Array | None, start: int, stop: int) -> np.float32:
    if weights is None:
        return np.float32(stop - start)
    sums = splat(0.0)
    for position in range(start, stop, LANES):
        sums += load_first(weights, position, stop - position)
    return total(sums)


@helper
def _sum_narrow_rows(out: Array, table: Array, bags: Bags, bag: int, span: tuple[int, int], scale: np.float32) -> None:
    width, sums = table.shape[1], splat(0.0)
    for position in range(*span):
        if table.size >= CACHED_SIZE // 4:
            prefetch(table, _coming_id(bags, bag, position, span[1], 3 * AHEAD) * width)
        weight = weight_at(bags.weights, position)
        if weight != 0:
            sums += weight * load_first(table, item(bags.ids, position) * width, width)
    store_first(out, bag * width, width, sums * scale)


@helper
def _sum_columns(
    out: Array, table: Array, bags: Bags, bag: int, span: tuple[int, int], scale: np.float32, column: int, count: int
) -> None:
    """Up to two strips of a bag's rows, from `column`."""
    width = table.shape[1]
    low = high = zero_strip()
    distance = AHEAD if span[1] < item(bags.offsets, bag + 1) else 2 * AHEAD  # further would be the next padding
    for position in range(*span):
        if column == 0 and table.size >= CACHED_SIZE:
            prefetch_row(table, _coming_id(bags, bag, position, span[1], distance))
        weight = weight_at(bags.weights, position)
        if weight != 0:
            index = item(bags.ids, position) * width + column
            low = add_multiple(low, weight, load_strip(table, index, count))
            if count > STRIP:
                high = add_multiple(high, weight, load_strip(table, index + STRIP, count - STRIP))
    store_strip(out, bag * width + column, count, add_multiple(zero_strip(), scale, low))
    store_strip(out, bag * width + column + STRIP, count - STRIP, add_multiple(zero_strip(), scale, high))


def work_on_rows(table: Array, elements: int) -> int:
    """Rows that stay in one core's cache cost little there, and much if another core must fetch them from it."""
    return elements if table.size >= CACHED_SIZE else elements // 32


@kernel(work=lambda out, scales, table, bags, mean: work_on_rows(table, len(bags.ids) * max(LANES, out.shape[1]) // 4))
def embedding_bag_forward(part: Part, out: Array, scales: Array, table: Array, bags: Bags, mean: bool) -> None:
    width = table.shape[1]
    for bag in range(*share(part, len(out))):
        span, scale = _live_span(bags.offsets, bags.weights, bag), np.float32(1)
        if mean:
            mass = _mass(bags.weights, *span)
            scale = np.float32(1) / mass if mass != 0 else np.float32(0)
        scales[bag] = scale
        if width <= LANES:
            _sum_narrow_rows(out, table, bags, bag, span, scale)
            continue
        for column in range(0, width, 2 * STRIP):
            if width - column >= 2 * STRIP:  # a constant count needs no masks
                _sum_columns(out, table, bags, bag, span, scale, column, 2 * STRIP)
            else:
                _sum_columns(out, table, bags, bag, span, scale, column, width - column)


def scatter_workspace_bytes(positions: int, bags: int, width: int) -> int:
    return 0


@helper
def _owns(part: Part, row: int) -> bool:
    """Rows are dealt out by a hash, since common words have neighbouring ids."""
    return (np.int64(np.uint32(row * 0x9E3779B1)) * part[1]) >> 32 == part[0]


@helper
def _add_row(out: Array, row: int, factor: float, source: Array, source_row: int, keep: bool) -> None:
    """Without `keep` the row is overwritten: none of its old lanes are loaded."""
    width = out.shape[1]
    whole, index, source_index = width - width % STRIP, row * width, source_row * width
    for column in range(0, whole, STRIP):
        added = load_strip(source, source_index + column, STRIP)
        old = load_strip(out, index + column, STRIP * keep)
        store_strip(out, index + column, STRIP, add_multiple(old, factor, added))
    for column in range(whole, width, LANES):
        count = width - column
        lanes = factor * load_first(source, source_index + column, count)
        store_first(out, index + column, count, load_first(out, index + column, count * keep) + lanes)


@helper
def _gradient_span(grad: BagGradient, bag: int) -> tuple[int, int]:
    return _live_span(grad.bags.offsets, grad.bags.weights, bag) if grad.scales[bag] != 0 else (0, 0)


@helper
def _add_to_narrow_rows(table: Array, grad: BagGradient, bag: int, span: tuple[int, int], step: np.float32) -> None:
    """One float at a time: a masked store holds up later loads from all 64 bytes under it. Needs a single part."""
    width, upstream = table.shape[1], grad.upstream[bag]
    for position in range(*span):
        weight, row = weight_at(grad.bags.weights, position), np.uint64(item(grad.bags.ids, position))
        if weight != 0:
            for column in range(NARROW):  # unrolled, into branches that always go the same way
                if column == width:
                    break
                table[row, column] += step * weight * upstream[column]


def _scatter_work(grad: BagGradient, table_size: int) -> int:
    """Every thread reads every id, so threads pay only if they wait for memory. Narrow rows share cache lines."""
    width = grad.upstream.shape[1]
    return len(grad.bags.ids) * width // (4 if table_size >= 8 * CACHED_SIZE else 64) if width >= LANES else 0


@kernel(work=lambda table, workspace, grad, *_: _scatter_work(grad, table.size))
def scatter_add(
    part: Part, table: Array, workspace: Array, grad: BagGradient, rate: Array | None, scale: float
) -> None:
    bags, step = grad.bags, weight_at(rate, 0) * np.float32(scale)
    for bag in range(len(grad.scales)):
        bag_scale, span = grad.scales[bag], _gradient_span(grad, bag)
        if table.shape[1] <= NARROW:
            _add_to_narrow_rows(table, grad, bag, span, step * bag_scale)
            continue
        for position in range(*span):
            if table.size >= CACHED_SIZE:
                coming = _coming_id(bags, bag, position, span[1], AHEAD)
                if _owns(part, coming):
                    prefetch_row(table, coming)
            row, weight = item(bags.ids, position), weight_at(bags.weights, position) * bag_scale
            if weight != 0 and _owns(part, row):
                _add_row(table, row, step * weight, grad.upstream, bag, True)


@helper
def slot_of(sums: RowSums, count: int, row: int) -> int:
    """Where `row` is among the first `count` rows of `sums`, or -1."""
    slot = item(sums.slots, row)
    return slot if 0 <= slot < count and item(sums.rows, slot) == row else -1


@kernel(work=lambda *_: 0)
def _number_rows(part: Part, out: RowSums, grad: BagGradient) -> None:
    bags, count, last = grad.bags, 0, len(out.rows) - 1
    for bag in range(len(grad.scales)):
        span = _gradient_span(grad, bag)
        for position in range(*span):
            prefetch(out.slots, _coming_id(bags, bag, position, span[1], AHEAD))
            if weight_at(bags.weights, position) * grad.scales[bag] != 0:
                # `slot_of` without a branch: whether a word is new is as hard to foresee as a coin toss.
                row = item(bags.ids, position)
                slot = np.int64(np.uint32(item(out.slots, row)))
                known = (slot < count) & (item(out.rows, min(slot, last)) == row)
                slot = slot if known else np.int64(count)
                out.rows[np.uint64(slot)], out.slots[np.uint64(row)] = row, slot
                count += 1 - known
    out.count[0] = count


@kernel(work=lambda out, grad: _scatter_work(grad, out.sums.size))
def _sum_rows(part: Part, out: RowSums, grad: BagGradient) -> None:
    bags = grad.bags
    first, stop = share(part, out.count[0])
    fresh = first  # slots were numbered in this same order, so the next one to be seen for the first time is known
    for bag in range(len(grad.scales)):
        for position in range(*_gradient_span(grad, bag)):
            weight = weight_at(bags.weights, position) * grad.scales[bag]
            if weight != 0:
                slot = item(out.slots, item(bags.ids, position))
                if first <= slot < stop:
                    _add_row(out.sums, slot, weight, grad.upstream, bag, slot != fresh)
                    fresh += slot == fresh


@launcher
def scatter_rows(out: RowSums, workspace: Array, grad: BagGradient) -> None:
    _number_rows(out, grad)
    _sum_rows(out, grad)
