"""Train a sentiment classifier on 3,000 reviews. README.md derives each part."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import clone  # noqa: F401
import numpy as np
import reviews
from model import DEFAULT_OUT, META, WEIGHTS, SentimentModel, save

import lightkern as lk
import lightkern.nn.functional as F

BATCH_SIZE = 64
LEARNING_RATE = 1e-3


def make_step(model: SentimentModel, lazy: bool = True) -> Callable[..., lk.Tensor]:
    """A function that trains on one batch of host arrays, and returns its loss, still on the device."""
    optimizer = lk.optim.Adam(model.parameters(), lr=LEARNING_RATE, lazy=lazy)

    def step(ids: lk.Tensor, mask: lk.Tensor, labels: lk.Tensor) -> lk.Tensor:
        optimizer.zero_grad()
        loss = F.binary_cross_entropy_with_logits(model(ids, mask), labels)
        loss.backward()
        optimizer.step()
        return loss

    # The Python above runs once for each batch size. After that, a call only reruns the kernels that it launched.
    return lk.record(step, device=model.embedding.weight.device)


def train_epoch(step: Callable[..., lk.Tensor], arrays: Sequence[np.ndarray], order: np.ndarray) -> float:
    """One pass over the rows, in that order. Returns their mean loss."""
    batches = [order[start : start + BATCH_SIZE] for start in range(0, len(order), BATCH_SIZE)]
    losses = [step(*(array[rows] for array in arrays)) for rows in batches]
    # Reading a loss waits for the GPU, so none is read until every step is queued.
    return sum(loss.item() * len(rows) for loss, rows in zip(losses, batches, strict=True)) / len(order)


def run(options: argparse.Namespace) -> None:
    device = lk.get_device(options.device)
    folder = options.data or reviews.download_or_sample()
    everything = reviews.read(folder)
    options.out.mkdir(parents=True, exist_ok=True)

    train, test = reviews.split(everything, options.seed)
    vocabulary = reviews.build_vocabulary(train.texts)
    train_ids, train_mask = reviews.encode(train.texts, vocabulary)
    test_ids, test_mask = reviews.encode(test.texts, vocabulary)
    sizes = f"vocab {len(vocabulary)} | train {len(train.texts)} | test {len(test.texts)}"
    print(f"[data] {len(everything.texts)} reviews | {sizes}")
    print(f"[train] device {device} | {options.adam} Adam | the first run also compiles the kernels", flush=True)

    lk.manual_seed(options.seed)
    shuffler = np.random.default_rng([options.seed, 1])
    model = SentimentModel(len(vocabulary), device)
    step = make_step(model, lazy=options.adam == "lazy")
    history, start = [], time.perf_counter()
    for epoch in range(1, options.epochs + 1):
        model.train()
        loss = train_epoch(step, (train_ids, train_mask, train.labels), shuffler.permutation(len(train_ids)))
        accuracy = float(np.mean((model.logits(test_ids, test_mask) > 0) == test.labels))
        history.append({"epoch": epoch, "loss": loss, "test_accuracy": accuracy})
        print(f"epoch {epoch:2d}  loss {loss:.4f}  test acc {accuracy:.2%}", flush=True)
    seconds = time.perf_counter() - start

    folder = folder.resolve()
    data = {"folder": str(folder), "fingerprint": everything.fingerprint(), "model_written": folder == reviews.SAMPLE}
    settings = {"seed": options.seed, "device": str(device), "adam": options.adam}
    save(options.out, model, {**settings, "data": data, "history": history, "vocabulary": vocabulary})
    print(f"[done] {seconds:.2f} s | saved {options.out / WEIGHTS} and {options.out / META}")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    def default(name: str, otherwise: str | None) -> str | None:
        return os.environ.get(f"LIGHTKERN_{name}") or otherwise

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", default=default("DEVICE", "auto"), help="auto, cuda, cuda:N, cpu or numpy ($LIGHTKERN_DEVICE)")
    add("--epochs", type=int, default=default("EPOCHS", "8"), help="default: $LIGHTKERN_EPOCHS, or 8")
    add("--seed", type=int, default=0, help="of the split, the weights, the order and dropout (default: 0)")
    add("--data", type=Path, default=default("DATA", None), metavar="DIR", help="default: $LIGHTKERN_DATA, or download")
    add("--out", type=Path, default=DEFAULT_OUT, metavar="DIR", help="default: %(default)s")
    add("--adam", choices=["lazy", "exact"], default="lazy", help="update the batch's rows (default), or all rows")
    options = parser.parse_args(arguments)
    if options.epochs < 1 or options.seed < 0:
        parser.error("--epochs must be at least 1, and --seed at least 0")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        run(parse(arguments))
    except (OSError, ValueError, ImportError, lk.DeviceError) as error:
        sys.exit(f"train.py: {error}")


if __name__ == "__main__":
    main()
