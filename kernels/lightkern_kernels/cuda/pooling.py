from lightkern_kernels.cuda.launching import BLOCK, WARP, Source, divide_up, flat_shape
from lightkern_kernels.cuda.operands import VARIANTS, optional, variant
from lightkern_kernels.interface import Array

SOURCE = Source("pooling.cu", **VARIANTS)


def pool_forward(out: Array, operand: Array, x: Array, offsets: Array, mean: bool) -> None:
    texts, width = out.shape
    grid, arguments = (texts, divide_up(width, 4 * WARP)), (out, optional(operand), x, offsets, mean, width)
    SOURCE.launch("pool_forward", grid, *arguments, threads=BLOCK if mean else WARP, **variant(width, operand, out, x))


def pool_backward(grad_x: Array, grad_out: Array, offsets: Array, mean: bool) -> None:
    rows, width = grad_x.shape
    arguments = grad_x, grad_out, offsets, mean, len(grad_out), rows, width
    SOURCE.launch("pool_backward", divide_up(rows * WARP, BLOCK), *arguments, **variant(width, grad_x, grad_out))


def tanh_forward(out: Array, x: Array) -> None:
    blocks, aligned = flat_shape(out.size, out, x)
    SOURCE.launch("tanh_forward", blocks, out, x, out.size, aligned)


def tanh_backward(grad_x: Array, grad_out: Array, out: Array) -> None:
    blocks, aligned = flat_shape(out.size, grad_x, grad_out, out)
    SOURCE.launch("tanh_backward", blocks, grad_x, grad_out, out, out.size, aligned)
