"""Row-sparse gradients that add up over several backward passes."""

import tracemalloc

import numpy as np

import lightkern as lk
import lightkern.nn.functional as F


def accumulating(table, passes):
    def step(ids):
        table.grad = None
        for factor in range(1, passes + 1):
            (F.embedding(table, ids) * factor).sum().backward()

    return step


def test_a_sum_that_outlives_a_replayed_step_is_that_step_s(device):
    table = lk.tensor(np.zeros((3, 1), np.float32), True, device)
    step = lk.record(accumulating(table, 4), device=device)
    for ids, expected in (([0, 0], [20, 0, 0]), ([1, 2], [0, 10, 10]), ([2, 2], [0, 0, 20])):
        step(np.array(ids))
        assert table.grad.numpy().ravel().tolist() == expected


def test_a_sum_does_not_rest_on_a_replay_s_memory(device):
    table = lk.tensor(np.zeros((3, 1), np.float32), True, device)
    step = lk.record(accumulating(table, 3), device=device)
    step(np.array([0]))
    F.embedding(table, lk.tensor([1], device=device)).sum().backward()
    total = table.grad
    step(np.array([2]))
    assert total.numpy().ravel().tolist() == [6, 1, 0]


def test_memory_grows_in_step_with_the_passes():
    def peak(passes):
        table = lk.tensor(np.zeros((3, 256), np.float32), True, "numpy")
        step = lk.record(lambda ids: accumulating(table, passes)(ids) or table.grad, device="numpy")
        tracemalloc.start()
        try:
            step(np.zeros(100, int))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(64) < 4.5 * peak(16)
