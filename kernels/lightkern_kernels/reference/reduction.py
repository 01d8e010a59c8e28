import numpy as np

from lightkern_kernels.interface import Array


def sum_workspace_bytes(outer: int, middle: int, inner: int) -> int:
    return 0


def sum_middle(out: Array, workspace: Array, x: Array, scale: float) -> None:
    out[:] = scale * x.sum(axis=1, dtype=np.float64)


def repeat_middle(out: Array, x: Array, scale: float) -> None:
    out[:] = scale * x[:, None, :]


def append(log: Array, cursor: Array, value: Array) -> None:
    log[cursor[0] % len(log)] = value[0]
    cursor[0] += 1
