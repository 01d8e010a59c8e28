"""Check gradients against central differences, in float64 on the reference backend."""

import numpy as np

import lightkern as lk


def check_gradients(function, *arrays, step=1e-6, tolerance=1e-6):
    """`function` takes a tensor for each array and returns one. Real arrays are differentiated."""
    arrays = [np.array(a, np.float64) if np.asarray(a).dtype.kind == "f" else np.asarray(a) for a in arrays]

    def run(requires_grad):
        lk.manual_seed(0)  # the same dropout masks each time
        inputs = [lk.tensor(a, requires_grad and a.dtype.kind == "f", device="numpy") for a in arrays]
        out = function(*inputs)
        # Unequal weights, or errors in different elements could cancel.
        return inputs, (out * lk.tensor(np.random.default_rng(0).normal(size=out.shape), device="numpy")).sum()

    inputs, loss = run(True)
    loss.backward()
    for array, tensor in zip(arrays, inputs, strict=True):
        if not tensor.requires_grad:
            continue
        slopes = np.empty(array.shape)
        for index in np.ndindex(array.shape):
            middle, ends = array[index], []
            for value in (middle + step, middle - step):
                array[index] = value
                ends.append(run(False)[1].item())
            array[index], slopes[index] = middle, (ends[0] - ends[1]) / (2 * step)
        np.testing.assert_allclose(tensor.grad.numpy(), slopes, rtol=tolerance, atol=tolerance, equal_nan=False)
