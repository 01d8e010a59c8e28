import numpy as np
import pytest

from tests.kernels import Workspace, blank, normal
from tests.kernels.encoder import SPARE, assert_live_rows_match, rows, unwritten


@pytest.mark.parametrize(
    ("live", "width", "bfloat16"), [(0, 8, True), (5, 37, False), (70, 136, False), (1, 8, True), (70, 136, True)]
)
def test_forward_and_backward(compiled_device, live, width, bfloat16):
    x, bias, count = rows(live, width, bfloat16), 3 * normal(width), np.int32([live])
    out, spare = unwritten(live + SPARE, width, bfloat16=bfloat16), {live + SPARE: live}
    assert_live_rows_match(compiled_device, "bias_gelu_forward", out, x, bias, count, live=spare)
    workspace = Workspace("gelu_workspace_bytes", live + SPARE, width)
    arguments = out, blank(width), workspace, rows(live, width, bfloat16, seed=1), x, bias, count
    assert_live_rows_match(compiled_device, "bias_gelu_backward", *arguments, live=spare)


def test_far_from_zero_it_is_relu_and_nan_stays_nan(device):
    x = device.upload(np.float32([[-1e30, -3e3, -40, 0, 40, 3e3, 1e30, np.nan]]))
    device.launch(device.kernels.bias_gelu_forward, x, x, device.zeros((8,)), device.upload(np.int32([1])))
    np.testing.assert_allclose(device.download(x)[0], [0, 0, 0, 0, 40, 3e3, 1e30, np.nan], 1e-6, 1e-6)
