"""Losses. Each kernel works out the gradient along with the loss, so the backward pass has only to scale it."""

import math
from collections.abc import Callable

from lightkern.autograd import Tensor, result, unit
from lightkern.device import Shape
from lightkern.ops.checks import check_indices, check_no_gradient, device_of, real_dtype
from lightkern.ops.elementwise import combine
from lightkern.ops.reduction import as_real, sum_to
from lightkern_kernels.interface import Array, Operation


def fused_loss(
    kernel: Callable[..., None],
    logits: Tensor,
    targets: Array,
    weights: Array | None,
    shape: Shape,
    scale: float | None,
) -> Tensor:
    """Run a loss kernel on 2-D logits and checked device buffers. It writes losses of `shape`.

    The result is their sum times `scale` or, if that is None, the losses themselves.
    """
    device = logits.device
    losses, slope = device.empty(shape, logits.dtype), device.empty(logits.shape, logits.dtype)
    device.launch(kernel, losses, slope, logits.data, targets, weights, 1.0 if scale is None else scale)

    def backward(grad: Array) -> list[Array]:
        if grad is unit(device, grad.dtype, ()):
            return [slope]
        return [combine(device, slope, grad.reshape(len(grad), 1) if grad.ndim == 1 else grad, Operation.MULTIPLY)]

    return result(losses if scale is None else sum_to(device, losses, (), scale), [logits], backward, reads=())


def _scale(reduction: str, count: int) -> float | None:
    return {"mean": 1 / max(1, count), "sum": 1.0, "none": None}[reduction]


def _row_weights(op: str, logits: Tensor, targets: Tensor, weights: Tensor | None, reduction: str) -> Array | None:
    """The checks that both losses share; returns the buffer of sample weights."""
    device_of(op, logits=logits, targets=targets, sample_weight=weights)
    real_dtype(op, logits=logits)
    check_no_gradient(op, "targets", targets)
    check_no_gradient(op, "sample_weight", weights)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{op}: reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if weights is not None and weights.shape != logits.shape[:1]:
        raise ValueError(f"{op}: sample_weight {weights.shape} must have one entry a row of logits {logits.shape}")
    return None if weights is None else as_real(weights).data.reshape(-1)


def binary_cross_entropy_with_logits(
    logits: Tensor, targets: Tensor, *, sample_weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """`targets` has the shape of `logits`, and holds probabilities. The mean is over all elements."""
    op = "binary_cross_entropy_with_logits"
    weights = _row_weights(op, logits, targets, sample_weight, reduction)
    if targets.shape != logits.shape:
        raise ValueError(f"{op}: targets {targets.shape} must have the shape of logits {logits.shape}")
    shape = math.prod(logits.shape[:1]), math.prod(logits.shape[1:])
    kernel = logits.device.kernels.bce_with_logits
    flat_targets, scale = as_real(targets).data.reshape(shape), _scale(reduction, math.prod(shape))
    loss = fused_loss(kernel, logits.reshape(shape), flat_targets, weights, shape, scale)
    return loss.reshape(logits.shape) if reduction == "none" else loss


def cross_entropy(
    logits: Tensor, targets: Tensor, *, sample_weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """`logits` is [batch, classes]; `targets` holds classes [batch] or probabilities [batch, classes]."""
    op = "cross_entropy"
    weights = _row_weights(op, logits, targets, sample_weight, reduction)
    if logits.ndim != 2 or logits.shape[1] == 0 or targets.shape not in (logits.shape, logits.shape[:1]):
        raise ValueError(
            f"{op}: needs logits [batch, classes] and targets [batch] or [batch, classes], "
            f"not {logits.shape} and {targets.shape}"
        )
    if targets.ndim == 1:
        check_indices(op, "targets", targets, logits.shape[1], "classes")
    else:
        targets = as_real(targets)
    kernel, scale = logits.device.kernels.cross_entropy, _scale(reduction, len(logits))
    return fused_loss(kernel, logits, targets.data, weights, logits.shape[:1], scale)
