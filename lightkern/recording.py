"""One recorded run of a step: its launches, and all that must still hold for them to be run again."""

import copy
import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lightkern.autograd import Tensor
from lightkern.device import Device, Launch, Shape, recorder
from lightkern.pool import Pool
from lightkern.sparse import RowGradient
from lightkern_kernels.interface import Array


def map_tensors(function: Callable[[Any], Tensor], value: Any) -> Any:
    """Apply `function` to a tensor, or to those in a tuple, list, dict or dataclass."""
    if isinstance(value, Tensor | RowGradient):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, member) for key, member in value.items()}
    if isinstance(value, tuple | list):
        members = [map_tensors(function, member) for member in value]
        return value._make(members) if hasattr(value, "_make") else type(value)(members)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, map_tensors(function, getattr(value, field.name)))
    return value


def _as_tensor(value: Tensor | RowGradient) -> Tensor:
    return Tensor(value.dense(), value.device) if isinstance(value, RowGradient) else value


class Recording:
    """Runs `run()` once, for real, as the `device.Recorder`. `inputs` are the tensors that later get new values."""

    def __init__(self, run: Callable[[], Any], inputs: list[Tensor], pool: Pool) -> None:
        self.inputs, self._pool, self.device = inputs, pool, pool.device
        self.checks: list[tuple[int, Callable[[np.ndarray], None]]] = []  # an input's index, and a test of its values
        self._launches: list[Launch] = []
        self._assumptions: dict[tuple[int, str], tuple[Any, ...]] = {}
        self._leaves: dict[Tensor, bool] = {}  # those whose gradient the step sets: whether it also clears it
        token = recorder.set(self)
        try:
            outputs = map_tensors(_as_tensor, run())
        finally:
            recorder.reset(token)
        if not all(self._leaves.values()):
            raise RuntimeError("a replayed step that calls backward() must also call zero_grad()")
        self.outputs = map_tensors(self._without_loans, outputs)
        self._gradients = [(leaf, self._without_loans(leaf._grad)) for leaf in self._leaves]
        self._set_gradients()
        self._assumed = [[assumption[field] for assumption in self._assumptions.values()] for field in range(3)]
        self._graph = pool.device.capture(self._launches)

    def holds(self) -> bool:
        """Whether the step's Python would make the same launches now."""
        owners, names, values = self._assumed
        return all(map(operator.is_, map(getattr, owners, names), values))

    def run(self, times: int) -> None:
        self._graph(times)
        self._set_gradients()

    def _set_gradients(self) -> None:
        for leaf, gradient in self._gradients:
            leaf._grad = gradient

    def drop_gradients(self) -> None:
        """Another recording is about to use their memory."""
        for leaf, gradient in self._gradients:
            if leaf._grad is gradient:
                leaf._grad = None

    def _without_loans(self, value: Any) -> Any:
        if isinstance(value, RowGradient):
            return RowGradient(self._pool.without_loans(value.parts), value.shape, value.device)
        return None if value is None else Tensor(self._pool.without_loans(value.data), value.device)

    # What the step reports while it runs

    def allocate(self, device: Device, shape: Shape, dtype: DTypeLike) -> Array:
        if device is not self._pool.device:
            raise ValueError(f"replay: the step works on {device}, not {self._pool.device}; pass device='{device}'")
        return self._pool.allocate(shape, dtype)

    def add_launch(self, device: Device, launch: Launch) -> None:
        self._launches.append(self._pool.without_loans(launch))

    def assume(self, owner: object, *attributes: str) -> None:
        for name in attributes:
            self._assumptions.setdefault((id(owner), name), (owner, name, getattr(owner, name)))

    def add_check(self, values: np.ndarray, check: Callable[[np.ndarray], None]) -> None:
        self.checks += [(index, check) for index, tensor in enumerate(self.inputs) if tensor.host_values is values]

    def note_gradient(self, leaf: Tensor, cleared: bool) -> None:
        self._leaves[leaf] = cleared or self._leaves.get(leaf, False)

    def made_gradient(self, leaf: Tensor) -> bool:
        return leaf in self._leaves
