"""Training on a file larger than memory beside fastText, and on one MPI rank beside two.

    python -m benchmarks.scaling PART... --data DIR --work DIR [--copies 100] [--json FILE]

The parts are write, train, fasttext, predict and ranks. `write` puts IMDb, `--copies` times over, in `--work`, where
the next three read it: 5.4 GB, which you must delete. Each measurement has a fresh process.
"""

import argparse
import contextlib
import csv
import importlib.metadata
import itertools
import json
import os
import re
import string
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import lightkern as lk
from benchmarks import datasets
from benchmarks.measuring import (
    Results,
    command_line,
    cores,
    peak_megabytes,
)
from lightkern import cli
from lightkern.stepping import Stepper

NEW_WORDS = 3  # in each row
# The fastest that fastText gets: single words and narrow rows. Pairs of words make it slower.
FASTTEXT = {"epoch": 1, "dim": 10, "minCount": 2, "lr": 0.1}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# A model, a data set, how many of its texts, and the batch sizes.
RANK_CASES = [
    ("bag", "imdb", 20_000, (64, 1024)),
    ("bag", "banking77", 10_003, (64,)),
    (ENCODER, "banking77", 1024, (16, 64, 256)),
]
Figures = dict[str, Any]


def write(options: argparse.Namespace) -> Figures:
    """The CSV file is sorted by label. fastText's is shuffled and cut into words, as it needs."""
    texts, labels = datasets.imdb(options.data).train
    spellings = ("zq" + "".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=6))
    new_words = [" ".join(itertools.islice(spellings, NEW_WORDS)) for _ in range(options.copies * len(texts))]
    rows = np.random.default_rng(0).permutation(len(new_words))
    with open(options.work / "big.csv", "w", encoding="utf-8", newline="") as file:
        by_label = sorted(rows.tolist(), key=lambda row: labels[row % len(texts)])
        csv.writer(file).writerow(["text", "label"])
        csv.writer(file).writerows(
            (f"{texts[i % len(texts)]} {new_words[i]}", labels[i % len(texts)]) for i in by_label
        )
    lines = [f"__label__{label} {_words(text)}" for text, label in zip(texts, labels, strict=True)]
    with open(options.work / "big.txt", "w", encoding="utf-8") as file:
        file.writelines(f"{lines[row % len(lines)]} {new_words[row]}\n" for row in rows.tolist())
    return {"rows": len(rows), "bytes": (options.work / "big.csv").stat().st_size}


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))


def _watch_epochs() -> list[Figures]:
    """A list that gains an entry with each epoch of any training."""
    epochs, run_epoch = [], Stepper.run_epoch

    def timed(stepper: Stepper, *arguments: Any) -> float:
        started, loss = time.perf_counter(), run_epoch(stepper, *arguments)
        rows = len(np.unique(stepper.rows)) + sum(stepper.more.sizes)
        epochs.append({"started": started, "ended": time.perf_counter(), "steps": stepper.steps, "rows": rows})
        return loss

    Stepper.run_epoch = timed  # type: ignore[method-assign, assignment]
    return epochs


def _command(*arguments: Any) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        if status := cli.main([*map(str, arguments), "--device", "cpu"]):
            sys.exit(status)


def train(options: argparse.Namespace) -> Figures:
    """`lightkern train` at its defaults."""
    epochs, started = _watch_epochs(), time.perf_counter()
    _command("train", options.work / "big.csv", "--out", options.work / "model")
    return {
        "seconds_in_all": time.perf_counter() - started,
        "seconds_before_first_epoch": epochs[0]["started"] - started,
        "seconds_an_epoch": [epoch["ended"] - epoch["started"] for epoch in epochs],
        "rows_an_epoch": [epoch["rows"] for epoch in epochs],
        "peak_megabytes": peak_megabytes(),
        "test_accuracy": lk.load(options.work / "model", "cpu").score(*datasets.imdb(options.data).test),
    }


def predict(options: argparse.Namespace) -> Figures:
    """`lightkern eval` and `lightkern predict`, for their memory."""
    model, data, out = (options.work / name for name in ("model", "big.csv", "predictions"))
    _command("eval", model, data)
    _command("predict", model, data, "--out", out)
    with open(out, "rb") as file:
        return {"rows_predicted": sum(1 for _ in file), "peak_megabytes": peak_megabytes()}


