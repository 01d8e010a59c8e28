from lightkern_kernels.cuda.launching import Source
from lightkern_kernels.cuda.operands import VARIANTS, Grid, column_sums_bytes, sum_columns, variant, wide_strips
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.interface import Array

SOURCE = Source("gelu.cu", **VARIANTS)


def bias_gelu_forward(out: Array, x: Array, bias: Array, live: Array) -> None:
    rows, width = x.shape
    grid, lanes = wide_strips(rows, width, x.itemsize, chosen["max_blocks"])
    SOURCE.launch("bias_gelu_forward", grid, out, x, bias, live, rows, width, lanes, **variant(width, x, out, bias))


def gelu_workspace_bytes(rows: int, width: int) -> int:
    return column_sums_bytes(rows, width)


def bias_gelu_backward(
    grad_x: Array, grad_bias: Array, workspace: Array, grad_out: Array, x: Array, bias: Array, live: Array
) -> None:
    def launch(grid: Grid, lanes: int, sums: Array) -> None:
        macros = variant(x.shape[1], x, grad_x, sums, grad_out, bias)
        SOURCE.launch("bias_gelu_backward", grid, grad_x, sums, grad_out, x, bias, live, *x.shape, lanes, **macros)

    sum_columns(grad_bias, workspace, x, launch)
