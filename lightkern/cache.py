"""Arrays on disk, in a file without a name: the system removes it when the process ends, however it ends."""

import contextlib
import os
import tempfile
from typing import NamedTuple

import numpy as np

ON_DISK = "/var/tmp"  # /tmp is often held in memory


class Stored(NamedTuple):
    """Where a flat array is."""

    position: int
    dtype: np.dtype
    size: int


class Cache:
    def __init__(self) -> None:
        self.folder = os.environ.get("TMPDIR") or (ON_DISK if os.access(ON_DISK, os.W_OK) else tempfile.gettempdir())
        self.size = 0
        try:
            self._file = tempfile.TemporaryFile(prefix="lightkern-", dir=self.folder)  # noqa: SIM115
        except OSError as error:
            raise self._explained(error) from error

    def close(self) -> None:
        with contextlib.suppress(OSError):  # on a full disk, closing fails again to write what is left
            self._file.close()

    def put(self, values: np.ndarray) -> Stored:
        """Byte arrays that are put one after another lie one after another."""
        self.size += -self.size % values.itemsize
        try:
            self._file.seek(self.size)
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        except OSError as error:
            raise self._explained(error) from error
        self.size += values.nbytes
        return Stored(self.size - values.nbytes, values.dtype, values.size)

    def get(self, stored: Stored, start: int = 0, stop: int | None = None) -> np.ndarray:
        values = np.empty((stored.size if stop is None else stop) - start, stored.dtype)
        self._file.seek(stored.position + int(start) * values.itemsize)
        if self._file.readinto(values.data) != values.nbytes:
            raise OSError(f"the cache of the training data in {self.folder} was cut short")
        return values

    def view(self, stored: Stored) -> np.ndarray:
        """Like `get`, but mapped. Its pages count as the process's memory until the array is dropped."""
        if not stored.size:
            return np.empty(0, stored.dtype)
        return np.asarray(np.memmap(self._file, stored.dtype, "c", stored.position, stored.size))

    def _explained(self, error: OSError) -> OSError:
        return OSError(
            error.errno,
            f"cannot cache the training data in {self.folder}: {error.strerror}; "
            "set TMPDIR to a folder on a disk with room for four times the size of the texts",
        )
