"""Each op three ways: its value against NumPy, its gradient against finite differences, and every backend
against the reference."""

import operator

import numpy as np
import pytest

import lightkern as lk
import lightkern.nn.functional as F
from lightkern.autograd import result
from lightkern.gradcheck import check_gradients
from tests.kernels import normal

IDS = np.array([[0, 3, 3, 1], [2, 2, 0, 3], [1, 0, 0, 0]])
MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 2, 0, 1]])
FLAT, STARTS = IDS.ravel(), np.array([0, 0, 5, 6])
WEIGHTS, ROW_WEIGHTS = 0.5 + np.arange(12) % 3, np.array([2, 0, 1])
CLASSES = np.array([4, 0, 2])
SOFT = np.abs(normal(3, 5, seed=9)) / 4

CASES = {}


def case(name, function, expected, *arrays):
    """`function` of tensors should equal `expected` of arrays."""
    CASES[name] = function, expected, [np.asarray(array) for array in arrays]


def weighted_mean(x, mask):
    return np.einsum("bt,bt...->b...", mask / np.maximum(mask.sum(1, keepdims=True), 1e-30), x)


def bags(table, weights, mode):
    members = np.searchsorted(STARTS, np.arange(len(FLAT)), "right") - 1 == np.arange(len(STARTS))[:, None]
    rows = np.broadcast_to(table[FLAT], (len(STARTS), *table[FLAT].shape))
    return weighted_mean(rows, members * weights) if mode == "mean" else members * weights @ table[FLAT]


def bce(logits, targets):
    return np.logaddexp(0, logits) - logits * targets


def surprise(logits):
    return np.logaddexp.reduce(logits, axis=1, keepdims=True) - logits


def like(tensor, array):
    """An operand that takes no gradient."""
    return lk.tensor(array, device=tensor.device)


for op in (operator.add, operator.sub, operator.mul, operator.truediv):
    for left, right in [((3, 5), (3, 5)), ((2, 1, 3, 1), (4, 1, 2)), ((), (33,)), ((3, 1), ()), ((0, 2), (2,))]:
        case(f"{op.__name__} {left} {right}", op, op, normal(*left), 1 + normal(*right, seed=1) ** 2)
    for name, function in {
        "numbers": lambda x, op=op: op(op(2, x), 0.3),
        "arrays": lambda x, op=op: op(op(np.arange(3), x), np.float32([[2], [4]])),
        "itself": lambda x, op=op: op(x, x) * x,
    }.items():
        case(f"{op.__name__} {name}", function, function, 1 + normal(3) ** 2)
case("negative", operator.neg, operator.neg, normal(3))
case("integers and bools", lambda x, n, m: x * n + m, lambda x, n, m: x * n + m, normal(3, 4), IDS, MASK > 0)
for left, right in [((3, 5), (5, 2)), ((2, 3, 4), (4, 33)), ((5,), (5, 2)), ((3, 5), (5,)), ((3, 0), (0, 2))]:
    case(f"matmul {left} {right}", operator.matmul, operator.matmul, normal(*left), normal(*right, seed=1))
case("linear", F.linear, lambda x, w, b: x @ w.T + b, normal(2, 3, 5), normal(4, 5), normal(4))
case("linear without bias", F.linear, lambda x, w: x @ w.T, normal(3, 31), normal(1, 31))
case("linear of no rows", F.linear, lambda x, w, b: x @ w.T + b, normal(0, 5), normal(4, 5), normal(4))
for name in ("sum", "mean"):
    for dim in (None, 0, -1, 1, (0, 3), (1, 2)):
        for keep in (False, True):
            mine, theirs = operator.methodcaller(name, dim, keep), operator.methodcaller(name, dim, keepdims=keep)
            case(f"{name} {dim} {keep}", mine, theirs, normal(2, 1, 3, 4))
case("reshape", lambda x: x.reshape(-1, 2).reshape((2, 6)), lambda x: x.reshape(2, 6), normal(3, 4))
case("relu", F.relu, lambda x: np.maximum(x, 0), normal(3, 11))
case("tanh", F.tanh, np.tanh, normal(3, 11))
case("dropout", lambda x: F.dropout(x, 0.4), None, normal(3, 11))
for width in (1, 33):
    table = normal(4, width)
    case(f"embedding {width}", F.embedding, lambda t, ids: t[ids], table, IDS)
    case(f"bags in rows {width}", F.embedding_bag, lambda t, ids: t[ids].mean(1), table, IDS)
    for kind in (bool, np.uint8, np.int64, np.float32):
        case(
            f"embedding_masked_mean {width} {kind.__name__}",
            lambda t, kind=kind: F.embedding_masked_mean(t, like(t, IDS), like(t, MASK.astype(kind))),
            lambda t, kind=kind: weighted_mean(t[IDS], MASK.astype(kind)),
            table,
        )
    for mode in ("mean", "sum"):
        for weights in (None, WEIGHTS):
            case(
                f"embedding_bag {width} {mode} weighted={weights is not None}",
                lambda t, w=weights, mode=mode: F.embedding_bag(
                    t, like(t, FLAT), like(t, STARTS), None if w is None else like(t, w), mode
                ),
                lambda t, w=weights, mode=mode: bags(t, 1 if w is None else w, mode),
                table,
            )
