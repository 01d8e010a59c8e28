"""What the tests of the encoder's kernels share: operands of either type, and spare rows."""

import numpy as np
import pytest

from lightkern_kernels.encoder_interface import Dropout
from lightkern_kernels.reference.operands import reals, to_bfloat16
from tests.kernels import Workspace, map_arrays, normal, run_kernel, run_reference

SPARE = 3  # rows past the live ones
KEY = np.uint32([123456789, 987654321])

both_types = pytest.mark.parametrize("bfloat16", [False, True], ids=["float32", "bfloat16"])
dropouts = pytest.mark.parametrize("dropout", [Dropout(KEY, 0.0), Dropout(KEY, 0.3)], ids=["whole", "dropout"])


def operand(values, bfloat16):
    return to_bfloat16(values) if bfloat16 else values


def rows(live, width, bfloat16=False, seed=0, spare=np.nan):
    """Random live rows, then spare ones."""
    return operand(np.vstack([normal(live, width, seed=seed), np.full((SPARE, width), spare, np.float32)]), bfloat16)


def unwritten(*shape, bfloat16=False):
    return operand(np.full(shape, np.nan, np.float32), bfloat16)


def assert_live_rows_match(device, name, *arguments, live, tolerance=2e-5):
    """Compare every array with the reference's, to `tolerance` of its largest value; bfloat16 gets one rounding more.

    `live` maps the length of each output that has spare rows to its live rows. Spare rows must be 0, except after a
    product, and on the CPU, whose products never read them. Returns the reference's arguments.
    """
    got, expected = run_kernel(device, name, *arguments), run_reference(name, *arguments)
    before, mine, theirs = [], [], []
    for argument, left, right in zip(arguments, got, expected, strict=True):
        if not isinstance(argument, Workspace):
            for arrays, value in ((before, argument), (mine, left), (theirs, right)):
                map_arrays(arrays.append, value)
    for number, (first, actual, wanted) in enumerate(zip(before, mine, theirs, strict=True)):
        where = f"array {number} of {name}"
        if np.array_equal(reals(first), reals(wanted), equal_nan=True):
            np.testing.assert_array_equal(actual, first, f"{where} is an input")
            continue
        if device.backend == "cpu" or name.startswith("linear"):
            actual, wanted = (array[: live.get(len(array))] for array in (actual, wanted))
        rtol = 2**-7 if actual.dtype == np.uint16 else 0
        atol = tolerance * np.abs(reals(wanted)).max(initial=1)
        np.testing.assert_allclose(reals(actual), reals(wanted), rtol, atol, equal_nan=False, err_msg=where)
    return map_arrays(lambda a: a.astype(np.float32) if a.dtype == np.float64 else a, expected)
