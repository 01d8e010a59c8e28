import numpy as np
import pytest

from lightkern_kernels.encoder_interface import Attention, Dropout
from tests.kernels import Workspace, blank, run_kernel
from tests.kernels.encoder import KEY, SPARE, assert_live_rows_match, both_types, dropouts, operand, rows, unwritten

CASES = {  # each text's queries, each text's keys, heads, head size
    "short": ([3, 0, 17, 1], [3, 0, 17, 1], 2, 64),
    "long": ([131, 64], [131, 64], 1, 32),
    "first rows": ([1, 1, 1], [70, 0, 5], 2, 64),
    "no queries": ([0, 2], [4, 2], 1, 8),
    "narrow heads": ([9, 33], [9, 33], 4, 26),
    "widest head": ([19], [19], 1, 128),
    "empty": ([0], [0], 1, 8),
}


def check(device, asking, asked, heads, size, bfloat16, dropout):
    width, queries, keys = heads * size, sum(asking), sum(asked)
    offsets = (np.cumsum([0, *lengths], dtype=np.int32) for lengths in (asking, asked))
    inputs = Attention(rows(queries, width, bfloat16), rows(keys, 2 * width, bfloat16), *offsets, heads, 140)
    workspace = Workspace("attention_workspace_bytes", queries + SPARE, keys + SPARE, width, heads, 140)
    options = {"live": {queries + SPARE: queries, keys + SPARE: keys}, "tolerance": 1e-2 if bfloat16 else 2e-5}
    out, grad_keys_values = (unwritten(*x.shape, bfloat16=bfloat16) for x in inputs[:2])
    arguments = out, blank(queries + SPARE, heads), workspace, inputs, dropout
    saved = assert_live_rows_match(device, "attention_forward", *arguments, **options)[:2]
    arguments = out, grad_keys_values, workspace, rows(queries, width, bfloat16, seed=1), *saved, inputs, dropout
    assert_live_rows_match(device, "attention_backward", *arguments, **options)


@pytest.mark.parametrize("case", CASES)
@both_types
@dropouts
def test_forward_and_backward(compiled_device, case, bfloat16, dropout):
    check(compiled_device, *CASES[case], bfloat16, dropout)


def test_odd_head_size_in_float32(compiled_device):
    check(compiled_device, [5, 2], [5, 2], 3, 7, False, Dropout(KEY, 0.3))


@both_types
@pytest.mark.parametrize("sign", [1, -1])
def test_huge_equal_scores_give_the_mean_of_the_values(device, bfloat16, sign):
    keys_values = np.hstack([np.full((4, 8), 64.0 * sign), np.arange(4.0).repeat(8).reshape(4, 8)]).astype(np.float32)
    queries, offsets = operand(np.full((4, 8), 64, np.float32), bfloat16), np.int32([0, 4])
    inputs = Attention(queries, operand(keys_values, bfloat16), offsets, offsets, 1, 4)
    workspace = Workspace("attention_workspace_bytes", 4, 4, 8, 1, 4)
    arguments = unwritten(4, 8, bfloat16=bfloat16), blank(4, 1), workspace, inputs, Dropout(KEY, 0.0)
    expected = operand(np.full((4, 8), 1.5, np.float32), bfloat16)
    np.testing.assert_allclose(run_kernel(device, "attention_forward", *arguments)[0], expected, atol=5e-3)
