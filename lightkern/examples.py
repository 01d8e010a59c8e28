"""Labelled texts as features on the host, and the choice of rows to hold out."""

from dataclasses import dataclass

import numpy as np

from lightkern.device import get_device
from lightkern.models.base import Task
from lightkern_kernels.interface import Bags

KEPT_FOR_TRAINING = 10  # rows of each class that are never held out
FEWEST_HELD_OUT = 20  # fewer would choose an epoch by luck
MOST_HELD_OUT = 5_000  # more would cost time and tell nothing new


@dataclass(frozen=True)
class Examples:
    features: Bags
    task: Task

    def __len__(self) -> int:
        return len(self.task.weights)

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(take_bags(self.features, rows), take_task(self.task, rows))


def take_task(task: Task, rows: np.ndarray) -> Task:
    targets = take_bags(task.targets, rows) if isinstance(task.targets, Bags) else task.targets[rows]
    return Task(task.outputs, task.multi_label, targets, task.weights[rows])


def take_bags(bags: Bags, rows: np.ndarray) -> Bags:
    size = int((bags.offsets[rows + 1] - bags.offsets[rows]).sum())
    weights = None if bags.weights is None else np.empty(size, np.float32)
    out = Bags(np.empty(size, np.int32), np.empty(len(rows) + 1, np.int32), weights)
    get_device("cpu").kernels.take_bags(out, bags, rows.astype(np.int32), None, 0.0)
    return out


def dense_targets(task: Task) -> np.ndarray:
    """[texts, classes]: how far each text belongs to each class."""
    dense = np.zeros((len(task.weights), task.outputs), np.float32)
    if isinstance(task.targets, Bags):
        ids, offsets, shares = task.targets
        dense[np.repeat(np.arange(len(dense)), np.diff(offsets)), ids] = 1 if shares is None else shares
    else:
        dense[np.arange(len(dense)), task.targets] = 1
    return dense


def hold_out(task: Task, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """That fraction of each class's rows, less of a rare class, and none if they would be too few to judge by."""
    strata = _strata(task)
    sizes = np.bincount(strata)
    wanted = np.minimum(sizes * min(fraction, MOST_HELD_OUT / len(strata)), sizes - KEPT_FOR_TRAINING).clip(0)
    quotas = np.floor(wanted + rng.random(len(sizes)))  # rounded at random: many small classes still add up
    if quotas.sum() < FEWEST_HELD_OUT:
        return np.empty(0, np.int64)
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    ranks = np.arange(len(order)) - (sizes.cumsum() - sizes)[strata[order]]
    return np.sort(order[ranks < quotas[strata[order]]])


def _strata(task: Task) -> np.ndarray:
    """Each text's class or, of several, the rarest."""
    if not isinstance(task.targets, Bags):
        return task.targets
    ids, offsets, _ = task.targets
    ranks = np.bincount(ids, minlength=task.outputs).argsort(kind="stable").argsort()
    strata = np.full(len(task.weights), task.outputs)
    np.minimum.at(strata, np.repeat(np.arange(len(strata)), np.diff(offsets)), ranks[ids])
    return strata
