"""Run by test_numba.py, each in a process of its own: the simulator replaces the compiler for good."""

import ctypes
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
from numba import cuda

from lightkern.cuda_device import CudaDevice
from lightkern_kernels.cuda import numba_loss, tuning
from tests.cuda_on_host import new_driver
from tests.kernels import assert_matches_reference, blank, normal


def compiled():
    """Numba's real compiler and argument passing, up to its calls of the driver."""
    from numba.cuda import codegen, dispatcher

    driver = new_driver()
    device = CudaDevice(0, driver.library)
    buffers = [device.allocate((3, 5)) for _ in range(4)]
    context = SimpleNamespace(device=SimpleNamespace(compute_capability=(9, 0), id=0))
    with (
        mock.patch.object(cuda.cudadrv.devices._runtime, "get_or_create_context", lambda _: context),
        mock.patch.object(codegen.CUDACodeLibrary, "get_cufunc"),
        mock.patch.object(cuda, "external_stream", cuda.cudadrv.driver.Stream),
        mock.patch.object(dispatcher.driver, "_to_core_stream", lambda stream: stream.handle),
        mock.patch.object(dispatcher, "launch") as launch,
        tuning.trying(bce="numba"),
    ):
        ptx, _ = cuda.compile_ptx(numba_loss.bce_kernel, numba_loss.SIGNATURE, cc=(9, 0))
        device.launch(device.kernels.bce_with_logits, *buffers, None, 0.5)
    assert ".entry" in ptx and "ex2.approx" in ptx and ".f64" not in ptx

    stream, _, _, *arguments = launch.call_args.args
    assert stream == device.stream.ptr
    pointers = [buffer.data.ptr for buffer in buffers]
    assert [getattr(value, "value", value) for value in arguments] == [*pointers, 0, False, 0.5, 5, 15]


class SimulatedKernel:
    """Numba's simulator has no streams and no pointers. This gives it the host runner's."""

    def __init__(self, driver):
        self.driver, self.kernel = driver, cuda.jit(numba_loss.bce_kernel)

    def __getitem__(self, configuration):
        *_, stream = configuration

        def launch(*arguments):
            size = arguments[-1]
            arrays = [
                np.ctypeslib.as_array((ctypes.c_float * size).from_address(p)) if p else None for p in arguments[:5]
            ]
            # A small grid, since each simulated thread is a real one; it also makes them loop.
            self.driver.enqueue(stream, lambda: self.kernel[2, 4](*arrays, *arguments[5:]), "numba")

        return launch


def simulated():
    driver = new_driver()
    device = CudaDevice(0, driver.library)
    cuda.external_stream = lambda pointer: pointer
    numba_loss._compiled_for = lambda card: SimulatedKernel(driver)
    tuning.choose(bce="numba")

    logits, targets = 3 * normal(7, 3), np.abs(normal(7, 3, seed=1)).clip(0, 1)
    logits[0], targets[0] = [0, -200, 200], [0, 1, 1]
    for weights in (None, normal(7)):
        assert_matches_reference(device, "bce_with_logits", blank(7, 3), blank(7, 3), logits, targets, weights, 0.5)
    assert driver.calls["numba"] == 2

    buffers = [device.zeros((1, 1)) for _ in range(4)]
    graph = device.capture([(device.kernels.bce_with_logits, (*buffers, None, 1.0))])
    assert device.download(buffers[1]) == 0  # captured, and not yet run
    graph(1)
    assert device.download(buffers[1]) == 0.5


if __name__ == "__main__":
    {"compiled": compiled, "simulated": simulated}[sys.argv[1]]()
