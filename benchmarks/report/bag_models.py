"""Train the sentiment example and the default classifier, by the wall clock from raw strings, beside their peers."""

import collections
import functools
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import classifier, datasets
from benchmarks.bag_peers import SYSTEMS
from benchmarks.measuring import timed
from benchmarks.report.rows import CLASSIFIER, SENTIMENT, Log, Skip
from benchmarks.report.settings import Settings, example_module
from benchmarks.report.stopwatch import open_torch, torch_modes
from benchmarks.variants import Mode

SAMPLE = "bundled sample"
FOLDERS = {"uci": "uci", "sst5": "sst", "banking77": "banking77", "imdb": "imdb"}


def _reviews(settings: Settings) -> tuple[str, Path]:
    try:
        return "uci", settings.data_folder("uci")
    except Skip:
        return SAMPLE, example_module("reviews").SAMPLE


def _warm_seconds(run: Callable[[], object]) -> float:
    run()
    return statistics.median(timed(run) for _ in range(3))


def sentiment(settings: Settings, log: Log) -> None:
    """All of `train.py`: reading, tokenizing, eight epochs with a test after each, and saving."""
    (name, folder), out = _reviews(settings), settings.scratch / "sentiment"
    with log.row(SENTIMENT, name, settings.system) as row:
        train = example_module("train")
        options = train.parse([f"--device={settings.device}", f"--data={folder}", f"--out={out}", "--epochs=8"])
        row["seconds"] = _warm_seconds(lambda: train.run(options))
        first, *_, last = json.loads((out / train.META).read_bytes())["history"]
        if not last["loss"] < first["loss"]:
            raise AssertionError(f"the loss went from {first['loss']:.4f} to {last['loss']:.4f}")
        row["accuracy"] = last["test_accuracy"]


def sentiment_in_pytorch(settings: Settings, log: Log) -> None:
    torch, (name, folder), accuracies = open_torch(settings), _reviews(settings), []
    from benchmarks import torch_work
    from benchmarks.torch_running import host_tensor

    reviews, batch_size, device = example_module("reviews"), example_module("train").BATCH_SIZE, settings.device

    def run(mode: Mode) -> None:
        train, test = reviews.split(reviews.read(folder), 0)
        vocabulary = reviews.build_vocabulary(train.texts)
        (ids, mask), unseen = (reviews.encode(split.texts, vocabulary) for split in (train, test))
        unseen = [torch.tensor(array, device=device) for array in unseen]
        model = torch_work.SentimentModel(len(vocabulary), padded=True).to(device)
        step = torch_work.trainer(model, device, mode)
        for epoch in range(8):
            model.train()
            order = np.random.default_rng(epoch).permutation(len(ids))
            shuffled = (host_tensor(array[order], device) for array in (ids, mask, train.labels[:, None]))
            for batch in zip(*(tensor.split(batch_size) for tensor in shuffled), strict=True):
                step(*batch)
            with torch.no_grad():
                logits = model.eval()(*unseen).cpu().numpy()
            accuracies.append(float(np.mean((logits[:, 0] > 0) == test.labels)))

    for mode in torch_modes(settings, compiled=False):
        with log.row(SENTIMENT, name, mode.name) as row:
            row.update(seconds=_warm_seconds(functools.partial(run, mode)), accuracy=accuracies[-1])


def _load(settings: Settings, name: str) -> datasets.Dataset:
    if name == SAMPLE:
        reviews = example_module("reviews")
        splits = reviews.split(reviews.read(reviews.SAMPLE), 0)
        return datasets.Dataset(*(datasets.Split(texts, labels.astype(int).tolist()) for texts, labels in splits))
    data, rng = datasets.load(name, settings.data_folder(FOLDERS[name]).parent), np.random.default_rng(0)
    if not settings.quick:
        return data
    train, test = (each.take(rng.permutation(len(each.texts))[: settings.scale.most_texts]) for each in data[:2])
    return datasets.Dataset(train, test)


def require_learning(accuracy: float, labels: list[Any]) -> None:
    guess = max(collections.Counter(labels).values()) / len(labels)
    if not accuracy > guess:
        raise AssertionError(f"an accuracy of {accuracy:.1%} is no better than the commonest class's {guess:.1%}")


def default_classifier(settings: Settings, log: Log, peer: str | None = None) -> None:
    """lightkern's, or else that of one of `SYSTEMS`."""
    systems = []  # all kept, since fastText fails on reused memory
    for name in [*FOLDERS, *[SAMPLE] * (_reviews(settings)[0] == SAMPLE)]:
        with log.row(CLASSIFIER, name, peer or settings.system) as row:
            data = _load(settings, name)
            systems.append(system := SYSTEMS[peer or "lightkern"]())
            system.device = settings.device
            figures = classifier.measure(system, data)
            if not (peer or settings.quick or name == SAMPLE):
                require_learning(figures["accuracy"], data.test.labels)
            row.update({key: figures[key] for key in ("accuracy", "texts_a_second")}, seconds=figures["fit_seconds"])
