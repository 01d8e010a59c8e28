"""A bag of words, pairs of words and pieces of words: one weighted sum of table rows a text."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import numpy as np

from lightkern.autograd import Parameter, Tensor, no_grad
from lightkern.device import Device
from lightkern.models.base import Recipe, Task, TextModel
from lightkern.ops.embedding import pool_bags
from lightkern.ops.product import matmul
from lightkern.optim import SGD, Adam, Optimizer
from lightkern.random import generator
from lightkern.text import tokens
from lightkern.text.chunks import map_chunks
from lightkern.text.features import expand, join, learn_scales, pool, pool_text, sum_rows, term_squares
from lightkern.text.sketch import with_sketch
from lightkern.text.tokens import Tokens
from lightkern.text.vocabulary import MAX_SIZE, UNKNOWN, Vocabulary
from lightkern_kernels.interface import Array, Bags

# Up to this many classes a row holds the logits themselves. With more, a linear head follows the sum.
DIRECT_CLASSES, DIRECT_LABELS = 8, 64
WIDTHS = {16: 16, 32: 32, 256: 64, math.inf: 128}  # of a row, for up to so many classes
MAX_WEIGHTS = 1 << 26  # bounds the vocabulary where rows are wide
HEAD_RATE = 1 / 400  # Adam's step for the head, as a share of the table's learning rate
FEW_TEXTS = 1500  # with fewer, an epoch has too few steps


class Folded(NamedTuple):
    """For prediction: a term's row stands for its scaled row and those of its pieces."""

    rows: np.ndarray  # [features, width + 1]; the last column is what a term adds to a text's squared length
    head: np.ndarray | None
    bias: np.ndarray


