import numpy as np
import pytest

from lightkern_kernels.interface import Operation
from tests.kernels import assert_matches_reference, blank, normal, run_kernel

SIZES = [0, 1, 31, 32, 33, 70_001]


@pytest.mark.parametrize("size", SIZES)
def test_fill_and_cast(compiled_device, size):
    integers = (100 * normal(size)).astype(np.int32)
    assert_matches_reference(compiled_device, "fill", blank(size), 2.5)
    assert_matches_reference(compiled_device, "fill", blank(size, dtype=np.int32), 3.0)
    assert_matches_reference(compiled_device, "cast", blank(size, dtype=np.int32), integers + 2**30, 7)
    for source in (integers, integers > 0, normal(size)):
        assert_matches_reference(compiled_device, "cast", blank(size), source, 0)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("operation", Operation)
def test_arithmetic(compiled_device, size, operation):
    for left, right in [(size, size), (1, size), (size, 1)]:
        assert_matches_reference(
            compiled_device, "arithmetic", blank(size), normal(left), normal(right, seed=1), operation
        )


@pytest.mark.parametrize("size", SIZES)
def test_relu(compiled_device, size):
    assert_matches_reference(compiled_device, "relu_forward", blank(size), normal(size))
    assert_matches_reference(compiled_device, "relu_backward", blank(size), normal(size), normal(size, seed=1).clip(0))


def test_relu_keeps_nan(device):
    out, _ = run_kernel(device, "relu_forward", np.zeros(2, np.float32), np.float32([np.nan, -np.inf]))
    np.testing.assert_array_equal(out, [np.nan, 0])
