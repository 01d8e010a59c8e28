import numpy as np

from lightkern_kernels.cpu.launching import kernel, share
from lightkern_kernels.cpu.simd import LANES, exp, load_first, log1p, store_first


@kernel()
def apply(part, out, x, logarithm):
    start, stop = share(part, len(out), LANES)
    for i in range(start, stop, LANES):
        value = load_first(x, i, stop - i)
        store_first(out, i, stop - i, log1p(value) if logarithm else exp(value))


def computed(x, logarithm=False):
    out = np.empty(len(x), np.float32)
    apply(out, np.float32(x), logarithm)
    return out


def worst_ulps(got, exact):
    return np.max(np.abs(got - exact) / np.spacing(np.float32(exact)))


def test_exp_is_within_2_ulp():
    x = np.float32([*np.linspace(-87, 88, 400_001), *np.geomspace(1e-30, 1, 1000), *-np.geomspace(1e-30, 1, 1000)])
    assert worst_ulps(computed(x), np.exp(np.float64(x))) <= 2


def test_exp_at_the_edges():
    np.testing.assert_array_equal(computed([0, -87.5, -1e30, -np.inf, np.nan]), [1, 0, 0, 0, np.nan])


def test_log1p_is_within_4_ulp_even_near_0():
    x = np.float32([*np.linspace(0, 1, 400_001), *np.geomspace(1e-35, 1, 10_000)])
    assert worst_ulps(computed(x, True), np.log1p(np.float64(x))) <= 4
    assert np.isnan(computed([np.nan], True)[0])


def test_a_partial_vector_leaves_its_neighbours_alone():
    for size in range(2 * LANES + 2):
        out = np.full(size + 2 * LANES, -1, np.float32)
        apply(out[3 : 3 + size], np.zeros(size, np.float32), False)
        assert out.tolist() == [-1] * 3 + [1] * size + [-1] * (2 * LANES - 3)