class BagModel(TextModel):
    """`logits = sum(weight * table[feature]) @ head + bias`. The bias comes from the classes' sizes, and is fixed."""

    learns_words = True

    def __init__(
        self,
        vocabulary: Vocabulary,
        scales: np.ndarray,
        table: Array,
        head: np.ndarray | None,
        bias: np.ndarray,
        device: Device,
    ) -> None:
        self.vocabulary, self.scales, self.squares = vocabulary, scales, term_squares(vocabulary, scales)
        self.table = Parameter.over(table, device)
        self.head = None if head is None else Parameter(head, device=device)
        self.bias = Tensor(device.upload(bias), device)
        self._folded: Folded | None = None

    @classmethod
    def start(cls, name: str, texts: list[str], task: Task, device: Device, **options: Any) -> tuple[Self, Bags]:
        head = None
        if task.outputs > (DIRECT_LABELS if task.multi_label else DIRECT_CLASSES):
            head = _first_head(next(width for most, width in WIDTHS.items() if task.outputs <= most), task.outputs)
        width = task.outputs if head is None else len(head)
        vocabulary = Vocabulary.learn(texts, _size_limit(width), options.get("more_texts", ()))
        terms = join(vocabulary.terms(texts))
        scales, table = learn_scales(vocabulary, terms, task.members()), device.zeros((len(vocabulary), width))
        model = cls(vocabulary, scales, table, head, _fixed_bias(task), device)
        return model, expand(vocabulary, terms, scales, model.squares)

    def features(self, texts: list[str]) -> Bags:
        return expand(self.vocabulary, join(self.vocabulary.terms(texts)), self.scales, self.squares)

    def extend(self, texts: list[str], task: Task) -> Bags:
        """New features start with a row of zeros and the scale of a rare one. The old keep theirs."""
        vocabulary = self.vocabulary.grown(texts, _size_limit(self.table.shape[1]))
        terms, known = join(vocabulary.terms(texts)), len(self.vocabulary)
        if added := len(vocabulary) - known:
            scales = learn_scales(vocabulary, terms, task.members())
            scales = np.concatenate([self.scales, scales[known:] * (self.scales[UNKNOWN] / scales[UNKNOWN])])
            self.table = Parameter(np.pad(self.table.numpy(), ((0, added), (0, 0))), device=self.table.device)
            self.vocabulary, self.scales, self.squares = vocabulary, scales, term_squares(vocabulary, scales)
            self._folded = None
        return expand(self.vocabulary, terms, self.scales, self.squares)

    def recipe(self, features: Bags, task: Task) -> Recipe:
        texts, direct = task.all_texts, self.head is None
        few = texts < FEW_TEXTS
        # Rare labels need the few texts that they have whole.
        dropout = 0.1 if task.multi_label else 0.25 if direct else 0.5
        return Recipe(
            epochs=(6 if direct else 8) * (2 if few else 1),
            batch_size=int(np.clip(texts // 32, 1, 64 if task.outputs <= 256 else 256)),
            learning_rate=self._learning_rate(task, texts),
            feature_dropout=dropout,
            margin=2.0,
            temperature=0.65,
            learns_held_out=True,
            most_speedup=1.0 if few else 3.0,
        )

    def partial_recipe(self, features: Bags, task: Task) -> Recipe:
        """A few texts get the gentle steps that they would among many. They would bend the head to themselves."""
        recipe = self.recipe(features, task)
        if task.all_texts >= FEW_TEXTS:
            return recipe
        rate = self._learning_rate(task, math.inf)
        return dataclasses.replace(recipe, epochs=recipe.epochs // 2, learning_rate=rate, trains_head=False)

    def _learning_rate(self, task: Task, texts: float) -> float:
        """Low, which suits noisy labels; the loop raises it if validation finds few errors. Higher where a class has
        few texts with which to lift its logit a long way."""
        texts_a_class = texts / task.outputs
        if self.head is None and task.multi_label:
            return min(max(24 / math.sqrt(texts_a_class), 0.6), 3.0)
        if self.head is None:
            return 0.6 if self.vocabulary.has_pieces else 1.0
        lowest = 1.2 if task.multi_label or texts < FEW_TEXTS else 0.45
        return min(max(task.outputs / (40 * texts_a_class), lowest), 3.0)

    def optimizer(self, recipe: Recipe, total_steps: int) -> Optimizer:
        # The rate is for one text, and the gradient is a batch's mean. Past 256 texts their steps would overshoot.
        table = {"params": [self.table], "lr_scale": min(recipe.batch_size * recipe.accumulation, 256)}
        if self.head is None:
            return SGD([table], recipe.learning_rate, total_steps=total_steps)
        # Under SGD the head and the table feed each other's growth, and can diverge. Adam bounds the head's steps.
        groups = [table | {"sgd": True}, {"params": [self.head], "lr_scale": HEAD_RATE * recipe.trains_head}]
        return Adam(groups, recipe.learning_rate, total_steps=total_steps)

    def forward(self, batch: Bags) -> Tensor:
        pooled = pool_bags(self.table, batch, mean=False)
        return pooled + self.bias if self.head is None else matmul(pooled, self.head) + self.bias

    def feature_logits(self, features: Bags) -> np.ndarray:
        with no_grad():
            return self.forward(Bags._make(self.table.device.adopt(np.asarray(array)) for array in features)).numpy()

    def finish(self) -> None:
        """Prediction runs on the host from here on, where the tokenizer is, and so also in a forked process."""
        rows = np.empty((len(self.table), self.table.shape[1] + 1), np.float32)
        np.multiply(self.table.device.peek(self.table.data), self.scales[:, None], out=rows[:, :-1])
        rows[UNKNOWN], rows[:, -1] = 0, 0
        ids, offsets, _ = self.vocabulary.pieces
        words = np.flatnonzero(offsets[1:] != offsets[:-1])  # most features are pairs, which have no pieces
        rows[words] += sum_rows(rows, Bags(ids, np.append(offsets[words], offsets[-1]), None))
        rows[:, -1] = self.squares
        self._folded = Folded(rows, None if self.head is None else self.head.numpy(), self.bias.numpy())

    def folded(self) -> Folded:
        if self._folded is None:
            self.finish()
        assert self._folded is not None
        return self._folded

    def logits(self, texts: list[str]) -> np.ndarray:
        vocabulary, folded = self.vocabulary, self.folded()
        if len(texts) == 1:
            pooled = pool_text(vocabulary, folded.rows, texts[0])
        else:
            pooled = _concatenate(map_chunks(lambda chunk: _pool(folded, vocabulary.chunk_terms(chunk)), texts))
        logits = pooled if folded.head is None else pooled.dot(folded.head)
        logits += folded.bias
        return logits

    def encode(self, texts: list[str]) -> np.ndarray:
        """Unit vectors. The learnt sum says only what the classes need, which with two of them is one number, so a
        random projection of the features follows it: texts are near if they are classed alike and share words."""
        vocabulary, folded = self.vocabulary, self.folded()

        def encode_chunk(chunk: Tokens) -> np.ndarray:
            terms = vocabulary.chunk_terms(chunk)
            features = expand(vocabulary, terms, self.scales, self.squares)
            return with_sketch(_pool(folded, terms), features, vocabulary.keys)

        return _concatenate(map_chunks(encode_chunk, texts))

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        vocabulary = self.vocabulary
        spellings = np.frombuffer(vocabulary.spellings.encode("utf-8", "surrogatepass"), np.uint8)
        arrays = {"keys": vocabulary.keys, "spellings": spellings, "scales": self.scales, "bias": self.bias.numpy()}
        return {"tokenizer": tokens.VERSION, "pieces": vocabulary.has_pieces}, arrays | self.state_dict()

    @classmethod
    def restore(cls, config: dict[str, Any], arrays: dict[str, np.ndarray], outputs: int, device: Device) -> Self:
        if config.get("tokenizer") != tokens.VERSION:
            raise ValueError(f"it needs tokenizer {config.get('tokenizer')!r}; upgrade lightkern")
        if missing := {"keys", "spellings", "scales", "table", "bias"} - arrays.keys():
            raise ValueError(f"it lacks the arrays {sorted(missing)}")
        if not isinstance(config.get("pieces"), bool):
            raise ValueError("its setting 'pieces' must be true or false")
        vocabulary = Vocabulary.restore(arrays["keys"], arrays["spellings"], config["pieces"])
        head, size = arrays.get("head"), len(vocabulary)
        width = outputs if head is None else max(1, head.size // outputs)
        shapes = {"scales": (size,), "table": (size, width), "head": (width, outputs), "bias": (outputs,)}
        for name in shapes.keys() & arrays.keys():
            values = arrays[name]
            if values.shape != shapes[name] or values.dtype != np.float32 or not np.isfinite(values).all():
                raise ValueError(f"{name} must be {shapes[name]} finite float32 values")
        if not ((arrays["scales"] > 1e-9) & (arrays["scales"] < 1e9)).all():
            raise ValueError("its scales are out of range")
        model = cls(vocabulary, arrays["scales"], device.adopt(arrays["table"]), head, arrays["bias"], device)
        model.finish()
        return model


def _size_limit(width: int) -> int:
    return min(MAX_SIZE, MAX_WEIGHTS // width)


def _first_head(width: int, outputs: int) -> np.ndarray:
    """A random unit column for each class, as near to orthogonal as so many can be."""
    basis = np.linalg.qr(generator().host.standard_normal((max(width, outputs), min(width, outputs))))[0]
    head = basis.T if outputs >= width else basis
    return np.ascontiguousarray(head / np.linalg.norm(head, axis=0), np.float32)


def _fixed_bias(task: Task) -> np.ndarray:
    """Enough that a text with no known feature gets the commonest class. The full prior would bury the rare ones."""
    return task.prior_logits() * np.float32(1 if task.multi_label else 0.25)


def _pool(folded: Folded, terms: Bags) -> np.ndarray:
    return pool(folded.rows, terms.ids, terms.offsets)


def _concatenate(chunks: list[np.ndarray]) -> np.ndarray:
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
