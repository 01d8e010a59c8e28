import pytest

from lightkern.cuda_device import CudaDevice
from tests import cuda_on_host
from tests.conftest import open_device


@pytest.fixture(params=["cuda-on-host", "cuda"])
def gpu(request):
    """The CUDA backend on the host, and on the card where there is one."""
    return open_device(request.param)


@pytest.fixture
def driver():
    """A stand-in machine with two cards, for this test alone."""
    return cuda_on_host.new_driver(cards=2)


@pytest.fixture
def host(driver):
    """Its first card."""
    return CudaDevice(0, driver.library)
