"""Reload the model that train.py saved, and see how it does on the same test split."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import clone  # noqa: F401
import numpy as np
import reviews
from model import DEFAULT_OUT, load

import lightkern as lk
from lightkern.evaluation import evaluate
from lightkern.extras import require
from lightkern.plots import draw_confusion_matrix
from lightkern.report import Report
from lightkern.text.display import printable

CLASSES = np.array(["negative", "positive"])
PICTURE = "sentiment_eval.png"


def find_test_split(named: Path | None, meta: dict[str, Any]) -> reviews.Reviews:
    folder = named or Path(meta["data"]["folder"])
    if not named and not folder.is_dir():  # the model has moved to another machine
        elsewhere = reviews.SAMPLE if meta["data"]["model_written"] else os.environ.get("LIGHTKERN_DATA")
        folder = Path(elsewhere or reviews.fetch(reviews.URL, reviews.FOLDER_IN_ZIP, reviews.FILES))
    everything = reviews.read(folder)
    # Other rows would be split differently, and the model would be tested on reviews that it has seen.
    if everything.fingerprint() != meta["data"]["fingerprint"]:
        raise ValueError(f"the model was trained on other reviews than those in {folder}; pass their folder as --data")
    return reviews.split(everything, meta["seed"])[1]


def print_scores(report: Report) -> None:
    positive = report.classes[1]
    print(f"accuracy   {report.accuracy:.2%}  ({report.right} of {report.texts})")
    print(f"precision  {positive.precision:.4f}\nrecall     {positive.recall:.4f}\nF1         {positive.f1:.4f}")
    print("\nconfusion matrix  predicted negative  predicted positive")
    for name, (negatives, positives) in zip(CLASSES, report.confusion_matrix(), strict=True):
        print(f"true {name:<11}{negatives:>20}{positives:>20}")


def print_predictions(title: str, rows: np.ndarray, test: reviews.Reviews, positive: np.ndarray) -> None:
    print(f"\n{title}\n  P(positive)  true      text")
    for row in rows:
        print(f"  {positive[row]:11.4f}  {CLASSES[int(test.labels[row])]}  {printable(test.texts[row], 90)}")


def draw(path: Path, report: Report, meta: dict[str, Any]) -> None:
    figure = require("matplotlib.figure", "examples", "the picture").Figure((11, 4.4), layout="constrained")
    curve, heat_map = figure.subplots(1, 2, width_ratios=[3, 2])
    epochs, losses = ([entry[key] for entry in meta["history"]] for key in ("epoch", "loss"))
    curve.plot(epochs, losses, marker="o")
    curve.set(title="Training loss", xlabel="epoch", ylabel="binary cross-entropy", ylim=(0, 1.05 * max(losses)))
    curve.locator_params(axis="x", integer=True, min_n_ticks=1)
    curve.grid(alpha=0.3)
    draw_confusion_matrix(heat_map, report)
    source = "model-written test reviews" if meta["data"]["model_written"] else "test reviews"
    figure.suptitle(f"Accuracy {report.accuracy:.2%} on {report.texts} {source}")
    figure.savefig(path, dpi=120)


def run(options: argparse.Namespace) -> None:
    model, meta = load(options.out, lk.get_device(options.device))
    test = find_test_split(options.data, meta)
    if meta["data"]["model_written"]:
        print("[data] this model was trained on the bundled model-written sample, so these figures mean little")

    logits = model.logits(*reviews.encode(test.texts, meta["vocabulary"]))
    positive = (1 + np.tanh(logits / 2)) / 2  # the sigmoid, in a form that cannot overflow
    true, predicted = CLASSES[test.labels.astype(int)], CLASSES[(logits > 0).astype(int)]
    report = evaluate(test.texts, true, predicted, np.column_stack([1 - positive, positive]), CLASSES)
    print_scores(report)

    least_sure_first = np.argsort(np.abs(logits), kind="stable")
    print_predictions("most confident", least_sure_first[::-1][:5], test, positive)
    print_predictions("borderline", least_sure_first[:5], test, positive)
    draw(options.out / PICTURE, report, meta)
    print(f"\n[done] saved {options.out / PICTURE}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="default: the folder that train.py read")
    parser.add_argument("--out", type=Path, default=DEFAULT_OUT, metavar="DIR", help="default: %(default)s")
    parser.add_argument("--device", default=os.environ.get("LIGHTKERN_DEVICE") or "auto", help="as for train.py")
    try:
        run(parser.parse_args(arguments))
    except (OSError, ValueError, ImportError, lk.DeviceError) as error:
        sys.exit(f"post.py: {error}")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # not every terminal has "é"
    main()
