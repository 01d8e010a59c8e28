"""The memory that a function's recordings share. They run one at a time, so each may use all of it."""

import bisect
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lightkern.device import Device, Shape
from lightkern_kernels.interface import Array

MOST_WASTE = 4  # a block is not lent for an array that many times smaller


class _Loan:
    """Lives as long as an array over a block, or any view of that array."""

    def __init__(self, free: list[Array], block: Array) -> None:
        self.free, self.block = free, block

    def __del__(self) -> None:
        self.free.append(self.block)


class Pool:
    """Lends blocks while a step is recorded, and lends one again as soon as the step's Python lets go of it.

    A replay repeats the launches in order, so the reuse that was safe the first time is safe every time.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self._free: list[Array] = []
        self._starts: list[int] = []  # sorted
        self._blocks: dict[int, Array] = {}  # by start

    def allocate(self, shape: Shape, dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size == 0:
            return self.device.allocate(shape, dtype)
        # The smallest that fits; among equals the last freed, which is likeliest to be in cache.
        fitting = [(len(block), -i) for i, block in enumerate(self._free) if size <= len(block) <= size * MOST_WASTE]
        block = self._free.pop(-min(fitting)[1]) if fitting else self._new_block(size)
        return self.device.view(self.device.address(block), shape, dtype, _Loan(self._free, block))

    def _new_block(self, size: int) -> Array:
        block = self.device.allocate((size,), np.uint8)
        bisect.insort(self._starts, start := self.device.address(block))
        self._blocks[start] = block
        return block

    def without_loans(self, value: Any) -> Any:
        """`value`, with each lent array in it replaced by one over the same memory that does not hold the loan."""
        if isinstance(value, tuple | list):
            members = [self.without_loans(member) for member in value]
            return value._make(members) if hasattr(value, "_make") else type(value)(members)
        if not self._blocks or not isinstance(value, type(self._blocks[self._starts[0]])) or value.size == 0:
            return value
        address = self.device.address(value)
        start = self._starts[bisect.bisect_right(self._starts, address) - 1]
        if not start <= address < start + len(self._blocks[start]):
            return value
        if not value.flags.c_contiguous:
            raise ValueError(f"a kernel was given a strided view of shape {value.shape}")
        return self.device.view(address, value.shape, value.dtype, self._blocks[start])
