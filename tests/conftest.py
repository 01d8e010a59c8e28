import os
import signal
from pathlib import Path

import pytest

import lightkern as lk
from lightkern.device import DeviceError, get_device

DATA = os.environ.get("LIGHTKERN_DATA")  # laid out as benchmarks/datasets.py describes

# A shell starts a background job with Ctrl-C ignored, which the processes that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def open_device(name):
    if name == "cuda-on-host":
        from tests import cuda_on_host

        return cuda_on_host.device()
    try:
        return get_device(name)
    except DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["numpy", "cpu", "cuda-on-host", "cuda"])
def device(request):
    """Every backend. The CUDA sources run on the host, and also on the card where there is one."""
    return open_device(request.param)


@pytest.fixture(params=["cpu", "cuda-on-host", "cuda"])
def compiled_device(request):
    """Every backend but the reference."""
    return open_device(request.param)


@pytest.fixture
def data_folder():
    """The public data sets, which are not part of the project."""
    if not DATA:
        pytest.skip("LIGHTKERN_DATA does not name a folder of data sets")
    return Path(DATA).resolve()


@pytest.fixture(autouse=True)
def seeded():
    lk.manual_seed(0)
