"""Look-ups and pooling. All are one kernel over ragged bags, and none makes a batch x length x width tensor."""

import functools
import math

import numpy as np

from lightkern.autograd import Tensor, result
from lightkern.device import Device
from lightkern.ops.checks import check_indices, check_integers, check_no_gradient, check_offsets, device_of, real_dtype
from lightkern.ops.reduction import as_real, axis_of
from lightkern.sparse import RowGradient
from lightkern_kernels.interface import MOST_POSITIONS, Array, BagGradient, Bags


def pool_bags(table: Tensor, bags: Bags, mean: bool) -> Tensor:
    """Each bag's weighted sum or mean of rows. `bags` holds device buffers, whose ids the caller has checked."""
    device, shape, count = table.device, table.shape, len(bags.offsets) - 1
    out, scales = device.empty((count, shape[1]), table.dtype), device.empty((count,), table.dtype)
    device.launch(device.kernels.embedding_bag_forward, out, scales, table.data, bags, mean)
    return result(out, [table], lambda grad: [RowGradient(BagGradient(bags, scales, grad), shape, device)], reads=())


def _check_lookup(op: str, table: Tensor, ids: Tensor, **others: Tensor | None) -> Device:
    device = device_of(op, table=table, ids=ids, **others)
    real_dtype(op, table=table)
    if table.ndim != 2:
        raise ValueError(f"{op}: the table must be [rows, width], not {table.shape}")
    if max(ids.data.size, len(table)) > MOST_POSITIONS:
        raise ValueError(f"{op}: ids {ids.shape} or the rows of table {table.shape} number more than {MOST_POSITIONS}")
    check_indices(op, "ids", ids, len(table), "rows")
    return device


def _weights(op: str, name: str, weights: Tensor | None, shape: tuple[int, ...]) -> Array | None:
    if weights is None:
        return None
    if weights.shape != shape:
        raise ValueError(f"{op}: {name} must have shape {shape}, not {weights.shape}")
    check_no_gradient(op, name, weights)
    return as_real(weights).data.reshape(-1)


def _equal_bags(device: Device, count: int, length: int) -> Array:
    return device.upload(np.arange(count + 1, dtype=np.int32) * length)


def embedding(table: Tensor, ids: Tensor) -> Tensor:
    """The rows of `table` at `ids`: [*ids.shape, width]."""
    device = _check_lookup("embedding", table, ids)
    bags = Bags(ids.data.reshape(-1), _equal_bags(device, ids.data.size, 1), None)
    return pool_bags(table, bags, mean=False).reshape(*ids.shape, table.shape[1])


def embedding_masked_mean(table: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
    """The mean of each text's rows, weighted by `mask`. `ids` and `mask` are [batch, length]."""
    op = "embedding_masked_mean"
    device = _check_lookup(op, table, ids, mask=mask)
    if ids.ndim != 2:
        raise ValueError(f"{op}: ids must be [batch, length], not {ids.shape}")
    bags = Bags(ids.data.reshape(-1), _equal_bags(device, *ids.shape), _weights(op, "mask", mask, ids.shape))
    return pool_bags(table, bags, mean=True)


def embedding_bag(
    table: Tensor,
    ids: Tensor | Bags,
    offsets: Tensor | None = None,
    weights: Tensor | None = None,
    mode: str = "mean",
    include_last_offset: bool = False,
) -> Tensor:
    """The weighted `mean` or `sum` of each bag's rows; 0 for an empty bag.

    `offsets` holds each bag's start in the flat `ids`, and also the last one's end if `include_last_offset`.
    Without it, each row of 2-D `ids` is a bag. `ids` may also be `Bags` of tensors, which include the end.
    """
    op = "embedding_bag"
    if isinstance(ids, Bags):
        return embedding_bag(table, ids.ids, ids.offsets, ids.weights, mode, include_last_offset=True)
    device = _check_lookup(op, table, ids, offsets=offsets, weights=weights)
    if mode not in ("mean", "sum"):
        raise ValueError(f"{op}: mode must be 'mean' or 'sum', not {mode!r}")
    if offsets is None and ids.ndim == 2:
        edges = _equal_bags(device, *ids.shape)
    elif offsets is None or ids.ndim != 1 or offsets.ndim != 1 or len(offsets) < include_last_offset:
        given = "no offsets" if offsets is None else f"offsets {offsets.shape}"
        raise ValueError(f"{op}: needs flat ids with flat offsets, or 2-D ids alone, not ids {ids.shape} and {given}")
    else:
        check_integers(op, "offsets", offsets)
        offsets.check(functools.partial(check_offsets, op, len(ids)))
        edges = offsets.data
        if not include_last_offset:
            edges = device.upload(np.full(len(offsets) + 1, len(ids), np.int32))
            device.launch(device.kernels.cast, edges[:-1], offsets.data, 0)
    return pool_bags(
        table, Bags(ids.data.reshape(-1), edges, _weights(op, "weights", weights, ids.shape)), mode == "mean"
    )


def masked_mean(x: Tensor, mask: Tensor, dim: int = 1) -> Tensor:
    """The mean of `x` over `dim`, weighted by `mask`, which has the shape of `x` up to and including `dim`."""
    op = "masked_mean"
    device = device_of(op, x=x, mask=mask)
    real_dtype(op, x=x)
    dim = axis_of(op, x, dim)
    before, length, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]
    count = math.prod(before)
    weights = _weights(op, "mask", mask, x.shape[: dim + 1])
    bags = Bags(device.upload(np.arange(count * length, dtype=np.int32)), _equal_bags(device, count, length), weights)
    return pool_bags(x.reshape(count * length, math.prod(after)), bags, mean=True).reshape(before + after)
