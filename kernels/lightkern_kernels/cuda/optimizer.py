import math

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
from lightkern_kernels.cuda.reduction import sum_parts
from lightkern_kernels.interface import AdamSettings, Array, RowSums, Schedule

SOURCE = Source("optimizer.cu")


def _square_blocks(size: int) -> int:
    return max(1, looping_blocks(size, 32 * BLOCK))


def squares_workspace_bytes(size: int) -> int:
    return workspace_bytes(4 * _square_blocks(size))


def sum_squares(out: Array, workspace: Array, x: Array, count: Array | None) -> None:
    blocks = _square_blocks(x.size)
    partial = carve(workspace, 4 * blocks)[0].view(x.dtype) if blocks > 1 else out
    SOURCE.launch("sum_squares", blocks, partial, x, count, *x.shape, vector_length(4, x) == 4)
    if blocks > 1:
        sum_parts(out, partial.reshape(1, blocks, 1), 1)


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
    blocks, aligned = flat_shape(parameter.size, parameter, mean, variance, grad)
    adam = parameter, mean, variance, rates, *_adam_constants(settings)
    SOURCE.launch("adam_update", blocks, *adam, grad, parameter.size, aligned)


def adam_update_rows(
    table: Array, mean: Array, variance: Array, grad: RowSums, rates: Array, settings: AdamSettings, lazy: bool
) -> None:
    vector = vector_length(table.shape[1], table, mean, variance, grad.sums)
    blocks = looping_blocks((grad.sums if lazy else table).size // vector)
    adam = table, mean, variance, rates, *_adam_constants(settings)
    SOURCE.launch("adam_update_rows", blocks, *adam, *grad, *table.shape, vector, lazy)
