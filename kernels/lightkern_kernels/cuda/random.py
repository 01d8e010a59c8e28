from lightkern_kernels.cuda.launching import Source, flat_shape
from lightkern_kernels.interface import Array
from lightkern_kernels.reference.random import drop_threshold

SOURCE = Source("random.cu")


def draw_key(key: Array, state: Array) -> None:
    SOURCE.launch("draw_key", 1, key, state, threads=1)


def dropout(out: Array, x: Array, key: Array, rate: float) -> None:
    blocks, aligned = flat_shape(out.size, out, x)
    SOURCE.launch("dropout", blocks, out, x, key, drop_threshold(rate), 1 / (1 - rate), out.size, aligned)
