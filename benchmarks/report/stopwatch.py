"""Time work on a device: with CUDA events on a GPU, and with the clock on the CPU."""

import math
import statistics
import time
from typing import Any

import numpy as np

from benchmarks.report.rows import Row, Skip
from benchmarks.report.settings import Settings
from benchmarks.shapes import Work
from benchmarks.variants import Mode
from lightkern.device import get_device
from lightkern_kernels.cuda.launching import library

SAMPLES, COLD_SAMPLES = 5, 15


class Stopwatch:
    """For lightkern and CuPy, whose work goes to the stream of lightkern's device."""

    def __init__(self, settings: Settings) -> None:
        self.scale = settings.scale
        self.device: Any = get_device(settings.device)
        self.on_gpu = self.device.backend == "cuda"
        filler = self.device.zeros((self.scale.megabytes, 1 << 18))
        workspace = self.device.workspace(self.device.kernels.squares_workspace_bytes(filler.size))
        self._eviction = self.device.allocate((1,)), workspace, filler, None

    def evict(self) -> None:
        """Read more than any cache holds. A write would leave lines that the timed work must first write back."""
        self.device.launch(self.device.kernels.sum_squares, *self._eviction)

    def event(self) -> Any:
        with self.device.current():
            event = library("cupy").cuda.Event()
            event.record(self.device.stream)
        return event

    def milliseconds(self, start: Any, end: Any) -> float:
        with self.device.current():
            end.synchronize()
            return library("cupy").cuda.get_elapsed_time(start, end)

    def _mark(self) -> Any:
        return self.event() if self.on_gpu else time.perf_counter()

    def _between(self, start: Any, end: Any) -> float:
        return self.milliseconds(start, end) / 1000 if self.on_gpu else end - start

    def _run(self, work: Work, calls: int) -> tuple[Any, Any]:
        start = self._mark()
        for _ in range(calls):
            work()
        return start, self._mark()

    def warm(self, work: Work, batches: int = 1) -> Row:
        """The median over runs of calls back to back, after each of the `batches` has compiled and recorded."""
        self._between(*self._run(work, batches + 1))
        calls = math.ceil(self.scale.seconds / SAMPLES / max(self._between(*self._run(work, 1)), 1e-6))
        samples = [self._between(*self._run(work, calls)) / calls for _ in range(SAMPLES)]
        seconds = statistics.median(samples)
        return {"seconds": seconds, "spread": float(np.ptp(samples) / seconds)}

    def warm_and_cold(self, work: Work, batches: int = 1) -> Row:
        """Cold calls are timed singly. A GPU is still evicting while the host queues the next one."""
        figures, spans = self.warm(work, batches), []
        for _ in range(int(np.clip(self.scale.seconds / figures["seconds"], 3, COLD_SAMPLES))):
            self.evict()
            spans.append(self._run(work, 1))
        return figures | {"cold_seconds": statistics.median(self._between(*span) for span in spans)}


class TorchStopwatch(Stopwatch):
    """For PyTorch, on its own current stream."""

    def __init__(self, settings: Settings) -> None:
        self.torch, self.scale, self.on_gpu = open_torch(settings), settings.scale, settings.device == "cuda"
        self._filler = self.torch.zeros(self.scale.megabytes << 18, device=settings.device)

    def evict(self) -> None:
        self._filler.sum()

    def event(self) -> Any:
        event = self.torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def milliseconds(self, start: Any, end: Any) -> float:
        end.synchronize()
        return start.elapsed_time(end)


def open_torch(settings: Settings) -> Any:
    import torch

    if settings.device == "cuda" and not torch.cuda.is_available():
        raise Skip("this PyTorch cannot use the GPU")
    torch.manual_seed(0)
    return torch


def torch_modes(settings: Settings, compiled: bool) -> list[Mode]:
    if compiled and settings.quick:
        raise Skip("--quick leaves out torch.compile")
    return [Mode(compiled, graphed) for graphed in (False, True)[: 1 + (settings.device == "cuda")]]
