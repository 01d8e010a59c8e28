"""A replay skips the step's Python. Each test is one way in which that could give a wrong result silently."""

import concurrent.futures
import dataclasses
import gc
import multiprocessing
import weakref

import numpy as np
import pytest

import lightkern as lk
import lightkern.nn.functional as F
from lightkern import nn
from lightkern.replay import MOST_RECORDINGS
from tests.core import Net, Trainer, batch
from tests.kernels import normal

ONES = np.ones(64, np.float32)


def counted(function, device):
    """A replay of `function`, and a list that grows each time that its Python runs."""
    runs = []
    return lk.record(lambda *arguments: runs.append(1) or function(*arguments), device=device), runs


def assert_replay_follows(device, *changes, recordings):
    """Train eagerly and by replay, making each change between steps."""
    eager, replayed = Trainer(device, False), Trainer(device, True)
    for seed, change in enumerate([lambda _: None, *changes]):
        change(eager), change(replayed)
        for arrays in (batch(2 * seed), batch(2 * seed + 1)):
            assert replayed(*arrays).item() == eager(*arrays).item()
    np.testing.assert_equal(replayed.state(), eager.state())
    assert replayed.python_runs == recordings


# What changes between steps


def test_a_new_learning_rate(device):
    assert_replay_follows(device, lambda t: setattr(t.optimizer, "lr", 0.5), recordings=1)


def test_dropout_draws_new_masks_and_can_be_seeded_again(device):
    step = lk.record(F.dropout, device=device)
    masks = [step(ONES).numpy().tobytes() for _ in range(3)]
    lk.manual_seed(0)
    assert len(set(masks)) == 3
    assert [step(ONES).numpy().tobytes() for _ in range(3)] == masks


@pytest.mark.parametrize("kind", [bool, np.int64, np.float32])
def test_a_mask_is_read_afresh(device, kind):
    table = lk.tensor([[1.0], [3], [8]], device=device)
    step, runs = counted(lambda ids, mask: F.embedding_masked_mean(table, ids, mask), device)
    masks = np.array([[[1, 1, 0]], [[1, 0, 1]], [[0, 0, 0]], [[1, 1, 1]]], kind)
    assert [step(np.array([[0, 1, 2]]), mask).item() for mask in masks] == [2, 4.5, 0, 4]
    assert step(np.array([[0, 1, 2]]), lk.tensor(masks[1], device=device)).item() == 4.5
    assert len(runs) <= 2


def test_train_and_eval(device):
    assert_replay_follows(device, lambda t: t.model.eval(), lambda t: t.model.train(), recordings=2)


def test_load_state_dict(device):
    weights, fresh = Net(device).state_dict(), Trainer(device, False).optimizer.state_dict()
    changes = lambda t: t.model.load_state_dict(weights), lambda t: t.optimizer.load_state_dict(fresh)
    assert_replay_follows(device, *changes, recordings=1)


def test_a_frozen_parameter(device):
    assert_replay_follows(device, lambda t: setattr(t.model.table.weight, "requires_grad", False), recordings=2)


def test_a_new_setting_of_a_layer_or_an_optimizer(device):
    changes = lambda t: setattr(t.model.head[2], "p", 0.6), lambda t: setattr(t.optimizer, "lazy", True)
    assert_replay_follows(device, *changes, recordings=3)


def test_a_new_number_or_layer_in_a_module_of_ones_own(device):
    class Scaled(nn.Module):
        def forward(self, x):
            return self.layer(x) * self.gain

    model = Scaled()
    model.layer, model.gain = nn.ReLU(), 2.0
    step, runs = counted(lambda x: model(x).sum(), device)
    assert step(ONES).item() == step(ONES).item() == 128
    model.gain = -1.0
    assert step(ONES).item() == -64
    model.layer = nn.Sequential()
    assert step(-ONES).item() == step(-ONES).item() == 64
    assert len(runs) == 3


def test_a_tensor_that_a_module_replaces_at_each_call(device):
    class Total(nn.Module):
        def forward(self, x):
            self.total = self.total + x.sum()
            return self.total

    model = Total()
    model.total = lk.tensor(0.0, device=device)
    step = lk.record(model, device=device)
    assert [step(ONES).item() for _ in range(4)] == [64, 128, 192, 256]


def test_a_model_that_was_moved(compiled_device):
    assert_replay_follows(compiled_device, lambda t: t.model.to("numpy").to(compiled_device), recordings=2)
    trainer = Trainer(compiled_device, True)
    trainer(*batch(0))
    trainer.model.to("numpy")
    with pytest.raises(ValueError, match="is on numpy"):
        trainer(*batch(0))


