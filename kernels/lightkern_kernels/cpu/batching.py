import numpy as np

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.embedding import weight_at
from lightkern_kernels.cpu.launching import Part, kernel, launcher, share
from lightkern_kernels.cpu.random import drop_threshold, random_bits
from lightkern_kernels.cpu.simd import LANES, item, prefetch
from lightkern_kernels.interface import Array, Bags


@kernel(work=lambda *_: 0)
def take_slice(part: Part, out: Array, source: Array, cursor: Array) -> None:
    start = np.int64(cursor[0]) * len(out)
    for i in range(len(out)):
        out[i] = item(source, start + i)


@helper
def _span(offsets: Array, pick: int) -> tuple[int, int]:
    return (offsets[pick] + 0, offsets[pick + 1] + 0) if pick >= 0 else (0, 0)  # adding widens to int64


@kernel(work=lambda *_: 0)
def _copy_bags(part: Part, out: Array, out_offsets: Array, source: Array, offsets: Array, picks: Array) -> None:
    filled = out_offsets[0] = 0
    for i in range(len(picks)):
        start, stop = _span(offsets, picks[i])
        for position in range(stop - start):
            out[np.uint64(filled + position)] = item(source, start + position)
        filled += stop - start
        out_offsets[i + 1] = filled


@kernel(work=lambda *_: 0)
def _copy_bags_with_dropout(part: Part, out: Bags, source: Bags, picks: Array, key: Array, rate: float) -> None:
    threshold, boost, words = drop_threshold(rate), np.float32(1 / (1 - rate)), (key[0], key[1])
    for i in range(len(picks)):  # shuffled bags are far apart, so ask for all of them at once
        start, stop = _span(source.offsets, picks[i])
        for position in range(start, min(stop, start + 8 * LANES), LANES):
            prefetch(source.ids, position)
            prefetch(source.weights, position)
    seen = filled = out.offsets[0] = 0
    for i in range(len(picks)):
        start, stop = _span(source.offsets, picks[i])
        # The decisions are made first, which vectorises, and wait in the room that the ids will take.
        decisions = out.ids[filled : filled + stop - start]
        for j in range(len(decisions)):
            decisions[j] = random_bits(words, seen + j) >= threshold
        for j in range(len(decisions)):
            kept = decisions[j]
            out.ids[np.uint64(filled)] = item(source.ids, start + j)
            out.weights[np.uint64(filled)] = item(source.weights, start + j) * boost  # type: ignore[index]
            filled += kept
        seen += stop - start
        out.offsets[i + 1] = filled


@launcher
def take_bags(out: Bags, source: Bags, picks: Array, key: Array | None, rate: float) -> None:
    if key is not None:
        _copy_bags_with_dropout(out, source, picks, key, rate)
        return
    _copy_bags(out.ids, out.offsets, source.ids, source.offsets, picks)
    if out.weights is not None and source.weights is not None:  # as int32, to reuse the compiled code
        _copy_bags(out.weights.view(np.int32), out.offsets, source.weights.view(np.int32), source.offsets, picks)


@kernel()
def take_dense(part: Part, out: Array, source: Bags, picks: Array) -> None:
    for i in range(*share(part, len(picks))):
        for column in range(out.shape[1]):
            out[i, column] = 0
        for position in range(*_span(source.offsets, picks[i])):
            out[i, source.ids[position]] = weight_at(source.weights, position)
