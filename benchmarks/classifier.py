"""The bag model beside fastText and scikit-learn: accuracy, speed, calibration, memory and scaling.

    python -m benchmarks.classifier --data DIR [--sets uci sst5] [--systems lightkern svm] [--json FILE]

Every system and data set gets a fresh process, which warms up on 2,000 rows before it is timed. If the JSON file
exists, the figures that this run does not measure are kept, so a long run can be made in parts.
"""

import argparse
import importlib.metadata
import json
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets

HEADLINE_SETS = ("uci", "sst5", "banking77", "imdb")
SETS = (*HEADLINE_SETS, "goemotions", "imdb-x10")
UCI_SPLITS = 5
REPEAT_SECONDS = 1.0  # a measurement is repeated, up to 15 times, while it has taken less than this
Figures = dict[str, float]


class Lightkern:
    """At its defaults. The peers replace what they do differently."""

    device = "cpu"

    def prepare(self, split: datasets.Split) -> Any:
        """Work that is not timed."""
        return split

    def fit(self, split: Any) -> None:
        import lightkern as lk

        self.model = lk.TextClassifier(device=self.device).fit(split.texts, split.labels)

    def predict(self, texts: list[str]) -> Any:
        return self.model.predict(texts)


class Svm(Lightkern):
    """TF-IDF of words and pairs, and a linear SVM."""

    def features(self) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer

        return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)

    def fit(self, split: Any) -> None:
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import LinearSVC

        self.model = make_pipeline(self.features(), LinearSVC()).fit(split.texts, split.labels)


class CharacterSvm(Svm):
    """The same, and 2 to 5 characters within words."""

    def features(self) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.pipeline import make_union

        return make_union(
            super().features(), TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        )


class FastText(Lightkern):
    """Tuned. Lowercasing, spacing, shuffling and writing its input file are not timed."""

    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.models: list[Any] = []  # never freed: on reused memory fastText can end in "Encountered NaN"

    def prepare(self, split: datasets.Split) -> Any:
        texts = [" ".join(re.sub(r"([^\w\s'])", r" \1 ", text.lower()).split()) for text in split.texts]
        return datasets.Split(texts, [f"__label__{label}" for label in split.labels])

    def write(self, split: datasets.Split) -> str:
        rows = split.take(np.random.default_rng(0).permutation(len(split.texts)))
        path = Path(self.folder.name) / "train.txt"
        path.write_text("".join(f"{label} {text}\n" for text, label in zip(*rows, strict=True)), encoding="utf-8")
        return str(path)

    def fit(self, path: Any) -> None:
        import fasttext

        settings = {"lr": 0.5, "epoch": 25, "wordNgrams": 2, "bucket": 200_000, "dim": 50}
        self.models.append(fasttext.train_supervised(path, **settings, thread=cores(), verbose=0))

    def predict(self, texts: list[str]) -> Any:
        return [labels[0] for labels in self.models[-1].predict(texts)[0]]


SYSTEMS = {"lightkern": Lightkern, "fasttext": FastText, "svm": Svm, "character-svm": CharacterSvm}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def seconds(work: Callable[[], object], first: float) -> float:
    """The median of the `first` time and some more."""
    times = [first]
    while len(times) < 15 and sum(times) < REPEAT_SECONDS:
        times.append(timed(work))
    return statistics.median(times)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def calibration_error(confidences: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    bin_of = np.minimum((confidences * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_of, confidences - right)).sum() / len(right))


def macro_f1(true: list[list[str]], predicted: list[list[str]]) -> float:
    labels = sorted({label for row in true for label in row})
    a, b = (np.array([[label in row for label in labels] for row in rows]) for rows in (true, predicted))
    return float(np.mean(2 * (a & b).sum(0) / (a.sum(0) + b.sum(0))))


