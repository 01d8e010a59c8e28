"""Group the positions of a table's gradient by row, for the scatter-add. sorting.cu says how."""

from typing import NamedTuple

import numpy as np

from lightkern_kernels.cuda.launching import BLOCK, WARP, Source, divide_up
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.interface import Array, BagGradient

SOURCE = Source("sorting.cu")

# As in sorting.cu and entries.cuh
DIGIT_BITS, DIGITS, TILE = 8, 256, 2048
ENTRY_BYTES, RUN_BYTES, TOTALS_BYTES = 16, 8, 12


class Groups(NamedTuple):
    """Parts of a workspace, as bytes. The first four are the result, and the others are scratch."""

    sorted: Array
    totals: Array
    runs: Array
    long_runs: Array
    unsorted: Array
    counts: Array


def group_sizes(positions: int) -> Groups:
    """The bytes in each part."""
    entries = ENTRY_BYTES * positions
    counts = 4 * DIGITS * (divide_up(positions, TILE) + 1)
    return Groups(entries, TOTALS_BYTES, RUN_BYTES * (positions + 1), 4 * (positions // 2 + 1), entries, counts)


def is_small(grad: BagGradient) -> bool:
    return max(grad.bags.ids.size, grad.scales.size) <= chosen["rank_sort_limit"]


def group_by_row(groups: Groups, grad: BagGradient, table_rows: int) -> None:
    """There must be at least one position."""
    positions, bags = grad.bags.ids.size, grad.scales.size
    share = divide_up(positions, chosen["max_blocks"] * BLOCK) * BLOCK
    blocks = divide_up(positions, share)
    if is_small(grad):
        arguments = groups.sorted, groups.totals, *grad.bags, grad.scales, bags
        SOURCE.launch("rank_sort", divide_up(positions, WARP), *arguments, shared_bytes=4 * positions)
        counts = None
    else:
        _radix_sort(groups, grad, table_rows)
        counts = groups.counts.view(np.int32)
        SOURCE.launch("count_runs", blocks, counts, groups.sorted, groups.totals, share)
    lists = groups.runs, groups.long_runs.view(np.int32), groups.totals
    SOURCE.launch("list_runs", blocks, *lists, groups.sorted, counts, share, chosen["short_row"])


def _radix_sort(groups: Groups, grad: BagGradient, table_rows: int) -> None:
    positions, bags = grad.bags.ids.size, grad.scales.size
    shifts = range(0, max(1, (table_rows - 1).bit_length()), DIGIT_BITS)
    # Each pass moves the entries to the other buffer, and the last must reach `sorted`.
    source, target = (groups.unsorted, groups.sorted) if len(shifts) % 2 else (groups.sorted, groups.unsorted)
    SOURCE.launch("list_entries", divide_up(positions, BLOCK), source, *grad.bags, grad.scales, bags)

    tiles, counts = divide_up(positions, TILE), groups.counts.view(np.int32)
    scanned = tiles > chosen["unscanned_tiles"]
    for shift in shifts:
        size, totals = (groups.totals.view(np.int32), None) if shift else (grad.bags.offsets[bags:], groups.totals)
        SOURCE.launch("count_digits", tiles, counts, source, size, shift)
        if scanned:
            SOURCE.launch("scan_digits", DIGITS, counts, tiles)
        SOURCE.launch("place_by_digit", tiles, target, totals, source, size, counts, scanned, shift)
        source, target = target, source
