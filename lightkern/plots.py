"""Draw a report with matplotlib. Nothing here opens a window or changes matplotlib's global state."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lightkern.extras import require
from lightkern.text.display import printable, shown_label

if TYPE_CHECKING:
    from lightkern.report import Report

CLASSES_DRAWN = 30
_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}  # "$5 or $6" is no formula
_FONTS_FOR_OTHER_SCRIPTS = (
    *("Noto Sans CJK JP", "Noto Sans Thai", "Noto Sans Devanagari", "Noto Emoji", "WenQuanYi Zen Hei"),  # Linux
    *("Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI", "Leelawadee UI", "Segoe UI Emoji"),
)


def check_can_plot(path: str | os.PathLike[str]) -> None:
    """Raise now what saving a plot would raise, before a long job."""
    canvas = require("matplotlib.backend_bases", "plots", "plotting").FigureCanvasBase
    path = Path(path)
    if path.suffix[1:].lower() not in canvas.get_supported_filetypes():
        raise ValueError(f"cannot save a plot as {path}; give a name that ends in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save a plot as {path}; make the folder {path.parent} first")


def plot_report(report: "Report", path: str | os.PathLike[str] | None = None) -> Any:
    height = 3.5 + min(len(report.present_classes), CLASSES_DRAWN) * 0.17
    figure = _figure(16, height + 7)
    figure.suptitle(report.headline(), fontsize=15)
    top, middle, bottom = figure.subfigures(3, 1, height_ratios=[height, 3.6, 3])
    scores, confusion = top.subplots(1, 2)
    draw_class_scores(scores, report)
    draw_confusion_matrix(confusion, report)
    *curves, calibration = middle.subplots(1, 3 if report.history else 1, squeeze=False)[0]
    if report.history:
        draw_learning_curve(curves, report.history)
    draw_calibration(calibration, report)
    draw_mistakes(bottom.subplots(), report)
    return _saved(figure, path)


def plot_learning_curve(history: Sequence[Mapping[str, Any]], path: str | os.PathLike[str] | None = None) -> Any:
    figure = _figure(11, 4)
    draw_learning_curve(figure.subplots(1, 2), history)
    return _saved(figure, path)


def draw_learning_curve(two_axes: Any, history: Sequence[Mapping[str, Any]]) -> None:
    losses, accuracies = two_axes
    curves = [(losses, "loss", "C0"), (losses, "validation_loss", "C1")]
    curves += [(accuracies, "accuracy", "C0"), (accuracies, "validation_accuracy", "C1")]
    for axes, key, colour in curves:
        # Epochs are counted here because their numbers start again with each `partial_fit`.
        if points := [(count, epoch[key]) for count, epoch in enumerate(history, 1) if epoch.get(key) is not None]:
            name = "validation" if key.startswith("validation") else "training"
            axes.plot(*zip(*points, strict=True), marker="o", markersize=3, color=colour, label=name)
    for axes, title in ((losses, "Learning curve: loss"), (accuracies, "Learning curve: accuracy")):
        axes.set(title=title, xlabel="epoch", xlim=(0.5, len(history) + 0.5))
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        if axes.lines:
            axes.grid(alpha=0.3)
            axes.legend()
        else:
            axes.text(0.5, 0.5, "no validation data", ha="center", color="gray", transform=axes.transAxes)


def draw_class_scores(axes: Any, report: "Report") -> None:
    shown, present = report.weakest_classes(CLASSES_DRAWN), len(report.present_classes)
    rows = np.arange(len(shown))
    axes.barh(rows, [scores.f1 for scores in shown], 0.6, color="#c6dbef", label="F1")
    axes.plot([scores.precision for scores in shown], rows, "o", color="C0", label="precision", clip_on=False)
    axes.plot([scores.recall for scores in shown], rows, "x", color="C3", label="recall", clip_on=False)
    axes.set_yticks(rows, [f"{shown_label(c.label, 32)} ({c.support:,})" for c in shown], **_user_text())
    title = "Classes" if len(shown) == present else f"The {len(shown)} weakest of {present:,} classes"
    axes.set(title=f"{title}, with their numbers of texts", xlim=(0, 1), ylim=(max(len(shown), 1) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside lower left", ncols=3, frameon=False)


def draw_confusion_matrix(axes: Any, report: "Report") -> None:
    shown, title = report.present_classes, "Confusion matrix"
    if not shown:
        return
    if len(shown) > CLASSES_DRAWN:
        by_label = {scores.label: scores for scores in shown}
        labels = dict.fromkeys([*(label for pair in report.confusions for label in pair[:2]), *by_label])
        shown = [by_label[label] for label in list(labels)[:CLASSES_DRAWN]]
        title += f": the {len(shown)} most confused classes"
    matrix = report.confusion_matrix(shown)
    shares = matrix / np.maximum([[scores.support] for scores in shown], 1)
    axes.imshow(shares**0.5, cmap="Blues", vmin=0, vmax=1, aspect="auto")  # the root lets small shares be seen
    size = 11 if len(shown) <= 10 else 7
    for row, column in zip(*matrix.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.35 else "black"
        axes.text(column, row, matrix[row, column], ha="center", va="center", color=colour, size=size, in_layout=False)
    names = [shown_label(scores.label, 24) for scores in shown]
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if sum(map(len, names)) > 40 else {}
    axes.set_xticks(range(len(shown)), names, **slant, **_user_text())
    axes.set_yticks(range(len(shown)), names, **_user_text())
    axes.set(title=title, ylabel="true", xlabel="predicted, or in its place" if report.multi_label else "predicted")


def draw_calibration(axes: Any, report: "Report") -> None:
    texts, confidence, accuracy = np.array(report.calibration).T
    axes.plot([0, 1], [0, 1], ":", color="gray")
    axes.scatter(confidence, accuracy, 8 + 300 * texts / report.texts, alpha=0.8, clip_on=False)
    axes.set(title="Calibration (area: number of texts)", xlim=(0, 1), ylim=(0, 1))
    axes.set(xlabel="probability of the likeliest class", ylabel="how often it is true")
    axes.grid(alpha=0.3)


def draw_mistakes(axes: Any, report: "Report") -> None:
    axes.set_axis_off()
    axes.set_title("Worst mistakes" if report.mistakes else "No mistakes")
    rows = [
        (f"{m.confidence:.3f}", shown_label(m.true, 32), shown_label(m.predicted, 32), printable(m.text, 115))
        for m in report.mistakes[:10]
    ]
    for number, row in enumerate([("confidence", "true", "predicted", "text"), *rows] if rows else []):
        for left, cell in zip((0, 0.06, 0.24, 0.42), row, strict=True):
            weight = "normal" if number else "bold"
            axes.text(left, 0.95 - number / 11, cell, weight=weight, clip_on=True, in_layout=False, **_user_text())


def _user_text() -> dict[str, Any]:
    installed = {font.name for font in require("matplotlib.font_manager", "plots", "plotting").fontManager.ttflist}
    families = ["sans-serif", *(name for name in _FONTS_FOR_OTHER_SCRIPTS if name in installed)]
    return _AS_TYPED | {"family": families, "size": 9}


def _figure(width: float, height: float) -> Any:
    figure = require("matplotlib.figure", "plots", "plotting").Figure((width, height), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
    return figure


def _saved(figure: Any, path: str | os.PathLike[str] | None) -> Any:
    if path is None:
        return figure
    check_can_plot(path)
    with warnings.catch_warnings(record=True) as caught:  # matplotlib warns of each letter that it lacks
        warnings.simplefilter("always", UserWarning)
        figure.savefig(path)
    lacking = "no installed font has some of the letters in the plot; install the Noto fonts for their script"
    for message in {lacking if "Glyph" in str(each.message) else str(each.message) for each in caught}:
        warnings.warn(message, stacklevel=3)
    return figure
