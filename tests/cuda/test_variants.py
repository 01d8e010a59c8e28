"""Each path that the launchers can take, and each value in the tuning table, against the reference."""

import mmap
import re

import numpy as np
import pytest

from lightkern_kernels.cuda import tuning
from lightkern_kernels.cuda.launching import FOLDER
from lightkern_kernels.encoder_interface import Dropout
from lightkern_kernels.interface import AdamSettings, BagGradient, Bags, Operation, RowSums
from tests.cuda import ROOT
from tests.kernels import (
    Workspace,
    assert_matches_reference,
    blank,
    encoder,
    map_arrays,
    normal,
    run_kernel,
    run_reference,
    test_attention,
    test_norm,
)
from tests.kernels.encoder import SPARE, assert_live_rows_match, unwritten

ADAM = AdamSettings(0.9, 0.999, 1e-8, 0.01, 1.0)
RATES = np.float32([0.1, 2, 3, 0.5, 0.05])
KEY = np.uint32([5, 7])


def whole_numbers(rng, *shape):
    """Their sums are exact in any order, so one lost or repeated term shows."""
    return rng.integers(-3, 4, shape).astype(np.float32)


def zipf_gradient(positions, rows, width, bags=37):
    """Spare positions lie before the first bag, after the last, at weights of 0 and in bags whose scale is 0."""
    rng = np.random.default_rng(positions)
    ids = ((rng.zipf(1.3, positions) - 1) * 7919 % rows).astype(np.int32)
    offsets = np.sort(rng.integers(3, positions - 3, bags + 1)).astype(np.int32)
    weights = whole_numbers(rng, positions)
    ids[weights == 0] = ids[: offsets[0]] = ids[offsets[-1] :] = -(2**30)
    return BagGradient(Bags(ids, offsets, weights), whole_numbers(rng, bags), whole_numbers(rng, bags, width))


def scatter_workspace(grad):
    return Workspace("scatter_workspace_bytes", len(grad.bags.ids), *grad.upstream.shape)


def row_sums_arguments(grad, rows):
    most = min(rows, len(grad.bags.ids))
    lists = [blank(size, dtype=np.int32) for size in (most, 1, rows)]
    return RowSums(lists[0], blank(most, grad.upstream.shape[1]), *lists[1:]), scatter_workspace(grad), grad


def check_scatter(gpu, grad, rows):
    # Like the reference, this backend lists rows in rising order.
    arguments = row_sums_arguments(grad, rows)
    got, expected = run_kernel(gpu, "scatter_rows", *arguments)[0], run_reference("scatter_rows", *arguments)[0]
    np.testing.assert_equal(tuple(got), tuple(expected))
    table = np.ones((rows, grad.upstream.shape[1]), np.float32)
    assert_matches_reference(gpu, "scatter_add", table, scatter_workspace(grad), grad, None, 2.0, rtol=0, atol=0)


def check_gather(gpu, positions, bags, width):
    grad = zipf_gradient(positions, 500, width, bags)
    table = whole_numbers(np.random.default_rng(0), 500, width)
    assert_matches_reference(gpu, "embedding_bag_forward", blank(bags, width), blank(bags), table, grad.bags, True)


def check_product(gpu, rows, columns, depth, transpose_a=False, transpose_b=False):
    rng = np.random.default_rng(0)
    a = whole_numbers(rng, *((depth, rows) if transpose_a else (rows, depth)))
    b = whole_numbers(rng, *((columns, depth) if transpose_b else (depth, columns)))
    workspace = Workspace("matmul_workspace_bytes", rows, columns, depth, transpose_b)
    arguments = blank(rows, columns), workspace, a, b, whole_numbers(rng, columns), transpose_a, transpose_b
    assert_matches_reference(gpu, "matmul", *arguments, rtol=0, atol=0)


def check_sum(gpu, outer, middle, inner):
    x = whole_numbers(np.random.default_rng(0), outer, middle, inner)
    workspace = Workspace("sum_workspace_bytes", *x.shape)
    assert_matches_reference(gpu, "sum_middle", blank(outer, inner), workspace, x, 0.5, rtol=0, atol=0)


