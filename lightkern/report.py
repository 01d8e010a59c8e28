"""The result of an evaluation, as numbers, text, JSON values or a picture."""

import math
import os
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from lightkern.plots import plot_report
from lightkern.text.display import aligned, counted, printable, shown_label

_CLASSES_PRINTED = 100
_MATRIX_PRINTED = 8
_MATRIX_EXPORTED = 1000


@dataclass(frozen=True)
class ClassScores:
    """A score whose denominator is zero is 0."""

    label: Any
    support: int  # texts that have this label
    predicted: int  # texts that were given it
    right: int  # both
    known: bool  # to the model

    @property
    def precision(self) -> float:
        return self.right / max(self.predicted, 1)

    @property
    def recall(self) -> float:
        return self.right / max(self.support, 1)

    @property
    def f1(self) -> float:
        return 2 * self.right / max(self.support + self.predicted, 1)


class Confusion(NamedTuple):
    true: Any
    predicted: Any
    texts: int


class Mistake(NamedTuple):
    position: int  # among the evaluated texts, from 0
    text: str
    true: Any
    predicted: Any
    confidence: float  # the probability given to the wrong label, or against the missed one


class CalibrationBin(NamedTuple):
    texts: int
    confidence: float  # the mean probability of their likeliest class
    accuracy: float  # how often that class is true


@dataclass(frozen=True, repr=False)
class Report:
    """How well a model did on some labelled texts. Print it, `plot` it, or read its fields."""

    texts: int
    right: int  # with several labels a text, all of them must be
    abstained: int
    multi_label: bool
    classes: list[ClassScores]  # the model's, in its order, then true labels that it never saw
    confusions: list[Confusion]  # the commonest first
    mistakes: list[Mistake]  # the most confident first
    calibration: list[CalibrationBin]
    history: list[dict[str, Any]]

    @property
    def accuracy(self) -> float:
        """The share of all texts that are right. An abstention is not."""
        return self.right / self.texts

    @property
    def answered_accuracy(self) -> float:
        return self.right / max(self.texts - self.abstained, 1)

    @property
    def present_classes(self) -> list[ClassScores]:
        """Those that are true or predicted for some text."""
        return [scores for scores in self.classes if scores.support or scores.predicted]

    @property
    def macro_f1(self) -> float:
        """The mean F1 of `present_classes`."""
        present = self.present_classes
        return sum(scores.f1 for scores in present) / max(len(present), 1)

    @property
    def micro_f1(self) -> float:
        total = sum(scores.support + scores.predicted for scores in self.classes)
        return 2 * sum(scores.right for scores in self.classes) / max(total, 1)

    @property
    def calibration_error(self) -> float:
        """The expected calibration error: the mean gap between confidence and accuracy."""
        return sum(group.texts * abs(group.confidence - group.accuracy) for group in self.calibration) / self.texts

    def confusion_matrix(self, classes: list[ClassScores] | None = None) -> np.ndarray:
        """Texts by [true, predicted] label, for `classes` or all. With several labels a text, a text counts on the
        diagonal for each right label, and off it for each pair of a missed label and a wrong one."""
        classes = self.classes if classes is None else classes
        indices = {scores.label: index for index, scores in enumerate(classes)}
        matrix = np.diag(np.array([scores.right for scores in classes], np.int64))
        for true, predicted, texts in self.confusions:
            if true in indices and predicted in indices:
                matrix[indices[true], indices[predicted]] = texts
        return matrix

    def weakest_classes(self, limit: int) -> list[ClassScores]:
        """All of `present_classes` if they are few enough, else those with the lowest F1."""
        present = self.present_classes
        return present if len(present) <= limit else sorted(present, key=lambda c: (c.f1, -c.support))[:limit]

    def to_dict(self) -> dict[str, Any]:
        """Plain values that `json.dumps` takes. With over 1,000 classes only `confusions` holds the matrix."""
        figures = "texts multi_label accuracy macro_f1 micro_f1 calibration_error abstained answered_accuracy"
        rates = ("precision", "recall", "f1")
        details = {
            "classes": [asdict(scores) | {rate: getattr(scores, rate) for rate in rates} for scores in self.classes],
            "confusion_matrix": self.confusion_matrix().tolist() if len(self.classes) <= _MATRIX_EXPORTED else None,
            "confusions": [confusion._asdict() for confusion in self.confusions],
            "mistakes": [mistake._asdict() for mistake in self.mistakes],
            "calibration": [group._asdict() for group in self.calibration],
            "history": self.history,
        }
        return plain({name: getattr(self, name) for name in figures.split()} | details)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib Figure of the report and the learning curve, saved if `path` (.png, .svg, .pdf) is given."""
        return plot_report(self, path)

    def headline(self) -> str:
        accuracy = f"{'Exact match' if self.multi_label else 'Accuracy'} {self.accuracy:.4f}"
        micro = f", micro-F1 {self.micro_f1:.4f}" if self.multi_label else ""
        return (
            f"{accuracy}, macro-F1 {self.macro_f1:.4f}{micro}, calibration error {self.calibration_error:.4f}, "
            f"on {counted(self.texts, 'text')}"
        )

    def __repr__(self) -> str:
        return f"<Report: {self.headline()}>"

    def __str__(self) -> str:
        sections = [self._summary_lines(), self._class_lines(), self._confusion_lines(), self._mistake_lines()]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _summary_lines(self) -> list[str]:
        lines = [self.headline()]
        if self.abstained:
            lines.append(f"Abstained on {self.abstained:,}; accuracy on the others {self.answered_accuracy:.4f}")
        if unseen := [scores for scores in self.classes if not scores.known]:
            names = ", ".join(printable(repr(scores.label), 40) for scores in unseen[:5]) + ", ..." * (len(unseen) > 5)
            times = counted(sum(scores.support for scores in unseen), "time")
            lines.append(f"The model never saw {counted(len(unseen), 'true label')}, missed {times}: {names}")
        return lines

    def _class_lines(self) -> list[str]:
        present = len(self.present_classes)
        shown = self.weakest_classes(_CLASSES_PRINTED if present <= _CLASSES_PRINTED else 25)
        rows = [
            [shown_label(c.label), f"{c.precision:.3f}", f"{c.recall:.3f}", f"{c.f1:.3f}", f"{c.support:,}"]
            for c in shown
        ]
        title = "class" if len(shown) == present else f"weakest {len(shown)} of {present:,} classes"
        return aligned([[title, "precision", "recall", "F1", "texts"], *rows])

    def _confusion_lines(self) -> list[str]:
        present = self.present_classes
        if len(present) <= _MATRIX_PRINTED and not self.multi_label:
            names = [shown_label(scores.label, 14) for scores in present]
            counts = [[f"{count:,}" for count in row] for row in self.confusion_matrix(present).tolist()]
            return aligned([["true \\ predicted", *names], *([n, *row] for n, row in zip(names, counts, strict=True))])
        rows = [[f"{shown_label(c.true)} -> {shown_label(c.predicted)}", f"{c.texts:,}"] for c in self.confusions[:10]]
        return aligned([["most confused: true -> predicted", "texts"], *rows]) if rows else []

    def _mistake_lines(self) -> list[str]:
        lines = [
            f"{m.confidence:.3f}  {shown_label(m.true)} -> {shown_label(m.predicted)}: {printable(m.text, 100)}"
            for m in self.mistakes[:10]
        ]
        return ["worst mistakes: confidence, true -> predicted, text", *lines] if lines else []


def plain(value: Any) -> Any:
    """`value` as strict JSON can hold it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
