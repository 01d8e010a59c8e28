import math

import numpy as np

from lightkern_kernels.interface import Array
from lightkern_kernels.reference.operands import reals, write_rows

_erf = np.vectorize(math.erf, otypes=[float])


def _normal_cdf(v: Array) -> Array:
    return (1 + _erf(v / math.sqrt(2))) / 2


def bias_gelu_forward(out: Array, x: Array, bias: Array, live: Array) -> None:
    v = reals(x[: live[0]]) + bias
    write_rows(out, v * _normal_cdf(v))


def gelu_workspace_bytes(rows: int, width: int) -> int:
    return 0


def bias_gelu_backward(
    grad_x: Array, grad_bias: Array, workspace: Array, grad_out: Array, x: Array, bias: Array, live: Array
) -> None:
    v = reals(x[: live[0]]) + bias
    grad = reals(grad_out[: live[0]]) * (_normal_cdf(v) + v * np.exp(-v * v / 2) / math.sqrt(2 * math.pi))
    grad_bias[:] = grad.sum(0)
    write_rows(grad_x, grad)
