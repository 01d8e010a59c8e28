import numpy as np

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.launching import Part, kernel, launcher, share
from lightkern_kernels.cpu.simd import (
    LANES,
    exp,
    lane_numbers,
    largest,
    load_first,
    log1p,
    splat,
    store_first,
    total,
    where,
)
from lightkern_kernels.formulas import bce_formula
from lightkern_kernels.interface import Array

_bce = helper(bce_formula(exp, log1p))


@kernel(work=lambda losses, *_: 4 * losses.size)
def bce_with_logits(
    part: Part, losses: Array, grad: Array, logits: Array, targets: Array, weights: Array | None, scale: float
) -> None:
    rows, columns = logits.shape
    first, stop = share(part, rows)
    # Rows can be taken as one run, unless several lanes would need to share a weight.
    run = columns if weights is not None and columns > 1 else max(1, (stop - first) * columns)
    for start in range(first * columns, stop * columns, run):
        for i in range(start, start + run, LANES):
            count = start + run - i
            loss, slope = _bce(load_first(logits, i, count), load_first(targets, i, count))
            weight = splat(1.0)
            if weights is not None:
                weight = load_first(weights, i, count) if columns == 1 else splat(weights[start // columns])
            store_first(losses, i, count, loss * weight)
            store_first(grad, i, count, slope * weight * scale)


@helper
def _exponentiate(out: Array, logits: Array, row: int) -> tuple[np.float32, np.float32]:
    """Write a row's `exp(logits - top)`; return `top` and their sum."""
    classes = logits.shape[1]
    tops, sums = splat(-np.inf), splat(0.0)
    for i in range(0, classes, LANES):
        tops = max(tops, where(lane_numbers() < classes - i, load_first(logits, row * classes + i, classes - i), tops))
    top = largest(tops)
    for i in range(0, classes, LANES):
        powers = where(lane_numbers() < classes - i, exp(load_first(logits, row * classes + i, classes - i) - top), 0.0)
        store_first(out, row * classes + i, classes - i, powers)
        sums += powers
    return top, total(sums)


@kernel(work=lambda losses, grad, *_: 4 * grad.size)
def _cross_entropy_of_classes(
    part: Part, losses: Array, grad: Array, logits: Array, targets: Array, weights: Array | None, scale: float
) -> None:
    rows, classes = logits.shape
    for row in range(*share(part, rows)):
        weight = np.float32(1) if weights is None else weights[row]
        top, mass = _exponentiate(grad, logits, row)
        losses[row] = weight * (np.log(mass) + (top - logits[row, targets[row]]))
        for i in range(0, classes, LANES):
            slope = load_first(grad, row * classes + i, classes - i) / mass - (lane_numbers() == targets[row] - i)
            store_first(grad, row * classes + i, classes - i, slope * (weight * scale))


@kernel(work=lambda losses, grad, *_: 4 * grad.size)
def _cross_entropy_of_probabilities(
    part: Part, losses: Array, grad: Array, logits: Array, targets: Array, weights: Array | None, scale: float
) -> None:
    rows, classes = logits.shape
    for row in range(*share(part, rows)):
        weight = np.float32(1) if weights is None else weights[row]
        top, mass = _exponentiate(grad, logits, row)
        wanted, shortfall = splat(0.0), splat(0.0)
        for i in range(0, classes, LANES):
            target = load_first(targets, row * classes + i, classes - i)
            wanted += target
            shortfall += where(target, target * (top - load_first(logits, row * classes + i, classes - i)), 0.0)
        losses[row] = weight * (total(wanted) * np.log(mass) + total(shortfall))
        for i in range(0, classes, LANES):
            index, count = row * classes + i, classes - i
            slope = load_first(grad, index, count) * (total(wanted) / mass) - load_first(targets, index, count)
            store_first(grad, index, count, slope * (weight * scale))


@launcher
def cross_entropy(
    losses: Array, grad: Array, logits: Array, targets: Array, weights: Array | None, scale: float
) -> None:
    start = _cross_entropy_of_classes if targets.ndim == 1 else _cross_entropy_of_probabilities
    start(losses, grad, logits, targets, weights, scale)
