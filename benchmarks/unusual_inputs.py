"""Inputs that no default was chosen on, of any size. Each is a function of the data folder and a number of texts."""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.datasets import Split

PARTS = 13  # of which one is for testing
REVIEWS_A_DOCUMENT = 10
TEXTS_A_CLASS = 8
DISTINCT_TEXTS = 200


def comments(folder: Path, count: int) -> Split:
    """GoEmotions, each comment with its first label."""
    texts, labels = datasets.goemotions(folder).train
    return Split(texts[:count], [row[0] for row in labels[:count]])


def long_documents(folder: Path, count: int) -> Split:
    """A tenth as many texts, each of ten IMDb reviews with one label: about 13 kB."""
    texts, labels = datasets.imdb(folder).train
    rng, names = np.random.default_rng(0), sorted(set(labels))
    rows = {name: rng.permutation(np.flatnonzero(np.array(labels) == name)) for name in names}
    chosen = [names[number % len(names)] for number in range(count // REVIEWS_A_DOCUMENT)]
    picks = [rng.choice(rows[name], REVIEWS_A_DOCUMENT) for name in chosen]
    return Split([" ".join(texts[row] for row in pick) for pick in picks], chosen)


def many_classes(folder: Path, count: int) -> Split:
    """Comments, each with two of the five words that mark its class. The words are shared among classes."""
    rng, (texts, _) = np.random.default_rng(0), comments(folder, count)
    many = count * (PARTS - 1) // PARTS // TEXTS_A_CLASS
    words = ["".join(letters) for letters in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (2 * many, 7))]
    marks, classes = rng.choice(words, (many, 5)), np.arange(count) % many
    marked = [" ".join([text, *rng.permutation(marks[label])[:2]]) for text, label in zip(texts, classes, strict=True)]
    return Split(marked, [f"class{label}" for label in classes])


def chinese(folder: Path, count: int) -> Split:
    """Comments with each word spelt as one or two Chinese characters, and no spaces. They mean nothing."""

    def spelt(word: str) -> str:
        code = zlib.crc32(word.encode())
        return chr(0x4E00 + code % 3500) + chr(0x4E00 + code // 3500 % 3500) * (len(word) > 3)

    texts, labels = comments(folder, count)
    return Split(["".join(map(spelt, text.lower().split())) for text in texts], labels)


def duplicates(folder: Path, count: int) -> Split:
    return comments(folder, DISTINCT_TEXTS).take(np.random.default_rng(0).integers(DISTINCT_TEXTS, size=count))


INPUTS: dict[str, Callable[[Path, int], Split]] = {
    make.__name__.replace("_", "-"): make for make in (comments, long_documents, many_classes, chinese, duplicates)
}


def load(name: str, folder: Path, count: int) -> datasets.Dataset:
    """With `count` texts for training, and a twelfth as many more."""
    rows = INPUTS[name](folder, -(-count * PARTS // (PARTS - 1)))
    cut = len(rows.texts) * (PARTS - 1) // PARTS
    return datasets.Dataset(rows.take(range(cut)), rows.take(range(cut, len(rows.texts))))