def check_packing(gpu, count, key):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, 1100, *rng.integers(0, 9, 49)]).astype(np.int32)
    source = Bags(np.arange(offsets[-1], dtype=np.int32), offsets, normal(offsets[-1]))
    picks = rng.integers(-1, 50, count).astype(np.int32)
    picks[::60] = 0
    room = 9 * count + 1100 * np.count_nonzero(picks == 0)
    out = Bags(blank(room, dtype=np.int32), blank(count + 1, dtype=np.int32), np.zeros(room, np.float32))
    assert_matches_reference(gpu, "take_bags", out, source, picks, key, 0.3)


@pytest.mark.parametrize(
    ("positions", "rows", "width"),
    [
        (700, 5000, 128),
        (8192, 70000, 2),
        (8193, 1, 3),
        (9000, 256, 48),
        (9000, 257, 8),
        (9000, 70000, 6),
        (9000, 9, 132),
    ],
)
def test_scatter_by_either_sort(gpu, positions, rows, width):
    check_scatter(gpu, zipf_gradient(positions, rows, width), rows)


@pytest.mark.parametrize("limit", [8192, 0])
def test_scatter_where_runs_end_at_the_limits_of_rows_and_pieces(gpu, limit):
    lengths = [512, 16, 17, 479, 1024, 1, 1023, 511, 513, 1500]
    ids = np.random.default_rng(0).permutation(np.repeat(np.arange(10, dtype=np.int32), lengths))
    upstream = whole_numbers(np.random.default_rng(0), len(ids), 2)
    grad = BagGradient(
        Bags(ids, np.arange(len(ids) + 1, dtype=np.int32), None), np.ones(len(ids), np.float32), upstream
    )
    with tuning.trying(rank_sort_limit=limit):
        check_scatter(gpu, grad, 10)
        check_scatter(gpu, grad._replace(scales=0 * grad.scales), 10)


@pytest.mark.slow
def test_scatter_of_more_positions_than_the_grid_has_threads(gpu):
    grad = zipf_gradient(600_000, 70000, 2, bags=5000)
    with tuning.trying(max_blocks=1024):
        check_scatter(gpu, grad, 70000)


def test_both_sorts_are_stable(gpu):
    """Short of pieces, the order of every sum is that of the positions, whichever way they were sorted."""
    grad = zipf_gradient(1500, 3000, 4)
    arguments = row_sums_arguments(grad._replace(upstream=normal(37, 4)), 3000)
    results = []
    for limit in (8192, 0, 0):
        with tuning.trying(rank_sort_limit=limit, piece=2048):
            results.append(run_kernel(gpu, "scatter_rows", *arguments)[0].sums.tobytes())
    assert len(set(results)) == 1


def test_small_scatter_takes_three_launches(host, driver):
    grad = map_arrays(host.upload, zipf_gradient(4096, 5000, 128, bags=64))
    arguments = host.zeros((5000, 128)), host.workspace(host.kernels.scatter_workspace_bytes(4096, 64, 128)), grad
    driver.calls.clear()
    host.launch(host.kernels.scatter_add, *arguments, None, 1.0)
    assert driver.calls.total() == 3


