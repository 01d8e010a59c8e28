"""Find a backend's kernels by name. A file is imported at its first use, which keeps start-up short."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from lightkern_kernels.encoder_interface import Backend

# The methods of `LossKernels` live in each backend's `loss.py`, and so on.
FILE_OF_KERNEL = {
    name: group.__name__.removesuffix("Kernels").lower()
    for group in Backend.__mro__
    for name in vars(group)
    if not name.startswith("_")
}


def kernel_lookup(backend: str) -> Callable[[str], Any]:
    """The module-level `__getattr__` of the package named `backend`."""

    def find(name: str) -> Any:
        if name not in FILE_OF_KERNEL:
            raise AttributeError(f"{backend} has no kernel {name!r}")
        kernel = getattr(importlib.import_module(f"{backend}.{FILE_OF_KERNEL[name]}"), name)
        setattr(sys.modules[backend], name, kernel)
        return kernel

    return find
