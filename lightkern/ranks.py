"""The processes that `mpiexec` started, which train one model together. Any other process is one rank, alone."""

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from lightkern.device import Device, get_device

Value = TypeVar("Value")

# Where launchers put the number of ranks: MPICH, Intel MPI and Slurm's PMI-2; Open MPI; MVAPICH.
SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
ALONE_HINT = "to give each rank a model of its own, call fit inside `with lightkern.alone():`"

_IMPORTED_BY = os.getpid()


class Ranks:
    """One rank. `MpiRanks` is several, each of which must make the same calls in the same order."""

    rank, size = 0, 1

    def from_first(self, make: Callable[[], Value]) -> Value:
        """Only rank 0 calls `make`. Every rank gets its result, or its error."""
        return make()

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value."""
        return [value]

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Add up every rank's values, in place."""
        return values

    def device(self, name: str | Device | None) -> Device:
        return get_device(name)

    def write_once(self, folder: str | os.PathLike[str], write: Callable[[], None]) -> None:
        write()


ALONE = Ranks()
_chosen: contextvars.ContextVar[Ranks | None] = contextvars.ContextVar("ranks", default=None)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Under `mpiexec`, train within this block as a process by itself does: for a sweep, or on each rank's own data."""
    token = _chosen.set(ALONE)
    try:
        yield
    finally:
        _chosen.reset(token)


@contextlib.contextmanager
def together() -> Iterator[Ranks]:
    """Work that every rank does. If it fails on only some, the job ends, since the others would wait for ever."""
    if (chosen := _chosen.get()) or not is_one_of_several():
        yield chosen or ALONE
        return
    from lightkern.mpi import join

    ranks = join()
    token = _chosen.set(ranks)
    try:
        with ranks.working():
            yield ranks
    finally:
        _chosen.reset(token)


def launched_size() -> int:
    names = (*SIZE_VARIABLES, "SLURM_STEP_NUM_TASKS") if "PMIX_RANK" in os.environ else SIZE_VARIABLES
    return next((int(size) for name in names if (size := os.environ.get(name, "")).isdecimal()), 1)


def is_one_of_several() -> bool:
    """A rank's threads and worker processes see its environment too, but the other ranks do not wait for them."""
    if launched_size() == 1 or _chosen.get() is ALONE:
        return False
    from multiprocessing import parent_process

    return (
        os.getpid() == _IMPORTED_BY and not parent_process() and threading.current_thread() is threading.main_thread()
    )
