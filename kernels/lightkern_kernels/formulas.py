"""Scalar formulas that the CPU and the Numba-CUDA kernels both compile."""

from collections.abc import Callable
from typing import Any

import numpy as np

ZERO, ONE = np.float32(0), np.float32(1)  # a Python constant would make the arithmetic float64


def bce_formula(exp: Callable[[Any], Any], log1p: Callable[[Any], Any]) -> Callable[[Any, Any], tuple[Any, Any]]:
    """`(logit, target) -> (loss, gradient)`, on the compiler's own `exp` and `log1p`."""

    def bce(logit: Any, target: Any) -> tuple[Any, Any]:
        small = exp(-abs(logit))  # at most 1, so nothing overflows
        sigmoid = max(small, ONE * (logit >= ZERO)) / (ONE + small)
        return max(logit, ZERO) - logit * target + log1p(small), sigmoid - target

    return bce
