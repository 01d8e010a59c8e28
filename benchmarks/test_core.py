"""`pytest benchmarks/`: each fused kernel and the whole step, on every backend and in PyTorch."""

import math
import time

import pytest

import lightkern as lk
from benchmarks import array_work, own_work
from benchmarks.report.rows import Skip, numba_cuda_loss
from benchmarks.shapes import SIZES, least_bytes
from benchmarks.variants import OWN, TORCH_EAGER

SECONDS = 0.3  # of calls for each figure, but at least three calls


def cases(variants):
    """The loss has no table, so it has two sizes."""
    return [
        (work, size, variant)
        for work in variants
        for size in SIZES
        for variant in variants[work]
        if (work, size) != ("bce", "million rows")
    ]


def open_device(name):
    try:
        return lk.get_device(name)
    except lk.DeviceError:
        pytest.skip("no GPU")


def measure(benchmark, call, wait, **labels):
    def finished_work():
        call()
        wait()

    finished_work()  # compiles and records
    start = time.perf_counter()
    finished_work()
    rounds = max(3, math.ceil(SECONDS / (time.perf_counter() - start)))
    benchmark.group = f"{labels['work']}, {labels['size']}"
    benchmark.extra_info.update(labels)
    benchmark.pedantic(finished_work, rounds=rounds, warmup_rounds=rounds // 4)


def measure_work(benchmark, call, wait, work, size, who, variant):
    measure(benchmark, call, wait, work=work, size=size, who=who, variant=variant, bytes=least_bytes(work, SIZES[size]))


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_copy(benchmark, backend):
    device = open_device(backend)
    work, size = own_work.copy(device)
    measure(benchmark, work, device.synchronize, work="copy", size="256 MB", who=backend, variant="", bytes=size)


@pytest.mark.parametrize("backend", ["numpy", "cpu", "cuda"])
@pytest.mark.parametrize(("work", "size", "variant"), cases(OWN))
def test_lightkern(benchmark, work, size, variant, backend):
    device = open_device(backend)
    call = getattr(own_work, work)(device, SIZES[size], **OWN[work][variant])
    measure_work(benchmark, call, device.synchronize, work, size, backend, variant)


@pytest.mark.parametrize(("work", "size", "variant"), cases({"bce": ["Numba-CUDA"]}))
def test_numba_cuda(benchmark, work, size, variant):
    device = open_device("cuda")
    try:
        with numba_cuda_loss():
            measure_work(benchmark, own_work.bce(device, SIZES[size]), device.synchronize, work, size, "cuda", variant)
    except Skip as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize(("work", "size", "variant"), cases(dict.fromkeys(["gather", "scatter", "bce"], ["CuPy"])))
def test_cupy(benchmark, work, size, variant):
    """On the host, the `numpy` backend is this peer."""
    device = open_device("cuda")
    call = getattr(array_work, work)(device, SIZES[size])
    measure_work(benchmark, call, device.synchronize, work, size, "cuda", variant)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("work", "size", "variant"), cases(TORCH_EAGER))
def test_torch(benchmark, work, size, variant, device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    from benchmarks import torch_work

    call = getattr(torch_work, work)(device, SIZES[size], **TORCH_EAGER[work][variant])
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    measure_work(benchmark, call, wait, work, size, f"PyTorch {device}", variant)
