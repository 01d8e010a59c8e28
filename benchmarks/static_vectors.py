"""An experiment: what would an encoder's static token vectors add to the bag model?

    python -m benchmarks.static_vectors --data DIR [--json FILE]

Each token goes through the encoder once, alone. A text's vector, the mean of its tokens' with rare ones weighted up,
joins the n-grams as more features, and the usual recipe trains both. Only validation rows are scored.
"""

import dataclasses
import statistics
from pathlib import Path

import numpy as np

import lightkern as lk
from benchmarks import datasets
from benchmarks.measuring import Results, command_line
from lightkern.autograd import Parameter
from lightkern.examples import Examples, hold_out
from lightkern.inputs import Labels
from lightkern.models.bag import BagModel
from lightkern.models.encoder import EncoderModel
from lightkern.text.features import sum_rows
from lightkern.training import train

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LENGTHS = (0.0, 0.5, 1.0, 2.0)  # of a text's vector, beside its n-grams' 1
SEEDS = 2


class StaticVectors:
    def __init__(self) -> None:
        encoder, self.tokenizer = lk.load_encoder(ENCODER, "cpu")
        (first, last), count = self.tokenizer([""]).ids, self.tokenizer.vocabulary
        ids = np.stack([np.full(count, first), np.arange(count), np.full(count, last)], axis=1).astype(np.int32)
        model = EncoderModel(encoder, self.tokenizer, lk.nn.Linear(encoder.width, 1, device="cpu"))
        self.table = model.vectors(lk.Bags(ids.reshape(-1), np.arange(count + 1, dtype=np.int32) * 3, None))
        self.table -= self.table.mean(axis=0)

    def __call__(self, training: list[str], others: list[str]) -> list[np.ndarray]:
        """Unit vectors for both lists of texts, centred on the first."""
        tokens = [self.tokenizer(texts) for texts in (training, others)]
        frequencies = np.bincount(tokens[0].ids, minlength=len(self.table)) / len(tokens[0].ids)
        table = (self.table * (0.003 / (0.003 + frequencies))[:, None]).astype(np.float32)
        means = [unit(sum_rows(table, bags)) for bags in tokens]
        return [unit(vectors - means[0].mean(axis=0)) for vectors in means]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def beside(features: lk.Bags, vectors: np.ndarray, first_id: int) -> lk.Bags:
    """Each column of `vectors` as one more feature of every text."""
    (count, width), (ids, offsets, weights) = vectors.shape, features
    places = np.repeat(offsets[1:], width)
    ids = np.insert(ids, places, np.tile(first_id + np.arange(width), count))
    offsets = (offsets + width * np.arange(count + 1)).astype(np.int32)
    return lk.Bags(ids, offsets, np.insert(np.asarray(weights), places, vectors.reshape(-1)))


def accuracy(training: datasets.Split, validation: datasets.Split, vectors: list[np.ndarray], seed: int) -> float:
    lk.manual_seed(seed)
    labels, device = Labels(training.labels, len(training.texts)), lk.get_device("cpu")
    task = labels.task(classes := labels.classes(), np.ones(len(training.texts), np.float32))
    held_out = hold_out(training.texts, task, 0.1, np.random.default_rng(seed))
    visible = dataclasses.replace(task, weights=np.isin(range(len(task.weights)), held_out, invert=True) * task.weights)
    model, features = BagModel.start("bag", training.texts, visible, device)
    known, unseen = len(model.table), model.features(validation.texts)
    model.table = Parameter(np.pad(model.table.numpy(), ((0, vectors[0].shape[1]), (0, 0))), device=device)
    model.finish = lambda: None  # type: ignore[method-assign]  # it would fold a table of the old size
    examples = Examples(beside(features, vectors[0], known), task)
    train(model, examples, model.recipe(examples.features, task), seed=seed, held_out=held_out)
    logits = model.feature_logits(beside(unseen, vectors[1], known))
    return float(np.mean(classes[logits.argmax(axis=1)] == np.array(validation.labels, classes.dtype)))


def cases(folder: Path) -> dict[str, tuple[datasets.Split, datasets.Split]]:
    def divided(split: datasets.Split) -> tuple[datasets.Split, datasets.Split]:
        order = np.random.default_rng(1).permutation(len(split.texts))
        return split.take(order[len(order) // 5 :]), split.take(order[: len(order) // 5])

    sst5, (banking, unseen) = datasets.sst5(folder), divided(datasets.banking77(folder).train)
    assert sst5.validation
    return {
        "uci": divided(datasets.uci(folder).train),
        "sst5": (sst5.train, sst5.validation),
        "banking77": (banking, unseen),
        "banking77, ten labels a class": (datasets.few_shot(banking, 10)[0], unseen),
    }


def main() -> None:
    parser = command_line(__doc__)
    options = parser.parse_args()
    static, results = StaticVectors(), Results(options.json)
    for name, (training, validation) in cases(options.data).items():
        vectors, row = static(training.texts, validation.texts), {}
        for length in LENGTHS:
            scaled = [length * each if length else each[:, :0] for each in vectors]
            row[str(length)] = statistics.fmean(accuracy(training, validation, scaled, seed) for seed in range(SEEDS))
        results[name] = row
        print(name, *(f"length {length}: {100 * score:.1f}" for length, score in row.items()), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
