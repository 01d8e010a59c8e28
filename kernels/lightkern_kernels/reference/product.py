import numpy as np

from lightkern_kernels.interface import Array


def matmul_workspace_bytes(rows: int, columns: int, depth: int, transpose_b: bool) -> int:
    return 0


def matmul(
    out: Array, workspace: Array, a: Array, b: Array, bias: Array | None, transpose_a: bool, transpose_b: bool
) -> None:
    np.matmul(a.T if transpose_a else a, b.T if transpose_b else b, out=out)
    if bias is not None:
        out += bias
