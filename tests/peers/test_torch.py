"""Losses, gradients and weights against PyTorch's, over 50 steps from the same start."""

import numpy as np
import pytest

import lightkern as lk
import lightkern.nn.functional as F
from lightkern import nn
from tests.core import Net, batch

torch = pytest.importorskip("torch")

STEPS = 50
EPS = 1e-5  # with 1e-8, Adam would turn the rounding error of a gradient near 0 into a whole step


def as_torch(parameters):
    return [torch.tensor(parameter.numpy(), requires_grad=True) for parameter in parameters]


def assert_close(mine, theirs):
    np.testing.assert_allclose(mine.numpy(), theirs.detach().to_dense().numpy(), rtol=1e-3, atol=2e-5, equal_nan=False)


def compare(device, parameters, optimizer, loss_of, twins, their_optimizers, their_loss_of, batches, clip=None):
    @lk.record(device=device)
    def step(*arguments):
        optimizer.zero_grad()
        loss = loss_of(*arguments)
        loss.backward()
        optimizer.step()
        return loss

    for arrays in batches:
        for twin in twins:
            twin.grad = None
        theirs = their_loss_of(*map(torch.tensor, arrays))
        theirs.backward()
        assert_close(step(*arrays), theirs)
        for parameter, twin in zip(parameters, twins, strict=True):
            assert_close(parameter.grad, twin.grad)
        if clip:
            torch.nn.utils.clip_grad_norm_(twins, clip)
        for each in their_optimizers:
            each.step()
    for parameter, twin in zip(parameters, twins, strict=True):
        assert_close(parameter, twin)


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW"])
def test_the_sentiment_network(device, kind):
    model = Net(device, rows=100, width=33, hidden=17, dropout=0)
    table, w1, b1, w2, b2 = twins = as_torch(model.parameters())
    settings = {"lr": 0.3} if kind == "SGD" else {"lr": 3e-3, "eps": EPS}

    def their_loss(ids, mask, labels):
        means = (table[ids] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        logits = torch.relu(means @ w1.T + b1) @ w2.T + b2
        return torch.nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels)

    compare(
        device,
        model.parameters(),
        getattr(lk.optim, kind)(model.parameters(), **settings),
        lambda ids, mask, labels: F.binary_cross_entropy_with_logits(model(ids, mask), labels),
        twins,
        [getattr(torch.optim, kind)(twins, **settings)],
        their_loss,
        (batch(seed, size=16, length=9, rows=100) for seed in range(STEPS)),
    )


@pytest.mark.parametrize("variant", ["lazy", "clipped"])
def test_weighted_bags_and_cross_entropy(device, variant):
    lazy = variant == "lazy"
    model = nn.Sequential(nn.EmbeddingBag(100, 8, mode="sum", std=1, device=device), nn.Linear(8, 5, device=device))
    table, weight, bias = twins = as_torch(model.parameters())

    def their_loss(ids, offsets, weights, classes):
        sums = torch.nn.functional.embedding_bag(
            ids, table, offsets, mode="sum", sparse=lazy, per_sample_weights=weights
        )
        return torch.nn.functional.cross_entropy(sums @ weight.T + bias, classes)

    def bags(seed):
        rng = np.random.default_rng(seed)
        offsets = np.sort([0, *rng.integers(61, size=11)])
        return rng.zipf(1.3, 60) % 100, offsets, rng.random(60, np.float32), rng.integers(5, size=12)

    # SparseAdam adds `eps` before the bias correction, so the two agree only where it is negligible.
    settings, clip = {"lr": 0.01, "eps": 1e-14 if lazy else EPS}, 0 if lazy else 0.5
    first = torch.optim.SparseAdam if lazy else torch.optim.Adam
    compare(
        device,
        model.parameters(),
        lk.optim.Adam(model.parameters(), lazy=lazy, max_grad_norm=clip, **settings),
        lambda ids, offsets, weights, classes: F.cross_entropy(model(ids, offsets, weights), classes),
        twins,
        [first([table], **settings), torch.optim.Adam([weight, bias], **settings)],
        their_loss,
        map(bags, range(STEPS)),
        clip,
    )