def measure(system: Lightkern, data: datasets.Dataset) -> Figures:
    train, test = system.prepare(data.train), system.prepare(data.test)
    if isinstance(system, FastText):  # native code, with nothing to warm up
        train = system.write(train)
    else:
        system.fit(train.take(range(0, len(train.texts), max(1, len(train.texts) // 2000))))
        system.predict(test.texts[:100])
    predicted: list[Any] = []
    first_fit = timed(lambda: system.fit(train))
    first_prediction = timed(lambda: predicted.extend(system.predict(test.texts)))
    figures = {"peak_megabytes": peak_megabytes()}

    def one_by_one() -> None:
        for text in test.texts[:100]:
            system.predict([text])

    figures["texts_a_second"] = len(test.texts) / seconds(lambda: system.predict(test.texts), first_prediction)
    figures["one_text_seconds"] = seconds(one_by_one, timed(one_by_one)) / 100
    if isinstance(test.labels[0], list):
        figures["macro_f1"] = macro_f1(test.labels, predicted)
    else:
        right = np.asarray(predicted) == np.asarray(test.labels)
        figures["accuracy"] = float(right.mean())
        if type(system) is Lightkern:
            figures["calibration_error"] = calibration_error(system.model.predict_proba(test.texts).max(1), right)
    return figures | {"fit_seconds": seconds(lambda: system.fit(train), first_fit)}


def tenfold(data: datasets.Dataset) -> datasets.Dataset:
    """Ten copies of the training texts, each with a new word, so that the vocabulary grows too."""
    texts = [f"{text} new{row}" for row, text in enumerate(data.train.texts * 10)]
    return datasets.Dataset(datasets.Split(texts, data.train.labels * 10), data.test)


def load(name: str, folder: Path, split: int) -> datasets.Dataset:
    if name == "uci":
        return datasets.uci(folder, split)
    return tenfold(datasets.imdb(folder)) if name == "imdb-x10" else datasets.load(name, folder)


def measure_in_fresh_processes(system: str, name: str, folder: Path) -> Figures:
    command = [sys.executable, "-m", "benchmarks.classifier", "--data", str(folder)]
    command += ["--sets", name, "--systems", system, "--worker"]
    splits = range(UCI_SPLITS if name == "uci" else 1)
    runs = [json.loads(subprocess.check_output([*command, str(split)])) for split in splits]
    return {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}


def summarize(results: dict[str, dict[str, Figures]]) -> Figures:
    """lightkern against the better peer on each data set where all the systems were measured."""
    rows = [results[name] for name in HEADLINE_SETS if results.get(name, {}).keys() == SYSTEMS.keys()]
    if not rows:
        return {}

    def ratios(key: str, best: Callable[..., float], power: int) -> list[float]:
        return [(row["lightkern"][key] / best(row["fasttext"][key], row["svm"][key])) ** power for row in rows]

    def leads(*peers: str) -> list[float]:
        return [100 * (row["lightkern"]["accuracy"] - max(row[peer]["accuracy"] for peer in peers)) for row in rows]

    fit, predict = ratios("fit_seconds", min, -1), ratios("texts_a_second", max, 1)
    return {
        "data_sets": len(rows),
        "mean_points_over_better_peer": statistics.fmean(leads("fasttext", "svm")),
        "least_points_over_better_peer": min(leads("fasttext", "svm")),
        "mean_points_over_character_svm": statistics.fmean(leads("character-svm")),
        "fit_speedup": statistics.geometric_mean(fit),
        "least_fit_speedup": min(fit),
        "predict_speedup": statistics.geometric_mean(predict),
        "least_predict_speedup": min(predict),
        "least_one_text_speedup": min(
            row["svm"]["one_text_seconds"] / row["lightkern"]["one_text_seconds"] for row in rows
        ),
        "mean_calibration_error": statistics.fmean(row["lightkern"]["calibration_error"] for row in rows),
    }


def table(results: dict[str, dict[str, Figures]]) -> str:
    lines = [
        "| Data | System | Accuracy | Fit, s | Texts a second | One text, µs | Peak MB |",
        "|---|---|" + "---:|" * 5,
    ]
    for name, systems in results.items():
        for system, row in systems.items():
            score = f"{100 * row['accuracy']:.1f}" if "accuracy" in row else f"F1 {row['macro_f1']:.3f}"
            speeds = f"{row['fit_seconds']:.3g} | {row['texts_a_second']:,.0f} | {1e6 * row['one_text_seconds']:,.0f}"
            lines.append(f"| {name} | {system} | {score} | {speeds} | {row['peak_megabytes']:,.0f} |")
    return "\n".join(lines)


def describe_machine() -> dict[str, Any]:
    packages = {"numpy", "numba", "scikit-learn", "fasttext"}
    versions = {found.name: found.version for found in importlib.metadata.distributions() if found.name in packages}
    return {"machine": platform.machine(), "cores": cores(), "python": platform.python_version(), **versions}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a folder laid out as datasets.py describes")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--json", type=Path, help="where to write the figures")
    parser.add_argument("--worker", type=int, metavar="SPLIT", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    if options.worker is not None:
        print(json.dumps(measure(SYSTEMS[options.systems[0]](), load(options.sets[0], options.data, options.worker))))
        return
    results = json.loads(options.json.read_text())["results"] if options.json and options.json.exists() else {}
    for name in options.sets:
        for system in options.systems:
            if name not in HEADLINE_SETS and system != "lightkern":
                continue
            print(f"{name}: {system}", file=sys.stderr)
            results.setdefault(name, {})[system] = measure_in_fresh_processes(system, name, options.data)
            if options.json:
                report = {"environment": describe_machine(), "summary": summarize(results), "results": results}
                options.json.write_text(json.dumps(report, indent=1) + "\n")
    print(table(results))
    for key, value in summarize(results).items():
        print(f"{key.replace('_', ' ')}: {value:.3g}")


if __name__ == "__main__":
    main()
