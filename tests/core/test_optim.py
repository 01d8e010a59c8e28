import numpy as np
import pytest

import lightkern as lk
import lightkern.nn.functional as F
from lightkern import nn
from lightkern.optim import SGD, Adam, AdamW
from tests.core import OPTIMIZERS, Net, Trainer, batch


def ones(device, *shape):
    return nn.Parameter(np.ones(shape, np.float32), device=device)


def take_step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def rows(table, ids):
    return F.embedding(table, lk.tensor(ids, device=table.device)).sum()


def test_sgd_with_groups_and_a_parameter_that_gets_no_gradient(device):
    table, slow, unused = ones(device, 3, 1), ones(device, 1), ones(device, 1)
    optimizer = SGD([{"params": [table, unused]}, {"params": [slow], "lr_scale": 0.5}], lr=0.25)
    take_step(optimizer, rows(table, [2, 0, 2]) + slow.sum())
    assert (table.numpy().tolist(), slow.item(), unused.item()) == ([[0.75], [1], [0.5]], 0.875, 1)


@pytest.mark.parametrize("lazy", [False, True])
def test_adam_follows_its_formula_with_duplicates_summed_first(device, lazy):
    table = ones(device, 4, 1)
    optimizer = Adam([table], 0.1, (0.8, 0.9), 0.01, weight_decay=0.5, lazy=lazy)
    expected, mean, variance = np.ones(4), np.zeros(4), np.zeros(4)
    for t, ids in enumerate([[0, 0, 1], [1, 2], [0, 2, 2, 2]], 1):
        take_step(optimizer, rows(table, ids))
        grad = np.bincount(ids, minlength=4)
        live = grad > 0 if lazy else slice(None)
        mean[live], variance[live] = (0.8 * mean + 0.2 * grad)[live], (0.9 * variance + 0.1 * grad**2)[live]
        expected[live] = (0.95 * expected - 0.1 * mean / (1 - 0.8**t) / ((variance / (1 - 0.9**t)) ** 0.5 + 0.01))[live]
        np.testing.assert_allclose(table.numpy()[:, 0], expected, rtol=1e-5)


def test_only_adamw_decays_by_default():
    for kind, expected in [(Adam, 1), (AdamW, 0.99)]:
        weight = ones("cpu", 1)
        take_step(kind([weight], lr=1), (weight * 0).sum())
        assert weight.item() == pytest.approx(expected)


def test_clipping_takes_the_length_of_all_gradients_with_duplicates_summed(device):
    table, weight = ones(device, 2, 1), ones(device, 1)
    take_step(SGD([table, weight], lr=1, max_grad_norm=1), rows(table, [1, 1, 1]) + (4 * weight).sum())
    assert [*table.numpy()[:, 0], weight.item()] == pytest.approx([1, 1 - 3 / 5, 1 - 4 / 5], abs=1e-6)


def test_the_rate_warms_up_and_falls_to_zero(device):
    weight, values = ones(device, 1), [1]
    optimizer = SGD([weight], lr=1, warmup_steps=2, total_steps=4)
    for _ in range(5):
        take_step(optimizer, weight.sum())
        values.append(weight.item())
    assert (-np.diff(values)).tolist() == [0.5, 1, 1, 0.5, 0]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_run_resumes_bit_for_bit(device, optimizer):
    first, second = (Trainer(device, False, optimizer, dropout=0) for _ in range(2))
    first.optimizer.lr = 0.03
    for seed in range(2):
        first(*batch(seed))
    second.model.load_state_dict(first.model.state_dict())
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    for trainer in (first, second):
        trainer(*batch(2))
    np.testing.assert_equal(second.state(), first.state())


def test_the_state_follows_a_model_that_is_moved(compiled_device):
    staying, moving = (Trainer("numpy", False, dropout=0) for _ in range(2))
    for seed in range(4):
        if seed == 2:
            moving.model.to(compiled_device)
        staying(*batch(seed)), moving(*batch(seed))
    for name, values in staying.state().items():
        np.testing.assert_allclose(moving.state()[name], values, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: SGD([]), "at least one parameter"),
        (lambda p: SGD(p + p), "each only once"),
        (lambda p: SGD(p, lr=-1), "lr must be"),
        (lambda p: SGD(p, lr=float("nan")), "lr must be"),
        (lambda p: SGD([{"params": p, "lr": 1}]), r"not \['lr'\]"),
        (lambda p: SGD([{"params": p, "lr_scale": -1}]), "lr_scale must be"),
        (lambda p: SGD([lk.tensor([1, 2])]), "real tensors"),
        (lambda p: Adam(p, betas=(0.9, 1)), "betas must be"),
        (lambda p: Adam(p).load_state_dict(SGD(p).state_dict()), "another kind"),
        (lambda p: SGD([*p, ones("numpy", 1)]).step(), "several devices"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make(Net("cpu").parameters())


def test_a_lone_tensor_stands_for_a_list_of_it():
    weight = ones("numpy", 2)
    assert SGD(weight).parameters == SGD([{"params": weight}]).parameters == [weight]
    with pytest.raises(ValueError, match='under "params"'):
        SGD([{"lr_scale": 2}])
