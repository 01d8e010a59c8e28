import numpy as np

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


def squares_workspace_bytes(size: int) -> int:
    return 0


def sum_squares(out: Array, workspace: Array, x: Array, count: Array | None) -> None:
    out[0] = np.square(x if count is None else x[: count[0]]).sum()


def begin_step(rates: Array, step: Array, base_rate: Array, squares: Array, schedule: Schedule) -> None:
    step[0] += 1
    t = float(step[0])
    factor = 1.0
    if t <= schedule.warmup_steps:
        factor = t / schedule.warmup_steps
    elif schedule.total_steps:
        factor = max(0, schedule.total_steps - t + 1) / max(1, schedule.total_steps - schedule.warmup_steps)
    rates[RATE] = base_rate[0] * factor
    rates[MEAN_CORRECTION] = 1 / (1 - schedule.beta1**t)
    rates[VARIANCE_CORRECTION] = 1 / (1 - schedule.beta2**t)
    rates[CLIP] = min(1.0, schedule.max_norm / (np.sqrt(squares.sum()) + 1e-6)) if schedule.max_norm else 1.0
    rates[CLIPPED_RATE] = rates[RATE] * rates[CLIP]


def sgd_update(parameter: Array, grad: Array, rate: Array, scale: float) -> None:
    parameter += rate[0] * scale * grad


def adam_update(
    parameter: Array, mean: Array, variance: Array, grad: Array, rates: Array, settings: AdamSettings
) -> None:
    rate = rates[RATE] * settings.rate_scale
    grad = rates[CLIP] * grad
    mean += (1 - settings.beta1) * (grad - mean)
    variance += (1 - settings.beta2) * (grad * grad - variance)
    parameter *= 1 - rate * settings.weight_decay
    parameter -= (
        rate * rates[MEAN_CORRECTION] * mean / (np.sqrt(variance * rates[VARIANCE_CORRECTION]) + settings.epsilon)
    )


def adam_update_rows(
    table: Array, mean: Array, variance: Array, grad: RowSums, rates: Array, settings: AdamSettings, lazy: bool
) -> None:
    rows, sums = grad.rows[: grad.count[0]], grad.sums[: grad.count[0]]
    if lazy:
        touched = table[rows], mean[rows], variance[rows]
        adam_update(*touched, sums, rates, settings)
        table[rows], mean[rows], variance[rows] = touched
    else:
        dense = np.zeros_like(table)
        dense[rows] = sums
        adam_update(table, mean, variance, dense, rates, settings)
