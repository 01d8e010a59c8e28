"""The bag model beside fastText and scikit-learn: accuracy, speed, calibration, memory and scaling.

    python -m benchmarks.classifier --data DIR [--sets uci sst5] [--systems lightkern svm] [--json FILE]

Every system and data set gets a fresh process, which warms up on 2,000 rows before it is timed.
"""

import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.bag_peers import SYSTEMS, FastText, Lightkern
from benchmarks.measuring import (
    Results,
    command_line,
    in_fresh_process,
    macro_f1,
    median_seconds,
    peak_megabytes,
    timed,
)

HEADLINE_SETS = ("uci", "sst5", "banking77", "imdb")
SETS = (*HEADLINE_SETS, "goemotions", "imdb-x10")
UCI_SPLITS = 5
Figures = dict[str, float]


def calibration_error(confidences: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    bin_of = np.minimum((confidences * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_of, confidences - right)).sum() / len(right))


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

    figures["texts_a_second"] = len(test.texts) / median_seconds(lambda: system.predict(test.texts), first_prediction)
    figures["one_text_seconds"] = median_seconds(one_by_one, timed(one_by_one)) / 100
    if isinstance(test.labels[0], list):
        figures["macro_f1"] = macro_f1(test.labels, predicted)
    else:
        right = np.asarray(predicted) == np.asarray(test.labels)
        figures["accuracy"] = float(right.mean())
        if type(system) is Lightkern:
            figures["calibration_error"] = calibration_error(system.model.predict_proba(test.texts).max(1), right)
    return figures | {"fit_seconds": median_seconds(lambda: system.fit(train), first_fit)}


def tenfold(data: datasets.Dataset) -> datasets.Dataset:
    """Ten copies of the training texts, each with a new word, so that the vocabulary grows too."""
    texts = [f"{text} new{row}" for row, text in enumerate(data.train.texts * 10)]
    return datasets.Dataset(datasets.Split(texts, data.train.labels * 10), data.test)


def load(name: str, folder: Path, split: int) -> datasets.Dataset:
    if name == "uci":
        return datasets.uci(folder, split)
    return tenfold(datasets.imdb(folder)) if name == "imdb-x10" else datasets.load(name, folder)


def _measure_split(system: str, name: str, folder: Path, split: int) -> Figures:
    return measure(SYSTEMS[system](), load(name, folder, split))


def measure_in_fresh_processes(system: str, name: str, folder: Path) -> Figures:
    splits = range(UCI_SPLITS if name == "uci" else 1)
    runs = [in_fresh_process(_measure_split, system, name, folder, split) for split in splits]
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


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    options = parser.parse_args()
    results = Results(options.json)
    for name in options.sets:
        for system in options.systems:
            if name in HEADLINE_SETS or system == "lightkern":
                print(f"{name}: {system}", file=sys.stderr)
                results[name] = results.get(name, {}) | {system: measure_in_fresh_processes(system, name, options.data)}
    print(table(results))
    for key, value in summarize(results).items():
        print(f"{key.replace('_', ' ')}: {value:.3g}")


if __name__ == "__main__":
    main()
