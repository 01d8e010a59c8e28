"""A random projection of a text's features, for the bag model's `encode`."""

import numpy as np

from lightkern_kernels.cpu.compiling import helper, jit
from lightkern_kernels.cpu.simd import LANES, load_first, splat, total
from lightkern_kernels.interface import Bags

SKETCH_WIDTH = 256


@jit
def with_sketch(learnt: np.ndarray, features: Bags, keys: np.ndarray) -> np.ndarray:
    """Unit vectors of two equally long parts: `learnt`, and a sketch. In that, each feature adds its weight to one
    column, with the column and the sign taken from its key."""
    texts, width = learnt.shape
    out = np.zeros((texts, width + SKETCH_WIDTH), np.float32)
    for text in range(texts):
        first, sketch = out[text, :width], out[text, width:]
        for column in range(width):
            first[column] = learnt[text, column]
        for position in range(features.offsets[text], features.offsets[text + 1]):
            key = np.int64(keys[features.ids[position]])
            sketch[(key >> 1) % SKETCH_WIDTH] += (1 - 2 * (key & 1)) * features.weights[position]  # type: ignore[index]
        first_length, sketch_length = _length(first), _length(sketch)
        whole_length = np.sqrt(np.float32((first_length > 0) + (sketch_length > 0)))
        _divide(first, first_length * whole_length)
        _divide(sketch, sketch_length * whole_length)
    return out


@helper
def _length(vector: np.ndarray) -> np.float32:
    squares = splat(0.0)
    for column in range(0, len(vector), LANES):
        values = load_first(vector, column, len(vector) - column)
        squares += values * values
    return np.sqrt(total(squares))


@helper
def _divide(vector: np.ndarray, length: np.float32) -> None:
    for column in range(len(vector) if length > 0 else 0):
        vector[column] /= length