def test_a_plain_argument_records_again_for_each_value(device):
    step, runs = counted(lambda x, factor: (x * factor).sum(), device)
    assert [step(ONES, factor).item() for factor in (1, 2, 1, 2)] == [64, 128, 64, 128]
    assert len(runs) == 2


def test_an_optimizer_that_is_replayed_apart_from_the_backward_pass(device):
    weight = nn.Parameter([0.0], device=device)
    optimizer = lk.optim.SGD([weight], lr=1)
    update = lk.record(optimizer.step, device=device)
    for slope in (1, 10, 100):
        optimizer.zero_grad()
        (weight * slope).sum().backward()
        update()
    assert weight.item() == -111


def test_repeat_and_nesting(device):
    weight = nn.Parameter([0.0], device=device)
    optimizer = lk.optim.SGD([weight], lr=1)

    @lk.record(device=device)
    def step():
        weight.sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    step.repeat(3), step.repeat(4)
    lk.record(lambda: step.repeat(2), device=device).repeat(5)
    assert weight.item() == -17


# What must be refused


@pytest.mark.parametrize("bad", [20, -1, 2**32 + 1])
def test_ids_are_checked_before_any_write(device, bad):
    eager, replayed = Trainer(device, False), Trainer(device, True)
    ids, mask, labels = batch(1)
    ids[-1, -1] = bad
    for seed in range(2):  # while recording, and then while replaying
        with pytest.raises(IndexError, match=f"embedding_masked_mean: ids holds {bad}, which is out of range for 20"):
            replayed(ids, mask, labels)
        assert replayed(*batch(seed)).item() == eager(*batch(seed)).item()
    np.testing.assert_equal(replayed.state(), eager.state())


def test_classes_and_offsets_are_checked_too(device):
    table = lk.tensor(normal(4, 3), device=device)
    step = lk.record(lambda i, o, y: F.cross_entropy(F.embedding_bag(table, i.reshape(-1), o), y), device=device)
    ids, offsets, classes = np.array([[0, 1, 2]]), np.array([0, 1, 2]), np.array([0, 1, 2])
    step(ids, offsets, classes)
    with pytest.raises(IndexError, match="ids holds 4"):
        step(ids + 2, offsets, classes)
    with pytest.raises(ValueError, match=r"offsets .* \[0, 7, 3\]"):
        step(ids, np.array([0, 7, 3]), classes)
    with pytest.raises(IndexError, match="targets holds 3"):
        step(ids, offsets, classes + 1)


@pytest.mark.parametrize(
    "action",
    [
        lambda x, t: x.sum().item(),
        lambda x, t: x.numpy(),
        lambda x, t: bool(x.sum()),
        lambda x, t: np.asarray(x),
        lambda x, t: x * ONES,
        lambda x, t: lk.tensor([1.0]),
        lambda x, t: lk.manual_seed(1),
        lambda x, t: t.model.state_dict(),
        lambda x, t: t.model.load_state_dict({}),
        lambda x, t: t.model.head[3].bias.assign(np.float32([1])),
        lambda x, t: setattr(t.optimizer, "lr", 0.1),
    ],
)
def test_host_reads_and_writes_raise(device, action):
    trainer = Trainer(device, False)
    with pytest.raises(RuntimeError, match="inside a replayed step"):
        lk.record(lambda x: action(x, trainer), device=device)(ONES)
    assert lk.tensor(1.0, device=device).item() == 1  # the recording has ended


def test_a_missing_zero_grad_raises(device):
    weight = nn.Parameter([1.0], device=device)
    step = lk.record(lambda: weight.sum().backward(), device=device)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="zero_grad"):
            step()


def test_a_gradient_from_outside_is_not_dropped_silently(device):
    weight = nn.Parameter([1.0], device=device)
    optimizer = lk.optim.SGD([weight], lr=1)
    step = lk.record(lambda: (weight.sum().backward(), optimizer.step(), optimizer.zero_grad()), device=device)
    step()
    weight.sum().backward()
    with pytest.raises(RuntimeError, match="earlier gradient"):
        step()
    assert weight.item() == 0


def test_arguments_that_cannot_be_followed(device):
    step = lk.record(lambda x: x, device=device)
    for argument in ([1.0], (ONES,), {"x": ONES}):
        with pytest.raises(TypeError, match="pass arrays, tensors, Bags or plain values"):
            step(argument)
    with pytest.raises(ValueError, match="get no gradient"):
        step(lk.tensor(ONES, True, device))


# Memory


