"""`Ranks` over mpi4py. It is imported only in a process that `mpiexec` started."""

import contextlib
import functools
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lightkern.cuda_device import count_cards
from lightkern.device import Device, get_device
from lightkern.extras import require
from lightkern.ranks import ALONE_HINT, Ranks, Value, is_one_of_several, launched_size

SECONDS_TO_FAIL_TOGETHER = 5.0
SECONDS_BEFORE_HINT, SECONDS_BEFORE_GIVING_UP = 30.0, 1800.0


@functools.cache
def join() -> "MpiRanks":
    mpi = require("mpi4py.MPI", "mpi", "training under mpiexec")
    if mpi.COMM_WORLD.size != launched_size():
        raise RuntimeError(
            f"{launched_size()} ranks were started, but MPI sees {mpi.COMM_WORLD.size}; "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    show = sys.excepthook

    def show_and_abort(*error: Any) -> None:  # or this rank would wait at exit for those that wait for it
        show(*error)
        require("mpi4py.run", "mpi", "training under mpiexec").set_abort_status(1)

    sys.excepthook = show_and_abort
    return MpiRanks(mpi)


class MpiRanks(Ranks):
    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        # Communicators of its own keep these messages apart from a script's.
        self._world, made = mpi.COMM_WORLD.Idup()
        _wait(made.Test, "the other ranks to call fit")
        self._failures = self._world.Dup()
        self._notices: list[Any] = []
        self.rank, self.size = self._world.rank, self._world.size
        machine = self._world.Split_type(mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        self._local_rank, self._sharing_cores = machine.rank, machine.allgather(cores).count(cores)

    def from_first(self, make: Callable[[], Value]) -> Value:
        from mpi4py.util import pkl5  # it takes messages of over 2 GB

        value, failure = None, None
        try:
            value = None if self.rank else make()
        except (OSError, ValueError) as error:
            failure = error
        value, failure = pkl5.Intracomm(self._world).bcast((value, failure))
        if failure:
            raise failure
        return value

    def gather(self, value: Value) -> list[Value]:
        return self._world.allgather(value)

    def sum(self, values: np.ndarray) -> np.ndarray:
        self._world.Allreduce(self._mpi.IN_PLACE, values)
        return values

    def device(self, name: str | Device | None) -> Device:
        """A machine's ranks take its cards in turn."""
        if name in (None, "auto", "cuda") and (cards := count_cards()) > 1:
            return get_device(f"cuda:{self._local_rank % cards}")
        return get_device(name)

    def write_once(self, folder: str | os.PathLike[str], write: Callable[[], None]) -> None:
        """Rank 0 writes, and waits for nobody. A rank that also calls this returns once the folder is written."""
        if not is_one_of_several():
            write()
        elif self.rank:
            _wait(lambda: self._world.iprobe(source=0), "rank 0 to save the model")
            if self._world.recv(source=0) != os.path.abspath(folder):
                write()
        else:
            written = None
            try:
                write()
                written = os.path.abspath(folder)
            finally:
                self._notices += [self._world.isend(written, rank) for rank in range(1, self.size)]

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        _wait(self._world.Ibarrier().Test, "the other ranks to call fit")
        try:
            with _sharing_threads(self._sharing_cores), _silent(self.rank > 0):
                yield
        except BaseException as error:
            if not _within(SECONDS_TO_FAIL_TOGETHER, self._failures.Ibarrier().Test):
                reason = traceback.format_exception_only(error)[-1]
                print(f"lightkern: rank {self.rank} ends the job: {reason}", end="", file=sys.__stderr__, flush=True)
                time.sleep(0.2)  # for the launcher to pass that on
                self._world.Abort(1)
            raise


@contextlib.contextmanager
def _sharing_threads(ranks: int) -> Iterator[None]:
    """Threads spin while they wait, so ranks on the same cores must not each start one a core."""
    from numba import config

    threads = config.NUMBA_NUM_THREADS
    if "NUMBA_NUM_THREADS" not in os.environ:
        config.NUMBA_NUM_THREADS = max(1, threads // ranks)
    try:
        yield
    finally:
        config.NUMBA_NUM_THREADS = threads


@contextlib.contextmanager
def _silent(wanted: bool) -> Iterator[None]:
    """Rank 0 has the same warnings to give."""
    with warnings.catch_warnings(record=wanted):
        yield


def _within(seconds: float, is_done: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not (done := is_done()) and time.monotonic() < deadline:
        time.sleep(0.001)
    return done


def _wait(is_done: Callable[[], bool], event: str) -> None:
    if not _within(SECONDS_BEFORE_HINT, is_done):
        warnings.warn(f"this rank is waiting for {event}; {ALONE_HINT}", stacklevel=2)
        if not _within(SECONDS_BEFORE_GIVING_UP, is_done):
            raise TimeoutError(f"this rank gave up waiting for {event}; {ALONE_HINT}")
