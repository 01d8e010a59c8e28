import numpy as np
import pytest

from lightkern_kernels.interface import BagGradient, Bags, RowSums
from tests.kernels import Workspace, assert_matches_reference, blank, normal, run_kernel, run_reference

ROWS = 300
WIDTHS = [1, 2, 5, 16, 31, 32, 33, 48, 128, 131, 260]
LENGTHS = {"mixed": [0, 1, 70, 0, 33, 2, 0], "empty": [0, 0], "none": [], "skewed": [100] * 30}


def make_bags(lengths, weighted):
    """Zipf ids. Spare positions, at the end and where a weight is 0, hold ids that must not be looked up."""
    rng = np.random.default_rng(len(lengths))
    offsets = np.cumsum([0, *lengths]).astype(np.int32)
    ids = np.int32([*(rng.zipf(1.3, offsets[-1]) - 1) % ROWS, 2**30, -5])
    weights = None
    if weighted:
        weights = (rng.random(len(ids), np.float32) + 0.1) * (rng.random(len(ids)) < 0.7)
        weights[30:71] = 0
        ids[weights == 0] = 2**30
    return Bags(ids, offsets, weights)


def make_gradient(lengths, weighted, width):
    scales = normal(len(lengths))
    scales[1:2] = 0
    bags = make_bags(lengths, weighted)
    if len(lengths) > 1:  # a bag of scale 0 may hold anything
        bags.ids[bags.offsets[1] : bags.offsets[2]] = 2**30
        if weighted:
            bags.weights[bags.offsets[1] : bags.offsets[2]] = np.nan
    return BagGradient(bags, scales, normal(len(lengths), width))


def workspace_for(grad):
    return Workspace("scatter_workspace_bytes", len(grad.bags.ids), *grad.upstream.shape)


cases = pytest.mark.parametrize(
    ("lengths", "width"),
    [("mixed", width) for width in WIDTHS] + [("empty", 2), ("none", 2), ("skewed", 3), ("skewed", 64)],
)


@cases
@pytest.mark.parametrize("weighted", [False, True])
def test_gather(compiled_device, lengths, width, weighted):
    count = len(LENGTHS[lengths])
    for mean in (False, True):
        arguments = blank(count, width), blank(count), normal(ROWS, width), make_bags(LENGTHS[lengths], weighted), mean
        assert_matches_reference(compiled_device, "embedding_bag_forward", *arguments, atol=1e-4)


@cases
@pytest.mark.parametrize("weighted", [False, True])
def test_scatter_add(compiled_device, lengths, width, weighted):
    grad = make_gradient(LENGTHS[lengths], weighted, width)
    for rate in (None, np.float32([0.25])):
        arguments = normal(ROWS, width), workspace_for(grad), grad, rate, -2.0
        assert_matches_reference(compiled_device, "scatter_add", *arguments, atol=2e-3 if lengths == "skewed" else 1e-4)


@cases
@pytest.mark.parametrize("weighted", [False, True])
def test_scatter_rows(compiled_device, lengths, width, weighted):
    grad = make_gradient(LENGTHS[lengths], weighted, width)
    most = min(ROWS, len(grad.bags.ids))
    stale_slots = np.arange(ROWS, dtype=np.int32) % 7 - 2
    out = RowSums(np.arange(most, dtype=np.int32), blank(most, width), np.int32([3]), stale_slots)
    got = run_kernel(compiled_device, "scatter_rows", out, workspace_for(grad), grad)[0]
    expected = run_reference("scatter_rows", out, workspace_for(grad), grad)[0]
    rows = expected.rows[: expected.count[0]]
    assert got.count[0] == len(rows)
    assert got.rows[got.slots[rows]].tolist() == rows.tolist()
    np.testing.assert_allclose(got.sums[got.slots[rows]], expected.sums[: len(rows)], 1e-4, 1e-3, equal_nan=False)
