import numpy as np

from lightkern_kernels.interface import Array, BagGradient, Bags, RowSums


def _live_positions(bags: Bags, scales: Array) -> tuple[Array, Array, Array]:
    """The id, the bag and the scaled weight of each position that is not spare."""
    span = slice(bags.offsets[0], bags.offsets[-1])
    owners = np.repeat(np.arange(len(scales)), np.diff(bags.offsets))
    weights = scales[owners] if bags.weights is None else scales[owners] * bags.weights[span]
    live = (weights != 0) & (scales[owners] != 0)
    return bags.ids[span][live], owners[live], weights[live]


def _sum_groups(groups: Array, values: Array) -> tuple[Array, Array]:
    """The distinct `groups`, and the sum of each one's rows of `values`."""
    order = np.argsort(groups, kind="stable")
    distinct, starts = np.unique(groups[order], return_index=True)
    return distinct, np.add.reduceat(values[order], starts, axis=0)


def _row_sums(grad: BagGradient) -> tuple[Array, Array]:
    ids, owners, weights = _live_positions(grad.bags, grad.scales)
    return _sum_groups(ids, weights[:, None] * grad.upstream[owners])


def embedding_bag_forward(out: Array, scales: Array, table: Array, bags: Bags, mean: bool) -> None:
    scales[:] = 1
    ids, owners, weights = _live_positions(bags, scales)
    if mean:
        totals = np.bincount(owners, weights, minlength=len(scales))
        scales[:] = np.divide(1, totals, out=np.zeros(len(totals)), where=totals != 0)
    filled, sums = _sum_groups(owners, weights[:, None] * table[ids])
    out[:] = 0
    out[filled] = scales[filled, None] * sums


def scatter_workspace_bytes(positions: int, bags: int, width: int) -> int:
    return 0


def scatter_add(table: Array, workspace: Array, grad: BagGradient, rate: Array | None, scale: float) -> None:
    rows, sums = _row_sums(grad)
    table[rows] += (scale if rate is None else rate[0] * scale) * sums


def scatter_rows(out: RowSums, workspace: Array, grad: BagGradient) -> None:
    rows, sums = _row_sums(grad)
    out.count[0] = len(rows)
    out.rows[: len(rows)] = rows
    out.sums[: len(rows)] = sums
    out.slots[rows] = np.arange(len(rows))
