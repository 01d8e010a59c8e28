"""Optimizers. The learning rate, its schedule and the step count live on the device, so a replay follows them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lightkern.autograd import Gradient, Tensor, gradient_of
from lightkern.device import Device, assume, forbid_while_recording
from lightkern.sparse import RowGradient
from lightkern_kernels.interface import CLIPPED_RATE, RATE_COUNT, AdamSettings, Array, RowSums, Schedule

Parameters = Iterable[Tensor] | Iterable[dict[str, Any]]


class Optimizer:
    """What SGD and Adam share.

    `parameters` may be groups: `{"params": [...], "lr_scale": 0.1, "weight_decay": 0.0}`. The rate rises linearly
    over `warmup_steps`, and falls linearly to 0 after `total_steps` if that is set. With `max_grad_norm`, all the
    gradients are scaled down together to at most that length.
    """

    group_options: tuple[str, ...] = ("lr_scale",)

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        *,
        warmup_steps: int = 0,
        total_steps: int = 0,
        max_grad_norm: float = 0.0,
    ) -> None:
        self.parameters: list[Tensor] = []
        self._options: list[dict[str, float]] = []
        for entry in _listed(parameters):
            options: dict[str, Any] = dict(entry) if isinstance(entry, dict) else {"params": [entry]}
            if "params" not in options:
                raise ValueError('a parameter group must list its tensors under "params"')
            members = _listed(options.pop("params"))
            if unknown := options.keys() - self.group_options:
                raise ValueError(f"a parameter group can set {' and '.join(self.group_options)}, not {sorted(unknown)}")
            if not all(isinstance(member, Tensor) and member.dtype.kind == "f" for member in members):
                raise ValueError("an optimizer updates real tensors, such as those of model.parameters()")
            _check_not_negative(**options)
            self.parameters += members
            self._options += [options] * len(members)
        if not self.parameters or len(set(map(id, self.parameters))) < len(self.parameters):
            raise ValueError("an optimizer needs at least one parameter, and each only once")
        _check_not_negative(warmup_steps=warmup_steps, total_steps=total_steps, max_grad_norm=max_grad_norm)
        self.schedule = Schedule(int(warmup_steps), int(total_steps), 0.0, 0.0, float(max_grad_norm))
        self.device: Device = self.parameters[0].device
        self._state = {"step": self.device.zeros((1,), np.int32), "lr": self.device.zeros((1,), self._dtype())}
        self.lr = lr

    def _dtype(self) -> np.dtype:
        return np.result_type(*(parameter.dtype for parameter in self.parameters))

    @property
    def lr(self) -> float:
        """The learning rate before the schedule. It may be set between steps, replayed or not."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        forbid_while_recording("setting the learning rate", "set it between steps")
        _check_not_negative(lr=value)
        self._lr = float(value)
        self.device.write(self._state["lr"], np.array([value]))

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def step(self) -> None:
        """Update every parameter that has a gradient."""
        self._follow_parameters()
        assume(self, "schedule", "_state")
        device = self.device
        grads = {index: grad for index, p in enumerate(self.parameters) if (grad := gradient_of(p)) is not None}
        grads = {index: self._prepare(index, grad) for index, grad in grads.items()}
        squares = device.empty((len(grads) if self.schedule.max_norm else 0,), self._dtype())
        for slot, grad in enumerate(grads.values() if self.schedule.max_norm else ()):
            sums = grad.row_sums() if isinstance(grad, RowGradient) else grad
            values, count = (sums.sums, sums.count) if isinstance(sums, RowSums) else (sums.reshape(1, -1), None)
            workspace = device.workspace(device.kernels.squares_workspace_bytes(values.size))
            device.launch(device.kernels.sum_squares, squares[slot : slot + 1], workspace, values, count)
        rates = device.empty((RATE_COUNT,), self._dtype())
        device.launch(device.kernels.begin_step, rates, self._state["step"], self._state["lr"], squares, self.schedule)
        for index, grad in grads.items():
            self._update(index, grad, rates)
            self.parameters[index].note_change()

    def _prepare(self, index: int, grad: Gradient) -> Gradient | RowSums:
        return grad

    def _update(self, index: int, grad: Any, rates: Array) -> None:
        """A plain gradient step."""
        data, rate = self.parameters[index].data, rates[CLIPPED_RATE : CLIPPED_RATE + 1]
        scale = -float(self._options[index].get("lr_scale", 1))
        if isinstance(grad, RowGradient):
            grad.add_to(data, rate, scale)
        else:
            self.device.launch(self.device.kernels.sgd_update, data.reshape(-1), grad.reshape(-1), rate, scale)

    def _follow_parameters(self) -> None:
        """Move the state if the model was moved after this optimizer was made."""
        devices = {parameter.device for parameter in self.parameters}
        if len(devices) > 1:
            raise ValueError(f"step: the parameters are on several devices: {sorted(map(str, devices))}")
        if devices != {self.device}:
            state = {name: self.device.download(buffer) for name, buffer in self._state.items()}
            self.device = devices.pop()
            self._state = {name: self._upload(values) for name, values in state.items()}

    def _upload(self, values: np.ndarray) -> Array:
        return self.device.upload(values.astype(self._dtype(), copy=False) if values.dtype.kind == "f" else values)

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy on the host of all that changes from step to step."""
        return {name: self.device.read(buffer) for name, buffer in self._state.items()}

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        shapes = {name: np.shape(values) for name, values in state.items()}
        if shapes != {name: buffer.shape for name, buffer in self._state.items()}:
            raise ValueError("load_state_dict: this state is from an optimizer of another kind, or other parameters")
        self.lr = float(state["lr"][0])
        for name, buffer in self._state.items():
            self.device.write(buffer, np.asarray(state[name]))


class SGD(Optimizer):
    """Plain gradient descent. For an embedding, the scatter-add and the update are one kernel."""


class Adam(Optimizer):
    """Adam, exact by default: every row of an embedding moves on every step, as in PyTorch.

    With `lazy=True` only the rows in the batch are updated, so a step costs the same at any vocabulary size.
    `weight_decay` is decoupled from the gradient, as in AdamW. A group with `"sgd": True` takes plain gradient
    steps on the same schedule, and keeps no moments. Other keywords are those of `Optimizer`.
    """

    group_options = ("lr_scale", "weight_decay", "sgd")

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        weight_decay: float = 0.0,
        lazy: bool = False,
        bias_correction: bool = True,
        **schedule: Any,
    ) -> None:
        super().__init__(parameters, lr, **schedule)
        if not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be at least 0 and below 1, not {betas}")
        _check_not_negative(eps=eps, weight_decay=weight_decay)
        self.lazy = lazy
        self.settings = AdamSettings(float(betas[0]), float(betas[1]), float(eps), float(weight_decay), 1.0)
        if bias_correction:
            self.schedule = self.schedule._replace(beta1=self.settings.beta1, beta2=self.settings.beta2)
        for index, parameter in enumerate(self.parameters):
            for moment in () if self._options[index].get("sgd") else ("mean", "variance"):
                self._state[f"{moment}.{index}"] = self.device.zeros(parameter.shape, parameter.dtype)

    def _prepare(self, index: int, grad: Gradient) -> Gradient | RowSums:
        return grad.row_sums() if isinstance(grad, RowGradient) and not self._options[index].get("sgd") else grad

    def _update(self, index: int, grad: Array | RowSums, rates: Array) -> None:
        if self._options[index].get("sgd"):
            return super()._update(index, grad, rates)
        assume(self, "settings", "lazy")
        device, options = self.device, self._options[index]
        settings = self.settings._replace(
            weight_decay=float(options.get("weight_decay", self.settings.weight_decay)),
            rate_scale=float(options.get("lr_scale", 1)),
        )
        state = self.parameters[index].data, self._state[f"mean.{index}"], self._state[f"variance.{index}"]
        if isinstance(grad, RowSums):
            device.launch(device.kernels.adam_update_rows, *state, grad, rates, settings, bool(self.lazy))
        else:
            device.launch(device.kernels.adam_update, *(x.reshape(-1) for x in (*state, grad)), rates, settings)


class AdamW(Adam):
    """Adam with PyTorch's default weight decay for AdamW."""

    def __init__(self, *arguments: Any, weight_decay: float = 0.01, **keywords: Any) -> None:
        super().__init__(*arguments, weight_decay=weight_decay, **keywords)


def _listed(parameters: Tensor | Parameters) -> list[Any]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)


def _check_not_negative(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite number, at least 0, not {value}")
