import numpy as np

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.embedding import slot_of, work_on_rows
from lightkern_kernels.cpu.launching import Part, kernel, launcher, share
from lightkern_kernels.cpu.reduction import CHUNK, sum_middle
from lightkern_kernels.cpu.simd import LANES, Vector, load_first, prefetch, splat, sqrt, store_first, total, where
from lightkern_kernels.interface import (
    CLIP,
    CLIPPED_RATE,
    MEAN_CORRECTION,
    RATE,
    VARIANCE_CORRECTION,
    AdamSettings,
    Array,
    RowSums,
    Schedule,
)

SQUARES_CHUNKS = CHUNK // 8  # few enough for `sum_middle` to need no scratch of its own
TINY = 1e-30  # a mean that decays past this becomes 0: denormal numbers are slow on many processors
ROWS_AHEAD = 4
AHEAD = 1024  # elements that are prefetched, which doubles the rate at which memory is read


def squares_workspace_bytes(size: int) -> int:
    return 4 * min(SQUARES_CHUNKS, -(-size // CHUNK))


@kernel(work=lambda sums, x, count: x.size)
def _sum_squares_in_chunks(part: Part, sums: Array, x: Array, count: Array | None) -> None:
    size = x.size if count is None else count[0] * x.shape[1]
    for chunk in range(*share(part, len(sums))):
        start, stop = share((chunk, len(sums)), size, LANES)
        squares = splat(0.0)
        for i in range(start, stop, LANES):
            prefetch(x, i + AHEAD)
            value = load_first(x, i, stop - i)
            squares += value * value
        sums[chunk] = total(squares)


@launcher
def sum_squares(out: Array, workspace: Array, x: Array, count: Array | None) -> None:
    sums = workspace.view(np.float32)
    _sum_squares_in_chunks(sums, x, count)
    sum_middle(out.reshape(1, 1), workspace[:0], sums.reshape(1, len(sums), 1), 1.0)


@kernel(work=lambda *_: 0)
def begin_step(part: Part, rates: Array, step: Array, base_rate: Array, squares: Array, schedule: Schedule) -> None:
    step[0] += 1
    t, factor, squared_norm = float(step[0]), 1.0, 0.0
    if t <= schedule.warmup_steps:
        factor = t / schedule.warmup_steps
    elif schedule.total_steps:
        factor = max(0.0, schedule.total_steps - t + 1) / max(1, schedule.total_steps - schedule.warmup_steps)
    for i in range(len(squares)):
        squared_norm += squares[i]
    rates[RATE] = base_rate[0] * factor
    rates[MEAN_CORRECTION] = 1 / (1 - schedule.beta1**t)
    rates[VARIANCE_CORRECTION] = 1 / (1 - schedule.beta2**t)
    rates[CLIP] = min(1.0, schedule.max_norm / (np.sqrt(squared_norm) + 1e-6)) if schedule.max_norm else 1.0
    rates[CLIPPED_RATE] = rates[RATE] * rates[CLIP]


@kernel()
def sgd_update(part: Part, parameter: Array, grad: Array, rate: Array, scale: float) -> None:
    start, stop = share(part, len(parameter), LANES)
    step = rate[0] * scale
    for i in range(start, stop, LANES):
        store_first(parameter, i, stop - i, load_first(parameter, i, stop - i) + step * load_first(grad, i, stop - i))


@helper
def adam_constants(rates: Array, settings: AdamSettings) -> tuple[float, ...]:
    rate, root = rates[RATE] * settings.rate_scale, np.sqrt(np.float64(rates[VARIANCE_CORRECTION]))
    step, decay = rate * rates[MEAN_CORRECTION] / root, 1 - rate * settings.weight_decay
    return np.float64(rates[CLIP]), 1 - settings.beta1, 1 - settings.beta2, step, settings.epsilon / root, decay


@helper
def adam_lanes(
    state: tuple[Array, Array, Array], index: int, count: int, grad: Vector, constants: tuple[float, ...]
) -> Vector:
    """Update one vector of a parameter, its mean and its variance; return the parameter's new values."""
    parameter, means, variances = state
    clip, mean_gain, variance_gain, step, epsilon, decay = constants
    grad *= clip
    mean, variance = load_first(means, index, count), load_first(variances, index, count)
    mean += mean_gain * (grad - mean)
    variance += variance_gain * (grad * grad - variance)
    updated = load_first(parameter, index, count) * decay - step * mean / (sqrt(variance) + epsilon)
    store_first(means, index, count, where(abs(mean) < TINY, 0.0, mean))
    store_first(variances, index, count, variance)
    store_first(parameter, index, count, updated)
    return updated


@helper
def _prefetch_state(state: tuple[Array, Array, Array], index: int) -> None:
    prefetch(state[0], index)
    prefetch(state[1], index)
    prefetch(state[2], index)


@kernel(work=lambda parameter, *_: 4 * parameter.size)
def adam_update(
    part: Part, parameter: Array, mean: Array, variance: Array, grad: Array, rates: Array, settings: AdamSettings
) -> None:
    start, stop = share(part, len(parameter), LANES)
    constants = adam_constants(rates, settings)
    for i in range(start, stop, LANES):
        _prefetch_state((parameter, mean, variance), i + AHEAD)
        prefetch(grad, i + AHEAD)
        adam_lanes((parameter, mean, variance), i, stop - i, load_first(grad, i, stop - i), constants)


def _rows_work(table: Array, grad: RowSums, lazy: bool) -> int:
    return work_on_rows(table, 2 * grad.sums.size) if lazy else 2 * table.size


@kernel(work=lambda table, mean, variance, grad, rates, settings, lazy: _rows_work(table, grad, lazy))
def adam_update_rows(
    part: Part,
    table: Array,
    mean: Array,
    variance: Array,
    grad: RowSums,
    rates: Array,
    settings: AdamSettings,
    lazy: bool,
) -> None:
    width, touched = table.shape[1], grad.count[0]
    constants = adam_constants(rates, settings)
    start, stop = share(part, touched if lazy else len(table))
    for task in range(start, stop):
        if lazy:
            row, slot = int(grad.rows[task]), task
            ahead = grad.rows[min(task + ROWS_AHEAD, stop - 1)] * width
        else:
            row, slot, ahead = task, slot_of(grad, touched, task), task * width + AHEAD
        for column in range(0, width, LANES):
            _prefetch_state((table, mean, variance), ahead + column)
            count = width - column
            sums = load_first(grad.sums, slot * width + column, count) if slot >= 0 else splat(0.0)
            adam_lanes((table, mean, variance), row * width + column, count, sums, constants)