def test_bags_share_a_recording_within_a_bucket_and_leave_nothing_behind(device):
    table = nn.Embedding(200, 3, device=device)

    def gradient(bags):
        table.zero_grad()
        means = F.embedding_bag(table.weight, bags)
        (means * means).sum().backward()
        return means

    step, runs = counted(gradient, device)
    for size in (64, 3, 0, 65, 128, 70, 40):
        bags = lk.Bags(np.arange(size) + size // 2, np.array([0, size // 3, size]), 1 + np.abs(normal(size)))
        got = step(bags).numpy(), table.weight.grad.numpy()
        means = gradient(lk.Bags(*(lk.tensor(member, device=device) for member in bags)))
        for mine, theirs in zip(got, (means.numpy(), table.weight.grad.numpy()), strict=True):
            np.testing.assert_allclose(mine, theirs, atol=1e-7, equal_nan=False)
    assert len(runs) == 2
    with pytest.raises(ValueError, match="at most the 3 ids"):  # though the bucket has room for 64
        step(lk.Bags(np.arange(3), np.array([0, 1, 9]), normal(3)))


def test_the_cache_is_bounded_and_drops_the_least_recently_used():
    buffers = []
    step = lk.record(lambda x: buffers.append(weakref.ref(x.data)) or x.sum(), device="cpu")
    for size in range(2, 2 * MOST_RECORDINGS):
        assert (step(np.ones(size)).item(), step(np.ones(1)).item()) == (size, 1)
    gc.collect()
    assert len(buffers) == 2 * MOST_RECORDINGS - 1
    assert sum(buffer() is not None for buffer in buffers) == MOST_RECORDINGS


def test_memory_is_reused_but_never_while_it_is_needed(device):
    addresses = set()

    def chain(x):
        y = early = (x * 2).reshape(-1)  # only a view keeps this buffer alive
        for _ in range(30):
            y = y + 1
            addresses.add(device.address(y.data))
        return y - early + x

    step = lk.record(chain, device=device)
    for size, value in [(64, 1), (64, 5), (40, 2), (64, 7), (40, 3)]:
        np.testing.assert_array_equal(step(value * ONES[:size]).numpy(), 30 + value)
    assert len(addresses) <= 4


def test_outputs_are_kept_across_calls(device):
    step = lk.record(lambda x: {"same": x, "more": (x + 1, "label")}, device=device)
    outputs = [step(np.float32([value])) for value in range(3)]
    assert [(out["same"].item(), out["more"][0].item()) for out in outputs] == [(0, 1), (1, 2), (2, 3)]
    assert step(outputs[2]["more"][0])["more"][0].item() == 4


def test_ids_that_a_step_returns_can_be_looked_up(device):
    step, table = lk.record(lambda ids: ids.reshape(-1), device=device), lk.tensor([[5.0], [7]], device=device)
    assert [F.embedding(table, step(np.array([[row]]))).item() for row in (0, 1)] == [5, 7]
    with pytest.raises(IndexError, match="ids holds 2"):
        F.embedding(table, step(np.array([[2]])))


def test_a_gradient_that_a_step_returns_is_kept_too(device):
    table = nn.Embedding(2, 1, device=device)

    @lk.record(device=device)
    def gradient(ids):
        table.zero_grad()
        table(ids).sum().backward()
        return table.weight.grad

    first, second = gradient(np.array([0])), gradient(np.array([1]))
    assert (first.numpy().tolist(), second.numpy().tolist()) == ([[1], [0]], [[0], [1]])


# Threads and processes


def test_threads_share_a_replay_but_not_its_buffers(device):
    size = 200_000 if device.name == "cpu" else 100  # there, enough to compete for the thread team
    step = lk.record(lambda x: x * 2 + x, device=device)

    def work(value):
        return all((step(np.full(size, value + i, np.float32)).numpy() == 3 * (value + i)).all() for i in range(20))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [100, 200, 300, 400]))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_replays_without_its_parents_threads():
    trainer = Trainer("cpu", True, rows=3000, width=70)
    arrays = batch(0, size=500, length=40, rows=3000)
    trainer(*arrays)
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put([trainer(*arrays).item() for _ in range(3)]), daemon=True)
    child.start()
    assert answers.get(timeout=60) == [trainer(*arrays).item() for _ in range(3)]
    child.join()


def test_a_method_may_be_recorded_and_return_a_dataclass(device):
    @dataclasses.dataclass(frozen=True)
    class Result:
        scaled: lk.Tensor

    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @lk.record(device=device)
        def scale(self, x):
            return Result(x * self.factor)

    double, triple = Scaler(2), Scaler(3)
    results = [scaler.scale(ONES[:1] * value) for value in (1, 5) for scaler in (double, triple)]
    assert [result.scaled.item() for result in results] == [2, 3, 10, 15]
