"""Time the three fused kernels and the sentiment example's step, and the device's copy and matrix rates."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import array_work, own_work
from benchmarks.report.rows import COPY, PRODUCT, REPEATS, Log, numba_cuda_loss
from benchmarks.report.settings import Settings
from benchmarks.report.stopwatch import Stopwatch, TorchStopwatch, torch_modes
from benchmarks.shapes import Size, Work, least_bytes
from benchmarks.variants import OWN
from lightkern.device import Device


def cases(settings: Settings) -> Iterator[tuple[str, str, Size]]:
    """Each work, and the name and size of its input."""
    scale = settings.scale
    for work in ("gather", "scatter"):
        yield from ((work, name, size) for name, size in scale.sizes().items())
    yield from (("bce", "example", scale.example), ("bce", "large", scale.large), ("step", "example", scale.example))


def _time(log: Log, watch: Stopwatch, case: tuple[str, str, Size], make: Callable[[], Work], **labels: Any) -> None:
    work, name, size = case
    with log.row(work, name, **labels) as row:
        row.update(watch.warm_and_cold(make(), size.batch_count), bytes=least_bytes(work, size))


def _time_limits(
    log: Log, watch: Stopwatch, side: Any, device: Device | str, system: str, products: bool = True
) -> None:
    with log.row(COPY, f"{watch.scale.megabytes} MB", system) as row:
        work, moved = side.copy(device, watch.scale.megabytes)
        row.update(watch.warm(work), bytes=moved)
    for precision in ("bfloat16", "float32") if products else ():
        with log.row(PRODUCT, precision, system) as row:
            work, operations = side.product(device, watch.scale.product_side, precision == "bfloat16")
            row.update(watch.warm(work), operations=operations)


def lightkern(settings: Settings, log: Log, brief: bool = False) -> None:
    """With `brief`, only as it comes and without the matrix products."""
    watch = Stopwatch(settings)
    device, system = watch.device, settings.system
    _time_limits(log, watch, own_work, device, system, products=not brief)
    for case in cases(settings):
        work, name, size = case
        for variant, options in ({"fused": {}} if brief else OWN[work]).items():
            make = functools.partial(getattr(own_work, work), device, size, **options)
            _time(log, watch, case, make, system=system, variant=variant)
    with log.row(REPEATS, "large, Zipf", system) as row:
        runs = (device.download(own_work.scatter(device, settings.scale.large)()) for _ in range(3))
        first = next(runs)
        row["same_bits"] = all(np.array_equal(first, again) for again in runs)
        if not row["same_bits"]:
            raise AssertionError("the same update gave different tables")
        row["note"] = "the same bits in three runs"


def numba_cuda(settings: Settings, log: Log) -> None:
    with numba_cuda_loss():
        watch = Stopwatch(settings)
        for case in cases(settings):
            if case[0] == "bce":
                make = functools.partial(own_work.bce, watch.device, case[2])
                _time(log, watch, case, make, system=settings.system, variant="Numba-CUDA")


def arrays(settings: Settings, log: Log) -> None:
    watch = Stopwatch(settings)
    for case in cases(settings):
        if make := getattr(array_work, case[0], None):
            system = "CuPy" if watch.on_gpu else "NumPy"
            _time(log, watch, case, functools.partial(make, watch.device, case[2]), system=system, variant="unfused")


def pytorch(settings: Settings, log: Log, compiled: bool = False) -> None:
    modes, watch = torch_modes(settings, compiled), TorchStopwatch(settings)
    from benchmarks import torch_work

    if not compiled:
        _time_limits(log, watch, torch_work, settings.device, modes[0].name)
    for mode in modes:  # graphs last: a capture that fails can spoil all later work
        for case in cases(settings):
            work, _, size = case
            for variant, options in mode.variants[work].items():
                make = functools.partial(getattr(torch_work, work), settings.device, size, **options, mode=mode)
                _time(log, watch, case, make, system=mode.name, variant=variant)