def fasttext(options: argparse.Namespace) -> Figures:
    """It says how many labels there are once it has counted the words, which is when its epoch starts."""
    settings, started = FASTTEXT | {"thread": cores()}, time.perf_counter()
    with _start("_fasttext", options, json.dumps(settings), stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        counted = next(time.perf_counter() for line in process.stderr if "Number of labels" in line)
        ended = next(time.perf_counter() for line in process.stderr if line.startswith("trained"))
        figures = json.loads(process.communicate()[0])
    return {
        "settings": settings,
        "seconds_before_first_epoch": counted - started,
        "seconds_an_epoch": [ended - counted],
    } | figures


def _fasttext(options: argparse.Namespace, settings: str) -> Figures:
    model = importlib.import_module("fasttext").train_supervised(
        str(options.work / "big.txt"), **json.loads(settings), verbose=1
    )
    print("\ntrained", file=sys.stderr, flush=True)
    peak, (texts, labels) = peak_megabytes(), datasets.imdb(options.data).test
    predicted = [row[0].removeprefix("__label__") for row in model.predict(list(map(_words, texts)))[0]]
    return {"peak_megabytes": peak, "test_accuracy": float(np.mean(np.array(predicted) == labels))}


def ranks(options: argparse.Namespace) -> list[Figures]:
    rows = []
    for case, (size, threads) in itertools.product(RANK_CASES, [(1, 1), (2, 1), (1, 2)]):
        launcher = [str(Path(sysconfig.get_path("scripts"), "mpiexec")), "-n", str(size)]
        environment = os.environ | dict.fromkeys(
            ["NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], str(threads)
        )
        with _start("_rank", options, json.dumps(case), launcher=launcher, env=environment) as process:
            rows += [row | {"ranks": size, "threads": threads} for row in json.loads(process.communicate()[0])]
    return rows


def _rank(options: argparse.Namespace, case: str) -> list[Figures] | None:
    """The best epoch after the first, and what rank 0 hands to MPI in a step."""
    from mpi4py import MPI

    from lightkern.mpi import MpiRanks

    def counted(method: Callable[..., Any], kind: str) -> Any:
        def call(self: MpiRanks, value: Any) -> Any:
            started, outcome = time.perf_counter(), method(self, value)
            if len(epochs) == 1:
                sent[kind] += sum(part.nbytes for part in (value if isinstance(value, tuple) else [value]))
                sent["seconds_in_mpi"] += time.perf_counter() - started
            return outcome

        return call

    (model, name, count, batch_sizes), epochs, rows = json.loads(case), _watch_epochs(), []
    MpiRanks.sum = counted(MpiRanks.sum, "dense_bytes")  # type: ignore[method-assign]
    MpiRanks.gather = counted(MpiRanks.gather, "sparse_bytes")  # type: ignore[method-assign]
    data = datasets.load(name, options.data).train
    data = data.take(np.random.default_rng(0).permutation(len(data.texts))[:count])
    for batch_size in batch_sizes:
        epochs.clear()
        sent = dict.fromkeys(["dense_bytes", "sparse_bytes", "seconds_in_mpi"], 0.0)
        settings = {"device": "cpu", "batch_size": batch_size, "validation_fraction": 0}
        fitted = lk.TextClassifier(model, epochs=6 if model == "bag" else 2, **settings).fit(*data)
        steps, seconds = epochs[0]["steps"], min(epoch["ended"] - epoch["started"] for epoch in epochs[1:])
        row = {"model": model, "data": name, "batch_size": batch_size, "last_loss": fitted.history_[-1]["loss"]}
        rows.append(row | {"a_step": {"seconds": seconds / steps} | {key: x / steps for key, x in sent.items()}})
    return None if MPI.COMM_WORLD.rank else rows


def _start(function: str, options: argparse.Namespace, *arguments: str, launcher: Any = (), **popen: Any) -> Any:
    """Run one of this module's functions in a new process, which prints the result."""
    flags = [f"--{name}={getattr(options, name)}" for name in ("data", "work", "copies")]
    command = [*launcher, sys.executable, "-m", "benchmarks.scaling", *flags, "--call", function, *arguments]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, **popen)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("parts", nargs="*", help="write, train, fasttext, predict, ranks")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--copies", type=int, default=100)
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        if (outcome := globals()[options.call[0]](options, *options.call[1:])) is not None:
            print(json.dumps(outcome))
        return
    if not options.parts or set(options.parts) - {"write", "train", "fasttext", "predict", "ranks"}:
        parser.error("choose parts among write, train, fasttext, predict and ranks")
    options.work.mkdir(parents=True, exist_ok=True)
    results = Results(options.json)
    for part in options.parts:
        with _start(part, options) as process:
            output = process.communicate()[0]
        if process.returncode:
            sys.exit(process.returncode)
        results[part] = json.loads(output)
        print(part, json.dumps(results[part]), flush=True)


if __name__ == "__main__":
    main()
