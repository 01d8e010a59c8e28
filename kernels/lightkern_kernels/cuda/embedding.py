from typing import Any

import numpy as np

from lightkern_kernels.cuda.elementwise import fill
from lightkern_kernels.cuda.launching import (
    BLOCK,
    Source,
    carve,
    divide_up,
    looping_blocks,
    row_shape,
    team_size,
    workspace_bytes,
)
from lightkern_kernels.cuda.sorting import Groups, group_by_row, group_sizes, is_small
from lightkern_kernels.cuda.tuning import CHOICES, chosen
from lightkern_kernels.interface import Array, BagGradient, Bags, RowSums

SOURCE = Source("embedding.cu", ROWS_IN_FLIGHT=CHOICES["rows_in_flight"])


def _launch(name: str, blocks: int, strips: int, *arguments: Any) -> None:
    # Even with no columns there are other outputs to write.
    SOURCE.launch(name, (blocks, max(1, strips)), *arguments, ROWS_IN_FLIGHT=chosen["rows_in_flight"])


def embedding_bag_forward(out: Array, scales: Array, table: Array, bags: Bags, mean: bool) -> None:
    count, width = out.shape
    vector, lanes, strips = row_shape(width, out, table)
    team = team_size(lanes, count * strips, divide_up(bags.ids.size, max(1, count)))
    arguments = out, scales, table, *bags, count, mean, width, vector, lanes, team
    _launch("embedding_bag_forward", divide_up(count * team, BLOCK), strips, *arguments)


def _scatter_sizes(positions: int, width: int) -> tuple[int, ...]:
    return 4 * width * divide_up(positions, chosen["piece"]), *group_sizes(positions)


def scatter_workspace_bytes(positions: int, bags: int, width: int) -> int:
    return workspace_bytes(*_scatter_sizes(positions, width))


def _scatter(
    out: Array, listing: tuple[Any, ...], workspace: Array, grad: BagGradient, table_rows: int, rate: Any, scale: float
) -> None:
    """Three launches for a small gradient; for a large one, five and two or three for each byte of a row's index."""
    positions, width = grad.bags.ids.size, out.shape[1]
    piece_bytes, *parts = carve(workspace, *_scatter_sizes(positions, width))
    groups = Groups(*parts)
    group_by_row(groups, grad, table_rows)

    vector, lanes, strips = row_shape(width, out, grad.upstream)
    shape = width, vector, lanes
    pieces, piece = None, chosen["piece"]
    if width and not is_small(grad):
        pieces = piece_bytes.view(np.float32)
        _launch(
            "sum_pieces", positions // piece, strips, pieces, groups.sorted, groups.totals, grad.upstream, piece, *shape
        )

    short_row, most_rows = chosen["short_row"], min(positions, table_rows)
    blocks = looping_blocks(max(most_rows * lanes, min(most_rows, positions // (4 * short_row)) * BLOCK, 1))
    lists = groups.sorted, groups.totals, groups.runs, groups.long_runs.view(np.int32)
    _launch(
        "sum_rows", blocks, strips, out, *listing, rate, scale, *lists, grad.upstream, pieces, piece, short_row, *shape
    )


def scatter_add(table: Array, workspace: Array, grad: BagGradient, rate: Array | None, scale: float) -> None:
    if grad.bags.ids.size:
        _scatter(table, (None, None, None), workspace, grad, len(table), rate, scale)


def scatter_rows(out: RowSums, workspace: Array, grad: BagGradient) -> None:
    if grad.bags.ids.size:
        _scatter(out.sums, (out.rows, out.count, out.slots), workspace, grad, out.slots.size, None, 1)
    else:
        fill(out.count, 0)
