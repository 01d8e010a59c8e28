import numpy as np

from lightkern_kernels.interface import Array, Bags
from lightkern_kernels.reference.random import drop_threshold, random_bits


def _positions(source: Bags, picks: Array) -> tuple[Array, Array]:
    """Every position of the picked bags, and the index in `picks` of each one's bag."""
    starts = source.offsets[picks]
    lengths = np.where(picks < 0, 0, source.offsets[picks + 1] - starts)
    owners = np.repeat(np.arange(len(picks)), lengths)
    return np.arange(len(owners)) + (starts - lengths.cumsum() + lengths)[owners], owners


def take_slice(out: Array, source: Array, cursor: Array) -> None:
    out[:] = source[cursor[0] * len(out) :][: len(out)]


def take_bags(out: Bags, source: Bags, picks: Array, key: Array | None, rate: float) -> None:
    positions, owners = _positions(source, picks)
    if key is not None:
        kept = random_bits(key, np.arange(len(positions))) >= drop_threshold(rate)
        positions, owners = positions[kept], owners[kept]
    out.offsets[:] = np.searchsorted(owners, np.arange(len(picks) + 1))
    out.ids[: len(positions)] = source.ids[positions]
    if out.weights is not None and source.weights is not None:
        out.weights[: len(positions)] = source.weights[positions] * (1 if key is None else 1 / (1 - rate))


def take_dense(out: Array, source: Bags, picks: Array) -> None:
    positions, owners = _positions(source, picks)
    out[:] = 0
    out[owners, source.ids[positions]] = 1 if source.weights is None else source.weights[positions]
