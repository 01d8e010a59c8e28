import re

import numpy as np
import pytest

import lightkern as lk
from lightkern import doctor
from tests.core import run_python


@pytest.mark.parametrize("name", ["gpu", "CPU", "cuda:", "cuda:-1", "", 0])
def test_an_unknown_name_lists_the_choices(name):
    with pytest.raises(ValueError, match="choose auto, cuda, cuda:N, cpu or numpy"):
        lk.get_device(name)


def test_without_a_gpu_cuda_fails_at_once_and_auto_is_the_cpu():
    code = """
import sys, lightkern as lk
try:
    lk.tensor([1.0], device="cuda")
except lk.DeviceError as error:
    print(error)
print(lk.tensor([1.0]).device, "numba" in sys.modules)
"""
    message, rest = run_python(code, CUDA_VISIBLE_DEVICES="").rsplit("\n", 1)
    assert re.match("cannot use cuda:0: .*(install|nvidia-smi)", message)
    assert rest == "cpu False"


def test_doctor_passes_with_or_without_a_gpu(capsys):
    assert doctor.run() == 0
    printed = capsys.readouterr().out
    assert f"numpy {np.__version__}" in printed
    assert re.search(r"^cpu: \d+ threads?: ok", printed, re.MULTILINE)
    assert re.search(r"^cuda(: not available: |:0: .*: ok)", printed, re.MULTILINE)


def test_doctors_trial_agrees_on_every_backend(compiled_device):
    gap = np.abs(doctor.trial(compiled_device) - doctor.trial(lk.get_device("numpy")))
    assert gap.max() < doctor.TOLERANCE


@pytest.mark.parametrize("broken", [lambda out, x: np.abs(x, out=out), lambda out, x: out.fill(np.nan), lambda: None])
def test_doctor_fails_on_a_wrong_kernel(monkeypatch, capsys, broken):
    monkeypatch.setattr(lk.get_device("cpu").kernels, "relu_forward", broken)
    assert doctor.run() == 1
    assert re.search("^cpu: .*FAILED", capsys.readouterr().out, re.MULTILINE)
