import importlib
import inspect

import numpy as np
import pytest

from lightkern_kernels.encoder_interface import Backend
from lightkern_kernels.lookup import FILE_OF_KERNEL
from tests.kernels import assert_matches_reference, blank, normal


@pytest.mark.parametrize("backend", ["reference", "cpu", "cuda"])
def test_backend_has_every_kernel_with_the_declared_parameters(backend):
    if backend == "cuda":
        pytest.importorskip("cupy")
    kernels = importlib.import_module(f"lightkern_kernels.{backend}")
    for name, file in FILE_OF_KERNEL.items():
        if (backend, file) == ("cuda", "int8") and not kernels.prefers_int8():
            continue
        declared = list(inspect.signature(getattr(Backend, name)).parameters)[1:]
        assert list(inspect.signature(getattr(kernels, name)).parameters) == declared, name


@pytest.mark.parametrize("wrong", [np.abs, lambda x: x * np.nan])
def test_the_comparison_can_fail(monkeypatch, wrong):
    import lightkern as lk

    device = lk.get_device("cpu")
    monkeypatch.setattr(device.kernels, "relu_forward", lambda out, x: np.copyto(out, wrong(x)))
    with pytest.raises(AssertionError):
        assert_matches_reference(device, "relu_forward", blank(9), normal(9))
