"""An error names the op and the sizes, in the same words on every backend."""

import numpy as np
import pytest

import lightkern as lk
import lightkern.nn.functional as F

bce = F.binary_cross_entropy_with_logits

# `x(2, 3)` is a real tensor of that shape, and `n(2, 3, value=1)` an integer one.
MISTAKES = [
    (lambda x, n: x(2, 3) + x(4), ValueError, "add: shapes (2, 3) and (4,) do not broadcast"),
    (lambda x, n: x(2, 3) / np.ones(2), ValueError, "divide: shapes (2, 3) and (2,) do not broadcast"),
    (lambda x, n: x(2, 3) @ x(4, 5), ValueError, "matmul: shapes (2, 3) and (4, 5)"),
    (lambda x, n: x(2, 3) @ x(2, 3, 4), ValueError, "matmul: shapes (2, 3) and (2, 3, 4)"),
    (lambda x, n: n(2, 3) @ x(3, 4), TypeError, "matmul: input (2, 3) must hold real numbers, not integers"),
    (lambda x, n: F.linear(x(2, 3), x(3, 4)), ValueError, "linear: shapes (2, 3) and (3, 4)"),
    (lambda x, n: F.linear(x(2, 3), x(4, 3), x(3)), ValueError, "linear: bias (3,) does not match 4 outputs"),
    (lambda x, n: F.linear(np.ones((2, 3)), x(4, 3)), TypeError, "linear: input must be a tensor, not ndarray"),
    (lambda x, n: F.linear(x(2, 3), None), TypeError, "linear: weight must be a tensor, not NoneType"),
    (lambda x, n: x(2, 3).reshape(4, -1), ValueError, "reshape: (2, 3) cannot become (4, -1)"),
    (lambda x, n: x(2, 3).reshape(2.5, 3), TypeError, "reshape: sizes must be integers"),
    (lambda x, n: x(2, 3).sum(2), ValueError, "sum: a tensor of shape (2, 3) has no dimension 2"),
    (lambda x, n: x(2, 3).mean(-3), ValueError, "mean: a tensor of shape (2, 3) has no dimension -3"),
    (lambda x, n: x(2, 3).item(), ValueError, "item: needs one element, but the shape is (2, 3)"),
    (lambda x, n: x(2, 3).backward(), ValueError, "backward: needs a scalar, but the shape is (2, 3)"),
    (lambda x, n: x().backward(), RuntimeError, "backward: this tensor comes from none that requires a gradient"),
    (lambda x, n: n(2, value=2**31) * 2, OverflowError, "an integer tensor holds values beyond 32 bits"),
    (lambda x, n: F.relu(n(2)), TypeError, "relu: x (2,) must hold real numbers"),
    (lambda x, n: F.dropout(x(2), 1.0), ValueError, "dropout: p must be at least 0 and below 1, not 1.0"),
    (lambda x, n: F.embedding(x(4), n(2)), ValueError, "embedding: the table must be [rows, width], not (4,)"),
    (lambda x, n: F.embedding(x(4, 2), x(3)), TypeError, "embedding: ids (3,) must hold integers, not real numbers"),
    (lambda x, n: F.embedding(x(4, 2), n(3, value=4)), IndexError, "embedding: ids holds 4, which is out of range"),
    (lambda x, n: F.embedding_bag(x(4, 2), n(3)), ValueError, "embedding_bag: needs flat ids with flat offsets"),
    (lambda x, n: F.embedding_bag(x(4, 2), n(3), x(1)), TypeError, "embedding_bag: offsets (1,) must hold integers"),
    (lambda x, n: F.embedding_bag(x(4, 2), n(3), n(1, value=1)), ValueError, "embedding_bag: offsets must start at 0"),
    (
        lambda x, n: F.embedding_bag(x(4, 2), n(3), n(1), x(2)),
        ValueError,
        "embedding_bag: weights must have shape (3,)",
    ),
    (lambda x, n: F.embedding_bag(x(4, 2), n(1, 3), mode="max"), ValueError, "embedding_bag: mode must be"),
    (
        lambda x, n: F.embedding_masked_mean(x(4, 2), n(2, 3), n(3, 2)),
        ValueError,
        "embedding_masked_mean: mask must have shape (2, 3), not (3, 2)",
    ),
    (lambda x, n: F.masked_mean(x(2, 3, 4), n(2, 4)), ValueError, "masked_mean: mask must have shape (2, 3), not"),
    (lambda x, n: F.masked_mean(x(2, 3), x(2, 3, grad=True)), ValueError, "masked_mean: mask (2, 3) gets no gradient"),
    (
        lambda x, n: bce(x(4, 1), x(4)),
        ValueError,
        "binary_cross_entropy_with_logits: targets (4,) must have the shape of logits (4, 1)",
    ),
    (lambda x, n: bce(x(4), x(4), reduction="all"), ValueError, "binary_cross_entropy_with_logits: reduction must"),
    (lambda x, n: F.cross_entropy(x(4, 3), n(5)), ValueError, "cross_entropy: needs logits [batch, classes]"),
    (lambda x, n: F.cross_entropy(x(4, 3), x(4)), TypeError, "cross_entropy: targets (4,) must hold integers"),
    (
        lambda x, n: F.cross_entropy(x(4, 3), n(4, value=3)),
        IndexError,
        "cross_entropy: targets holds 3, which is out of range for 3 classes",
    ),
    (lambda x, n: F.cross_entropy(x(4, 3), n(4), sample_weight=x(3)), ValueError, "cross_entropy: sample_weight (3,)"),
    (lambda x, n: setattr(x(2, 3), "grad", x(2)), ValueError, "grad: must be a real tensor of shape (2, 3)"),
    (lambda x, n: setattr(x(2), "grad", n(2)), ValueError, "grad: must be a real tensor of shape (2,)"),
    (lambda x, n: setattr(x(2), "grad", np.ones(2)), ValueError, "grad: must be a real tensor of shape (2,)"),
]


@pytest.mark.parametrize(("mistake", "error", "start"), MISTAKES, ids=[start[:40] for *_, start in MISTAKES])
def test_mistake(device, mistake, error, start):
    def x(*shape, grad=False):
        return lk.tensor(np.zeros(shape, np.float32), grad, device)

    def n(*shape, value=0):
        return lk.tensor(np.full(shape, value), device=device)

    with pytest.raises(error) as caught:
        mistake(x, n)
    assert str(caught.value).startswith(start)


def test_operands_on_two_devices(compiled_device):
    here, there = lk.tensor([[1.0, 2]], device=compiled_device), lk.tensor([[1.0], [2]], device="numpy")
    with pytest.raises(ValueError) as caught:
        here @ there
    assert f"matmul: input (1, 2) is on {compiled_device}, weight (2, 1) is on numpy" in str(caught.value)


@pytest.mark.parametrize(("values", "requires_grad"), [(["a"], False), ([1j], False), ([None], False), ([1], True)])
def test_what_cannot_be_a_tensor(device, values, requires_grad):
    with pytest.raises(TypeError, match="^tensor: "):
        lk.tensor(values, requires_grad, device)
