import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightkern_kernels.cuda.launching import (
    BLOCK,
    WARP,
    Source,
    carve,
    flat_shape,
    looping_blocks,
    vector_length,
    workspace_bytes,
)
from lightkern_kernels.cuda.lists import address, list_type, make_list
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.interface import AdamSettings, Array, RowSums, Schedule

SOURCE = Source("optimizer.cu")

# As in optimizer.cu
SQUARES_LIST = list_type("out x count", rows=np.int64, width=np.int64, aligned=np.bool_)
UPDATE_LIST = list_type(
    "parameter mean variance grad rates packed",
    size=np.int64,
    **dict.fromkeys(["mean_share", "variance_share", "epsilon", "weight_decay", "rate_scale"], np.float32),
    aligned=np.bool_,
)

Arrays = tuple[Array | None, ...]


class Squares(NamedTuple):
    out: Array
    x: Array
    rows: Array | None  # how many count

    def writes_and_reads(self) -> tuple[Arrays, Arrays]:
        return (self.out,), (self.x, self.rows)


class Update(NamedTuple):
    parameter: Array
    mean: Array
    variance: Array
    grad: Array
    rates: Array
    settings: AdamSettings
    packed: Array | None = None

    def writes_and_reads(self) -> tuple[Arrays, Arrays]:
        return (self.parameter, self.mean, self.variance, self.packed), (self.grad, self.rates)


def _square_blocks(size: int) -> int:
    return max(1, looping_blocks(size, chosen["squares_a_thread"] * BLOCK))


def all_squares_bytes(sizes: Sequence[int]) -> int:
    return workspace_bytes(4 * sum(map(_square_blocks, sizes)))


def squares_workspace_bytes(size: int) -> int:
    return all_squares_bytes([size])


def sum_all_squares(workspace: Array, jobs: Sequence[Squares]) -> None:
    blocks = [_square_blocks(job.x.size) for job in jobs]
    entries = [(*map(address, job), *job.x.shape, vector_length(4, job.x) == 4) for job in jobs]
    arguments = carve(workspace, 4 * sum(blocks))[0].view(np.float32), make_list(SQUARES_LIST, entries, blocks)
    SOURCE.launch("sum_squares", sum(blocks), *arguments)
    if max(blocks) > 1:
        SOURCE.launch("finish_squares", len(jobs), *arguments)


def sum_squares(out: Array, workspace: Array, x: Array, count: Array | None) -> None:
    sum_all_squares(workspace, [Squares(out, x, count)])


def begin_step(rates: Array, step: Array, base_rate: Array, squares: Array, schedule: Schedule) -> None:
    log_betas = [math.log(beta) if beta else -math.inf for beta in (schedule.beta1, schedule.beta2)]
    settings = schedule.warmup_steps, schedule.total_steps, *log_betas, schedule.max_norm
    SOURCE.launch("begin_step", 1, rates, step, base_rate, squares, squares.size, *settings, threads=WARP)


def sgd_update(parameter: Array, grad: Array, rate: Array, scale: float) -> None:
    blocks, aligned = flat_shape(parameter.size, parameter, grad)
    SOURCE.launch("sgd_update", blocks, parameter, grad, rate, scale, parameter.size, aligned)


def _adam_constants(settings: AdamSettings) -> tuple[float, ...]:
    # Subtracted here, in float64: in float32, 1 - 0.999 is right to only four digits.
    return 1 - settings.beta1, 1 - settings.beta2, settings.epsilon, settings.weight_decay, settings.rate_scale


def adam_update(
    parameter: Array, mean: Array, variance: Array, grad: Array, rates: Array, settings: AdamSettings
) -> None:
    adam_update_all([Update(parameter, mean, variance, grad, rates, settings)])


def adam_update_all(jobs: Sequence[Update]) -> None:
    entries, blocks = [], []
    for parameter, mean, variance, grad, rates, settings, packed in jobs:
        count, aligned = flat_shape(parameter.size, parameter, mean, variance, grad, packed)
        pointers = map(address, (parameter, mean, variance, grad, rates, packed))
        entries.append((*pointers, parameter.size, *_adam_constants(settings), aligned))
        blocks.append(count)
    SOURCE.launch("adam_update", sum(blocks), make_list(UPDATE_LIST, entries, blocks))


def adam_update_rows(
    table: Array, mean: Array, variance: Array, grad: RowSums, rates: Array, settings: AdamSettings, lazy: bool
) -> None:
    vector = vector_length(table.shape[1], table, mean, variance, grad.sums)
    blocks = looping_blocks((grad.sums if lazy else table).size // vector)
    adam = table, mean, variance, rates, *_adam_constants(settings)
    SOURCE.launch("adam_update_rows", blocks, *adam, *grad, *table.shape, vector, lazy)
