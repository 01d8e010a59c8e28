import concurrent.futures
import pickle

import numpy as np
import pytest

import lightkern as lk
import lightkern.nn.functional as F
from lightkern.ops.reduction import broadcast_to, sum_to
from lightkern.sparse import RowGradient


def test_a_tensor_shares_no_memory_with_host_arrays(device):
    for source in (np.float32([1, 2]), np.int32([1, 2])):
        tensor = lk.tensor(source, device=device)
        source[0] = tensor.numpy()[1] = 9
        assert tensor.numpy().tolist() == [1, 2]


def test_only_the_reference_keeps_float64(device):
    assert lk.tensor(np.ones(2), device=device).dtype == (np.float64 if device.name == "numpy" else np.float32)
    assert lk.tensor([1.0], device=device).dtype == np.float32
    assert lk.tensor([2**40], device=device).item() == 2**40


def test_gradients_add_up_until_they_are_cleared(device):
    x = lk.tensor([1.0, 2], True, device)
    (x * x).sum().backward()
    first = x.grad
    (3 * x).sum().backward()
    assert (first.numpy().tolist(), x.grad.numpy().tolist()) == ([2, 4], [5, 7])
    x.grad = None
    x.sum().backward()
    assert x.grad.numpy().tolist() == [1, 1]


def test_an_embedding_gradient_stays_sparse_as_it_adds_up(device):
    table = lk.tensor(np.zeros((4, 1), np.float32), True, device)
    for ids in ([1, 1], [3], [1]):
        F.embedding(table, lk.tensor(ids, device=device)).sum().backward()
    assert isinstance(table.grad, RowGradient)
    assert table.grad.numpy().tolist() == [[0], [3], [0], [1]]


def test_detach_and_no_grad_stop_the_gradient(device):
    x = lk.tensor(3.0, True, device)
    with lk.no_grad():
        constant = x * 2
    (x * constant * x.detach()).backward()
    assert (constant.requires_grad, x.grad.item()) == (False, 18)


def test_no_grad_holds_for_one_thread_and_ends_with_an_error():
    x = lk.tensor(1.0, True, "numpy")
    with pytest.raises(KeyError), lk.no_grad(), concurrent.futures.ThreadPoolExecutor(1) as pool:
        elsewhere = pool.submit(lambda: x * 2).result()
        raise KeyError
    assert elsewhere.requires_grad and (x * 2).requires_grad


def test_a_graph_is_used_once():
    loss = lk.tensor(1.0, True, "numpy") * 2
    loss.backward()
    with pytest.raises(RuntimeError, match="freed this graph"):
        loss.backward()


def test_a_deep_graph_with_shared_nodes():
    y = x = lk.tensor(1.0, True, "numpy")
    for _ in range(2000):  # deeper than Python's recursion limit, and with 2 ** 2000 paths
        y = (y + y) / 2
    y.backward()
    assert x.grad.item() == 1


def test_gradients_flow_back_between_devices(compiled_device):
    x = lk.tensor([1.0, 2], True, "numpy")
    moved = x.to(compiled_device)
    (moved * moved).sum().backward()
    assert (moved.device, x.grad.device.name, x.grad.numpy().tolist()) == (compiled_device, "numpy", [2, 4])


def test_pickling(device):
    copy = pickle.loads(pickle.dumps(lk.tensor([1.0, 2], True, device)))
    assert (copy.numpy().tolist(), copy.requires_grad, copy.device) == ([1, 2], True, device)


@pytest.mark.parametrize("other", [0, 1.5, True, np.float32(0), np.zeros(2), [0, 0]], ids=repr)
def test_values_are_not_compared_by_identity(other):
    x = lk.tensor([0, 1], device="numpy")
    for compare in (lambda: x == other, lambda: x != other, lambda: other == x, lambda: other != x):
        with pytest.raises(TypeError, match=r"compare its \.numpy"):
            compare()


def test_a_tensor_is_found_in_a_list_or_a_set():
    x, y = lk.tensor([0, 1], device="numpy"), lk.tensor([0, 1], device="numpy")
    assert x in [None, y, x] and x not in [y] and x in {x} and x not in {y}


def test_a_scale_applies_where_there_is_nothing_to_sum(device):
    x = device.upload(np.float32([2]))
    for shape in ((), (1,)):
        assert device.read(sum_to(device, x, shape, 0.5)).item() == 1
    assert device.read(broadcast_to(device, x, (1,), 0.5)).item() == 1


def test_tanh_keeps_its_precision_near_zero(device):
    x = np.outer([-1, 1], np.geomspace(1e-12, 20, 500)).astype(np.float32)
    np.testing.assert_allclose(F.tanh(lk.tensor(x, device=device)).numpy(), np.tanh(x.astype(float)), rtol=1e-6)
