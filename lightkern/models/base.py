"""What the training loop and `TextClassifier` need from a model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lightkern.autograd import Tensor
from lightkern.device import Device
from lightkern.nn import Module
from lightkern.optim import Optimizer
from lightkern_kernels.interface import Bags

MOST_LOGITS = 1 << 20  # at a time, so that memory does not grow as texts times classes


def rows_at_once(columns: int) -> int:
    return max(1, MOST_LOGITS // columns)


@dataclass(frozen=True)
class Task:
    """What a model is to learn."""

    outputs: int  # the number of classes, which is the number of logits
    multi_label: bool
    targets: np.ndarray | Bags  # int32 classes; or each text's classes, with probabilities as weights if soft
    weights: np.ndarray  # float32, one a text; 0 for held-out rows, whose targets a model must not look at
    texts_elsewhere: int = 0  # where the data is larger than memory, these texts are a random sample of it

    @property
    def all_texts(self) -> int:
        return len(self.weights) + self.texts_elsewhere

    def shares(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | int]:
        """For each time that a text is in a class: the text, the class, and how far it belongs there."""
        texts = np.arange(len(self.weights), dtype=np.int32)
        if not isinstance(self.targets, Bags):
            return texts, self.targets, 1
        ids, offsets, shares = self.targets
        texts = np.repeat(texts, np.diff(offsets))
        return texts, ids[: len(texts)], 1 if shares is None else shares[: len(texts)]

    def memberships(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`shares`, times the texts' weights."""
        texts, classes, shares = self.shares()
        return texts, classes, self.weights[texts] * shares

    def members(self) -> Bags:
        """Each class's texts, with their shares in it. Texts of weight 0 are left out."""
        texts, classes, shares = self.memberships()
        kept = np.flatnonzero(shares > 1e-6)
        kept = kept[np.argsort(classes[kept], kind="stable")]
        offsets = np.searchsorted(classes[kept], np.arange(self.outputs + 1)).astype(np.int32)
        return Bags(texts[kept], offsets, shares[kept].astype(np.float32))

    def class_sizes(self) -> np.ndarray:
        _, classes, shares = self.memberships()
        return np.bincount(classes, shares, self.outputs)

    def prior_logits(self) -> np.ndarray:
        """The best logits for a text of which nothing is known."""
        sizes = self.class_sizes() + 0.5
        others = (self.weights.sum(dtype=np.float64) + 1 - sizes).clip(0.5) if self.multi_label else sizes.max()
        return np.log(sizes / others).astype(np.float32)


@dataclass(frozen=True)
class Recipe:
    """How a model wants to be trained on some data. The user's settings replace the first three."""

    epochs: int
    batch_size: int
    learning_rate: float
    feature_dropout: float = 0.0  # the share of each text's ids left out of a step
    patience: int = 2  # epochs without a better validation score before training stops
    margin: float = 0.0  # in standard errors: how much less accurate a later epoch may be and still be kept
    accumulation: int = 1  # batches whose gradients are added up for one step
    temperature: float = 1.0  # divides the logits if there is no validation to calibrate on
    tracks_accuracy: bool = False  # whether the history also gives the accuracy of the training steps
    learns_held_out: bool = False  # whether to finish by training on the held-out rows too
    most_speedup: float = 1.0  # the most that the rate is then multiplied by, where validation finds few errors
    trains_head: bool = True  # whether the bag model's head, which all its features share, changes


class TextModel(Module, ABC):
    """Turns texts into ragged ids on the host, and those into logits on a device."""

    texts_a_call = 50_000  # the most that `logits` and `encode` are given at once
    learns_words = False  # if so, `start` gets the texts that lie elsewhere too, as blocks in the option `more_texts`

    @classmethod
    @abstractmethod
    def start(cls, name: str, texts: list[str], task: Task, device: Device, **options: Any) -> tuple[Self, Bags]:
        """An untrained model for these texts, and their features. Random weights come from `lightkern.random`."""

    @abstractmethod
    def features(self, texts: list[str]) -> Bags:
        """Host arrays: int32 ids, int32 offsets, and float32 weights or None."""

    def extend(self, texts: list[str], task: Task) -> Bags:
        """`features` for further training. A model may first make room for new words."""
        return self.features(texts)

    @abstractmethod
    def recipe(self, features: Bags, task: Task) -> Recipe: ...

    def partial_recipe(self, features: Bags, task: Task) -> Recipe:
        """For texts that are only one part of what the model learns."""
        return self.recipe(features, task)

    @abstractmethod
    def optimizer(self, recipe: Recipe, total_steps: int) -> Optimizer:
        """It gets the gradient of a batch's mean loss."""

    def capacity(self, positions: np.ndarray) -> np.ndarray:
        """The buffer size to use for each batch, given how many ids each holds. A new size is a new recording."""
        return np.full(len(positions), 1 << int(positions.max()).bit_length())

    @abstractmethod
    def forward(self, batch: Bags) -> Tensor:
        """[texts, outputs] logits, with autograd. `batch` holds device buffers of checked ids; those from
        `offsets[-1]` on are spare. Empty bags fill up the last batch of an epoch."""

    @abstractmethod
    def feature_logits(self, features: Bags) -> np.ndarray:
        """`forward` without dropout or gradients, from and to the host, on the current weights."""

    def logits(self, texts: list[str]) -> np.ndarray:
        """Like `encode`, safe to call from several threads."""
        return self.feature_logits(self.features(texts))

    @abstractmethod
    def encode(self, texts: list[str]) -> np.ndarray:
        """A vector for each text."""

    def finish(self) -> None:
        """Called when the weights have stopped changing: drop or rebuild whatever was worked out from them."""

    @abstractmethod
    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """All of the model, as JSON values and host arrays: what is saved and pickled."""

    @classmethod
    @abstractmethod
    def restore(cls, config: dict[str, Any], arrays: dict[str, np.ndarray], outputs: int, device: Device) -> Self:
        """The inverse of `export`. The files may be damaged: raise ValueError for what a kernel must not see."""
