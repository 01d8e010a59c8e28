from lightkern_kernels.cuda.launching import BLOCK, Source, divide_up, flat_shape, team_size
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.interface import Array

SOURCE = Source("loss.cu")


def bce_with_logits(
    losses: Array, grad: Array, logits: Array, targets: Array, weights: Array | None, scale: float
) -> None:
    if chosen["bce"] == "numba":
        from lightkern_kernels.cuda import numba_loss

        return numba_loss.bce_with_logits(losses, grad, logits, targets, weights, scale)
    arrays = losses, grad, logits, targets
    blocks, aligned = flat_shape(logits.size, *arrays)
    SOURCE.launch("bce_with_logits", blocks, *arrays, weights, scale, logits.shape[1], logits.size, aligned)


def cross_entropy(
    losses: Array, grad: Array, logits: Array, targets: Array, weights: Array | None, scale: float
) -> None:
    rows, classes = logits.shape
    team = team_size(1, rows, classes)
    labels, probabilities = (targets, None) if targets.ndim == 1 else (None, targets)
    blocks = divide_up(rows * team, BLOCK)
    SOURCE.launch(
        "cross_entropy", blocks, losses, grad, logits, labels, probabilities, weights, scale, rows, classes, team
    )
