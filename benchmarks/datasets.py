"""Loaders for the public data sets that the benchmarks use. `folder` is laid out like this:

uci/{amazon_cells,imdb,yelp}_labelled.txt   Sentiment Labelled Sentences (Kotzias et al., 2015)
sst/trees/{train,dev,test}.txt              Stanford Sentiment Treebank (Socher et al., 2013)
banking77/{train,test}.csv                  Banking77 (Casanueva et al., 2020)
goemotions/{train,dev,test}.tsv, labels.txt GoEmotions (Demszky et al., 2020)
imdb/{train,test}.csv.gz                    IMDb reviews (Maas et al., 2011), as text,label
"""

import csv
import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightkern.text.trees import read_trees


class Split(NamedTuple):
    texts: list[str]
    labels: list[Any]

    def take(self, rows: Any) -> "Split":
        return Split([self.texts[row] for row in rows], [self.labels[row] for row in rows])


class Dataset(NamedTuple):
    train: Split
    test: Split
    validation: Split | None = None  # where the publishers give one


def uci(folder: Path, seed: int = 0) -> Dataset:
    """It has no official split: each seed gives another 80/20 one."""
    sites = ("amazon_cells", "imdb", "yelp")
    rows = [row for site in sites for row in _tab_rows(folder / "uci" / f"{site}_labelled.txt")]
    whole = Split([text.strip() for text, _ in rows], [int(label) for _, label in rows])
    order = np.random.default_rng(seed).permutation(len(rows))
    cut = len(rows) * 4 // 5
    return Dataset(whole.take(order[:cut]), whole.take(order[cut:]))


def sst5(folder: Path) -> Dataset:
    return Dataset(*(Split(*read_trees(folder / "sst" / "trees" / f"{name}.txt")) for name in ("train", "test", "dev")))


def banking77(folder: Path) -> Dataset:
    return Dataset(_csv_split(folder / "banking77" / "train.csv"), _csv_split(folder / "banking77" / "test.csv"))


def imdb(folder: Path) -> Dataset:
    return Dataset(_csv_split(folder / "imdb" / "train.csv.gz"), _csv_split(folder / "imdb" / "test.csv.gz"))


def goemotions(folder: Path) -> Dataset:
    """Each label is a list of emotions' names."""
    names = (folder / "goemotions" / "labels.txt").read_text(encoding="utf-8").split()

    def split(name: str) -> Split:
        rows = _tab_rows(folder / "goemotions" / f"{name}.tsv")
        return Split([row[0] for row in rows], [[names[int(i)] for i in row[1].split(",")] for row in rows])

    return Dataset(split("train"), split("test"), split("dev"))


LOADERS: dict[str, Callable[[Path], Dataset]] = {
    load.__name__: load for load in (uci, sst5, banking77, imdb, goemotions)
}


def load(name: str, folder: str | Path) -> Dataset:
    return LOADERS[name](Path(folder))


def few_shot(split: Split, count: int, seed: int = 0) -> tuple[Split, Split]:
    """`count` random rows of each class, and all the other rows."""
    order = np.random.default_rng(seed).permutation(len(split.texts))
    labels = np.asarray(split.labels)[order]
    chosen = np.concatenate([order[labels == label][:count] for label in np.unique(labels)])
    return split.take(np.sort(chosen)), split.take(np.setdiff1d(order, chosen))


def _tab_rows(path: Path) -> list[list[str]]:
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def _csv_split(path: Path) -> Split:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    return Split([text for text, _ in rows], [label for _, label in rows])
