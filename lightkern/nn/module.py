"""The base of every layer and model."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Number
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lightkern.autograd import Parameter, Tensor, storage_dtype, tensor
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
        arrays = {name: np.asarray(state[name]) for name in parameters}
        for name, parameter in parameters.items():
            storage_dtype(arrays[name].dtype, parameter.device)
            if arrays[name].shape != parameter.shape:
                raise ValueError(f"load_state_dict: {name} is {arrays[name].shape}, but must be {parameter.shape}")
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
                parameter.data = tensor(parameter.numpy(), device=target).data
                parameter.device, parameter.grad, parameter.packed = target, None, None
        return self


def _members(value: object) -> Iterable[tuple[object, Any]]:
    if isinstance(value, Module):
        return value.members()
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list | tuple) else ()
