"""Run a PyTorch function in each mode: as it is, compiled, and as CUDA graphs."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.variants import Mode

Function = Callable[..., Any]


def compiled(function: Function, mode: Mode, dynamic: bool = False) -> Function:
    return torch.compile(function, dynamic=dynamic) if mode.compiled else function


def host_tensor(values: Any, device: str) -> torch.Tensor:
    """Pinned if it is bound for a GPU, so that sending it waits for nothing."""
    tensor = torch.tensor(values)
    return tensor.pin_memory() if device == "cuda" else tensor


def runner(function: Function, device: str, mode: Mode) -> Function:
    """Sends its arguments to the device, and calls `function` or replays its graph for their shapes."""
    if not mode.graphed:
        return lambda *tensors: function(*[tensor.to(device, non_blocking=True) for tensor in tensors])
    graphs: dict[Any, tuple[Any, list[torch.Tensor], Any]] = {}

    def replay(*tensors: torch.Tensor) -> Any:
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in graphs:
            graphs[shapes] = _capture(function, [tensor.to(device, copy=True) for tensor in tensors])
        graph, inputs, result = graphs[shapes]
        for fixed, tensor in zip(inputs, tensors, strict=True):
            fixed.copy_(tensor, non_blocking=True)
        graph.replay()
        return result

    return replay


def _capture(function: Function, inputs: list[torch.Tensor]) -> tuple[Any, list[torch.Tensor], Any]:
    """As PyTorch's manual asks: a few calls on a side stream make every handle and state before the capture."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            function(*inputs)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph, stream=side):
        result = function(*inputs)
    return graph, inputs, result