def test_rows_beyond_two_billion_elements(host):
    rows, width = 2**24 + 1, 128
    memory = mmap.mmap(-1, 4 * rows * width, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE: only touched pages count
    contents = np.frombuffer(memory, np.float32).reshape(rows, width)
    table = host.view(contents.ctypes.data, contents.shape, np.float32, contents)
    bags = map_arrays(host.upload, Bags(np.int32([rows - 1]), np.int32([0, 1]), None))
    grad = BagGradient(bags, host.upload(np.float32([1])), host.upload(normal(1, width)))
    for limit in (8192, 0):
        with tuning.trying(rank_sort_limit=limit):
            workspace = host.workspace(host.kernels.scatter_workspace_bytes(1, 1, width))
            host.launch(host.kernels.scatter_add, table, workspace, grad, None, 0.5)
    out = host.allocate((1, width))
    host.launch(host.kernels.embedding_bag_forward, out, host.allocate((1,)), table, bags, False)
    np.testing.assert_array_equal(contents[-1:], normal(1, width))
    np.testing.assert_array_equal(host.download(out), normal(1, width))
    assert not contents[0].any()


@pytest.mark.parametrize("width", [2, 7, 48, 128, 260])
@pytest.mark.parametrize(("positions", "bags"), [(300, 299), (600, 30), (5000, 2)])
def test_gather_by_teams_of_every_size(gpu, positions, bags, width):
    check_gather(gpu, positions, bags, width)


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("shape", [(257, 195, 19), (260, 200, 36), (3, 5, 1101), (68, 66, 2052)])
def test_product_with_large_tiles_or_split_depth(gpu, shape, transpose_a, transpose_b):
    with tuning.trying(large_tiles=16):
        check_product(gpu, *shape, transpose_a, transpose_b)


@pytest.mark.parametrize("shape", [(1, 20001, 1), (3, 1100, 10), (1, 700, 132), (700, 3, 2)])
def test_long_sums(gpu, shape):
    check_sum(gpu, *shape)


@pytest.mark.parametrize("key", [None, KEY])
def test_packing_several_bags_a_block(gpu, key):
    check_packing(gpu, 515, key)


@pytest.mark.parametrize(("count", "launches"), [(300, 1), (1500, 3)])
def test_packing_a_large_batch_counts_each_position_once(host, driver, count, launches):
    check_packing(host, count, KEY)
    assert sum(driver.calls[name] for name in ("count_kept", "add_up_lengths", "take_bags")) == launches


@pytest.mark.parametrize("classes", [2, 33, 1500])
def test_cross_entropy_by_teams_of_every_size(gpu, classes):
    arguments = blank(5), blank(5, classes), 4 * normal(5, classes), np.int32([0, 1, classes - 1, 1, 0]), normal(5), 0.2
    assert_matches_reference(gpu, "cross_entropy", *arguments)


def check_flat_loop(gpu):
    x = normal(4 * 256 * 1024 + 7)
    assert_matches_reference(gpu, "relu_forward", blank(len(x)), x)


def check_squares(gpu):
    x = whole_numbers(np.random.default_rng(0), 200, 100)
    assert_matches_reference(gpu, "sum_squares", blank(1), Workspace("squares_workspace_bytes", x.size), x, None)


def check_column_sums(gpu, live, width):
    workspace = Workspace("gelu_workspace_bytes", live + SPARE, width)
    outputs = unwritten(live + SPARE, width, bfloat16=True), blank(width), workspace
    inputs = *(encoder.rows(live, width, True, seed) for seed in (0, 1)), normal(width), np.int32([live])
    assert_live_rows_match(gpu, "bias_gelu_backward", *outputs, *inputs, live={})


CHECKS = {
    "max_blocks": check_flat_loop,
    "busy_threads": lambda gpu: check_sum(gpu, 1, 70000, 2),
    "rows_in_flight": lambda gpu: (check_gather(gpu, 600, 9, 48), check_scatter(gpu, zipf_gradient(900, 99, 48), 99)),
    "rank_sort_limit": lambda gpu: check_scatter(gpu, zipf_gradient(5000, 999, 2), 999),
    "unscanned_tiles": lambda gpu: check_scatter(gpu, zipf_gradient(35000, 200, 1), 200),
    "short_row": lambda gpu: check_scatter(gpu, zipf_gradient(2000, 999, 4), 999),
    "piece": lambda gpu: check_scatter(gpu, zipf_gradient(12000, 2, 4), 2),
    "large_tiles": lambda gpu: check_product(gpu, 200, 200, 5),
    "product_part": lambda gpu: check_product(gpu, 5, 18, 4200),
    "packing_blocks": lambda gpu: check_packing(gpu, 300, KEY),
    "one_launch_packing": lambda gpu: check_packing(gpu, 400, KEY),
    "one_launch_terms": lambda gpu: check_sum(gpu, 2, 1100, 10),
    "squares_a_thread": check_squares,
    "one_launch_rows": lambda gpu: check_column_sums(gpu, 1100, 24),
    "narrow_strips": lambda gpu: check_column_sums(gpu, 9, 3072),
    "norm_rows": lambda gpu: test_norm.test_residual(gpu, [21], 136, True, Dropout(KEY, 0.3)),
    "attention_warps": lambda gpu: test_attention.check(gpu, [70, 3], [70, 3], 1, 64, True, Dropout(KEY, 0.3)),
}


def test_every_choice_has_a_check_and_a_reader():
    elsewhere = {"bce", "merge_updates", "tokens_at_once"}  # in test_numba.py, test_merging.py and test_encoder.py
    assert CHECKS.keys() | elsewhere == tuning.CHOICES.keys()
    code = "".join(path.read_text() for path in [*FOLDER.glob("*.py"), ROOT / "lightkern" / "cuda_device.py"])
    assert set(re.findall(r'chosen\["(\w+)"\]', code)) == tuning.CHOICES.keys()


@pytest.mark.parametrize(("name", "value"), [(name, value) for name in CHECKS for value in tuning.CHOICES[name][1:]])
def test_every_other_choice(gpu, name, value):
    with tuning.trying(**{name: value}):
        CHECKS[name](gpu)


def misaligned_cases():
    x, y, z = normal(3, 6, 8)
    flat = x.ravel(), y.ravel(), z.ravel()
    grad = zipf_gradient(50, 6, 8, bags=6)
    touched = RowSums(np.int32([4, 1]), x[:2], np.int32([2]), np.int32([0, 1, 0, 0, 0, 0]))
    return {
        "fill": (flat[0], 1.5),
        "cast": (flat[0], flat[1] > 0, 0),
        "arithmetic": (*flat, Operation.MULTIPLY),
        "relu_forward": flat[:2],
        "relu_backward": flat,
        "dropout": (*flat[:2], KEY, 0.3),
        "sum_middle": (x[:2], Workspace("sum_workspace_bytes", 2, 3, 8), y.reshape(2, 3, 8), 1.0),
        "repeat_middle": (y.reshape(2, 3, 8), x[:2], 1.0),
        "matmul": (x, Workspace("matmul_workspace_bytes", 6, 8, 8, False), y, normal(8, 8), z[0], False, False),
        "embedding_bag_forward": (x, blank(6), y, grad.bags, False),
        "scatter_add": (x, scatter_workspace(grad), grad, None, 1.0),
        "bce_with_logits": (x, x, y, np.float32(z > 0), None, 1.0),
        "sum_squares": (blank(1), Workspace("squares_workspace_bytes", 48), x, None),
        "sgd_update": (*flat[:2], RATES, -1.0),
        "adam_update": (*flat[:2], flat[2] ** 2, flat[1], RATES, ADAM),
        "adam_update_rows": (x, y, z**2, touched, RATES, ADAM, False),
        "take_slice": (x[0], flat[1], np.int32([2])),
    }


@pytest.mark.parametrize("name", misaligned_cases())
def test_any_one_buffer_may_be_misaligned(gpu, name, monkeypatch):
    """A vector load there would stop a card. On the host it takes the sanitizers to see one."""
    arguments, arrays = misaligned_cases()[name], []
    map_arrays(arrays.append, arguments)
    for shift in (1, 2):
        for misaligned in range(len(arrays) + 1):
            shifts = iter([0] * misaligned + [shift] + [0] * len(arrays))

            def allocate(shape, dtype, shifts=shifts):
                start = next(shifts)
                return type(gpu).allocate(gpu, (start + int(np.prod(shape)),), dtype)[start:].reshape(shape)

            monkeypatch.setattr(gpu, "allocate", allocate)
            assert_matches_reference(gpu, name, *arguments, atol=1e-4)
