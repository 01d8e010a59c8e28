"""A transformer encoder with a head, as a model for the training loop and `TextClassifier`."""

import contextlib
import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import safetensors.numpy

from lightkern.autograd import Parameter, Tensor, no_grad, tensor
from lightkern.device import Device, Shape
from lightkern.models.base import Recipe, Task, TextModel
from lightkern.models.pretrained.families import Configuration
from lightkern.models.pretrained.heads import build_head, describe_head, stock_head
from lightkern.models.pretrained.reading import Origin, Pretrained, naming
from lightkern.models.pretrained.writing import HEAD, transformers_files, write_folder
from lightkern.nn import Linear, Module, Sequential
from lightkern.nn.encoder import Architecture, Encoder, random_weights
from lightkern.optim import AdamW, Optimizer
from lightkern.random import Generator, using
from lightkern.replay import Replay
from lightkern.text.subwords import Tokenizer
from lightkern_kernels.interface import Bags

READING_OPTIONS = ("max_length", "precision")
SENTENCE_HEAD = ("dropout", "classifier")
HEAD_RATE_SCALE = 30  # a new last layer has much further to go than the pretrained ones


def bucket(sizes: Any, least: int) -> Any:
    """The next of 1, 1.5, 2, 3, 4, 6... times `least`, which is a power of two."""
    sizes = np.maximum(sizes, least)
    step = np.maximum(1, 2 ** np.floor(np.log2(sizes)).astype(np.int64) // 2)
    return -(-sizes // step) * step


class EncoderModel(TextModel):
    """`head` turns the encoder's vectors into logits. To be saved it must be a `Sequential` of stock layers."""

    texts_a_call = 1024

    def __init__(self, encoder: Encoder, tokenizer: Tokenizer, head: Module, origin: Origin | None = None) -> None:
        if tokenizer.max_length > encoder.architecture.longest or tokenizer.vocabulary > len(encoder.words):
            raise ValueError("the tokenizer gives longer texts, or more kinds of token, than the encoder takes")
        self.encoder, self.tokenizer, self.origin = encoder, tokenizer, origin
        self.head = head if isinstance(head, Sequential) else Sequential(head)
        self.finish()

    @classmethod
    def start(cls, name: str, texts: list[str], task: Task, device: Device, **options: Any) -> tuple[Any, Bags]:
        kind = _variant(options) or cls
        return kind._start(name, texts, task, device, **{key: options[key] for key in options.keys() & READING_OPTIONS})

    @classmethod
    def _start(cls, name: str, texts: list[str], task: Task, device: Device, **options: Any) -> tuple[Self, Bags]:
        with naming(name):
            pretrained = Pretrained(name)
            model = cls._from_pretrained(pretrained, task.outputs, device, **options)
            for layer_name, layer in model._named_linears():
                # A pretrained inner layer is kept. The last one is new, whatever classes the old one had.
                if layer is not model.head[-1] and pretrained.has(f"{layer_name}.weight"):
                    _read_layer(layer, layer_name, pretrained.tensor)
                else:
                    layer.load_state_dict({key: random_weights(key, p.shape) for key, p in layer.named_parameters()})
        return model, model.features(texts)

    @classmethod
    def _from_pretrained(
        cls,
        pretrained: Pretrained,
        outputs: int,
        device: Device,
        max_length: int | None = None,
        precision: str = "auto",
    ) -> Self:
        """With a head whose weights are still to be set."""
        tokenizer, encoder = pretrained.tokenizer(max_length), pretrained.encoder(precision, device)
        layers = stock_head(
            _head_names(pretrained.origin), pretrained.configuration.head_dropout, encoder.width, outputs
        )
        return cls(encoder, tokenizer, build_head(layers, encoder.width, device), pretrained.origin)

    @property
    def outputs(self) -> int:
        return [layer[1] for layer in describe_head(self.head) if layer[0] == "linear"][-1]

    def _named_linears(self) -> list[tuple[str, Linear]]:
        """The stock head's linear layers, by their names in a checkpoint."""
        if self.origin is None:
            raise TypeError("only a model with its family's stock head can be exported; use save for this one")
        pairs = zip(_head_names(self.origin), self.head.layers, strict=True)
        return [(name, layer) for name, layer in pairs if isinstance(layer, Linear)]

    # Training

    def features(self, texts: list[str]) -> Bags:
        return self.tokenizer(texts)

    def recipe(self, features: Bags, task: Task) -> Recipe:
        """Few texts get more epochs, since fine-tuning needs hundreds of steps. Narrow models bear a higher rate."""
        batch_size = 16
        epochs = min(20, max(3, math.ceil(400 * batch_size / task.all_texts)))
        rate = min(2e-4, 3e-5 * (768 / self.encoder.width) ** 1.5 * min(1, (6 / len(self.encoder.layers)) ** 0.5))
        return Recipe(epochs, batch_size, rate, patience=max(2, epochs // 2))

    def optimizer(self, recipe: Recipe, total_steps: int) -> Optimizer:
        last = self.head.parameters()[-2:]
        groups = [
            {"params": [p], "weight_decay": 0.01 * (p.ndim > 1), "lr_scale": HEAD_RATE_SCALE if p in last else 1}
            for p in self.parameters()
            if p.requires_grad
        ]
        schedule = {"warmup_steps": total_steps // 10, "total_steps": total_steps, "max_grad_norm": 1.0}
        return AdamW(groups, recipe.learning_rate, lazy=True, **schedule)

    def capacity(self, positions: np.ndarray) -> np.ndarray:
        return bucket(positions, 64)

    def forward(self, batch: Bags) -> Tensor:
        return self.head(self.encoder.run(batch))

    # Predicting

    def finish(self) -> None:
        self._replay = functools.cache(functools.partial(Replay, self.encoder))  # one for each device

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_replay": None}  # or a copy would predict with this encoder

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.finish()

    def feature_logits(self, features: Bags) -> np.ndarray:
        return self._head_logits(self.vectors(features))

    def _head_logits(self, vectors: np.ndarray) -> np.ndarray:
        with self._predicting():
            return self.head(tensor(vectors, device=self.encoder.device)).numpy()

    def encode(self, texts: list[str]) -> np.ndarray:
        """What the head reads; at length 1 if the model's sentence-transformers pipeline normalizes."""
        vectors = self.vectors(self.tokenizer(texts))
        if self.origin and self.origin.unit_length:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def vectors(self, features: Bags) -> np.ndarray:
        """The encoder's output, without dropout."""
        (ids, offsets, _), device = features, self.encoder.device
        outputs = []
        with self._predicting():
            for start, stop in _runs(offsets, device.tokens_at_once):
                # Empty texts fill the batch up to one of a few sizes, which share their recordings.
                edges = np.pad(offsets[start : stop + 1], (0, bucket(stop - start, 1) - (stop - start)), "edge")
                batch = Bags(ids[edges[0] : edges[-1]], edges - edges[0], None)
                outputs.append((self._replay(device)(batch), stop - start))
        rows = [output.numpy()[:count] for output, count in outputs]
        return np.concatenate([np.empty((0, self.encoder.width), np.float32), *rows])

    @contextlib.contextmanager
    def _predicting(self) -> Iterator[None]:
        """Threads may share a model that is already in evaluation mode: nothing is changed then."""
        was_training = self.training
        try:
            if was_training:
                self.eval()
            with no_grad():
                yield
        finally:
            if was_training:
                self.train()

    def quantized(self) -> "EncoderModel":
        """A smaller and faster copy, with its matrices in int8."""
        return _variant({"int8": True}).from_model(self)

    # Saving

    def _arrays(self) -> dict[str, np.ndarray]:
        return self.state_dict()

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        config = {
            "architecture": dataclasses.asdict(self.encoder.architecture),
            "mean": self.encoder.mean,
            "precision": self.encoder.precision,
            "max_length": self.tokenizer.max_length,
            "head": describe_head(self.head),
            "origin": self.origin and dataclasses.asdict(self.origin),
        }
        return config, self._arrays() | {"tokenizer": np.frombuffer(self.tokenizer.definition.encode(), np.uint8)}

    @classmethod
    def restore(cls, config: dict[str, Any], arrays: dict[str, np.ndarray], outputs: int, device: Device) -> Any:
        return (_variant(config) or cls)._restore(config, arrays, outputs, device)

    @classmethod
    def _read(cls, arrays: dict[str, np.ndarray], name: str, shape: Shape, device: Device) -> np.ndarray | Parameter:
        if arrays[name].dtype.kind in "biu":
            raise ValueError(f"its {name} holds {arrays[name].dtype}, not real numbers")
        return arrays[name].astype(np.float32, copy=False)

    @classmethod
    def _restore(cls, config: dict[str, Any], arrays: dict[str, np.ndarray], outputs: int, device: Device) -> Self:
        architecture = Architecture(**config["architecture"])
        options = {"mean": bool(config["mean"]), "precision": config["precision"], "device": device}
        encoder = Encoder(
            architecture, lambda name, shape: cls._read(arrays, f"encoder.{name}", shape, device), **options
        )
        tokenizer = Tokenizer(arrays["tokenizer"].tobytes().decode(), config["max_length"], architecture.vocabulary)
        widths = [layer[1] for layer in config["head"] if layer[0] == "linear"]
        weights = {name.removeprefix("head."): values for name, values in arrays.items() if name.startswith("head.")}
        if widths[-1:] != [outputs] or not set(widths) <= {len(values) for values in weights.values()}:
            raise ValueError("its head does not fit its classes")
        with using(Generator(0)):  # loading leaves the user's random numbers alone
            head = build_head(config["head"], architecture.width, device)
        head.load_state_dict(weights)
        return cls(encoder, tokenizer, head, config["origin"] and Origin(**config["origin"]))

    def export_pretrained(
        self, folder: str | os.PathLike[str], classes: Sequence[Any], multi_label: bool, scale: Any = 1, bias: Any = 0
    ) -> None:
        """The exported logits are `scale * logits + bias`, which is how a calibration is carried over."""
        linears = self._named_linears()
        head = {f"{name}.{key}": values for name, layer in linears for key, values in layer.state_dict().items()}
        last = linears[-1][0]
        head[f"{last}.weight"] *= np.reshape(scale, (-1, 1))
        head[f"{last}.bias"][:] = head[f"{last}.bias"] * scale + bias
        labels = {
            "id2label": {str(index): str(name) for index, name in enumerate(classes)},
            "label2id": {str(name): index for index, name in enumerate(classes)},
            "problem_type": "multi_label_classification" if multi_label else "single_label_classification",
        }
        assert self.origin is not None
        write_folder(folder, transformers_files(self.encoder, self.tokenizer, self.origin, head, labels))


def load_published(name: str | os.PathLike[str], device: Device) -> tuple[EncoderModel, list[str], bool]:
    """A classifier that `transformers` saved or lightkern exported; its classes; and whether it is multi-label."""
    with naming(name), using(Generator(0)):
        pretrained = Pretrained(name)
        config = pretrained.origin.config
        head_file = pretrained.source.find(HEAD) if pretrained.origin.for_sentences and "id2label" in config else None
        if not pretrained.is_classifier and not head_file:
            raise ValueError(f"it is not a text classifier; train one with TextClassifier({os.fspath(name)!r}).fit")
        names = config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(config.get("num_labels", 2))}
        classes = [str(names[str(index)]) for index in range(len(names))]
        multi_label = config.get("problem_type") == "multi_label_classification"
        if config.get("problem_type") == "regression" or len(classes) < 2 - multi_label:
            raise ValueError("it gives scores, not classes")
        if len(set(classes)) < len(classes):
            raise ValueError("two of its classes have the same name")
        model = EncoderModel._from_pretrained(pretrained, len(classes), device)
        read = safetensors.numpy.load_file(head_file).__getitem__ if head_file else pretrained.tensor
        for layer_name, layer in model._named_linears():
            _read_layer(layer, layer_name, read)
    return model.eval(), classes, multi_label


def _variant(flags: dict[str, Any]) -> Any:
    """The subclass that some options or a saved configuration ask for, if any. Their modules import this one."""
    from lightkern.models.frozen import FrozenEncoderModel
    from lightkern.models.int8 import Int8EncoderModel

    return Int8EncoderModel if flags.get("int8") else FrozenEncoderModel if flags.get("frozen") else None


def _read_layer(layer: Linear, name: str, read: Callable[[str], np.ndarray]) -> None:
    layer.load_state_dict({key: read(f"{name}.{key}") for key in ("weight", "bias")})


def _head_names(origin: Origin) -> tuple[str, ...]:
    return SENTENCE_HEAD if origin.for_sentences else Configuration(origin.config).family.head


def _runs(offsets: np.ndarray, most: int) -> Iterator[tuple[int, int]]:
    """Runs of texts with at most `most` tokens and texts each, or else one text."""
    edges = [0]
    while (start := edges[-1]) < len(offsets) - 1:
        fitting = int(np.searchsorted(offsets, int(offsets[start]) + most, "right")) - 1
        edges.append(min(max(fitting, start + 1), start + most))
    return itertools.pairwise(edges)
