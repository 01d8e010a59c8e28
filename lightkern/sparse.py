"""Row-sparse gradients: what an embedding table gets, at a cost that follows the tokens and not the table."""

import numpy as np

from lightkern.device import Device, Shape
from lightkern_kernels.interface import Array, BagGradient, Bags, RowSums


class RowGradient:
    """The gradient of a table of `shape`, kept as the bags and upstream rows that it would be summed from."""

    def __init__(self, terms: BagGradient, shape: Shape, device: Device) -> None:
        self.terms, self.shape, self.device = terms, shape, device

    @property
    def dtype(self) -> np.dtype:
        return self.terms.upstream.dtype

    def _workspace(self) -> Array:
        sizes = len(self.terms.bags.ids), *self.terms.upstream.shape
        return self.device.workspace(self.device.kernels.scatter_workspace_bytes(*sizes))

    def add_to(self, table: Array, rate: Array | None = None, scale: float = 1.0) -> None:
        """`table += rate[0] * scale * self`, on the touched rows only."""
        self.device.launch(self.device.kernels.scatter_add, table, self._workspace(), self.terms, rate, scale)

    def row_sums(self) -> RowSums:
        device, (rows, width) = self.device, self.shape
        most = min(rows, len(self.terms.bags.ids))
        sums = RowSums(
            rows=device.empty((most,), np.int32),
            sums=device.empty((most, width), self.dtype),
            count=device.empty((1,), np.int32),
            slots=device.empty((rows,), np.int32),
        )
        device.launch(device.kernels.scatter_rows, sums, self._workspace(), self.terms)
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
        """One list of bags after the other. Between them is a bag of scale 0, which holds any spare positions."""
        (first, first_scales, first_upstream), (second, second_scales, second_upstream) = self.terms, other.terms
        weights = [self._full(len(bags.ids), 1.0) if bags.weights is None else bags.weights for bags in (first, second)]
        bags = Bags(
            self._join([first.ids, second.ids]),
            self._join([first.offsets, second.offsets], shift_last=len(first.ids)),
            self._join(weights),
        )
        scales = self._join([first_scales, self._full(1, 0.0), second_scales])
        upstream = self._join([first_upstream.reshape(-1), self._full(self.shape[1], 0.0), second_upstream.reshape(-1)])
        return RowGradient(
            BagGradient(bags, scales, upstream.reshape(len(scales), self.shape[1])), self.shape, self.device
        )

    def _full(self, size: int, value: float) -> Array:
        out = self.device.empty((size,), self.dtype)
        self.device.launch(self.device.kernels.fill, out, value)
        return out

    def _join(self, pieces: list[Array], shift_last: int = 0) -> Array:
        out = self.device.empty((sum(map(len, pieces)),), np.result_type(*(piece.dtype for piece in pieces)))
        start = 0
        for number, piece in enumerate(pieces, 1):
            shift = shift_last if number == len(pieces) else 0
            self.device.launch(self.device.kernels.cast, out[start : start + len(piece)], piece, shift)
            start += len(piece)
        return out
