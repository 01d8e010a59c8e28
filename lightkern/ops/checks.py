"""What ops check before they launch anything. Every message names the op and the sizes."""

import functools

import numpy as np

from lightkern.autograd import Tensor
from lightkern.device import Device

OPTIONAL = ("bias", "offsets", "weights", "sample_weight")  # the operands that may be None


def device_of(op: str, **tensors: Tensor | None) -> Device:
    """The one device that all the given tensors are on."""
    given = {name: value for name, value in tensors.items() if isinstance(value, Tensor)}
    for name, value in tensors.items():
        if name not in given and not (value is None and name in OPTIONAL):
            raise TypeError(f"{op}: {name} must be a tensor, not {type(value).__name__}; use lightkern.tensor")
    for value in given.values():
        value.note_use()
    devices = {value.device for value in given.values()}
    if len(devices) > 1:
        places = ", ".join(f"{name} {value.shape} is on {value.device}" for name, value in given.items())
        raise ValueError(f"{op}: {places}; move them to one device with .to()")
    return devices.pop()


def real_dtype(op: str, **tensors: Tensor | None) -> np.dtype:
    """The type of a result made from these tensors, which must hold real numbers."""
    for name, value in tensors.items():
        if value is not None and value.dtype.kind != "f":
            raise TypeError(f"{op}: {name} {value.shape} must hold real numbers, not {_kind(value)}")
    return np.result_type(*(value.dtype for value in tensors.values() if value is not None))


def check_integers(op: str, name: str, value: Tensor) -> None:
    if value.dtype.kind != "i":
        raise TypeError(f"{op}: {name} {value.shape} must hold integers, not {_kind(value)}")


def check_no_gradient(op: str, name: str, value: Tensor | None) -> None:
    if value is not None and value.requires_grad:
        raise ValueError(f"{op}: {name} {value.shape} gets no gradient; pass it through .detach()")


def check_indices(op: str, name: str, indices: Tensor, limit: int, things: str) -> None:
    check_integers(op, name, indices)
    indices.check(functools.partial(_in_range, op, name, limit, things))


def check_offsets(op: str, positions: int, offsets: np.ndarray) -> None:
    if len(offsets) and (offsets[0] != 0 or offsets[-1] > positions or (offsets[1:] < offsets[:-1]).any()):
        shown = np.array2string(offsets, threshold=10, separator=", ")
        raise ValueError(f"{op}: offsets must start at 0 and rise to at most the {positions} ids, but are {shown}")


def check_dropout_rate(op: str, p: float) -> None:
    if not 0 <= p < 1:
        raise ValueError(f"{op}: p must be at least 0 and below 1, not {p}")


def _in_range(op: str, name: str, limit: int, things: str, values: np.ndarray) -> None:
    # Seen as unsigned, a negative value is a huge one, so one pass finds both kinds.
    wide = values if values.itemsize >= 4 and values.dtype.isnative else values.astype(np.int64)
    if wide.size and np.maximum.reduce(wide.view(f"u{wide.itemsize}"), axis=None) >= limit:
        bad = wide[(wide < 0) | (wide >= limit)][0]
        raise IndexError(f"{op}: {name} holds {bad}, which is out of range for {limit} {things}")


def _kind(value: Tensor) -> str:
    return {"f": "real numbers", "i": "integers", "b": "bools"}[value.dtype.kind]
