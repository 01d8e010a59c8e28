import numpy as np

from lightkern_kernels.encoder_interface import Dropout, Norm, Normalized, NormGradients, Tokens
from lightkern_kernels.interface import Array
from lightkern_kernels.reference.operands import dropped, reals, write_rows


def _normalize(out: Normalized, total: Array, norm: Norm, dropout: Dropout) -> None:
    inverses = 1 / np.sqrt(total.var(1) + norm.epsilon)
    units = (total - total.mean(1, keepdims=True)) * inverses[:, None]
    values = dropped(units * norm.scale + norm.shift, dropout)
    for buffer, rows in zip(out, (values, values, units, inverses), strict=True):
        write_rows(buffer, rows)


def embed_norm_forward(
    out: Normalized,
    places: Array,
    liveness: Array,
    tokens: Tokens,
    words: Array,
    positions: Array,
    bias: Array,
    norm: Norm,
    dropout: Dropout,
) -> None:
    ids, offsets, first_position = tokens
    live = offsets[-1]
    write_rows(places, np.arange(live) - np.repeat(offsets[:-1], np.diff(offsets)) + first_position)
    write_rows(liveness, np.ones(live))
    _normalize(out, words[ids[:live]] + positions[places[:live]] + (bias if len(bias) else 0), norm, dropout)


def add_norm_forward(
    out: Normalized, branch: Array, bias: Array, residual: Array, norm: Norm, dropout: Dropout, live: Array
) -> None:
    _normalize(out, dropped(branch[: live[0]] + bias, dropout) + residual[: live[0]], norm, dropout._replace(rate=0))


def norm_workspace_bytes(rows: int, width: int) -> int:
    return 0


def _backward(grads: NormGradients, grad: Array, units: Array, inverses: Array, norm: Norm) -> Array:
    """Write all of `grads` but the bias's, from the live rows `grad`, and return the total's."""
    units, scaled = reals(units[: len(grad)]), grad * norm.scale
    grads.scale[:], grads.shift[:] = (grad * units).sum(0), grad.sum(0)
    centred = scaled - scaled.mean(1, keepdims=True) - units * (scaled * units).mean(1, keepdims=True)
    total = centred * inverses[: len(grad), None]
    write_rows(grads.total, total)
    return total


def embed_norm_backward(
    grads: NormGradients,
    workspace: Array,
    grad_out: Array,
    units: Array,
    inverses: Array,
    norm: Norm,
    dropout: Dropout,
    live: Array,
) -> None:
    grads.bias[:] = _backward(grads, dropped(grad_out[: live[0]], dropout), units, inverses, norm).sum(0)


def add_norm_backward(
    grads: NormGradients,
    grad_branch: Array,
    workspace: Array,
    grad_out: Array,
    units: Array,
    inverses: Array,
    norm: Norm,
    dropout: Dropout,
    live: Array,
) -> None:
    branch = dropped(_backward(grads, grad_out[: live[0]], units, inverses, norm), dropout)
    grads.bias[:] = branch.sum(0)
    write_rows(grad_branch, branch)
