import numpy as np
import pytest

from lightkern_kernels.encoder_interface import Weights
from lightkern_kernels.reference.operands import reals, to_bfloat16
from tests.kernels import Workspace, blank, normal, run_kernel
from tests.kernels.encoder import SPARE, assert_live_rows_match, operand, rows, unwritten

SHAPES = [(0, 8, 8), (1, 8, 16), (7, 72, 40), (13, 200, 136), (1100, 24, 72)]  # live rows, outputs, inputs
cases = pytest.mark.parametrize(
    ("live", "outputs", "inputs", "bfloat16"),
    [(*shape, bfloat16) for shape in SHAPES for bfloat16 in (False, True)] + [(5, 37, 33, False)],
)


def product_rows(device, live, width, bfloat16, seed=0):
    return rows(live, width, bfloat16, seed, spare=np.nan if device.backend == "cpu" else 0)


def make_weights(device, outputs, inputs, bfloat16):
    """The weights, and the matrix that products must use."""
    master = normal(outputs, inputs)
    if not bfloat16:
        return Weights(master, np.empty(0, np.uint16)), master
    packed = np.full(device.kernels.packed_size(outputs, inputs), 0xFFFF, np.uint16)
    return Weights(master, run_kernel(device, "pack_weights", packed, master)[0]), reals(to_bfloat16(master))


def assert_product(got, expected):
    rtol = 2**-7 if got.dtype == np.uint16 else 0
    np.testing.assert_allclose(reals(got[: len(expected)]), expected, rtol, 1e-4, equal_nan=False)


@cases
def test_forward(device, live, outputs, inputs, bfloat16):
    weights, matrix = make_weights(device, outputs, inputs, bfloat16)
    x = product_rows(device, live, inputs, bfloat16)
    for narrow in {False, bfloat16}:
        for bias in (normal(outputs), normal(0)):
            out = unwritten(live + SPARE, outputs, bfloat16=narrow)
            got = run_kernel(device, "linear_forward", out, x, weights, bias, np.int32([live]))[0]
            added = reals(to_bfloat16(bias)) if narrow and device.backend == "cuda" else bias  # cuBLAS adds to `out`
            assert_product(got, reals(x[:live]).astype(float) @ matrix.T + (added if len(bias) else 0))


@cases
def test_backward_input(device, live, outputs, inputs, bfloat16):
    weights, matrix = make_weights(device, outputs, inputs, bfloat16)
    grad_out = product_rows(device, live, outputs, bfloat16)
    workspace = Workspace("linear_workspace_bytes", live + SPARE, outputs, inputs, bfloat16)
    for narrow, accumulate in {(bfloat16, False), (False, False), (False, True)}:
        grad_x = rows(live, inputs, seed=1) if accumulate else unwritten(live + SPARE, inputs, bfloat16=narrow)
        arguments = grad_x, workspace, grad_out, weights, np.int32([live]), accumulate
        expected = reals(grad_out[:live]).astype(float) @ matrix + (grad_x[:live] if accumulate else 0)
        assert_product(run_kernel(device, "linear_backward_input", *arguments)[0], expected)


@cases
def test_backward_weights(compiled_device, live, outputs, inputs, bfloat16):
    grad_out, x = (product_rows(compiled_device, live, n, bfloat16, seed) for seed, n in enumerate((outputs, inputs)))
    workspace = Workspace("linear_workspace_bytes", live + SPARE, outputs, inputs, bfloat16)
    for grad_bias in (blank(outputs), blank(0)):
        arguments = blank(outputs, inputs), grad_bias, workspace, grad_out, x, np.int32([live])
        assert_live_rows_match(compiled_device, "linear_backward_weights", *arguments, live={})


def test_sums_of_bfloat16_are_kept_in_float32(device):
    ones = operand(np.ones((1024, 8), np.float32), bfloat16=True)
    workspace = Workspace("linear_workspace_bytes", 1024, 8, 8, True)
    got = run_kernel(device, "linear_backward_weights", blank(8, 8), blank(8), workspace, ones, ones, np.int32([1024]))
    assert (got[0] == 1024).all() and (got[1] == 1024).all()


def test_bfloat16_rounds_to_nearest_even_and_keeps_nan():
    values = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -np.inf, 0])
    assert reals(to_bfloat16(values)).tolist() == [1, 1 + 2**-6, 1 + 2**-7, -np.inf, 0]
    assert np.isnan(reals(to_bfloat16(np.uint32([0x7FFFFFFF, 0x7F800001]).view(np.float32)))).all()
