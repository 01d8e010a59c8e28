import numpy as np

from lightkern_kernels.encoder_interface import SMALLEST_STEP, Int8Weights
from lightkern_kernels.interface import Array
from lightkern_kernels.reference.operands import reals, write_rows


def prefers_int8() -> bool:
    return True


def int8_packed_size(outputs: int, inputs: int) -> int:
    return outputs * inputs


def pack_int8(packed: Array, values: Array) -> None:
    packed[:] = values.reshape(-1)


def int8_workspace_bytes(inputs: int) -> int:
    return 0


def _on_levels(x: Array) -> Array:
    """In float32 whatever the reals are, so that every backend picks the same level."""
    x = x.astype(np.float32)
    lowest, highest = (extreme(x, axis=1, keepdims=True, initial=0) for extreme in (np.min, np.max))
    step = np.maximum((highest - lowest) / np.float32(254), np.float32(SMALLEST_STEP))
    return np.rint(x * (1 / step)) * step.astype(np.float64)


def int8_linear_forward(out: Array, workspace: Array, x: Array, weights: Int8Weights, bias: Array, live: Array) -> None:
    matrix = weights.packed.reshape(out.shape[1], x.shape[1]) * weights.scales[:, None]
    write_rows(out, _on_levels(reals(x[: live[0]])) @ matrix.T + (bias if len(bias) else 0))
