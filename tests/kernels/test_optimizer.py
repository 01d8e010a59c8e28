import numpy as np
import pytest

from lightkern_kernels.interface import RATE, RATE_COUNT, AdamSettings, RowSums, Schedule
from tests.kernels import Workspace, assert_matches_reference, blank, normal, run_kernel

RATES = np.float32([0.01, 2.0, 30.0, 0.5, 0.005])
SETTINGS = AdamSettings(0.9, 0.999, 1e-8, 0.1, 3.0)


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (5, 33), (1, 70_001), (700, 100)])
def test_sum_squares(compiled_device, shape):
    workspace = Workspace("squares_workspace_bytes", shape[0] * shape[1])
    for count in (None, np.int32([shape[0] // 2])):
        assert_matches_reference(compiled_device, "sum_squares", blank(1), workspace, normal(*shape), count)


@pytest.mark.parametrize("step", [0, 4, 5, 19, 20, 100_000])
@pytest.mark.parametrize("schedule", [Schedule(0, 0, 0.0, 0.0, 0.0), Schedule(5, 20, 0.9, 0.999, 1.0)])
def test_begin_step(compiled_device, step, schedule):
    squares = normal(40) ** 2 if schedule.max_norm else normal(0)
    assert_matches_reference(
        compiled_device, "begin_step", blank(RATE_COUNT), np.int32([step]), np.float32([0.1]), squares, schedule
    )


def test_the_schedule_rises_then_falls(device):
    arguments = np.float32([1]), normal(0), Schedule(2, 6, 0.0, 0.0, 0.0)
    rates = [run_kernel(device, "begin_step", blank(RATE_COUNT), np.int32([t]), *arguments)[0][RATE] for t in range(8)]
    assert rates == [0.5, 1, 1, 0.75, 0.5, 0.25, 0, 0]


@pytest.mark.parametrize("size", [0, 1, 31, 32, 33, 70_001])
def test_dense_updates(compiled_device, size):
    parameter, mean, root, grad = (normal(size, seed=seed) for seed in range(4))
    assert_matches_reference(compiled_device, "sgd_update", parameter, grad, np.float32([0.1]), -2.0)
    assert_matches_reference(compiled_device, "adam_update", parameter, mean, root**2, grad, RATES, SETTINGS)


@pytest.mark.parametrize("width", [1, 31, 32, 33, 260])
@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("lazy", [False, True])
def test_adam_on_rows(compiled_device, width, count, lazy):
    table, mean, root = (normal(200, width, seed=seed) for seed in range(3))
    slots = np.arange(200, dtype=np.int32) % 9 - 3  # stale entries, some of which point at live slots
    slots[[199, 0, 17, 5]] = range(4)
    grad = RowSums(np.int32([199, 0, 17, 5]), normal(4, width), np.int32([count]), slots)
    assert_matches_reference(compiled_device, "adam_update_rows", table, mean, root**2, grad, RATES, SETTINGS, lazy)
