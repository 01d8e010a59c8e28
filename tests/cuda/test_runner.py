"""The host runner must catch the faults that it is there for."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

from lightkern_kernels.cuda.launching import Source
from lightkern_kernels.reference.operands import reals, to_bfloat16
from tests.cuda import run_python
from tests.cuda_on_host import require, require_tools
from tests.kernels import normal

FAULTS = Source(Path(__file__).with_name("faults.cu"))
TENSOR_CORES = Source(Path(__file__).with_name("tensor_cores.cu"))


def launch(device, name, *arguments, blocks=1, **options):
    with device.current():
        FAULTS.launch(name, blocks, *arguments, **options)


@pytest.mark.parametrize(
    ("name", "order"), [("reverse", np.arange(256)[::-1]), ("reverse_in_warp", np.arange(256) ^ 31)]
)
def test_missing_barrier_reads_nan(host, name, order):
    for sound in (True, False):
        x = host.upload(np.arange(256, dtype=np.float32))
        launch(host, name, x, sound, shared_bytes=1024)
        assert np.array_equal(host.download(x), order) if sound else np.isnan(host.download(x)).any()


def test_fresh_memory_is_nan(host):
    assert np.isnan(host.download(host.allocate((100,)))).all()


def test_blocks_warps_and_lanes_run_in_changing_order(host):
    firsts = []
    for _ in range(30):
        order = host.allocate((512,), np.int32)
        launch(host, "record_order", order, host.zeros((1,), np.int32), blocks=2)
        assert sorted(host.download(order)) == list(range(512))
        firsts.append(host.download(order)[0])
    assert all(len(set(part)) > 1 for part in np.unravel_index(firsts, (2, 8, 32)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("shuffle_without_a_lane", "deadlock"),
        ("shuffle_outside_the_mask", "missing from the mask"),
        ("split_barrier", "different barriers"),
    ],
)
def test_undefined_synchronization(host, name, message):
    x = host.zeros((256,))
    with pytest.raises(RuntimeError, match=f"{name}.*{message}"):
        launch(host, name, x)
    host.launch(host.kernels.fill, x, 2.0)  # the next launch is not affected
    assert (host.download(x) == 2).all()


def test_write_past_the_end(host):
    from tests.cuda_on_host.building import SANITIZING

    if SANITIZING:
        pytest.skip("AddressSanitizer would end the process")
    with pytest.raises(RuntimeError, match="past the end"):
        launch(host, "write_at", host.zeros((5,)), 5, 1.0, threads=1)


def test_arguments_are_checked_against_the_signature(host, driver):
    x, index, value = host.zeros((4,)), np.int32(0), np.float32(1)
    wrong = {
        "takes 3 arguments": (x, index),
        "declared int, but got int": (x, 0, value),
        "declared float, but got float": (x, index, 1.0),
        "got an array of int32": (x.view(np.int32), index, value),
        "strided": (x[::2], index, value),
        r"declared float\*, but got ndarray": (np.zeros(1, np.float32), index, value),
    }
    with host.current():
        kernel = driver.library("cupy").RawKernel(FAULTS.code, "write_at")
        kernel((1,), (1,), (x, index, value))
        for message, arguments in wrong.items():
            with pytest.raises(TypeError, match=message):
                kernel((1,), (1,), arguments)
    assert host.download(x).tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("grid", "block", "shared"), [((0,), (1,), 0), ((1, 65536), (1,), 0), ((1,), (64,), 0), ((1,), (1,), 49153)]
)
def test_launch_limits(host, driver, grid, block, shared):
    arguments = host.zeros((1,)), np.int32(0), np.float32(1)
    with host.current(), pytest.raises(ValueError, match="invalid launch"):
        driver.library("cupy").RawKernel(FAULTS.code, "write_at")(grid, block, arguments, shared_mem=shared)


def test_work_that_bypasses_the_device_fails(host):
    import cupy

    if cupy.cuda.is_available():
        pytest.skip("CuPy would send this host memory to the real card")
    x = host.zeros((4,))
    for stray in (lambda: x + 1, x.get, x.copy, lambda: x.fill(1), lambda: np.asarray(x), lambda: float(x[0])):
        with pytest.raises((RuntimeError, TypeError)):
            stray()


@pytest.mark.parametrize("action", ["alloc", "synchronize", "copy"])
def test_capture_refuses_what_a_graph_cannot_hold(host, driver, action):
    cuda, x, array = driver.library("cupy").cuda, host.zeros((1,)), np.zeros(1, np.float32)
    actions = {
        "alloc": lambda stream: cuda.alloc(4),
        "synchronize": lambda stream: stream.synchronize(),
        "copy": lambda stream: cuda.runtime.memcpyAsync(
            array.ctypes.data, x.data.ptr, 4, cuda.runtime.memcpyDeviceToHost, stream.ptr
        ),
    }
    with pytest.raises(RuntimeError, match="capture"):
        host.capture([(lambda: actions[action](cuda.get_current_stream()), ())])


def test_graph_freezes_scalars_and_does_not_own_its_buffers(host):
    values, x = [1.0], host.zeros((1,))
    buffers = [x]
    graph = host.capture([(lambda: host.kernels.fill(buffers[0], values[0]), ())])
    values[0] = 2.0
    graph(1)
    assert host.download(x) == 1
    del x, buffers[0]
    with pytest.raises(RuntimeError, match="freed"):
        graph(1)


def test_copies_happen_as_late_as_cuda_allows(host, driver):
    x = host.upload(np.float32([1]))
    driver.pinned[0][:4] = 0  # as if the staging buffer had been reused too soon
    assert host.download(x) == 0


def test_dropped_buffer_outlives_the_copy_into_it(host, driver, monkeypatch):
    alive, move = [], ctypes.memmove
    x = host.allocate((1,))
    monkeypatch.setattr(ctypes, "memmove", lambda *arguments: (alive.append(len(driver.allocations)), move(*arguments)))
    host.write(x, np.float32([1]))
    del x
    host.synchronize()
    assert (alive, len(driver.allocations)) == ([1], 0)


def test_tensor_cores(gpu):
    if gpu.compute_capability < 80:
        pytest.skip("this card has no bf16")
    tiles, sums = to_bfloat16(normal(2, 512)), gpu.upload(normal(16, 16))
    with gpu.current():
        TENSOR_CORES.launch("multiply", 1, sums, *map(gpu.upload, tiles), 16, 24, threads=32)
    a, b = np.float64(reals(tiles))[:, 16:400].reshape(2, 16, 24)[:, :, :16]
    np.testing.assert_allclose(gpu.download(sums), normal(16, 16) + a @ b + a @ b.T, atol=1e-4)


@pytest.mark.parametrize(("start", "stride"), [(8, 16), (0, 20)])
def test_misaligned_tile(host, start, stride):
    tile = host.zeros((512,), np.uint16)
    with host.current(), pytest.raises(RuntimeError, match="wmma"):
        TENSOR_CORES.launch("multiply", 1, host.zeros((16, 16)), tile, tile, start, stride, threads=32)


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_missing_tool_fails_only_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        require(False, "a tool")
    assert raised.type is outcome


def run_sanitized(*arguments):
    require_tools()
    # The C++ library comes too: AddressSanitizer must find its exception handling at start-up.
    names = ["libasan.so", "libstdc++.so"]
    paths = [subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip() for name in names]
    require(all(Path(path).is_file() for path in paths), "g++'s AddressSanitizer library")
    return run_python(*arguments, LD_PRELOAD=" ".join(paths), ASAN_OPTIONS="detect_leaks=0:protect_shadow_gap=0")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "index", "message"),
    [
        ("read_vector_at", 8, "heap-buffer-overflow"),
        ("read_vector_at", 1, "misaligned"),
        ("read_shared_at", 8, "global-buffer-overflow|insufficient space"),
    ],
)
def test_sanitizers_name_the_fault(name, index, message):
    script = (
        "from tests.cuda.test_runner import launch; from tests.cuda_on_host import device;"
        f"launch(device(), {name!r}, device().zeros((8,)), {index}, threads=1)"
    )
    result = run_sanitized("-c", script)
    assert result.returncode != 0
    assert any(part in result.stderr for part in message.split("|")), result.stderr


@pytest.mark.slow
def test_kernels_are_clean_under_the_sanitizers():
    folders = "tests/kernels", *(f"tests/cuda/test_{name}.py" for name in ("variants", "encoder", "merging"))
    result = run_sanitized("-m", "pytest", "-q", "--capture=sys", "-k", "cuda-on-host", *folders)
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout[-3000:] + result.stderr[-5000:]
