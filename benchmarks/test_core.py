"""`pytest benchmarks/`: each fused kernel and the whole step, on every backend and in PyTorch."""

import contextlib

import pytest

import lightkern as lk
from benchmarks import own_work
from benchmarks.shapes import SIZES, least_bytes

VARIANTS = {
    "gather": {"fused": {}, "fused, ragged": {"ragged": True}, "unfused": {"fused": False}},
    "scatter": {"fused": {}, "fused, ragged": {"ragged": True}, "unfused": {"fused": False}},
    "bce": {"fused": {}, "unfused": {"fused": False}, "Numba-CUDA": {}},
    "step": {
        "fused": {},
        "exact Adam": {"lazy": False},
        "unfused": {"fused": False},
        "not replayed": {"replayed": False},
    },
}
TORCH_VARIANTS = {
    "gather": {"mean": {"mode": "mean"}, "weighted sum": {"mode": "sum"}},
    "scatter": {"index_add": {}},
    "bce": {"no autograd": {}},
    "step": {"fused Adam": {"sparse": False}, "sparse Adam": {"sparse": True}},
}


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
    benchmark.group = f"{labels['work']}, {labels['size']}"
    benchmark.extra_info.update(labels)
    benchmark(finished_work)


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_copy(benchmark, backend):
    device = open_device(backend)
    work, size = own_work.copy(device)
    measure(benchmark, work, device.synchronize, work="copy", size="256 MB", who=backend, variant="", bytes=size)


@pytest.mark.parametrize("backend", ["numpy", "cpu", "cuda"])
@pytest.mark.parametrize(("work", "size", "variant"), cases(VARIANTS))
def test_lightkern(benchmark, work, size, variant, backend):
    device, choice = open_device(backend), contextlib.nullcontext()
    if variant == "Numba-CUDA":
        if backend != "cuda":
            pytest.skip("a GPU kernel")
        pytest.importorskip("numba_cuda")
        from lightkern_kernels.cuda import tuning

        choice = tuning.trying(bce="numba")
    with choice:
        call = getattr(own_work, work)(device, SIZES[size], **VARIANTS[work][variant])
        labels = {"who": backend, "variant": variant, "bytes": least_bytes(work, SIZES[size])}
        measure(benchmark, call, device.synchronize, work=work, size=size, **labels)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("work", "size", "variant"), cases(TORCH_VARIANTS))
def test_torch(benchmark, work, size, variant, device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    from benchmarks import torch_work

    call = getattr(torch_work, work)(device, SIZES[size], **TORCH_VARIANTS[work][variant])
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    labels = {"who": f"PyTorch {device}", "variant": variant, "bytes": least_bytes(work, SIZES[size])}
    measure(benchmark, call, wait, work=work, size=size, **labels)
