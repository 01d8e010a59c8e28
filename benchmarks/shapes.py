"""The inputs that kernels and steps are timed on."""

import functools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

WIDTH, LENGTH, HIDDEN = 128, 64, 64

Work = Callable[[], Any]  # the call to time. Each takes the next batch, and returns its result on the device


@dataclass(frozen=True)
class Size:
    rows: int  # of the table
    batch: int
    mean_tokens: int  # a text, of at most LENGTH
    logits: int  # for the loss alone
    skewed: bool = True
    batch_count: int = 64  # timings cycle through this many, so that they do not run on one cached batch


SIZES = {
    "example": Size(rows=5_000, batch=64, mean_tokens=12, logits=64),
    "million rows": Size(rows=1_000_000, batch=64, mean_tokens=12, logits=64, batch_count=2048),
    "million rows, large batch": Size(rows=1_000_000, batch=2048, mean_tokens=48, logits=1 << 22, batch_count=16),
}


@dataclass(frozen=True)
class Batch:
    ids: np.ndarray  # [batch, LENGTH], padded with 0
    mask: np.ndarray
    labels: np.ndarray

    def ragged(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids without padding, and each text's start."""
        lengths = self.mask.sum(axis=1)
        return self.ids[self.mask], lengths.cumsum() - lengths


@functools.cache
def batches(size: Size) -> list[Batch]:
    """Skewed ids follow Zipf's law, as words do: the n-th commonest comes 1/n as often as the first.
    Uniform ones do not repeat within a batch, so that no cache can save a read."""
    rng, shape = np.random.default_rng(0), (size.batch_count, size.batch, LENGTH)
    ranks = size.rows ** rng.random(shape) - 1
    mask = np.arange(LENGTH) < 1 + rng.gamma(3, size.mean_tokens / 3, (*shape[:2], 1)).astype(int)
    ids = np.where(mask, ranks, 0).astype(np.int32)
    if not size.skewed:
        for batch, live in zip(ids, mask, strict=True):
            batch[live] = rng.choice(size.rows, live.sum(), replace=False)
    labels = rng.integers(2, size=(*shape[:2], 1)).astype(np.float32)
    return [Batch(*members) for members in zip(ids, mask, labels, strict=True)]


@functools.cache
def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal(shape, np.float32)


@functools.cache
def least_bytes(work: str, size: Size) -> float | None:
    """What must move to or from memory. A row counts once however often it is used, since it can stay in cache."""
    used = [batch.ids[batch.mask] for batch in batches(size)[:16]]
    rows = 4 * WIDTH * statistics.fmean(len(np.unique(ids)) for ids in used)
    others = 4 * statistics.fmean(map(len, used)) + 4 * size.batch * WIDTH  # the ids, and a vector for each text
    return {"gather": others + rows, "scatter": others + 2 * rows, "bce": 16 * size.logits}.get(work)
