"""Reading and writing the encoder's buffers, which hold reals or bfloat16, in live and spare rows."""

import numpy as np

from lightkern_kernels.encoder_interface import Dropout
from lightkern_kernels.interface import Array
from lightkern_kernels.reference.random import drop_threshold, random_bits


def to_bfloat16(values: Array) -> Array:
    bits = np.asarray(values, np.float32).view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16  # a tie goes to the even neighbour
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def reals(array: Array) -> Array:
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == np.uint16 else array


def write_rows(out: Array, values: Array) -> None:
    """`values` in the first rows of `out` and 0 in the others, unless `out` was left out."""
    if len(out):
        out[: len(values)] = to_bfloat16(values) if out.dtype == np.uint16 else values
        out[len(values) :] = 0


def dropped(values: Array, dropout: Dropout, numbers: Array | None = None) -> Array:
    """Elements are numbered in order, unless `numbers` says otherwise."""
    if dropout.rate == 0:
        return values
    numbers = np.arange(values.size).reshape(values.shape) if numbers is None else numbers
    return np.where(random_bits(dropout.key, numbers) >= drop_threshold(dropout.rate), values / (1 - dropout.rate), 0)
