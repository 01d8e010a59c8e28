"""Labelled texts as features on the host, in memory or on disk, and the choice of rows to hold out."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightkern.cache import Cache, Stored
from lightkern.device import get_device
from lightkern.models.base import Task
from lightkern_kernels.interface import Bags

KEPT_FOR_TRAINING = 10  # rows of each class that are never held out
FEWEST_HELD_OUT = 20  # fewer would choose an epoch by luck
MOST_HELD_OUT = 5_000  # more would cost time and tell nothing new
MOST_COPIES = 10  # a text that is given more often is never held out: it would outvote the others


@dataclass(frozen=True)
class Examples:
    features: Bags
    task: Task

    def __len__(self) -> int:
        return len(self.task.weights)

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(take_bags(self.features, rows), take_task(self.task, rows))


class Blocks:
    """The examples that do not fit in memory beside the first ones. They are read back a block at a time."""

    def __init__(self) -> None:
        self.sizes: list[int] = []  # texts in each block
        self.most_ids = self.most_labels = 0  # in any one
        self._stored: list[Examples] = []  # with a `Stored` in place of each array
        self._cache: Cache | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    def add(self, examples: Examples) -> None:
        self._cache = self._cache or Cache()
        self._stored.append(_map_arrays(self._cache.put, examples))
        self.sizes.append(len(examples))
        self.most_ids = max(self.most_ids, len(examples.features.ids))
        if isinstance(targets := examples.task.targets, Bags):
            self.most_labels = max(self.most_labels, len(targets.ids))

    def __getitem__(self, block: int) -> Examples:
        assert self._cache
        return _map_arrays(self._cache.view, self._stored[block])

    def close(self) -> None:
        if self._cache:
            self._cache.close()


def _map_arrays(function: Callable[[Any], Any], examples: Examples) -> Examples:
    def mapped(value: np.ndarray | Stored | Bags | None) -> Any:
        return None if value is None else Bags(*map(mapped, value)) if isinstance(value, Bags) else function(value)

    task = replace(examples.task, targets=mapped(examples.task.targets), weights=mapped(examples.task.weights))
    return Examples(mapped(examples.features), task)


def take_task(task: Task, rows: np.ndarray) -> Task:
    targets = take_bags(task.targets, rows) if isinstance(task.targets, Bags) else task.targets[rows]
    return replace(task, targets=targets, weights=task.weights[rows])


def take_bags(bags: Bags, rows: np.ndarray) -> Bags:
    size = int((bags.offsets[rows + 1] - bags.offsets[rows]).sum())
    weights = None if bags.weights is None else np.empty(size, np.float32)
    out = Bags(np.empty(size, np.int32), np.empty(len(rows) + 1, np.int32), weights)
    get_device("cpu").kernels.take_bags(out, bags, rows.astype(np.int32), None, 0.0)
    return out


def dense_targets(task: Task) -> np.ndarray:
    """[texts, classes]: how far each text belongs to each class."""
    dense = np.zeros((len(task.weights), task.outputs), np.float32)
    texts, classes, shares = task.shares()
    dense[texts, classes] = shares
    return dense


def first_copies(texts: list[str]) -> np.ndarray:
    """For each text, the first row that has it. A model that has learnt one copy has seen them all."""
    first: dict[str, int] = {}
    return np.fromiter(map(first.setdefault, texts, itertools.count()), np.int64, len(texts))


def hold_out(texts: list[str], task: Task, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """That fraction of each class's distinct texts, with all their copies. Less of a rare class, and none if they
    would be too few to judge by."""
    firsts = first_copies(texts if fraction else [])
    copies = np.bincount(firsts)
    candidates = np.flatnonzero((copies > 0) & (copies <= MOST_COPIES))
    strata = strata_of(task)[candidates]
    sizes = np.bincount(strata)
    wanted = np.minimum(sizes * min(fraction, MOST_HELD_OUT / len(texts)), sizes - KEPT_FOR_TRAINING).clip(0)
    quotas = np.floor(wanted + rng.random(len(sizes)))  # rounded at random: many small classes still add up
    if quotas.sum() < FEWEST_HELD_OUT:
        return np.empty(0, np.int64)
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    ranks = np.arange(len(order)) - (sizes.cumsum() - sizes)[strata[order]]
    return np.flatnonzero(np.isin(firsts, candidates[order[ranks < quotas[strata[order]]]]))


def strata_of(task: Task) -> np.ndarray:
    """Each text's class or, of several, the rarest."""
    if not isinstance(task.targets, Bags):
        return task.targets
    texts, ids, _ = task.shares()
    ranks = np.bincount(ids, minlength=task.outputs).argsort(kind="stable").argsort()
    strata = np.full(len(task.weights), task.outputs)
    np.minimum.at(strata, texts, ranks[ids])
    return strata
