"""An encoder that stays as it is, under a linear head. Each text is encoded once, so training takes seconds."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lightkern.autograd import Tensor
from lightkern.device import Device
from lightkern.models.base import Recipe, Task
from lightkern.models.encoder import EncoderModel
from lightkern.models.pretrained.heads import build_head, describe_head
from lightkern.models.pretrained.reading import Pretrained, naming
from lightkern.nn import Linear
from lightkern.optim import Adam, Optimizer
from lightkern.progress import progress
from lightkern.random import Generator, using
from lightkern_kernels.interface import MOST_POSITIONS, Bags

DROPOUT = 0.3
STEPS = 600  # that few texts get, by more epochs
RATE = 0.015  # for two classes. The margin that a logit needs grows with the logarithm of their number
BIAS_RATE_SCALE = 0.1
ROUNDING = 1e-5  # about how far equal texts' standardized vectors may differ
ROWS_AT_ONCE = 256  # so that NumPy's temporary arrays stay small


def _pieces(vectors: np.ndarray) -> list[np.ndarray]:
    return [vectors[start : start + ROWS_AT_ONCE] for start in range(0, len(vectors), ROWS_AT_ONCE)]


def _mean_distance(vectors: np.ndarray, point: np.ndarray | np.float32) -> np.floating:
    return np.concatenate([np.linalg.norm(rows - point, axis=1) for rows in _pieces(vectors)]).mean()


class FrozenEncoderModel(EncoderModel):
    """The head reads `(vector - centre) / spread`, which has length about 1, so one recipe suits any encoder.

    That is also a text's features: a bag with every column as an id, and the values as its weights.
    """

    centre: np.ndarray
    spread: float

    @classmethod
    def _start(cls, name: str, texts: list[str], task: Task, device: Device, **options: Any) -> tuple[Self, Bags]:
        with naming(name):
            pretrained = Pretrained(name)
            if not (pretrained.origin.for_sentences or pretrained.is_classifier):
                pretrained.mean = True  # pretraining alone leaves little of a text in its first token
            pretrained.origin = dataclasses.replace(pretrained.origin, for_sentences=True)
            model = cls._from_pretrained(pretrained, task.outputs, device, **options).eval()
        vectors = model._vectors_of(texts)
        model.centre = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        length, spread = _mean_distance(vectors, np.float32(0)), _mean_distance(vectors, model.centre)
        model.spread = max(float(spread), float(length / 10), 1e-6)  # a few like texts would make it too small
        model.head = build_head([["dropout", DROPOUT], ["linear", task.outputs, True]], model.encoder.width, device)
        model._linear.load_state_dict({"weight": np.zeros(model._linear.weight.shape), "bias": task.prior_logits()})
        return model, model._as_bags(vectors)

    @property
    def _linear(self) -> Linear:
        assert isinstance(linear := self.head[-1], Linear)
        return linear

    # Features

    def features(self, texts: list[str]) -> Bags:
        return self._as_bags(self._vectors_of(texts))

    def _vectors_of(self, texts: list[str]) -> np.ndarray:
        if len(texts) > (most := MOST_POSITIONS // self.encoder.width):
            raise ValueError(f"a frozen encoder takes at most {most:,} texts at once; give them in several parts")
        (ids, offsets, _), size = self.tokenizer(texts), self.texts_a_call
        vectors = np.empty((len(texts), self.encoder.width), np.float32)
        with progress("encoding", len(texts), "texts") as advance:
            for start in range(0, len(texts), size):
                vectors[start : start + size] = part = self.vectors(Bags(ids, offsets[start : start + size + 1], None))
                advance(len(part))
        return vectors

    def _as_bags(self, vectors: np.ndarray) -> Bags:
        texts, width = vectors.shape
        ids, offsets = np.tile(np.arange(width, dtype=np.int32), texts), np.arange(texts + 1, dtype=np.int32) * width
        return Bags(ids, offsets, self._standardized(vectors).reshape(-1))

    def _standardized(self, vectors: np.ndarray) -> np.ndarray:
        """In place."""
        for rows in _pieces(vectors):
            rows -= self.centre
            rows /= np.float32(self.spread)
            rows[np.abs(rows) < ROUNDING] = 0  # Adam would learn as much from that as from a real difference
        return vectors

    # Training

    def recipe(self, features: Bags, task: Task) -> Recipe:
        batch_size = 32
        epochs = min(200, max(10, math.ceil(STEPS / math.ceil(task.all_texts / batch_size))))
        rate = RATE * math.log2(max(2, task.outputs))
        return Recipe(epochs, batch_size, rate, patience=epochs, margin=1.0, learns_held_out=True)

    def optimizer(self, recipe: Recipe, total_steps: int) -> Optimizer:
        bias: dict[str, Any] = {"params": [self._linear.bias], "lr_scale": BIAS_RATE_SCALE}
        return Adam([{"params": [self._linear.weight]}, bias], recipe.learning_rate, total_steps=total_steps)

    def forward(self, batch: Bags) -> Tensor:
        device, texts = self.encoder.device, len(batch.offsets) - 1
        vectors = device.empty((texts, self.encoder.width))
        device.launch(device.kernels.take_dense, vectors, batch, device.upload(np.arange(texts, dtype=np.int32)))
        return self.head(Tensor(vectors, device))

    def state_dict(self) -> dict[str, np.ndarray]:
        """Only what training changes, which it copies after every epoch."""
        return self.head.state_dict()

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        self.head.load_state_dict(state)

    # Predicting

    def feature_logits(self, features: Bags) -> np.ndarray:
        assert features.weights is not None
        return self._head_logits(features.weights.reshape(-1, self.encoder.width))

    def logits(self, texts: list[str]) -> np.ndarray:
        return self._head_logits(self._standardized(self.vectors(self.tokenizer(texts))))

    # Saving

    def _arrays(self) -> dict[str, np.ndarray]:
        return EncoderModel.state_dict(self) | {"centre": self.centre}

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        config, arrays = super().export()
        return config | {"frozen": True, "spread": self.spread}, arrays

    @classmethod
    def _restore(cls, config: dict[str, Any], arrays: dict[str, np.ndarray], outputs: int, device: Device) -> Self:
        model = super()._restore(config, arrays, outputs, device)
        model.centre, model.spread = arrays["centre"].astype(np.float32), float(config["spread"])
        if [layer[0] for layer in config["head"]] != ["dropout", "linear"] or model._linear.bias is None:
            raise ValueError("its head is not one linear layer")
        fits = model.centre.shape == (model.encoder.width,) and np.isfinite(model.centre).all()
        if not (fits and 1e-30 < model.spread < 1e30):
            raise ValueError("its centre and spread do not fit its encoder")
        return model

    def _folded(self) -> EncoderModel:
        """The same function as a plain model, whose head reads the vectors as they are."""
        weights = self._linear.state_dict()
        weights["weight"] /= self.spread
        weights["bias"] -= weights["weight"] @ self.centre
        with using(Generator(0)):
            head = build_head(describe_head(self.head), self.encoder.width, self.encoder.device)
        head[-1].load_state_dict(weights)
        return EncoderModel(self.encoder, self.tokenizer, head, self.origin)

    def quantized(self) -> EncoderModel:
        return self._folded().quantized()

    def export_pretrained(self, *arguments: Any, **keywords: Any) -> None:
        self._folded().export_pretrained(*arguments, **keywords)
