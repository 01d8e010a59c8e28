"""Run the kernels of a `.cu` file through `cupy.RawKernel`, and work out the shape of a launch."""

import contextvars
import functools
import importlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.interface import Array

WARP = 32
BLOCK = 256  # as in common.cuh
PART_ALIGNMENT = 128  # a cache line
FOLDER = Path(__file__).parent
INSTALL = 'in a clone, run pip install ".[cuda13]", or ".[cuda12]" if nvidia-smi shows CUDA 12'

Importer = Callable[[str], Any]

# Launchers get CuPy and cuBLAS from here, so that tests can put stand-ins behind one device and not another.
importer: contextvars.ContextVar[Importer] = contextvars.ContextVar("importer", default=importlib.import_module)

_SCALAR_TYPES = {
    "bool": np.bool_,
    "int": np.int32,
    "unsigned": np.uint32,
    "int64": np.int64,
    "float": np.float32,
    "double": np.float64,
}


def library(name: str) -> Any:
    return importer.get()(name)


class Source:
    """A `.cu` file. `variants` lists the values of each macro that it is compiled with, the default first."""

    def __init__(self, file: str | Path, **variants: tuple[object, ...]) -> None:
        self.path = FOLDER / file
        self.variants = variants
        self._kernels: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}

    @functools.cached_property
    def code(self) -> str:
        """The text with our headers pasted in: CuPy's disk cache would miss an edit to an included file."""
        return "".join(_expand(self.path, set()))

    def options(self, **macros: object) -> tuple[str, ...]:
        for name, value in macros.items():
            if value not in self.variants.get(name, ()):
                raise ValueError(f"{self.path.name} has no variant {name}={value}")
        return tuple(f"-D{name}={macros.get(name, values[0])}" for name, values in self.variants.items())

    def launch(
        self,
        name: str,
        blocks: int | tuple[int, ...],
        *arguments: Any,
        threads: int = BLOCK,
        shared_bytes: int = 0,
        **macros: object,
    ) -> None:
        """Launch a kernel on the current stream. Numbers become the types that it declares, and None is null."""
        grid = blocks if isinstance(blocks, tuple) else (blocks,)
        if 0 in grid:  # CuPy would run one block
            return
        cupy = library("cupy")
        key = (cupy, name, *macros.items())
        if key not in self._kernels:
            self._kernels[key] = cupy.RawKernel(self.code, name, self.options(**macros)), self._scalar_types(name)
        kernel, types = self._kernels[key]
        if shared_bytes and shared_bytes > kernel.max_dynamic_shared_size_bytes:
            kernel.max_dynamic_shared_size_bytes = shared_bytes
        # RawKernel checks neither types nor their number: a Python float would arrive as half of a double.
        typed = tuple(scalar(value) if scalar else value for scalar, value in zip(types, arguments, strict=True))
        kernel(grid, (threads,), typed, shared_mem=shared_bytes)

    def _scalar_types(self, name: str) -> list[Any]:
        """The NumPy type of each parameter of a kernel, or None for a pointer or a `List`."""
        declaration = re.search(rf"__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s+)?{name}\(([^)]*)\)", self.code)
        if not declaration:
            raise ValueError(f"{self.path.name} has no kernel {name}")
        parameters = re.sub(r"//.*|\bconst\b", "", declaration[1]).split(",")
        return [None if {"*", "<"} & set(text) else _SCALAR_TYPES[" ".join(text.split()[:-1])] for text in parameters]


def _expand(path: Path, seen: set[Path]) -> Iterator[str]:
    seen.add(path)
    yield f'#line 1 "{path.name}"\n'
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if include := re.match(r'#include "(.+)"', line):
            if FOLDER / include[1] not in seen:
                yield from _expand(FOLDER / include[1], seen)
            yield f'#line {number + 1} "{path.name}"\n'
        else:
            yield "\n" if line == "#pragma once" else line + "\n"


def divide_up(size: int, part: int) -> int:
    return -(-size // part)


def power_of_two(size: int, lowest: int, highest: int) -> int:
    """The least power of two that is at least `size`, kept between two other powers of two."""
    return min(max(1 << max(size - 1, 0).bit_length(), lowest), highest)


def looping_blocks(size: int, per_block: int = BLOCK) -> int:
    """The grid of a kernel whose threads loop over `size` items."""
    return min(divide_up(size, per_block), chosen["max_blocks"])


def vector_length(width: int, *arrays: Array | None) -> int:
    """How many floats (4, 2 or 1) one instruction can move, given that it must be aligned in every row."""
    bits = 4 * width
    for array in arrays:
        if array is not None:
            bits |= array.data.ptr
    return 4 if bits % 16 == 0 else 2 if bits % 8 == 0 else 1


def flat_shape(size: int, *arrays: Array | None, width: int = 4) -> tuple[int, bool]:
    """The grid and the `aligned` argument for `for_each_vector`. No vector will cross a multiple of `width`."""
    aligned = vector_length(width, *arrays) == 4
    return looping_blocks(size, 4 * BLOCK if aligned else BLOCK), aligned


def row_shape(width: int, *arrays: Array | None) -> tuple[int, int, int]:
    """How threads cover a row: the vector length, the lanes side by side, and how many such strips it takes."""
    vector = vector_length(width, *arrays)
    lanes = power_of_two(width // vector, 1, WARP)
    return vector, lanes, divide_up(width // vector, lanes)


def team_size(lanes: int, sums: int, terms: int) -> int:
    """How many threads share each of `sums` sums of about `terms` rows, which are `lanes` threads wide."""
    wanted = lanes * divide_up(terms, chosen["rows_in_flight"])
    affordable = max(WARP, chosen["busy_threads"] // max(sums, 1))
    return power_of_two(min(wanted, affordable), lanes, BLOCK)


def workspace_bytes(*sizes: int) -> int:
    """How large a workspace `carve` needs for parts of these sizes, wherever it starts."""
    return sum(size + PART_ALIGNMENT for size in sizes)


def carve(workspace: Array, *sizes: int) -> list[Array]:
    """Cut a workspace into aligned parts of these sizes."""
    if workspace.size < workspace_bytes(*sizes):  # the tuning has changed since it was sized
        raise ValueError(f"a workspace of {workspace.size} bytes is too small; record the step again")
    parts, end = [], 0
    for size in sizes:
        start = end + -(workspace.data.ptr + end) % PART_ALIGNMENT
        end = start + size
        parts.append(workspace[start:end])
    return parts
