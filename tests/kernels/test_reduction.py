import numpy as np
import pytest

from tests.kernels import Workspace, assert_matches_reference, blank, normal, run_kernel

SHAPES = [
    (1, 1, 1),
    (1, 0, 3),
    (0, 4, 3),
    (2, 3, 0),
    (1, 64, 1),
    (3, 33, 31),
    (70, 5, 1),
    (2, 4100, 17),
    (1, 90_001, 1),
]


@pytest.mark.parametrize("shape", SHAPES)
def test_sum_and_repeat(compiled_device, shape):
    outer, _, inner = shape
    workspace = Workspace("sum_workspace_bytes", *shape)
    assert_matches_reference(
        compiled_device, "sum_middle", blank(outer, inner), workspace, normal(*shape), 0.5, atol=2e-4
    )
    assert_matches_reference(compiled_device, "repeat_middle", blank(*shape), normal(outer, inner), 0.5)


def test_append_wraps_round(device):
    log, cursor, _ = run_kernel(device, "append", np.zeros(3, np.float32), np.int32([4]), np.float32([7]))
    assert (log.tolist(), cursor.tolist()) == ([0, 7, 0], [5])
