"""`CudaDevice` against the way CUDA and CuPy behave, and what opening one says when something is missing."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from lightkern import cuda_device
from lightkern.cuda_device import STAGING_BYTES, CudaDevice
from lightkern.device import DeviceError, get_device
from lightkern_kernels.interface import Operation
from tests.cuda import run_python
from tests.cuda_on_host import new_driver
from tests.kernels import normal


def doubling(device, x):
    return device.kernels.arithmetic, (x, x, x, Operation.ADD)


@pytest.mark.parametrize(
    "array", [normal(5, 3).T, normal(9)[::-2], np.float32(3), np.zeros((0, 4), np.int32), normal(7) > 0]
)
def test_round_trip(gpu, array):
    buffer = gpu.upload(np.asarray(array))
    np.testing.assert_array_equal(gpu.download(gpu.clone(buffer)), array, strict=True)
    assert not gpu.download(gpu.zeros(array.shape, array.dtype)).any()


def test_write_converts_and_lets_go_of_the_array_at_once(gpu):
    buffer, array = gpu.allocate((3,), np.int32), np.arange(3)
    gpu.write(buffer, array)
    array[:] = 9
    assert gpu.download(buffer).tolist() == [0, 1, 2]


def test_strided_buffer_is_refused(gpu):
    with pytest.raises(ValueError, match="contiguous"):
        gpu.download(gpu.zeros((4,))[::2])


def test_staging_is_not_overwritten_before_the_card_has_read_it(gpu):
    arrays = [np.arange(size, dtype=np.int32) + size for size in (7, STAGING_BYTES // 5, STAGING_BYTES + 3, 1, 900_000)]
    buffers = [gpu.upload(array) for array in arrays]
    assert all(np.array_equal(gpu.download(buffer), array) for buffer, array in zip(buffers, arrays, strict=True))


def test_view_keeps_its_owner_alive(gpu):
    owner = gpu.upload(np.arange(8, dtype=np.float32))
    view = gpu.view(gpu.address(owner) + 16, (2, 2), np.float32, owner)[1]
    del owner
    gpu.zeros((8,))
    assert gpu.download(view).tolist() == [6, 7]


def test_steps_are_one_graph_launch_each_and_never_wait(host, driver):
    x = host.zeros((3,))
    graph = host.capture([doubling(host, x)] * 3)
    driver.calls.clear()
    host.write(x, np.float32([1, 2, 3]))
    graph(2)
    assert driver.calls == {"upload": 1, "graph": 2}
    assert host.download(x).tolist() == [64, 128, 192]


def test_graph_of_nothing(gpu):
    empty = gpu.allocate((0,))
    gpu.capture([(gpu.kernels.fill, (empty, 1.0))])(2)
    assert gpu.download(empty).shape == (0,)


def test_failed_capture_leaves_the_device_usable(gpu):
    x = gpu.upload(np.float32([1]))
    with pytest.raises(ZeroDivisionError):
        gpu.capture([doubling(gpu, x), (lambda: 1 / 0, ())])
    gpu.capture([doubling(gpu, x)])(1)
    assert gpu.download(x) == 2


def test_other_threads_work_on_during_a_capture_and_stay_out_of_it(gpu):
    x, y = gpu.upload(np.float32([1])), gpu.upload(np.float32([1]))

    def meanwhile():
        gpu.run(*doubling(gpu, y))
        return gpu.download(gpu.clone(y))

    with ThreadPoolExecutor(1) as pool:
        seen = []
        graph = gpu.capture([doubling(gpu, x), (lambda: seen.append(pool.submit(meanwhile).result()), ())])
    graph(3)
    assert (seen, gpu.download(x), gpu.download(y)) == ([2], 8, 2)


def test_threads_capture_and_upload_at_once(gpu):
    together = threading.Barrier(4)

    def work(number):
        together.wait()
        x = gpu.allocate((1000,))
        graph = gpu.capture([doubling(gpu, x)])
        for step in range(10):
            gpu.write(x, np.full(1000, number + step))
            graph(2)
            assert (gpu.download(x) == 4 * (number + step)).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_second_card_and_the_callers_own_are_kept_apart(host, driver):
    second = CudaDevice(1, driver.library)
    x = second.upload(np.float32([1]))
    with host.current():
        second.capture([doubling(second, x)])(1)
        assert (driver.current.card, driver.get_current_stream()) == (0, host.stream)
    assert (second.name, x.data.device_id, second.download(x)) == ("cuda:1", 1, 2)
    assert second.view(second.address(x), (1,), np.float32, x).data.device_id == 1
    with pytest.raises(TypeError, match="another card"):
        host.run(*doubling(host, x))


def test_second_card_creates_no_context_on_the_first(machine):
    machine.cards = 2
    device = get_device("cuda:1")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: device.download(device.zeros((1,)))).result() == 0
    assert machine.contexts == {1}


def test_out_of_memory_leaves_the_device_usable(gpu):
    x = gpu.upload(np.float32([1]))
    with pytest.raises(MemoryError, match=f"{gpu.name} is out of memory"):
        gpu.allocate((1 << 50,))
    gpu.run(*doubling(gpu, x))
    assert gpu.download(x) == 2


def test_driver_that_runs_out_of_memory_raises_memory_error_too(host):
    import cupy

    def load_kernel():
        raise cupy.cuda.runtime.CUDARuntimeError(cuda_device.OUT_OF_MEMORY)

    with pytest.raises(MemoryError):
        host.launch(load_kernel)


def test_stand_in_has_nothing_that_cupy_lacks(driver):
    import cupy

    stand_in = driver.library("cupy")
    for part in (lambda cuda: cuda, lambda cuda: cuda.runtime, lambda cuda: cuda.driver):
        ours, real = part(stand_in.cuda), part(cupy.cuda)
        assert [name for name in vars(ours) if not hasattr(real, name)] == []


# Opening a device


@pytest.fixture
def machine(monkeypatch):
    """A process that has opened no card yet, and whose `import cupy` gives a stand-in with one."""
    driver = new_driver()
    driver.library("cupy").cuda.nvrtc.getVersion()  # loading NVRTC imports the real CuPy, so it comes first
    monkeypatch.setattr(cuda_device, "_opened", {})
    monkeypatch.setitem(sys.modules, "cupy", driver.library("cupy"))
    return driver


def failing(error):
    def fail(*arguments):
        raise error

    return fail


def assert_refused(message, name="cuda"):
    with pytest.raises(DeviceError, match=message):
        get_device(name)
    if name == "cuda":
        assert get_device("auto") is get_device("cpu")


def test_auto_is_the_gpu_where_there_is_one(machine):
    assert get_device("auto") is get_device("cuda") is get_device("cuda:0")
    assert get_device("auto").backend == "cuda"
    assert machine.calls["fill"] == 1


def test_no_such_card(machine):
    assert_refused("cuda:1.*sees 1 GPU", "cuda:1")


def test_no_driver(machine):
    machine.library("cupy").cuda.runtime.driverGetVersion = lambda: 0
    assert_refused("no NVIDIA driver.*device='cpu'")


@pytest.mark.parametrize(
    ("status", "message"),
    [(35, r"supports CUDA 12\.4.*too old.*cuda12"), (100, "CUDA_VISIBLE_DEVICES"), (3, "forked"), (999, "nvidia-smi")],
)
def test_cuda_does_not_start(machine, status, message):
    runtime = machine.library("cupy").cuda.runtime
    runtime.getDeviceCount = failing(runtime.CUDARuntimeError(status))
    runtime.driverGetVersion = lambda: 12040
    assert_refused(message)


def test_no_cupy(machine, monkeypatch):
    monkeypatch.setattr(cuda_device, "_has_driver", lambda: True)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_refused(r"CuPy is not installed.*pip install \"\.\[cuda13\]\"")


def test_no_nvrtc(machine):
    machine.library("cupy").cuda.nvrtc = SimpleNamespace(getSupportedArchs=failing(RuntimeError("no libnvrtc.so")))
    assert_refused("NVRTC.*no libnvrtc.so.*pip install")


def test_no_headers(machine):
    machine.library("cupy").RawKernel = failing(RuntimeError("Failed to find CUDA headers"))
    assert_refused("CUDA headers.*pip install")


def test_card_too_old(machine):
    machine.compute_capability = "37"
    assert_refused("compute capability is 3.7")


def test_full_card(machine):
    machine.memory_bytes = 0
    assert_refused("out of memory.*nvidia-smi")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_gets_the_cpu(machine):
    device = get_device("cuda")
    x = device.zeros((1,))
    if not (child := os.fork()):
        try:
            assert not device.usable
            assert_refused("forked.*spawn")
            with pytest.raises(DeviceError, match="forked"):
                device.download(x)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert device.usable and device.download(x) == 0


def test_auto_without_a_driver_looks_once_and_does_not_import_cupy():
    script = """
import ctypes, sys
from unittest import mock
from lightkern.device import get_device
with mock.patch.object(ctypes, "CDLL", side_effect=OSError) as load:
    print(get_device("auto"), get_device("auto"), load.call_count, "cupy" in sys.modules)
"""
    result = run_python("-c", script)
    assert result.stdout.split() == ["cpu", "cpu", "1", "False"], result.stderr
