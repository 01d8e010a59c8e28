import numpy as np

from lightkern_kernels.interface import Array


def bce_with_logits(
    losses: Array, grad: Array, logits: Array, targets: Array, weights: Array | None, scale: float
) -> None:
    row_weights = 1 if weights is None else weights[:, None]
    small = np.exp(-np.abs(logits))  # at most 1, so nothing overflows
    sigmoid = np.where(logits >= 0, 1, small) / (1 + small)
    losses[:] = row_weights * (np.maximum(logits, 0) - logits * targets + np.log1p(small))
    grad[:] = scale * row_weights * (sigmoid - targets)


def cross_entropy(
    losses: Array, grad: Array, logits: Array, targets: Array, weights: Array | None, scale: float
) -> None:
    row_weights = 1 if weights is None else weights[:, None]
    if targets.ndim == 1:
        targets = targets[:, None] == np.arange(logits.shape[1])
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_probabilities = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    losses[:] = -(row_weights * targets * np.where(targets != 0, log_probabilities, 0)).sum(axis=1)
    grad[:] = scale * row_weights * (np.exp(log_probabilities) * targets.sum(axis=1, keepdims=True) - targets)
