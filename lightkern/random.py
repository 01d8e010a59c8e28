"""Where initial weights and dropout masks come from. The same seed gives the same ones on every device."""

import contextlib
import contextvars
from collections.abc import Iterator

import numpy as np

from lightkern.device import Device, forbid_while_recording
from lightkern_kernels.interface import Array


class Generator:
    """`host` draws initial weights. Dropout keys are drawn on the device, so that a replay gets new ones."""

    def __init__(self, seed: int | None = None) -> None:
        self._states: dict[Device, Array] = {}
        self.seed(seed)

    def seed(self, seed: int | None) -> None:
        self.host = np.random.default_rng(seed)
        self._first_state = np.array([self.host.integers(2**32), 0], np.uint32)
        for device, state in self._states.items():
            device.write(state, self._first_state)  # in place: recorded steps use this buffer

    def state(self, device: Device) -> Array:
        """The seed and the number of keys drawn so far."""
        if device not in self._states:
            self._states[device] = device.upload(self._first_state)
        return self._states[device]

    def draw_key(self, device: Device, rows: int, row_size: int) -> Array:
        """For a mask that numbers its elements row by row. The shape matters only where ranks share the rows out."""
        key = device.empty((2,), np.uint32)
        device.launch(device.kernels.draw_key, key, self.state(device))
        return key


_default = Generator()
_current = contextvars.ContextVar("generator", default=_default)


def generator() -> Generator:
    return _current.get()


def manual_seed(seed: int) -> None:
    """Make the weights and dropout masks that follow repeatable."""
    forbid_while_recording("manual_seed", "call it outside")
    generator().seed(seed)


@contextlib.contextmanager
def using(private: Generator) -> Iterator[Generator]:
    """Draw from `private` within this block, in this thread, and leave the shared generator as it was."""
    token = _current.set(private)
    try:
        yield private
    finally:
        _current.reset(token)
