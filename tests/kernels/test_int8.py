import numpy as np
import pytest

import lightkern as lk
from lightkern_kernels.encoder_interface import MOST_INT8_INPUTS, Int8Weights
from lightkern_kernels.reference.operands import reals
from tests.kernels import Workspace, normal, run_kernel
from tests.kernels.encoder import both_types, operand, rows, unwritten


def product(device_name, x, values, scales, bias, live, bfloat16_out=False):
    device = lk.get_device(device_name)
    packed = np.full(device.kernels.int8_packed_size(*values.shape), 99, np.int8)
    packed = run_kernel(device, "pack_int8", packed, values)[0]
    weights = Int8Weights(packed, scales, values.sum(axis=1).astype(np.float32))
    out, workspace = (
        unwritten(len(x), len(values), bfloat16=bfloat16_out),
        Workspace("int8_workspace_bytes", x.shape[1]),
    )
    return reals(run_kernel(device, "int8_linear_forward", out, workspace, x, weights, bias, np.int32([live]))[0])[
        :live
    ]


def random_weights(outputs, inputs):
    values = np.random.default_rng(0).integers(-128, 128, (outputs, inputs), np.int8)
    return values, np.abs(normal(outputs)) / np.float32(100)


@both_types
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("live, outputs, inputs", [(0, 8, 8), (1, 1, 4), (7, 63, 20), (97, 65, 132), (301, 200, 256)])
def test_cpu_matches_reference(live, outputs, inputs, biased, bfloat16):
    arguments = rows(live, inputs, bfloat16), *random_weights(outputs, inputs), normal(outputs * biased), live, bfloat16
    got, expected = product("cpu", *arguments), product("numpy", *arguments)
    np.testing.assert_allclose(got, expected, 2**-7 * bfloat16, 1e-5 * np.abs(expected).max(initial=0), equal_nan=False)


@pytest.mark.parametrize("device", ["numpy", "cpu"])
def test_each_input_is_within_half_a_step_whatever_the_other_rows_hold(device):
    x = normal(7, 32) * np.float32([1, 1e-20, 1e20, 1, 1, 0, 1])[:, None]
    x[3], x[4], x[6], x[0, :5] = np.abs(x[3]) + 5, -np.abs(x[4]), 3, 0
    got = product(device, x, np.eye(32, dtype=np.int8), np.ones(32, np.float32), normal(0), 7)
    steps = (x.max(axis=1, initial=0) - x.min(axis=1, initial=0))[:, None] / 254
    assert (np.abs(got - x) <= 0.501 * steps).all()
    assert not got[x == 0].any() and (got[0] != x[0]).any()


@pytest.mark.parametrize("device", ["numpy", "cpu"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_row_that_is_not_finite_shows_and_spoils_no_other(device, bad):
    x = normal(3, 40)
    x[1, 17] = bad
    got = product(device, x, *random_weights(5, 40), normal(5), 3)
    assert np.isnan(got[1]).all() and np.isfinite(got[[0, 2]]).all()


def test_the_largest_sums_do_not_overflow():
    values = np.repeat(np.int8([[-128], [127]]), MOST_INT8_INPUTS, axis=1)
    x = operand(np.ones((1, MOST_INT8_INPUTS), np.float32), False)
    got = product("cpu", x, values, np.ones(2, np.float32), normal(0), 1)
    np.testing.assert_allclose(got, [[-128 * MOST_INT8_INPUTS, 127 * MOST_INT8_INPUTS]], rtol=1e-6)
