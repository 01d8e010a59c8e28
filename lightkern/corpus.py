"""Labelled texts in blocks that each fit in memory: one block as it was given, or many that are shuffled on disk."""

import itertools
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lightkern.cache import Cache, Stored
from lightkern.inputs import Labels, as_texts, as_weights, check_labels
from lightkern.models.base import Task
from lightkern.sources import labelled_batches
from lightkern_kernels.interface import Bags

BLOCK_SIZE = 1 << 26  # about the bytes that a block's texts take in memory
RUN_BLOCKS = 2  # so much is shuffled in memory at a time; data that is no larger never goes to disk
TEXT_COST = 100  # what a text, its label and its weight take beyond its characters
PIECE_TEXTS = 4096  # that are encoded at a time
MOST_IN_ONE_BLOCK = 1 << 29  # characters; more could give more ids than int32 offsets can count


class Corpus:
    """One block, in memory."""

    blocks = 1
    checksum = 0  # of whatever is not in the first block

    def __init__(self, texts: list[str], labels: Labels, weights: np.ndarray) -> None:
        self._texts, self._labels, self._weights, self.multi_label = texts, labels, weights, labels.multi_label

    def classes(self) -> np.ndarray:
        return self._labels.classes()

    def texts(self, block: int) -> list[str]:
        return self._texts

    def task(self, block: int, classes: np.ndarray) -> Task:
        task = self._labels.task(classes, self._weights)
        if self.multi_label and isinstance(task.targets, np.ndarray):
            one_each = Bags(task.targets, np.arange(len(task.targets) + 1, dtype=np.int32), None)
            return Task(task.outputs, True, one_each, task.weights)
        return task

    def batches(self) -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(self._texts), PIECE_TEXTS):
            yield tuple(
                column[start : start + PIECE_TEXTS] for column in (self._texts, self._labels.rows, self._weights)
            )

    def close(self) -> None:
        """Free the texts."""
        self._texts = []


