"""Row-sparse gradients: what an embedding table gets, at a cost that follows the tokens and not the table."""

import itertools

import numpy as np

from lightkern.device import Device, Shape
from lightkern_kernels.interface import MOST_POSITIONS, Array, BagGradient, Bags, RowSums


class RowGradient:
    """The gradient of a table of `shape`, kept as the bags and upstream rows that it would be summed from."""

    def __init__(self, terms: BagGradient | list[BagGradient], shape: Shape, device: Device) -> None:
        self.parts = terms if isinstance(terms, list) else [terms]  # the gradient is their sum
        self.shape, self.device, self._is_sum = shape, device, False

    @property
    def terms(self) -> BagGradient:
        """The parts as one. It is not kept, since a replay refills them."""
        return self.parts[0] if len(self.parts) == 1 else self._joined()

    @property
    def dtype(self) -> np.dtype:
        return self.parts[0].upstream.dtype

    def _workspace(self, terms: BagGradient) -> Array:
        sizes = len(terms.bags.ids), *terms.upstream.shape
        return self.device.workspace(self.device.kernels.scatter_workspace_bytes(*sizes))

    def add_to(self, table: Array, rate: Array | None = None, scale: float = 1.0) -> None:
        """`table += rate[0] * scale * self`, on the touched rows only."""
        terms = self.terms
        self.device.launch(self.device.kernels.scatter_add, table, self._workspace(terms), terms, rate, scale)

    def row_sums(self) -> RowSums:
        device, terms, (rows, width) = self.device, self.terms, self.shape
        most = min(rows, len(terms.bags.ids))
        sums = RowSums(
            rows=device.empty((most,), np.int32),
            sums=device.empty((most, width), self.dtype),
            count=device.empty((1,), np.int32),
            slots=device.empty((rows,), np.int32),
        )
        device.launch(device.kernels.scatter_rows, sums, self._workspace(terms), terms)
        return sums

    def dense(self) -> Array:
        table = self.device.empty(self.shape, self.dtype)
        self.device.launch(self.device.kernels.fill, table.reshape(-1), 0.0)
        self.add_to(table)
        return table

    def numpy(self) -> np.ndarray:
        """The whole gradient, as a dense array on the host."""
        return self.device.read(self.dense())

    def __add__(self, other: "RowGradient") -> "RowGradient":
        """Only the first sum copies, since a recorded step may own the memory of `self`. Later ones list the parts."""
        total = RowGradient([*self.parts, *other.parts], self.shape, self.device)
        if not self._is_sum:
            total.parts = [total.terms]
        total._is_sum = True
        return total

    def _joined(self) -> BagGradient:
        """One list of bags after another. Between two is a bag of scale 0, which holds any spare positions."""
        bags, scales, upstreams = zip(*self.parts, strict=True)
        *starts, positions = itertools.accumulate((len(each.ids) for each in bags), initial=0)
        if positions > MOST_POSITIONS:
            raise ValueError(f"a table's gradient has added up {positions:,} ids, past the limit of {MOST_POSITIONS:,}")
        ones, zeros = self._full(max(len(each.ids) for each in bags), 1.0), self._full(max(1, self.shape[1]), 0.0)
        joined = Bags(
            self._join([each.ids for each in bags]),
            self._join([each.offsets for each in bags], shifts=starts),
            self._join([ones[: len(each.ids)] if each.weights is None else each.weights for each in bags]),
        )
        all_scales = self._join([piece for each in scales for piece in (zeros[:1], each)][1:])
        rows = self._join([piece for each in upstreams for piece in (zeros[: self.shape[1]], each.reshape(-1))][1:])
        return BagGradient(joined, all_scales, rows.reshape(len(all_scales), self.shape[1]))

    def _full(self, size: int, value: float) -> Array:
        out = self.device.empty((size,), self.dtype)
        self.device.launch(self.device.kernels.fill, out, value)
        return out

    def _join(self, pieces: list[Array], shifts: list[int] | None = None) -> Array:
        out = self.device.empty((sum(map(len, pieces)),), np.result_type(*{piece.dtype for piece in pieces}))
        start = 0
        for piece, shift in zip(pieces, shifts or [0] * len(pieces), strict=True):
            self.device.launch(self.device.kernels.cast, out[start : start + len(piece)], piece, shift)
            start += len(piece)
        return out
