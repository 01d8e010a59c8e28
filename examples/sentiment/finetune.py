"""Fine-tune a transformer for five-class sentiment on the Stanford Sentiment Treebank."""

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import clone  # noqa: F401
import numpy as np
from download import fetch

import lightkern as lk
from lightkern import checkpoint
from lightkern.examples import Examples
from lightkern.extras import require
from lightkern.models.base import Recipe, Task
from lightkern.models.encoder import EncoderModel
from lightkern.plots import plot_learning_curve
from lightkern.resuming import Checkpoints
from lightkern.text.trees import read_trees
from lightkern.training import Epoch, train

URL = "https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip"
SPLITS = ("train.txt", "dev.txt", "test.txt")
CLASSES = ["very negative", "negative", "neutral", "positive", "very positive"]
MAX_LENGTH, BATCH_SIZE, WARMUP_STEPS = 128, 16, 50
SENTENCES = [
    "A warm, funny and beautifully acted film.",
    "It has its moments, though not quite enough of them.",
    "The story takes place in a small town.",
    "Two hours that I will never get back: dull, loud and stupid.",
]


class SentimentModel(EncoderModel):
    """A pretrained encoder under our own head, with our own optimizer."""

    def __init__(self, name: str, device: str, precision: str = "auto", bias_correction: bool = True) -> None:
        encoder, tokenizer = lk.load_encoder(name, device, max_length=MAX_LENGTH, precision=precision)
        head = lk.nn.Sequential(lk.nn.Dropout(0.3), lk.nn.Linear(encoder.width, len(CLASSES), device=device))
        super().__init__(encoder, tokenizer, head)
        self.bias_correction = bias_correction

    def optimizer(self, recipe: Recipe, total_steps: int) -> lk.optim.Optimizer:
        return lk.optim.AdamW(
            self.parameters(),
            recipe.learning_rate,
            weight_decay=0.0,
            bias_correction=self.bias_correction,
            warmup_steps=WARMUP_STEPS,
            total_steps=total_steps,
            max_grad_norm=1.0,
        )


def read_split(path: Path) -> tuple[list[str], np.ndarray]:
    texts, labels = read_trees(path)
    if unknown := set(labels) - set(range(len(CLASSES))):
        raise ValueError(f"{path} has the label {unknown.pop()}, but labels run from 0 to {len(CLASSES) - 1}")
    return texts, np.array(labels, np.int32)


def as_examples(model: EncoderModel, texts: list[str], labels: np.ndarray) -> Examples:
    return Examples(model.features(texts), Task(len(CLASSES), False, labels, np.ones(len(labels), np.float32)))


def run(options: argparse.Namespace) -> None:
    device = lk.get_device(options.device)
    require("matplotlib", "examples", "drawing the history")  # before the training, not after it
    checkpoint.check_writable(options.out)
    folder = options.data or fetch(URL, "trees", SPLITS)
    folder = folder / "trees" if (folder / "trees").is_dir() else folder
    training, validation, test = (read_split(folder / name) for name in SPLITS)
    print(f"[data] train {len(training[0])} | validation {len(validation[0])} | test {len(test[0])}")

    lk.manual_seed(options.seed)
    model = SentimentModel(options.model, options.device, options.precision, options.bias_correction)
    precision = "bfloat16" if model.encoder.uses_bfloat16(device) else "float32"
    print(f"[train] {options.model} | device {device} | {precision}", flush=True)
    start = time.perf_counter()

    def report(entry: Epoch) -> None:
        trained = f"loss {entry['loss']:.4f}  acc {entry['accuracy']:.2%}"
        validated = f"val loss {entry['validation_loss']:.4f}  val acc {entry['validation_accuracy']:.2%}"
        print(f"epoch {entry['epoch']}  {trained}  {validated}  {time.perf_counter() - start:.1f} s", flush=True)

    identity = options.model, options.precision, options.bias_correction
    outcome = train(
        model,
        as_examples(model, *training),
        Recipe(options.epochs, BATCH_SIZE, options.learning_rate, patience=options.epochs, tracks_accuracy=True),
        seed=options.seed,
        validation=as_examples(model, *validation),
        checkpoints=Checkpoints(options.out, options.resume, seconds=60, identity=identity),
        on_epoch=report,
    )
    # Training has left the model at its best epoch. What is tested is what was saved.
    lk.TextClassifier(options.model, device=device).adopt(model, CLASSES, outcome.history).save(options.out)
    checkpoint.remove(options.out, "training")
    plot_learning_curve(outcome.history, options.out / "history.png")
    print(f"[done] saved epoch {outcome.best_epoch} and history.png in {options.out}")

    classifier = lk.load(options.out, device=device)
    print(f"test acc {classifier.score(test[0], [CLASSES[label] for label in test[1]]):.2%}")
    for sentence, (label,), (probability,) in zip(SENTENCES, *classifier.top_k(SENTENCES, 1), strict=True):
        print(f"{label:>13}  {probability:.0%}  {sentence}")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="the folder that holds trees/ (default: download it)")
    add("--out", type=Path, default=Path("out", "sst5"), metavar="DIR", help="default: %(default)s")
    add("--device", default="auto", help="auto (default), cuda, cuda:N or cpu")
    add("--epochs", type=int, default=5, help="default: 5")
    add("--model", default="distilbert/distilbert-base-uncased", help="a Hub name or a folder (default: %(default)s)")
    add("--learning-rate", type=float, default=2e-5, metavar="RATE", help="default: 2e-5")
    add("--bias-correction", action=argparse.BooleanOptionalAction, default=True, help="of AdamW (default: on)")
    add("--precision", choices=["auto", "bfloat16", "float32"], default="auto", help="of the matrix products")
    add("--seed", type=int, default=0, help="of the head, the order and dropout (default: 0)")
    add("--resume", action="store_true", help="continue an interrupted run in --out")
    options = parser.parse_args(arguments)
    if options.epochs < 1 or options.seed < 0:
        parser.error("--epochs must be at least 1, and --seed at least 0")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        run(parse(arguments))
    except (OSError, ValueError, ImportError, ArithmeticError, MemoryError, lk.DeviceError) as error:
        sys.exit(f"finetune.py: {error}")


if __name__ == "__main__":
    main()
