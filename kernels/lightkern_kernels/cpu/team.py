"""Run lists of compiled commands on a team of threads, with no Python in between.

A command is a row of int64 words: its length, the address of its code, its number of parts, its arguments.
Threads claim parts from a shared counter, so nobody waits for a thread that is asleep. Numba's own thread
pools would not do: OpenMP kills a forked child, and workqueue ends the process when two threads call at once.
"""

import atexit
import os
import platform
import threading
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from lightkern_kernels.cpu.compiling import helper, jit

LENGTH, ENTRY, PARTS, ARGUMENTS = range(4)
ENTRY_TYPE = ir.FunctionType(ir.IntType(32), [ir.IntType(64)] * 3)  # (arguments, part, parts) -> failed

# Words of the board that the team shares. Those 16 apart are on different cache lines.
UNCLAIMED, COMMAND, FINISHED, FAILED, RUNNING = 0, 1, 16, 17, 32
BOARD_WORDS = 48
IDLE_SPINS = 20_000  # under a millisecond: long enough to bridge the Python between two steps


def thread_count() -> int:
    """The cores that this process may use, or `NUMBA_NUM_THREADS`."""
    return numba.config.NUMBA_NUM_THREADS


def _word(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


@intrinsic
def _read(typing: Any, words: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_word(context, builder, signature, values), "acquire", 8)

    return types.int64(words, types.int64), generate


@intrinsic
def _publish(typing: Any, words: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(values[2], _word(context, builder, signature, values), "release", 8)

    return types.void(words, types.int64, types.int64), generate


@intrinsic
def _fetch_add(typing: Any, words: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _word(context, builder, signature, values), values[2], "acq_rel")

    return types.int64(words, types.int64, types.int64), generate


@intrinsic
def _pause(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if (machine := platform.machine().lower()) in ("x86_64", "amd64"):
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), [])
        elif machine in ("aarch64", "arm64"):
            kind, yield_hint = ir.FunctionType(ir.VoidType(), [ir.IntType(32)]), ir.IntType(32)(1)
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.aarch64.hint"), [yield_hint])

    return types.void(), generate


@intrinsic
def _run_part(typing: Any, command: Any, countdown: Any) -> Any:
    """Run the part that is `countdown` from the end, of the command at that address. Non-zero if it raised."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        words = builder.inttoptr(values[0], word.as_pointer())
        entry, parts = (builder.load(builder.gep(words, [word(index)])) for index in (ENTRY, PARTS))
        arguments = builder.add(values[0], word(8 * ARGUMENTS))
        code = builder.inttoptr(entry, ENTRY_TYPE.as_pointer())
        return builder.call(code, [arguments, builder.sub(parts, values[1]), parts])

    return types.int32(types.int64, types.int64), generate


@helper
def _claim_parts(board: np.ndarray) -> None:
    while _read(board, UNCLAIMED) > 0:
        countdown = _fetch_add(board, UNCLAIMED, -1)
        if countdown > 0:  # the leader waits for this part, so COMMAND cannot change under it
            if _run_part(_read(board, COMMAND), countdown):
                _publish(board, FAILED, 1)
            _fetch_add(board, FINISHED, 1)


@jit
def _lead(board: np.ndarray, commands: np.ndarray, times: int) -> int:
    _publish(board, RUNNING, 1)
    board[FAILED] = 0
    for _ in range(times):
        start = 0
        while start < len(commands):
            address, parts = np.int64(commands.ctypes.data) + 8 * start, commands[start + PARTS]
            if parts > 1:
                board[COMMAND], board[FINISHED] = address, 0
                _publish(board, UNCLAIMED, parts - 1)
            if _run_part(address, parts):  # always part 0, whose data is then still in this core's cache
                _publish(board, FAILED, 1)
            if parts > 1:
                _claim_parts(board)
                while _read(board, FINISHED) < parts - 1:
                    _pause()
            start += commands[start + LENGTH]
    _publish(board, RUNNING, 0)
    return board[FAILED]


@jit
def _assist(board: np.ndarray) -> None:
    idle = 0
    while idle < IDLE_SPINS or _read(board, RUNNING):
        if _read(board, UNCLAIMED) > 0:
            _claim_parts(board)
            idle = 0
        idle += 1
        _pause()


class _Team:
    def __init__(self) -> None:
        self.board = np.zeros(BOARD_WORDS, np.int64)
        self.leading = threading.Lock()
        self.workers: list[tuple[threading.Thread, threading.Lock]] = []
        self.closed = False

    def wake(self, count: int) -> None:
        while len(self.workers) < count:
            _assist.compile((numba.typeof(self.board),))  # type: ignore[attr-defined]  # a fork must not cut it short
            bell = threading.Lock()
            self.workers.append((threading.Thread(target=self.work, args=(bell,), daemon=True), bell))
            self.workers[-1][0].start()
        for _, bell in self.workers[:count]:
            if bell.locked():
                bell.release()

    def work(self, bell: threading.Lock) -> None:
        while bell.acquire() and not self.closed:
            _assist(self.board)

    def close(self) -> None:
        """No thread may be in compiled code when the interpreter frees it."""
        self.closed = True
        if self.leading.acquire(timeout=1):
            self.wake(len(self.workers))
            for thread, _ in self.workers:
                thread.join()


_team = _Team()
atexit.register(_team.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Team.__init__(_team))  # a child has none of the threads


def run_commands(commands: np.ndarray, most_parts: int, times: int = 1) -> None:
    """Run `commands` in order. If another thread leads the team, this one does every part itself."""
    if most_parts > 1 and _team.leading.acquire(blocking=False):
        try:
            _team.wake(min(most_parts, thread_count()) - 1)
            failed = _lead(_team.board, commands, times)
        finally:
            _team.leading.release()
    else:
        failed = _lead(np.zeros(BOARD_WORDS, np.int64), commands, times)
    if failed:
        raise RuntimeError("a CPU kernel raised an exception; with NUMBA_BOUNDSCHECK=1, an index out of bounds")
