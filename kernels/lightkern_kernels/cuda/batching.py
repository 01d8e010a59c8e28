import numpy as np

from lightkern_kernels.cuda.launching import BLOCK, WARP, Source, divide_up, flat_shape, power_of_two
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.interface import Array, Bags
from lightkern_kernels.reference.random import drop_threshold

SOURCE = Source("batching.cu")


def take_slice(out: Array, source: Array, cursor: Array) -> None:
    blocks, aligned = flat_shape(out.size, out, source, width=out.size)
    SOURCE.launch("take_slice", blocks, out.view(np.int32), source.view(np.int32), cursor, out.size, aligned)


def take_bags(out: Bags, source: Bags, picks: Array, key: Array | None, rate: float) -> None:
    per_block = max(1, divide_up(picks.size, chosen["packing_blocks"]))
    blocks = max(1, divide_up(picks.size, per_block))  # no bags still have one offset
    threshold, boost = (0, 1.0) if key is None else (drop_threshold(rate), 1 / (1 - rate))
    packer = source.offsets, picks, picks.size, per_block, key, threshold
    counted = key is not None and out.ids.size > chosen["one_launch_packing"]
    if counted:
        SOURCE.launch("count_kept", blocks, out.offsets, *packer)
        SOURCE.launch("add_up_lengths", 1, out.offsets, picks.size)
    SOURCE.launch("take_bags", blocks, *out, source.ids, source.weights, boost, counted, *packer)


def take_dense(out: Array, source: Bags, picks: Array) -> None:
    rows, columns = out.shape
    SOURCE.launch("take_dense", rows, out, *source, picks, columns, threads=power_of_two(columns, WARP, BLOCK))
