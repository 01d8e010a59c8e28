import numpy as np
import pytest

from lightkern_kernels.reference.random import random_bits
from tests.kernels import assert_matches_reference, blank, normal

KEY = np.uint32([0xFFFFFFF0, 0x9E3779B9])


@pytest.mark.parametrize("state", [[0, 0], [2**32 - 1, 2**31 + 5]])
def test_draw_key(compiled_device, state):
    assert_matches_reference(compiled_device, "draw_key", blank(2, dtype=np.uint32), np.uint32(state))


@pytest.mark.parametrize("size", [0, 1, 33, 70_001])
@pytest.mark.parametrize("rate", [0.0, 0.3, 0.9])
def test_every_backend_drops_the_same_elements(compiled_device, size, rate):
    assert_matches_reference(compiled_device, "dropout", blank(size), normal(size), KEY, rate)


def test_bits_are_even_and_unrelated_between_neighbours_and_keys():
    indices = np.arange(200_000)
    draws = random_bits(KEY, indices) / 2**32
    others = [draws[1:], random_bits(KEY + np.uint32([0, 1]), indices)[1:] / 2**32]
    assert np.abs(np.histogram(draws, 10)[0] / 20_000 - 1).max() < 0.03
    assert max(abs(np.corrcoef(draws[:-1], other)[0, 1]) for other in others) < 0.01
