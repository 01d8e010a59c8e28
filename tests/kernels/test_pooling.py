import numpy as np
import pytest

from tests.kernels import assert_matches_reference, blank, normal
from tests.kernels.encoder import SPARE, assert_live_rows_match, both_types, rows, unwritten


@pytest.mark.parametrize(("lengths", "width"), [([0, 3, 40, 0, 1, 0], 136), ([0], 8), ([2], 8)])
@pytest.mark.parametrize("mean", [False, True])
@both_types
def test_forward_and_backward(compiled_device, lengths, width, mean, bfloat16):
    offsets, texts, live = np.cumsum([0, *lengths], dtype=np.int32), len(lengths), sum(lengths)
    arguments = blank(texts, width), unwritten(texts * bfloat16, width, bfloat16=bfloat16), rows(live, width)
    assert_live_rows_match(compiled_device, "pool_forward", *arguments, offsets, mean, live={})
    arguments = blank(live + SPARE, width), normal(texts, width), offsets, mean
    assert_live_rows_match(compiled_device, "pool_backward", *arguments, live={live + SPARE: live})


def test_tanh(compiled_device):
    x = np.float32([*3 * normal(300), 0, 1e-9, -200, 200])
    assert_matches_reference(compiled_device, "tanh_forward", blank(len(x)), x)
    assert_matches_reference(compiled_device, "tanh_backward", blank(len(x)), normal(len(x)), np.tanh(x))
