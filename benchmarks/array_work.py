"""The three kernels unfused, as one writes them in CuPy's array operations, or in NumPy's on the host."""

import importlib
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from benchmarks.shapes import WIDTH, Size, Work, batches, normal
from lightkern.device import Device
from lightkern_kernels import reference
from lightkern_kernels.interface import Array


def _cycle(device: Device, function: Callable[..., Array], inputs: Iterable[tuple[np.ndarray, ...]]) -> Work:
    """Never a graph: array operations allocate, and a graph would not own that memory."""
    coming = itertools.cycle([tuple(map(device.upload, arrays)) for arrays in inputs])

    def work() -> Array:
        results: list[Array] = []
        device.run(lambda: results.append(function(*next(coming))), ())  # on the device's own stream
        return results[0]

    return work


def gather(device: Device, size: Size) -> Work:
    table = device.upload(normal(size.rows, WIDTH))

    def masked_mean(ids: Array, mask: Array) -> Array:
        return (table[ids] * mask[:, :, None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)

    return _cycle(device, masked_mean, ((batch.ids, batch.mask.astype(np.float32)) for batch in batches(size)))


def scatter(device: Device, size: Size) -> Work:
    table, upstream = (device.upload(normal(rows, WIDTH)) for rows in (size.rows, size.batch))
    scales = device.upload(normal(size.batch, 1))
    library: Any = importlib.import_module("cupy") if device.backend == "cuda" else np

    def update(ids: Array, owners: Array) -> Array:
        library.add.at(table, ids, (upstream * scales * -1e-3)[owners])
        return table

    return _cycle(device, update, ((batch.ids[batch.mask], batch.mask.nonzero()[0]) for batch in batches(size)))


def bce(device: Device, size: Size) -> Work:
    """The reference kernel: NumPy's functions hand CuPy's arrays to CuPy."""
    logits = normal(size.logits, 1)
    losses, grad = device.allocate(logits.shape), device.allocate(logits.shape)

    def formula(logits: Array, targets: Array) -> Array:
        reference.bce_with_logits(losses, grad, logits, targets, None, 1 / size.logits)
        return grad

    return _cycle(device, formula, [(logits, logits.clip(0, 1))])
