import importlib.util
import sys

import numpy as np
import pytest

import lightkern_kernels.cuda
from lightkern_kernels.cuda import tuning
from tests.conftest import open_device
from tests.cuda import run_python
from tests.cuda_on_host import require, require_tools
from tests.kernels import assert_matches_reference, blank, normal


@pytest.fixture
def numba_cuda():
    require(importlib.util.find_spec("numba_cuda"), 'numba-cuda: pip install ".[numba-cuda]"')
    require(np.lib.NumpyVersion(np.__version__) < "2.5.0", "NumPy below 2.5, for numba-cuda")


@pytest.mark.parametrize(("check", "simulator"), [("compiled", "0"), ("simulated", "1")])
def test_without_a_card(numba_cuda, check, simulator):
    require_tools()
    result = run_python("-m", "tests.cuda.numba_checks", check, NUMBA_ENABLE_CUDASIM=simulator)
    assert result.returncode == 0, result.stderr


def test_on_the_card(numba_cuda):
    device = open_device("cuda")
    arguments = blank(700, 3), blank(700, 3), 5 * normal(700, 3), np.float32(normal(700, 3, seed=1) > 0)
    with tuning.trying(bce="numba"):
        for weights in (None, normal(700)):
            assert_matches_reference(device, "bce_with_logits", *arguments, weights, 0.5)
        buffers = [device.zeros((1, 1)) for _ in range(4)]
        graph = device.capture([(device.kernels.bce_with_logits, (*buffers, None, 1.0))])
    assert device.download(buffers[1]) == 0
    graph(1)
    assert device.download(buffers[1]) == 0.5


def test_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    monkeypatch.delitem(sys.modules, "lightkern_kernels.cuda.numba_loss", raising=False)
    monkeypatch.delitem(vars(lightkern_kernels.cuda), "numba_loss", raising=False)
    with tuning.trying(bce="numba"), pytest.raises(ImportError, match=r"pip install .*numba-cuda"):
        lightkern_kernels.cuda.bce_with_logits(*[None] * 5, 1.0)
