"""Record a step once, then replay it: one CUDA graph on the GPU, and one native call on the CPU."""

import functools
import threading
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from lightkern.autograd import Tensor, grad_enabled, storage_dtype
from lightkern.device import Device, Shape, get_device, recorder
from lightkern.ops.checks import check_offsets
from lightkern.pool import Pool
from lightkern.recording import Recording, map_tensors
from lightkern_kernels.interface import Bags

MOST_RECORDINGS = 64  # for each function and thread; the least recently used goes first

Value = np.ndarray | Tensor


def record(step: Callable[..., Any] | None = None, *, device: str | Device | None = None) -> Any:
    """Wrap `step` so that its Python runs once for each shape of input, and later calls rerun only its kernels.

    Arrays and tensors among the arguments reach `step` as tensors on `device`, and may hold new values on each
    call. `Bags` may also hold a new number of ids. Any other argument is frozen: a new value records again.
    `device` defaults to that of the first tensor argument, or else to `auto`.
    """
    return functools.partial(Replay, device=device) if step is None else Replay(step, device)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.recordings: list[tuple[Hashable, Recording]] = []  # the latest first
        self.pool: Pool | None = None


class Replay:
    """A replayed function. Each thread that calls it has its own recordings and buffers."""

    def __init__(self, step: Callable[..., Any], device: str | Device | None = None) -> None:
        self._step, self._local = step, _PerThread()
        self._device = None if device is None else get_device(device)

    def __call__(self, *arguments: Any) -> Any:
        return self.repeat(1, *arguments)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method. The instance is a plain argument, so each has its own recordings."""
        return self if instance is None else types.MethodType(self, instance)

    def repeat(self, times: int, *arguments: Any) -> Any:
        """Run the step `times` times on the same arguments, and return the last result."""
        if times < 1:
            raise ValueError(f"replay: times must be at least 1, not {times}")
        if recorder.get():  # inside another replayed step, which records this one too
            return [self._step(*arguments) for _ in range(times)][-1]
        key, values, shapes = _describe(arguments)
        recording = self._find(key)
        if recording is None:
            recording = self._record(key, arguments, values, shapes)
            times, values = times - 1, []
        for index, check in recording.checks if values else ():  # all of them, before anything is written
            check(_on_host(values[index]).reshape(-1))
        with recording.device.current():
            for tensor, value in zip(recording.inputs, values, strict=False):
                _fill(tensor, value)
            if times:
                recording.run(times)
            return map_tensors(_copied, recording.outputs)  # the next call overwrites the recording's own buffers

    def _find(self, key: Hashable) -> Recording | None:
        recordings = self._local.recordings
        for place, (known, recording) in enumerate(recordings):
            if known == key and recording.holds():
                if place:
                    recordings.insert(0, recordings.pop(place))
                return recording
            if place == 0:
                recording.drop_gradients()
        return None

    def _record(self, key: Hashable, arguments: tuple[Any, ...], values: list[Value], shapes: list[Shape]) -> Recording:
        if self._device is None:
            self._device = next((v.device for v in values if isinstance(v, Tensor)), None) or get_device()
        device, local = self._device, self._local
        inputs = []
        for value, shape in zip(values, shapes, strict=True):
            dtype = storage_dtype(value.dtype, device)
            host_values = None if dtype.kind == "f" else _on_host(value).flatten()
            inputs.append(Tensor(device.zeros(shape, dtype), device, host_values=host_values))
            _fill(inputs[-1], value)
        tensors = iter(inputs)

        def substitute(argument: Any) -> Any:
            if isinstance(argument, Bags):
                return Bags(*map(substitute, argument))
            return next(tensors) if isinstance(argument, Value) else argument

        local.pool = local.pool or Pool(device)
        recording = Recording(functools.partial(self._step, *map(substitute, arguments)), inputs, local.pool)
        local.recordings[:] = [(key, recording), *local.recordings[: MOST_RECORDINGS - 1]]
        return recording


def _describe(arguments: tuple[Any, ...]) -> tuple[Hashable, list[Value], list[Shape]]:
    """What a recording must match; the arrays among the arguments; the shape of each one's buffer."""
    key: list[Any] = [grad_enabled.get()]
    values: list[Value] = []
    shapes: list[Shape] = []
    for argument in arguments:
        if isinstance(argument, Value):
            values.append(argument)
            shapes.append(argument.shape)
            key.append((argument.shape, argument.dtype))
        elif isinstance(argument, Bags):
            ids, offsets, weights = argument
            members = [member for member in argument if member is not None]
            if any(not isinstance(member, Value) or member.ndim != 1 for member in members):
                raise TypeError("replay: Bags must hold flat arrays or tensors")
            if weights is not None and len(weights) != len(ids):
                raise ValueError(f"replay: Bags has {len(ids)} ids but {len(weights)} weights")
            check_offsets("replay", len(ids), _on_host(offsets))
            capacity = (max(64, 1 << (len(ids) - 1).bit_length()),)
            values += members
            shapes += [capacity, offsets.shape, capacity][: len(members)]
            key.append((capacity, offsets.shape, *(member.dtype for member in members)))
        elif isinstance(argument, tuple) or not isinstance(argument, Hashable):
            raise TypeError(f"replay: pass arrays, tensors, Bags or plain values, not a {type(argument).__name__}")
        else:
            key.append((type(argument), argument))
    return tuple(key), values, shapes


def _copied(tensor: Tensor) -> Tensor:
    return Tensor(tensor.device.clone(tensor.data), tensor.device)


def _on_host(value: Value) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    return value.numpy() if value.host_values is None else value.host_values.reshape(value.shape)


def _fill(tensor: Tensor, value: Value) -> None:
    device = tensor.device
    buffer = tensor.data if value.shape == tensor.shape else tensor.data[: len(value)]
    if isinstance(value, Tensor) and value.requires_grad:
        raise ValueError("replay: arguments are copied and get no gradient; let the step use that tensor directly")
    if isinstance(value, Tensor) and value.device is device and value.host_values is None:
        device.launch(device.kernels.cast, buffer.reshape(-1), value.data.reshape(-1), 0)
    else:
        device.write(buffer, _on_host(value))
