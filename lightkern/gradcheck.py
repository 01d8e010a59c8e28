"""Check an op's backward pass against central differences, in float64 on the reference backend."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from lightkern.autograd import Tensor, tensor
from lightkern.random import Generator, using


def check_gradients(
    function: Callable[..., Tensor], *operands: ArrayLike, step: float = 1e-6, tolerance: float = 1e-6
) -> None:
    """Raise an AssertionError if a gradient is wrong. `function` takes a tensor for each operand, and returns one.

    Operands that hold real numbers are differentiated, at two calls an element.
    """
    arrays = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in map(np.asarray, operands)]

    def run(requires_grad: bool) -> tuple[list[Tensor], Tensor]:
        inputs = [tensor(array, requires_grad and array.dtype.kind == "f", "numpy") for array in arrays]
        with using(Generator(0)):  # the same dropout masks each time
            out = function(*inputs)
        # Unequal weights, or errors in different elements could cancel.
        return inputs, (out * np.random.default_rng(0).normal(size=out.shape)).sum()

    inputs, loss = run(True)
    loss.backward()
    for array, operand in zip(arrays, inputs, strict=True):
        if not operand.requires_grad:
            continue
        slopes = np.empty(array.shape)
        for index in np.ndindex(array.shape):
            middle, ends = array[index], []
            for value in (middle + step, middle - step):
                array[index] = value
                ends.append(run(False)[1].item())
            array[index], slopes[index] = middle, (ends[0] - ends[1]) / (2 * step)
        claimed = np.zeros(array.shape) if operand.grad is None else operand.grad.numpy()
        np.testing.assert_allclose(claimed, slopes, rtol=tolerance, atol=tolerance, equal_nan=False)
