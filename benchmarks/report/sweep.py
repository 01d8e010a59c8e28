"""Time each value in `cuda/tuning.py` against the defaults, one name at a time."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from benchmarks import own_work
from benchmarks.report.encoder import Job
from benchmarks.report.rows import DEFAULTS, SWEEP, Log, Skip, numba_cuda_loss
from benchmarks.report.settings import Settings
from benchmarks.report.steps import encoder_step, launches_of
from benchmarks.report.stopwatch import Stopwatch
from benchmarks.shapes import Work
from lightkern.device import Device
from lightkern_kernels.cuda import tuning

AGAIN = "defaults again"  # shows the noise


def _as_one_graph(device: Device, step: Callable[[], object]) -> Work:
    """Without the host's share, which no launch shape changes."""
    launches = launches_of(device, step)
    graph = device.capture(launches)
    return lambda: (graph(1), launches)  # which keeps their buffers alive


def _predicting(job: Job) -> Work:
    job.model.finish()  # which forgets the graphs that were captured with other choices
    return functools.partial(job.model.vectors, job.model.features(job.texts))


def workloads(settings: Settings, device: Device) -> dict[str, Callable[[], Work]]:
    """Each sets up afresh, since the tuning decides the sizes of workspaces."""
    scale, sizes = settings.scale, settings.scale.sizes()
    job = functools.cache(lambda: Job(settings))
    encoder = functools.cache(lambda: encoder_step(job()))
    return {
        "gather": lambda: own_work.gather(device, sizes["large, uniform"]),
        "scatter": lambda: own_work.scatter(device, sizes["large, Zipf"]),
        "bce": lambda: own_work.bce(device, scale.large),
        "packing": lambda: own_work.packing(device, scale.middling),
        "step": lambda: _as_one_graph(device, own_work.step(device, scale.example, replayed=False)),
        "middling step": lambda: _as_one_graph(device, own_work.step(device, scale.middling, replayed=False)),
        "encoder step": lambda: _as_one_graph(device, encoder()),
        "encoder predicting": lambda: _predicting(job()),
    }


def _trying(choice: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
    return numba_cuda_loss() if choice == {"bce": "numba"} else tuning.trying(**choice)


def sweep(settings: Settings, log: Log) -> None:
    watch = Stopwatch(settings)
    if not watch.on_gpu:
        raise Skip("only the CUDA kernels have a tuning table")
    others = {f"{name}={value}": {name: value} for name, values in tuning.CHOICES.items() for value in values[1:]}
    for work, make in workloads(settings, watch.device).items():
        for label, choice in {DEFAULTS: {}, **others, AGAIN: {}}.items():
            with log.row(SWEEP, work, settings.system, variant=label) as row, _trying(choice):
                row.update(watch.warm(make(), settings.scale.large.batch_count))
