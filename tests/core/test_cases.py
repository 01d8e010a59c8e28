"""Inputs that have broken other libraries' kernels."""

import mmap
import sys

import numpy as np
import pytest

import lightkern as lk
import lightkern.nn.functional as F
from lightkern_kernels.interface import AdamSettings
from tests.kernels import normal


@pytest.fixture
def on(device):
    return lambda values, requires_grad=False: lk.tensor(values, requires_grad, device)


@pytest.mark.parametrize(
    ("ids", "offsets", "means", "gradient"),
    [([0, 1], [0, 0, 2], [[0, 0], [2, 3], [0, 0]], 0.5), ([], [0, 0], [[0, 0], [0, 0]], 0), ([], [], [], 0)],
    ids=["some empty", "all empty", "no bags"],
)
def test_empty_bags(on, ids, offsets, means, gradient):
    table = on([[1.0, 2], [3, 4]], True)
    out = F.embedding_bag(table, on(np.int64(ids)), on(np.int64(offsets)))
    out.sum().backward()
    assert (out.shape, out.numpy().tolist()) == ((len(offsets), 2), means)
    assert table.grad.numpy().tolist() == [[gradient] * 2] * 2


def test_id_0_is_a_word_and_padding_never_counts(on):
    table = on([[1.0, 2], [np.nan, np.inf], [5, 8]], True)  # row 1 is the padding
    alone = F.embedding_masked_mean(table, on([[0, 2]]), on([[1, 1]]))
    ids = np.array([[0, 2, 1, 1], [2, 2, 0, 2]])
    beside = F.embedding_masked_mean(table, on(ids), on(ids != 1))
    assert alone.numpy()[0].tolist() == beside.numpy()[0].tolist() == [3, 5]
    beside.sum().backward()
    assert table.grad.numpy()[:, 0].tolist() == [0.75, 0, 1.25]


@pytest.mark.parametrize(
    ("ids", "offsets", "error", "message"),
    [
        ([0, 1, 4], [0], IndexError, "ids holds 4, which is out of range for 4 rows"),
        ([0, -1, 2], [0], IndexError, "ids holds -1, which is out of range for 4 rows"),
        ([2**32 + 1, 0, 1], [0], IndexError, "ids holds 4294967297, which is out of range for 4 rows"),
        ([0, 1, 2], [0, 7, 3], ValueError, "offsets must start at 0 and rise to at most the 3 ids, but are [0, 7, 3]"),
        ([0, 1, 2], [0, 4], ValueError, "offsets must start at 0 and rise to at most the 3 ids, but are [0, 4]"),
    ],
)
def test_bad_ids_and_offsets_are_refused_before_any_launch(device, on, monkeypatch, ids, offsets, error, message):
    operands = on(normal(4, 2), True), on(np.int64(ids)), on(np.int64(offsets))
    monkeypatch.setattr(type(device), "launch", lambda *_: pytest.fail("a kernel was launched"))
    with pytest.raises(error) as caught:
        F.embedding_bag(*operands)
    assert str(caught.value) == f"embedding_bag: {message}"


def huge_zeros(device, shape):
    """On the host, pages that are never touched take no memory."""
    if device.name.startswith("cuda:"):
        try:
            return device.zeros(shape)
        except MemoryError as error:
            pytest.skip(str(error))
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
    pages = np.frombuffer(mmap.mmap(-1, 4 * shape[0] * shape[1], mmap.MAP_PRIVATE | no_reserve), np.float32)
    return device.view(pages.ctypes.data, shape, np.float32, pages)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows would commit all the memory")
def test_the_last_row_of_a_table_of_over_2_to_the_31_elements(device, on):
    shape = 2**21 + 2, 1024
    table, last = lk.Tensor(huge_zeros(device, shape), device, requires_grad=True), shape[0] - 1

    def rows_of(buffer):
        """The last two, and those where a 31-bit index would land."""
        return np.concatenate([device.download(buffer[:2]), device.download(buffer[-2:])])

    device.write(table.data[last:], np.full((1, 1024), 5, np.float32))
    out = F.embedding_bag(table, on([[last, last]]))
    np.testing.assert_array_equal(out.numpy(), 5)
    out.sum().backward()
    sums = table.grad.row_sums()
    assert (device.download(sums.count)[0], device.download(sums.rows)[0]) == (1, last)
    lk.optim.SGD([table], lr=2).step()
    np.testing.assert_array_equal(rows_of(table.data), np.repeat([[0], [0], [0], [3]], 1024, 1))

    # Adam itself would clear its moments, which touches every page.
    moments = huge_zeros(device, shape), huge_zeros(device, shape)
    rates, settings = device.upload(np.ones(5, np.float32)), AdamSettings(0.0, 0.0, 0.0, 0.0, 1.0)
    device.launch(device.kernels.adam_update_rows, table.data, *moments, sums, rates, settings, True)
    for buffer, value in zip((table.data, *moments), (2, 1, 1), strict=True):
        np.testing.assert_allclose(rows_of(buffer), np.repeat([[0], [0], [0], [value]], 1024, 1), rtol=1e-6)


