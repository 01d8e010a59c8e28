"""A tensor that is changed after an optimizer, a graph or a recording has come to rely on it."""

import numpy as np
import pytest

import lightkern as lk
import lightkern.nn.functional as F
from lightkern import nn

ONES = np.ones(2, np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_new_data_of_any_layout_is_used_and_trained(device, dtype):
    values, layer = np.arange(6, dtype=dtype).reshape(2, 3), nn.Linear(2, 3, bias=False, device=device)
    optimizer = lk.optim.SGD(layer.parameters(), 1.0)
    layer.weight.data = values.T
    out = layer(lk.tensor([[1.0, 0]], device=device))
    out.sum().backward()
    optimizer.step()
    assert (out.numpy().tolist(), layer.weight.dtype) == ([[0, 1, 2]], np.float32)
    assert layer.weight.numpy().tolist() == [[-1, 3], [0, 4], [1, 5]]
    assert values[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("change", [lambda p, values: setattr(p, "data", values), nn.Parameter.assign])
def test_data_that_does_not_fit_is_refused(device, change):
    table, ids = nn.Parameter(np.ones((3, 2), np.float32), device=device), nn.Parameter([1], False, device)
    with pytest.raises(ValueError, match=r"is \(9, 2\), but must be \(3, 2\)"):
        change(table, np.zeros((9, 2), np.float32))
    with pytest.raises(TypeError, match="holds float32, but must hold int32"):
        change(ids, np.float32([1.5]))
    assert (table.numpy().sum(), ids.item()) == (6, 1)


def test_weights_can_be_swapped_out_and_back_or_stepped_by_hand():
    weight = nn.Parameter([1.0, 2], device="cpu")
    kept, weight.data = weight.data, [5, 6]
    assert weight.numpy().tolist() == [5, 6]
    weight.data = kept
    weight.data -= 1
    assert weight.numpy().tolist() == [0, 1]


@pytest.mark.parametrize("make", [lk.tensor, nn.Parameter])
def test_a_replay_follows_new_data(device, make):
    table, ids = make([[1.0], [2]], False, device), make([0], False, device)
    mask = make([True], False, device)
    step = lk.record(lambda: F.embedding(table, ids) * mask, device=device)
    seen = [step().item()]
    for tensor, values in ((table, [[3], [4]]), (ids, [1]), (mask, [False])):
        tensor.data = values
        seen.append(step().item())
    assert seen == [1, 3, 4, 0]


@pytest.mark.parametrize("replayed", [False, True])
def test_loaded_ids_are_checked(device, replayed):
    model = nn.Module()
    model.ids, table = nn.Parameter([1], False, device), lk.tensor([[1.0], [2], [3]], device=device)

    def look_up():
        return F.embedding(table, model.ids.detach().reshape(1, 1))

    run = lk.record(look_up, device=device) if replayed else look_up
    assert run().item() == 2
    model.load_state_dict({"ids": [2]})
    assert (run().item(), model.ids.item()) == (3, 2)
    for bad in (3, 2**32):
        model.load_state_dict({"ids": [bad]})
        with pytest.raises(IndexError, match=f"holds {bad}"):
            run()


def test_a_replay_follows_requires_grad_of_a_plain_tensor(device):
    first, second = lk.tensor(ONES, False, device), lk.tensor(ONES, True, device)
    optimizer = lk.optim.SGD([first, second], 1.0)

    @lk.record(device=device)
    def step(x):
        optimizer.zero_grad()
        (first * x + second).sum().backward()
        optimizer.step()

    for wanted, expected in ((False, 1), (True, 0), (False, 0), (True, -1)):
        first.requires_grad = wanted
        step(ONES)
        assert first.numpy().tolist() == [expected] * 2


def test_gradients_share_no_memory():
    a, b, c = (lk.tensor(1.0, True, "cpu") for _ in range(3))
    (a + b).backward()
    a.grad.data *= 0.5
    b.grad.data *= 0.5
    (c * 3).backward()
    assert [x.grad.item() for x in (a, b, c)] == [0.5, 0.5, 3]
    a, b = (lk.tensor(ONES, True, "cpu") for _ in range(2))
    (a + b).sum().backward()
    a.grad.data *= 0.5
    assert b.grad.numpy().tolist() == [1, 1]


def take_step(weight):
    weight.sum().backward()
    lk.optim.SGD([weight], 1.0).step()
    weight.grad = None


@pytest.mark.parametrize("change", [take_step, lambda w: w.assign([[5]]), lambda w: setattr(w, "data", [[5]])])
@pytest.mark.parametrize(
    "op", [lambda x, w: x * w, lambda x, w: x / w, F.linear, lambda x, w: x @ w.detach().reshape(1)]
)
def test_backward_refuses_weights_that_have_changed(change, op):
    x, weight = lk.tensor([[1.0]], True, "cpu"), nn.Parameter([[2.0]], device="cpu")
    loss = op(x, weight).sum()
    change(weight)
    with pytest.raises(RuntimeError, match="changed since the forward pass"):
        loss.backward()
    assert x.grad is None and weight.grad is None


def test_backward_allows_a_change_to_what_it_does_not_read():
    weight = nn.Parameter([[2.0]], device="cpu")
    x, ids = lk.tensor([[3.0]], device="cpu"), lk.tensor([0], device="cpu")
    loss = (F.embedding(weight, ids) + weight + weight * x + F.linear(x, weight) + weight.mean()).sum()
    take_step(weight)
    loss.backward()
    assert weight.grad.item() == 9