class _Rows:
    """Batches, checked and gathered."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.labels: list[Any] = []
        self.weights: list[np.ndarray] = []
        self.size, self.multi_label = 0, False

    def add(self, texts: list[str], labels: Labels, weights: np.ndarray) -> None:
        self.texts += texts
        self.labels += labels.rows
        self.weights.append(weights)
        self.multi_label |= labels.multi_label
        # Other letters take up to four bytes, and in scripts without spaces each is a word.
        widths = np.where(np.fromiter(map(str.isascii, texts), bool, len(texts)), 1, 3)
        self.size += int(np.fromiter(map(len, texts), np.int64, len(texts)) @ widths) + TEXT_COST * len(texts)

    def checked_labels(self) -> Labels:
        """A file turns out to have several labels a row only at the first such row."""
        if self.multi_label:
            self.labels = [[row] if np.isscalar(row) else row for row in self.labels]
        return Labels(self.labels, len(self.texts))


class _Run(NamedTuple):
    """Some consecutive rows, in a random order. Each `starts` has an entry more than there are rows."""

    letters: Stored
    text_starts: Stored
    labels: Stored
    label_starts: Stored
    weights: Stored
    phase: float  # rounds the edges of its slices at random


class ShuffledCorpus(Corpus):
    """Block `k` is the `k`th slice of every run. So each block is a random sample of all the rows, whatever order
    they came in, and the disk is read and written in long pieces."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._cache, self._rng = Cache(), rng
        self._runs: list[_Run] = []
        self._numbers: dict[Any, int] = {}  # of the labels, in the order in which they were met
        self._size, self.multi_label = 0, False

    def add(self, rows: _Rows) -> None:
        labels, cache, order = rows.checked_labels(), self._cache, self._rng.permutation(len(rows.texts))
        check_labels(met := [*self._numbers, *labels.flat])
        self._numbers = {label: number for number, label in enumerate(dict.fromkeys(met))}
        numbers = np.fromiter(map(self._numbers.__getitem__, labels.flat), np.int32, len(labels.flat))
        edges = np.arange(len(order) + 1) if labels.offsets is None else labels.offsets
        counts = np.diff(edges)[order]
        label_starts = np.concatenate([[0], counts.cumsum()])
        numbers = numbers[np.arange(len(numbers)) + np.repeat(edges[order] - label_starts[:-1], counts)]

        start, lengths = cache.size, [0]
        for first in range(0, len(order), PIECE_TEXTS):
            piece = [
                rows.texts[i].encode("utf-8", "surrogatepass") for i in order[first : first + PIECE_TEXTS].tolist()
            ]
            lengths += map(len, piece)
            self._put(np.frombuffer(b"".join(piece), np.uint8))
        letters = Stored(start, np.dtype(np.uint8), cache.size - start)
        others = np.cumsum(lengths), numbers, label_starts, np.concatenate(rows.weights)[order]
        self._runs.append(_Run._make([letters, *map(self._put, others), self._rng.random()]))
        self._size += rows.size
        self.blocks = -(-self._size // BLOCK_SIZE)
        self.multi_label |= labels.multi_label

    def _put(self, values: np.ndarray) -> Stored:
        self.checksum = zlib.crc32(values.data, self.checksum)
        return self._cache.put(values)

    def _slices(self, block: int) -> Iterator[tuple[_Run, int, int]]:
        for run in self._runs:
            shift = int(run.phase * self.blocks)
            yield run, *((run.weights.size * edge + shift) // self.blocks for edge in (block, block + 1))  # type: ignore[misc]

    def classes(self) -> np.ndarray:
        rows = [[label] for label in self._numbers] if self.multi_label else list(self._numbers)
        return Labels(rows, len(rows)).classes()

    def texts(self, block: int) -> list[str]:
        texts: list[str] = []
        for run, start, stop in self._slices(block):
            starts = self._cache.get(run.text_starts, start, stop + 1)
            letters = self._cache.get(run.letters, starts[0], starts[-1]).data
            spans = itertools.pairwise((starts - starts[0]).tolist())
            texts += [str(letters[first:last], "utf-8", "surrogatepass") for first, last in spans]
        return texts

    def task(self, block: int, classes: np.ndarray) -> Task:
        pieces = []
        for run, start, stop in self._slices(block):
            starts = self._cache.get(run.label_starts, start, stop + 1)
            numbers = self._cache.get(run.labels, starts[0], starts[-1])
            pieces.append((numbers, np.diff(starts), self._cache.get(run.weights, start, stop)))
        numbers, counts, weights = map(np.concatenate, zip(*pieces, strict=True))
        met = Labels(list(self._numbers), len(self._numbers)).task(classes, weights).targets
        ids = np.asarray(met)[numbers]
        offsets = np.concatenate([[0], counts.cumsum()]).astype(np.int32)
        return Task(len(classes), self.multi_label, Bags(ids, offsets, None) if self.multi_label else ids, weights)

    def close(self) -> None:
        self._cache.close()


def from_columns(texts: Any, labels: Any, sample_weight: Any) -> Corpus:
    if not (texts := as_texts(texts)):
        raise ValueError("there are no texts to train on")
    return Corpus(texts, Labels(labels, len(texts)), as_weights(sample_weight, len(texts)))


def in_blocks(corpus: Corpus, seed: int) -> Corpus:
    """The same corpus, unless it is too large to be one block."""
    return corpus if sum(map(len, corpus.texts(0))) <= MOST_IN_ONE_BLOCK else from_source(corpus.batches(), seed)


def from_source(source: Any, seed: int, classes: np.ndarray | None = None) -> Corpus:
    """From a path, a list of paths, or batches, which are read once."""
    rows, corpus = _Rows(), None
    try:
        for batch in labelled_batches(source, classes=classes):
            rows.add(*batch)
            if rows.size > RUN_BLOCKS * BLOCK_SIZE:
                corpus = corpus or ShuffledCorpus(np.random.default_rng(seed))
                corpus.add(rows)
                rows = _Rows()
        if corpus and rows.texts:
            corpus.add(rows)
    except BaseException:
        if corpus:
            corpus.close()
        raise
    if not corpus and not rows.texts:
        raise ValueError("there are no texts to train on")
    return corpus or Corpus(rows.texts, rows.checked_labels(), np.concatenate(rows.weights))