def test_a_few_ids_repeated_very_often_give_the_same_bits(on):
    ids, upstream = np.random.default_rng(0).integers(8, size=(500, 100)), normal(500, 32)
    gradients = []
    for _ in range(5):
        table = on(normal(8, 32), True)
        (F.embedding_bag(table, on(ids), mode="sum") * upstream).sum().backward()
        gradients.append(table.grad.numpy())
    assert len({gradient.tobytes() for gradient in gradients}) == 1
    counts = (ids[:, :, None] == np.arange(8)).sum(1)
    np.testing.assert_allclose(gradients[0], counts.T @ upstream.astype(np.float64), rtol=1e-4, atol=0.02)


def test_narrow_floats_are_summed_in_float32(on):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    for dtype, count in [(bfloat16, 1024), (np.float16, 4096)]:  # their own sums would stick at 256 and 2,048
        table = on(np.ones((2, 3), dtype), True)
        out = F.embedding_bag(table, on(np.ones((1, count), int)), mode="sum")
        (out * on(np.ones((1, 3), dtype))).sum().backward()
        assert out.numpy().tolist() == [[count] * 3]
        assert table.grad.numpy().tolist() == [[0] * 3, [count] * 3]


@pytest.mark.parametrize(
    ("logit", "target", "loss", "gradient"),
    [(0.0, 0, 0.693147, 0.5), (-200.0, 1, 200, -1), (200.0, 0, 200, 1), (200.0, 1, 0, 0), (-1e30, 0, 0, 0)],
)
def test_bce_at_the_extremes(on, logit, target, loss, gradient):
    logits = on([logit], True)
    out = F.binary_cross_entropy_with_logits(logits, on([target]))
    out.backward()
    assert (out.item(), logits.grad.item()) == pytest.approx((loss, gradient), abs=1e-6)


def test_logits_that_a_fused_loss_shares_with_another_op(on):
    values, targets = normal(4, 3), np.eye(3, dtype=np.float32)[[0, 1, 2, 0]]
    logits = on(values, True)
    losses = F.binary_cross_entropy_with_logits(logits, on(targets)) + F.cross_entropy(logits, on(targets.argmax(1)))
    (losses + (logits * logits).sum()).backward()
    sigmoid, softmax = 1 / (1 + np.exp(-values)), np.exp(values) / np.exp(values).sum(1, keepdims=True)
    np.testing.assert_array_equal(logits.numpy(), values)
    unfused = (sigmoid - targets) / 12 + (softmax - targets) / 4 + 2 * values
    np.testing.assert_allclose(logits.grad.numpy(), unfused, atol=1e-6)


def test_spare_lanes_stay_out_of_the_softmax(on):
    assert F.cross_entropy(on(np.full((2, 5), -20.0)), on([0, 4])).item() == pytest.approx(np.log(5))


@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, lambda a: np.repeat(a, 2, 1)[:, ::2], lambda a: a[::-1].copy()[::-1]]
    + [lambda a: a.astype(a.dtype.newbyteorder())],
    ids=["transposed", "strided", "reversed", "other byte order"],
)
def test_any_layout_gives_the_result_of_a_contiguous_copy(device, on, layout):
    arrays = normal(6, 5), np.arange(12).reshape(3, 4) % 6, normal(3, 4) > 0
    expected = F.embedding_masked_mean(*map(on, arrays)).numpy()
    np.testing.assert_array_equal(F.embedding_masked_mean(*(on(layout(a)) for a in arrays)).numpy(), expected)
    replay = lk.record(F.embedding_masked_mean, device=device)
    for _ in range(2):
        np.testing.assert_array_equal(replay(*map(layout, arrays)).numpy(), expected)
