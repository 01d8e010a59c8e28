"""Runs the unchanged `.cu` files on the host, through the real launchers and the real `CudaDevice`.

It finds wrong results, missing barriers, reads of memory that nothing wrote, launches that do not match their
kernel, and misuse of streams and capture. It cannot see a missing atomic or a race between blocks that run at
the same time, cannot run inline PTX, and says nothing about speed.
"""

import functools
import importlib.util
import os
import shutil
import sys

import pytest

from lightkern.cuda_device import CudaDevice
from lightkern.device import _devices
from tests.cuda_on_host.building import header_folders

NAME = "cuda-on-host"


def require(found, what):
    """Skip a test that lacks a tool. In CI that is a failure."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def require_tools():
    require(sys.platform == "linux" and shutil.which("g++") and shutil.which("nm"), "Linux, g++ and nm")
    require(importlib.util.find_spec("cupy"), 'CuPy: pip install ".[cuda-on-host]"')
    require(header_folders(), 'the CUDA headers: pip install ".[cuda-on-host]"')


def new_driver(**options):
    """A stand-in machine of its own. `CudaDevice(index, driver.library)` opens one of its cards."""
    require_tools()
    from tests.cuda_on_host.driver import Driver

    return Driver(**options)


@functools.cache
def shared_driver():
    """The machine behind `device()`."""
    return new_driver()


def device():
    """The CUDA device on the host. Once this has been called, `device="cuda-on-host"` names it too."""
    if NAME not in _devices:
        _devices[NAME] = CudaDevice(0, shared_driver().library)
        _devices[NAME].name = NAME
    return _devices[NAME]
