import numpy as np
import pytest

from lightkern_kernels.interface import Bags
from tests.kernels import assert_matches_reference, blank, normal, run_kernel, run_reference

LENGTHS = [3, 0, 70, 1, 33, 600]
OFFSETS = np.cumsum([0, *LENGTHS]).astype(np.int32)
IDS = np.concatenate([np.arange(length, dtype=np.int32)[::-1] for length in LENGTHS])
PICKS = [[], [1], [5, 2, -1, 0, 2, 1, 4, -1], [3, 0, 4] * 120]


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_take_slice(compiled_device, dtype):
    source = np.arange(99).astype(dtype)
    assert_matches_reference(compiled_device, "take_slice", blank(33, dtype=dtype), source, np.int32([2]))


@pytest.mark.parametrize("picks", PICKS)
@pytest.mark.parametrize(("weighted", "key"), [(False, None), (True, None), (True, np.uint32([5, 6]))])
def test_take_bags(compiled_device, picks, weighted, key):
    room = sum(LENGTHS[pick] for pick in picks if pick >= 0)
    out = Bags(blank(room, dtype=np.int32), blank(len(picks) + 1, dtype=np.int32), blank(room) if weighted else None)
    arguments = out, Bags(IDS, OFFSETS, normal(len(IDS)) if weighted else None), np.int32(picks), key, 0.4
    got, expected = run_kernel(compiled_device, "take_bags", *arguments)[0], run_reference("take_bags", *arguments)[0]
    live = expected.offsets[-1]
    assert got.offsets.tolist() == expected.offsets.tolist()
    assert got.ids[:live].tolist() == expected.ids[:live].tolist()
    if weighted:
        np.testing.assert_allclose(got.weights[:live], expected.weights[:live], 1e-6, equal_nan=False)


@pytest.mark.parametrize("picks", PICKS[:3])
@pytest.mark.parametrize("weighted", [False, True])
def test_take_dense(compiled_device, picks, weighted):
    source = Bags(IDS, OFFSETS, normal(len(IDS)) if weighted else None)
    assert_matches_reference(compiled_device, "take_dense", blank(len(picks), 601), source, np.int32(picks))