case(
    "a table looked up twice",
    lambda t, ids, mask: F.embedding_masked_mean(t, ids, mask) * F.embedding_bag(t, ids),
    lambda t, ids, mask: weighted_mean(t[ids], mask) * t[ids].mean(1),
    *(normal(4, 3), IDS, MASK),
)
case("a tied table", lambda t, ids: F.linear(F.embedding(t, ids), t), lambda t, ids: t[ids] @ t.T, normal(4, 3), IDS)
case("a computed table", lambda t, ids: F.embedding(t * t, ids), lambda t, ids: t[ids] ** 2, normal(4, 3), IDS)
case("masked_mean", F.masked_mean, weighted_mean, normal(3, 4, 5), MASK)
case("masked_mean last", lambda x, m: F.masked_mean(x, m, -1), weighted_mean, normal(3, 4), MASK > 0)
for reduction, reduce in {"mean": np.mean, "sum": np.sum, "none": np.asarray}.items():
    for weights in (None, ROW_WEIGHTS):
        for name, function, expected, logits, targets in [
            ("bce", F.binary_cross_entropy_with_logits, lambda x: bce(x, SOFT), normal(3, 5), SOFT),
            ("bce flat", F.binary_cross_entropy_with_logits, lambda x: bce(x, CLASSES > 0), normal(3), CLASSES > 0),
            ("cross_entropy", F.cross_entropy, lambda x: surprise(x)[range(3), CLASSES], normal(3, 5), CLASSES),
            ("cross_entropy soft", F.cross_entropy, lambda x: (surprise(x) * SOFT).sum(1), normal(3, 5), SOFT),
        ]:
            case(
                f"{name} {reduction} weighted={weights is not None}",
                lambda x, f=function, y=targets, w=weights, r=reduction: f(
                    x, like(x, y), sample_weight=None if w is None else like(x, w), reduction=r
                ),
                lambda x, f=expected, w=weights, reduce=reduce: reduce((f(x).T * (1 if w is None else w)).T),
                3 * logits,
            )


def outcome(device, function, arrays):
    """The value, and the gradient of each real operand."""
    lk.manual_seed(0)
    inputs = [lk.tensor(array, array.dtype.kind == "f", device) for array in arrays]
    out = function(*inputs)
    (out * normal(*out.shape, seed=7)).sum().backward()
    return [out.numpy(), *(tensor.grad.numpy() for tensor in inputs if tensor.requires_grad)]


def in_float64(arrays):
    return [array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays]


@pytest.mark.parametrize("name", [name for name, (_, expected, _) in CASES.items() if expected])
def test_value(name):
    function, expected, arrays = CASES[name]
    got, wanted = outcome("numpy", function, in_float64(arrays))[0], expected(*in_float64(arrays))
    np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-9, equal_nan=False, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    function, _, arrays = CASES[name]
    check_gradients(function, *arrays)


@pytest.mark.parametrize("name", CASES)
def test_backend_matches_the_reference(compiled_device, name):
    function, _, arrays = CASES[name]
    expected = outcome("numpy", function, in_float64(arrays))
    for got, wanted in zip(outcome(compiled_device, function, arrays), expected, strict=True):
        np.testing.assert_allclose(got, wanted.astype(np.float32), 1e-4, 1e-5, equal_nan=False, strict=True)


@pytest.mark.parametrize("wrong", [lambda g: g * 1.001, lambda g: g[::-1].copy(), lambda g: g * np.nan])
def test_the_gradient_check_can_fail(wrong):
    check_gradients(lambda x: result(x.data, [x], lambda grad: [grad]), normal(4))
    with pytest.raises(AssertionError):
        check_gradients(lambda x: result(x.data, [x], lambda grad: [wrong(grad)]), normal(4))


def test_dropout_keeps_the_mean_and_follows_the_seed(device):
    ones = lk.tensor(np.ones(10_000, np.float32), device=device)
    first, second = F.dropout(ones, 0.25).numpy(), F.dropout(ones, 0.25).numpy()
    assert np.unique(first).tolist() == pytest.approx([0, 4 / 3])
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert (first != second).mean() == pytest.approx(2 * 0.25 * 0.75, abs=0.02)
    lk.manual_seed(0)
    np.testing.assert_array_equal(F.dropout(ones, 0.25).numpy(), first)
    np.testing.assert_array_equal(F.dropout(ones, 0.25, training=False).numpy(), 1)
