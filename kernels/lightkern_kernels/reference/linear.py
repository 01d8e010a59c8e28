import numpy as np

from lightkern_kernels.encoder_interface import Weights
from lightkern_kernels.interface import Array
from lightkern_kernels.reference.operands import reals, to_bfloat16, write_rows


def prefers_bfloat16() -> bool:
    return False


def packed_size(outputs: int, inputs: int) -> int:
    return outputs * inputs


def pack_weights(packed: Array, master: Array) -> None:
    packed[:] = to_bfloat16(master).reshape(-1)


def _matrix(weights: Weights) -> Array:
    return reals(weights.packed).reshape(weights.master.shape) if len(weights.packed) else weights.master


def linear_forward(out: Array, x: Array, weights: Weights, bias: Array, live: Array) -> None:
    write_rows(out, reals(x[: live[0]]) @ _matrix(weights).T + (bias if len(bias) else 0))


def linear_workspace_bytes(rows: int, outputs: int, inputs: int, bfloat16: bool) -> int:
    return 0


def linear_backward_input(
    grad_x: Array, workspace: Array, grad_out: Array, weights: Weights, live: Array, accumulate: bool
) -> None:
    write_rows(grad_x, reals(grad_out[: live[0]]) @ _matrix(weights) + (grad_x[: live[0]] if accumulate else 0))


def linear_backward_weights(
    grad_weights: Array, grad_bias: Array, workspace: Array, grad_out: Array, x: Array, live: Array
) -> None:
    grad_out = reals(grad_out[: live[0]])
    np.matmul(grad_out.T, reals(x[: live[0]]), out=grad_weights)
    if len(grad_bias):
        grad_bias[:] = grad_out.sum(0)
