"""What makes a step on one rank's share of a batch equal to a step on all of it: dropout masks and summed gradients."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lightkern.autograd import Tensor, gradient_of, set_gradient
from lightkern.device import Device, get_device, on_host
from lightkern.random import Generator, generator, using
from lightkern.ranks import Ranks
from lightkern.sparse import RowGradient
from lightkern_kernels.interface import Array, BagGradient, Bags

ALIGNMENT = 16  # floats


class Exchange:
    """A batch has `texts` places on each rank, in the order of the ranks. With one rank nothing is added to a step."""

    def __init__(self, ranks: Ranks, device: Device, texts: int) -> None:
        self.ranks, self.device, self.texts = ranks, device, texts
        self.first_positions: Iterator[int] = iter(())  # for each coming batch, the ids that earlier ranks hold

    def share(self, batches: np.ndarray, filler: int) -> np.ndarray:
        """[batches, texts of a whole batch] as [batches, ranks, texts]."""
        if missing := self.ranks.size * self.texts - batches.shape[1]:
            batches = np.pad(batches, ((0, 0), (0, missing)), constant_values=filler)
        return batches.reshape(len(batches), self.ranks.size, self.texts)

    def expect(self, positions: np.ndarray) -> np.ndarray:
        """Given how many ids each rank has in each coming batch, the room that every rank makes for the batch."""
        if self.ranks.size == 1:
            return positions[:, 0]
        self.first_positions = iter(positions[:, : self.ranks.rank].sum(axis=1).tolist())
        return positions.max(axis=1).clip(self.texts + 1)  # so `_Keys` can tell rows of ids from rows of texts

    @contextlib.contextmanager
    def one_batch(self) -> Iterator[None]:
        """Dropout within this block drops what one rank would drop of the same texts."""
        if self.ranks.size == 1:
            yield
            return
        keys = _Keys(self, generator().state(self.device))
        self.device.launch(keys.renew)
        with using(keys):
            yield

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        """Dense gradients travel as one buffer, and a table's as only the rows that were touched."""
        if self.ranks.size == 1:
            return
        device, dense = self.device, []
        for parameter in parameters:
            if isinstance(gradient := gradient_of(parameter), RowGradient):
                set_gradient(parameter, self._gathered(gradient))
            elif gradient is not None:
                dense.append((parameter, gradient))
        if not dense:
            return
        starts = [0, *itertools.accumulate(gradient.size + -gradient.size % ALIGNMENT for _, gradient in dense)]
        flat = device.empty((starts[-1],))
        for (parameter, gradient), start in zip(dense, starts, strict=False):
            place = flat[start : start + gradient.size]
            device.launch(device.kernels.cast, place, gradient.reshape(-1), 0)
            set_gradient(parameter, place.reshape(gradient.shape))
        device.launch(self._sum, flat)

    @on_host
    def _sum(self, flat: Array) -> None:
        self.device.write(flat, self.ranks.sum(self.device.peek(flat)))

    def _gathered(self, gradient: RowGradient) -> RowGradient:
        """Where a text's ids share one upstream row, the unsummed terms are smaller than the rows that they touch."""
        device, terms, size = self.device, gradient.terms, self.ranks.size
        if len(terms.upstream) < len(terms.bags.ids):
            read, arguments, positions, bags = self._read_terms, terms, len(terms.bags.ids), len(terms.upstream)
        else:
            sums = gradient.row_sums()
            read, arguments, positions, bags = self._read_sums, sums[:3], len(sums.rows), len(sums.rows)  # type: ignore[assignment]
        everyone = Bags(
            device.empty((size * positions,), np.int32),
            device.empty((size * bags + 1,), np.int32),
            device.empty((size * positions,)),
        )
        out = BagGradient(everyone, device.empty((size * bags,)), device.empty((size * bags, gradient.shape[1])))
        device.launch(on_host(functools.partial(self._gather, read)), out, *arguments)
        return RowGradient(out, gradient.shape, device)

    def _read_terms(self, bags: Bags, scales: Array, upstream: Array) -> tuple[np.ndarray, ...]:
        peek = self.device.peek
        offsets = peek(bags.offsets)
        live = slice(int(offsets[0]), int(offsets[-1]))
        weights = np.ones(live.stop - live.start, np.float32) if bags.weights is None else peek(bags.weights[live])
        return peek(bags.ids[live]), weights, offsets[1:] - offsets[:-1], peek(scales), peek(upstream)

    def _read_sums(self, rows: Array, sums: Array, count: Array) -> tuple[np.ndarray, ...]:
        peek = self.device.peek
        ones = np.ones(live := int(peek(count)[0]), np.float32)
        return peek(rows[:live]), ones, ones.astype(np.int32), ones, peek(sums[:live])

    def _gather(self, read: Callable[..., tuple[np.ndarray, ...]], out: BagGradient, *mine: Array) -> None:
        """Every rank's bags, one rank after another, and then empty ones."""
        ids, weights, lengths, scales, upstream = map(np.concatenate, zip(*self.ranks.gather(read(*mine)), strict=True))
        offsets, padded = np.full(len(out.bags.offsets), len(ids), np.int32), np.zeros(len(out.scales), np.float32)
        offsets[: len(lengths)], padded[: len(scales)] = lengths.cumsum() - lengths, scales
        buffers: tuple[Array, ...] = *out.bags, *out[1:]
        for buffer, values in zip(buffers, (ids, offsets, weights, padded, upstream), strict=True):
            self.device.write(buffer[: len(values)], values)


class _Keys(Generator):
    """One batch's dropout keys. The generator adds an element's number to the first word of its key, so a key
    that is moved on by the number of a share's first element gives that share's part of the whole batch's mask."""

    def __init__(self, exchange: Exchange, state: Array) -> None:
        self._exchange, self._state, self._first_position = exchange, state, 0
        self._drawn: list[tuple[Array, int, int]] = []

    def draw_key(self, device: Device, rows: int, row_size: int) -> Array:
        self._drawn.append((device.allocate((2,), np.uint32), rows, row_size))
        self._write(self._drawn[-1:])
        return self._drawn[-1][0]

    @on_host
    def renew(self) -> None:
        self._first_position = next(self._exchange.first_positions)
        self._write(self._drawn)

    def _write(self, keys: list[tuple[Array, int, int]]) -> None:
        device, texts = self._exchange.device, self._exchange.texts
        state, key = device.peek(self._state), np.empty(2, np.uint32)
        for buffer, rows, row_size in keys:
            get_device("cpu").kernels.draw_key(key, state)
            first_row = self._exchange.ranks.rank * texts if rows == texts else self._first_position
            key[0] = (int(key[0]) + first_row * row_size) % 2**32
            device.write(buffer, key)
        device.write(self._state, state)
