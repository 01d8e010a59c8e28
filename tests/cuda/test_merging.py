"""A graph merges an optimizer's launches, and must give the same bits as they do one by one."""

import gc

import numpy as np
import pytest

from lightkern_kernels.cuda import tuning
from lightkern_kernels.cuda.lists import LIST_LENGTH
from lightkern_kernels.interface import AdamSettings
from tests.kernels import normal

SIZES = [5, 0, 20_000, 1024, 9001, *range(1, LIST_LENGTH)]


def optimizer_launches(device, sizes):
    """They come with all the buffers that they write."""
    kernels, rates = device.kernels, device.upload(np.float32([0.1, 2, 3, 0.5, 0.05]))
    squares, count = device.zeros((len(sizes) + 1,)), device.upload(np.int32([700]))
    workspace = device.workspace(kernels.squares_workspace_bytes(20_000))
    sums = [(kernels.sum_squares, (squares[-1:], workspace, device.upload(normal(900, 20)), count))]
    updates, written = [], [squares]
    for i, size in enumerate(sizes):
        start = i % 3 == 1  # some are misaligned
        *state, grad = (device.upload(normal(size + start, seed=seed) ** 2)[int(start) :] for seed in range(4))
        sums.append((kernels.sum_squares, (squares[i : i + 1], workspace, grad.reshape(1, size), None)))
        updates.append((kernels.adam_update, (*state, grad, rates, AdamSettings(0.9, 0.99, 1e-8, i / 100, 1 + i % 2))))
        written += state
        if i % 2 == 0 and device.compute_capability >= 80:
            written.append(device.zeros((size,), np.uint16))
            updates.append((kernels.pack_weights, (written[-1], state[0])))
    return sums + updates, written


def assert_graph_changes_no_bit(device, make):
    (launches, written), (one_by_one, expected) = make(), make()
    graph = device.capture(launches)
    gc.collect()
    graph(1)
    for launch in one_by_one:
        device.run(*launch)
    assert [device.download(each).tobytes() for each in written] == [device.download(x).tobytes() for x in expected]


def test_more_parameters_than_a_list_holds(gpu):
    assert_graph_changes_no_bit(gpu, lambda: optimizer_launches(gpu, SIZES))


@pytest.mark.parametrize(("merging", "expected"), [(True, (1, 1, 0)), (False, (6, 4, 3))])
def test_launches_in_the_graph(host, driver, merging, expected):
    launches, _ = optimizer_launches(host, SIZES[:5])
    with tuning.trying(merge_updates=merging):
        host.capture(launches)
    got = [driver.calls[name] for name in ("sum_squares", "adam_update", "round_to_bfloat16")]
    assert tuple(got) == expected


@pytest.mark.parametrize("case", ["twice", "reads the other", "packs another"])
def test_launches_that_depend_on_each_other_keep_their_order(host, driver, case):
    def make():
        launches, written = optimizer_launches(host, [3000, 3000])
        first, (pack, (packed, parameter)), (update, second) = launches[-3:]
        orders = {
            "twice": [first, first],
            "reads the other": [first, (update, (*second[:3], parameter, *second[4:]))],
            "packs another": [first, (pack, (packed, second[0])), (update, second)],
        }
        return orders[case], written

    assert_graph_changes_no_bit(host, make)
    assert driver.calls["adam_update"] == 4
