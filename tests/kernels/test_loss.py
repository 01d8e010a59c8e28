import numpy as np
import pytest

from tests.kernels import assert_matches_reference, blank, normal, run_kernel

SHAPES = [(0, 2), (1, 1), (65, 1), (7, 2), (3, 31), (3, 32), (3, 33), (5, 1000), (600, 28)]


def weights_for(rows, weighted):
    return np.abs(normal(rows)) if weighted else None


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("weighted", [False, True])
def test_bce(compiled_device, shape, weighted):
    logits, targets = normal(*shape) ** 5, normal(*shape, seed=1).clip(0, 1)
    arguments = blank(*shape), blank(*shape), logits, targets, weights_for(shape[0], weighted), 0.5
    assert_matches_reference(compiled_device, "bce_with_logits", *arguments, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("weighted", [False, True])
def test_cross_entropy(compiled_device, shape, weighted):
    rows, classes = shape
    for targets in (np.arange(rows, dtype=np.int32) * 7 % classes, normal(*shape, seed=1).clip(0) / classes):
        arguments = blank(rows), blank(*shape), normal(*shape) ** 3, targets, weights_for(rows, weighted), 0.5
        assert_matches_reference(compiled_device, "cross_entropy", *arguments)


@pytest.mark.parametrize("targets", [np.int32([1]), np.float32([[0, 1, 0]])])
def test_a_class_can_be_ruled_out(device, targets):
    losses, grad, *_ = run_kernel(
        device, "cross_entropy", blank(1), blank(1, 3), np.float32([[-np.inf, 0, 0]]), targets, None, 1.0
    )
    np.testing.assert_allclose([*losses, *grad[0]], [np.log(2), 0, -0.5, 0.5], atol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_diverged_logit_shows_in_the_loss(device, bad):
    logits = np.float32([[0, bad]])
    entropy = run_kernel(device, "cross_entropy", blank(1), blank(1, 2), logits, np.int32([0]), None, 1.0)[0]
    binary = run_kernel(device, "bce_with_logits", blank(1, 2), blank(1, 2), logits, np.float32([[0, 0]]), None, 1.0)[0]
    assert not np.isfinite([entropy[0], binary[0, 1]]).any()
