"""The base of every layer and model."""

import gc
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lightkern.autograd import Parameter, Tensor
from lightkern.device import Device, assume, forbid_while_recording, get_device, recorder


class Module:
    """Owns the parameters and modules among its attributes, also those in lists, tuples and dicts."""

    training = True
    forward: Any

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if recorder.get():  # a replay must notice a new setting, tensor or layer
            followed = Module | Tensor | Number | str | tuple | None
            assume(self, "training", *(name for name, value in vars(self).items() if isinstance(value, followed)))
        return self.forward(*arguments, **keywords)

    def members(self) -> Iterator[tuple[str, Any]]:
        """The attributes that may hold parameters, by the names that `state_dict` gives them."""
        return iter(vars(self).items())

    def _walk(self) -> Iterator[tuple[str, "Module | Parameter"]]:
        """Each module and parameter from this one down, once."""
        seen: set[int] = set()

        def visit(path: str, value: Any) -> Iterator[tuple[str, Module | Parameter]]:
            if id(value) in seen:
                return
            if isinstance(value, Module | Parameter):
                seen.add(id(value))
                yield path, value
            for name, member in _members(value):
                yield from visit(f"{path}.{name}" if path else str(name), member)

        return visit("", self)

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        return [(name, member) for name, member in self._walk() if isinstance(member, Parameter)]

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of every parameter, on the host."""
        return {name: parameter.numpy() for name, parameter in self.named_parameters()}

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        """Overwrite the parameters in place. If a name or shape differs, nothing is changed."""
        forbid_while_recording("load_state_dict", "call it outside")
        parameters = dict(self.named_parameters())
        missing, unexpected = sorted(parameters.keys() - set(state)), sorted(set(state) - parameters.keys())
        if missing or unexpected:
            raise ValueError(f"load_state_dict: missing {missing}, unexpected {unexpected}")
        arrays = {name: p.fitting(f"load_state_dict: {name}", state[name]) for name, p in parameters.items()}
        for name, parameter in parameters.items():
            parameter.assign(arrays[name])

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        for _, member in self._walk():
            if isinstance(member, Module):
                member.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def to(self, device: str | Device) -> Self:
        """Move the parameters, in place, and drop their gradients."""
        target = get_device(device)
        for parameter in self.parameters():
            if parameter.device is not target:
                parameter.move(target)
        return self


def _members(value: object) -> Iterable[tuple[object, Any]]:
    if isinstance(value, Module):
        return value.members()
    if not isinstance(value, dict | list | tuple):
        return ()
    # What the garbage collector does not track cannot be or hold a module, so a vocabulary is passed over quickly.
    if not (gc.is_tracked(value) and any(map(gc.is_tracked, value.values() if isinstance(value, dict) else value))):
        return ()
    return value.items() if isinstance(value, dict) else enumerate(value)
