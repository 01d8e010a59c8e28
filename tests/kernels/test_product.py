import itertools

import pytest

import lightkern as lk
from tests.kernels import Workspace, assert_matches_reference, blank, normal


def check(device, rows, columns, depth, transpose_a, transpose_b, with_bias):
    a = normal(depth, rows) if transpose_a else normal(rows, depth)
    b = normal(columns, depth, seed=1) if transpose_b else normal(depth, columns, seed=1)
    workspace = Workspace("matmul_workspace_bytes", rows, columns, depth, transpose_b)
    bias = normal(columns) if with_bias else None
    assert_matches_reference(
        device, "matmul", blank(rows, columns), workspace, a, b, bias, transpose_a, transpose_b, atol=1e-4
    )


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (0, 3, 2), (3, 0, 2), (3, 2, 0), (64, 1, 64), (31, 33, 32), (5, 131, 7), (67, 64, 260)]
)
def test_matmul(compiled_device, sizes):
    for flags in itertools.product([False, True], repeat=3):
        check(compiled_device, *sizes, *flags)


def test_a_large_product_on_the_cpu():
    for flags in itertools.product([False, True], repeat=3):
        check(lk.get_device("cpu"), 257, 258, 259, *flags)
