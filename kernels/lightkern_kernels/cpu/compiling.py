"""Numba's `njit` with this project's options, and a disk cache that is safe to rely on."""

import contextlib
import functools
import hashlib
import logging
import pickle
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Fused multiply-adds are allowed. Assuming that there is no NaN is not: a diverged model must show.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
SECONDS_BEFORE_NOTICE = 1.0


def jit(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    return cached(numba.njit(**OPTIONS)(function), function)


def helper(function: Function) -> Function:
    """Compile a small function that only compiled code calls. It is inlined into its callers."""
    return numba.njit(**OPTIONS, no_cpython_wrapper=True, forceinline=True)(function)


def either(function: Function) -> Function:
    """Mark a function that only joins compiled ones. Python runs it as it is, and compiled code may call it too."""
    return register_jitable(**OPTIONS)(function)


def cached(dispatcher: Any, source: Callable[..., Any]) -> Any:
    """Keep `dispatcher`'s machine code on disk until the file of `source`, or one that it imports, changes.

    Numba's own `cache=True` misses edits to a helper in another file, and raises where no folder is writable.
    """
    with contextlib.suppress(RuntimeError):  # nowhere to write: compile in each process
        dispatcher._cache = _Cache(source)
    return dispatcher


class _Notice(event.Listener):
    """Says once why a process waits. Numba compiles one function at a time, and its callees inside it."""

    def __init__(self) -> None:
        self.seconds, self.given = 0.0, False

    def on_start(self, compiling: Any) -> None:
        self.started = time.perf_counter()

    def on_end(self, compiling: Any) -> None:
        dispatcher, now = compiling.data["dispatcher"], time.perf_counter()
        if str(dispatcher.py_func.__module__).startswith("lightkern"):
            self.seconds += now - self.started
            if self.seconds > SECONDS_BEFORE_NOTICE and not self.given:
                self.given = True
                logging.getLogger("lightkern").warning(
                    "lightkern is compiling kernels for this processor. Later runs reuse them, from beside the package "
                    "or the user's cache folder; if neither is writable, set NUMBA_CACHE_DIR."
                )
        self.started = now


event.register("numba:compile", _Notice())


@functools.cache
def _fingerprint(module: str) -> str:
    path = getattr(sys.modules.get(module), "__file__", None)
    source = Path(path).read_bytes() if path else b""
    imports = re.findall(rb"^from (lightkern[\w.]*) import \(?\s*(\w+)", source, re.MULTILINE)
    modules = [name for package, first in imports for name in (package, package + b"." + first)]
    return hashlib.sha256(source + "".join(_fingerprint(name.decode()) for name in modules).encode()).hexdigest()


class _Cache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        sources = self._cache_file._source_stamp, _fingerprint(function.__module__), _fingerprint(__name__)
        self._cache_file = _Files(self._cache_path, self._impl.filename_base, (*sources, numba.config.BOUNDSCHECK))

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports all that compiling needs, SciPy too, which doubles a process's start-up."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the next process's time
            super().save_overload(signature, compiled)


class _Files(caching.IndexDataCacheFile):
    """Each entry says what it is for. Numba numbers its files without a lock, so two processes that compile at once
    can leave the index pointing at the code for other argument types. That, or a damaged file, is just a miss."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            if (entry := super().load(key)) and entry[:2] == (self._source_stamp, key):
                return entry[2]
        return None

    def _load_index(self) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            return super()._load_index()
        return {}
