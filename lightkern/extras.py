"""Import an optional library at first use."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an ImportError that says how to install the extra which provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'{purpose} needs {module.partition(".")[0]}; run pip install ".[{extra}]" in a clone of lightkern'
        ) from error
