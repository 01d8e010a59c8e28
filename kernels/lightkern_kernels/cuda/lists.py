"""The launchers' side of lists.cuh."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightkern_kernels.interface import Array

LIST_LENGTH = 48


def list_type(pointers: str, **numbers: type) -> np.dtype:
    """`List<Entry>`, for an entry of these pointers and then these numbers."""
    entry = np.dtype([*((name, np.uintp) for name in pointers.split()), *numbers.items()], align=True)
    return np.dtype([("entries", entry, LIST_LENGTH), ("ends", np.int32, LIST_LENGTH)], align=True)


def make_list(dtype: np.dtype, entries: Sequence[tuple[Any, ...]], blocks: Sequence[int]) -> np.ndarray:
    """An array of one element, which CuPy passes by value."""
    made = np.zeros(1, dtype)
    made["entries"][0, : len(entries)] = entries
    made["ends"][0] = np.cumsum([*blocks, *[0] * (LIST_LENGTH - len(blocks))])
    return made


def address(array: Array | None) -> int:
    return 0 if array is None else array.data.ptr
