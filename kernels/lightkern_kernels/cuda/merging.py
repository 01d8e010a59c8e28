"""Before a capture, merge an optimizer's launches. It makes up to four for each parameter, and most are so small that
they take longer to start than to run. The results keep every bit: a launch by itself is a list of one."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lightkern_kernels.cuda.linear import pack_weights
from lightkern_kernels.cuda.lists import LIST_LENGTH
from lightkern_kernels.cuda.optimizer import (
    Squares,
    Update,
    adam_update,
    adam_update_all,
    all_squares_bytes,
    sum_all_squares,
    sum_squares,
)
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.interface import Array

Launch = tuple[Callable[..., None], tuple[Any, ...]]


def merge(launches: Sequence[Launch], allocate: Callable[..., Array]) -> list[Launch]:
    """Launches with the same effect. Whoever runs them keeps them alive, since they hold scratch of their own."""
    if not chosen["merge_updates"]:
        return list(launches)
    merged: list[Launch] = []
    for kernel, group in itertools.groupby(_with_packing(launches), lambda launch: launch[0]):
        if kernel is adam_update:
            merged += [(adam_update_all, (run,)) for run in _independent([Update(*given) for _, given in group])]
        elif kernel is sum_squares:
            for run in _independent([Squares(out, x, count) for _, (out, _, x, count) in group]):
                workspace = allocate((all_squares_bytes([each.x.size for each in run]),), np.uint8)
                merged.append((sum_all_squares, (workspace, run)))
        else:
            merged += group
    return merged


def _with_packing(launches: Sequence[Launch]) -> list[Launch]:
    """An update writes the bfloat16 copy of its parameter itself, if the next launch would have."""
    kept: list[Launch] = []
    for kernel, arguments in launches:
        last = Update(*kept[-1][1]) if kept and kept[-1][0] is adam_update else None
        if kernel is pack_weights and last and last.packed is None and _span(last.parameter) == _span(arguments[1]):
            kept[-1] = adam_update, last._replace(packed=arguments[0])
        else:
            kept.append((kernel, arguments))
    return kept


def _independent(jobs: Sequence[Update] | Sequence[Squares]) -> Iterator[list[Any]]:
    """Runs that fit in a list, and in which no job touches what another writes."""
    run: list[Any] = []
    written, read = set[range](), set[range]()
    for job in jobs:
        writes, reads = ({_span(array) for array in arrays if array is not None} for arrays in job.writes_and_reads())
        if len(run) == LIST_LENGTH or _overlap(writes, written | read) or _overlap(reads, written):
            yield run
            run, written, read = [], set(), set()
        run.append(job)
        written |= writes
        read |= reads
    yield run


def _span(array: Array) -> range:
    return range(array.data.ptr, array.data.ptr + array.nbytes)


def _overlap(these: set[range], those: set[range]) -> bool:
    return any(this.start < that.stop and that.start < this.stop for this in these for that in those)
