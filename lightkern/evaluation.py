"""Compare predictions with true labels, a batch at a time, in memory that does not grow with the number of texts."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lightkern.report import CalibrationBin, ClassScores, Confusion, Mistake, Report

CALIBRATION_BINS = 15
MISTAKES_KEPT = 20
_ABSTAINED = -1


def evaluate(
    texts: Iterable[str],
    true_labels: Iterable[Any],
    predicted_labels: Iterable[Any],
    probabilities: np.ndarray,
    classes: Iterable[Any],
    history: Sequence[Mapping[str, Any]] = (),
) -> Report:
    """Labels are one a text, with None where the model abstained, or a list a text if the predictions are lists.

    `probabilities` has a column for each of `classes`.
    """
    predicted = _listed(predicted_labels)
    evaluation = Evaluation(classes, multi_label=bool(predicted) and isinstance(predicted[0], list))
    evaluation.add(texts, true_labels, predicted, probabilities)
    return evaluation.report(history)


class Evaluation:
    """`evaluate` for texts that come in batches: `add` each, then ask for the `report`."""

    def __init__(self, classes: Iterable[Any], multi_label: bool) -> None:
        self._multi_label = multi_label
        self._indices = _Indices((label, index) for index, label in enumerate(_listed(classes)))
        self._known = len(self._indices)  # true labels that the model never saw are numbered from here on
        self._texts = self._right = self._abstained = 0
        self._support: Counter[int] = Counter()
        self._predicted: Counter[int] = Counter()
        self._pairs: Counter[tuple[int, int]] = Counter()  # (true, predicted); a matrix would be mostly zeros
        self._bins = np.zeros((3, CALIBRATION_BINS))  # texts, and the sums of their confidences and of their hits
        self._mistakes: list[Mistake] = []

    def add(
        self, texts: Iterable[str], true_labels: Iterable[Any], predicted_labels: Iterable[Any], probabilities: Any
    ) -> None:
        texts, true, predicted = _listed(texts), _listed(true_labels), _listed(predicted_labels)
        if not len(texts) == len(true) == len(predicted):
            raise ValueError(f"got {len(texts)} texts, {len(true)} true labels and {len(predicted)} predictions")
        if not texts:
            return
        probabilities = np.asarray(probabilities)
        if probabilities.shape != (len(texts), self._known):
            raise ValueError(f"the probabilities have shape {probabilities.shape}, not {len(texts), self._known}")
        top = probabilities.argmax(axis=1)
        if self._multi_label:
            true = [_listed(labels) if _is_several(labels) else [labels] for labels in true]
        compare = self._compare_sets if self._multi_label else self._compare_labels
        top_is_true, errors = compare(true, predicted, probabilities, top)

        confidence = probabilities[np.arange(len(top)), top].astype(np.float64)
        bins = np.clip((confidence * CALIBRATION_BINS).astype(int), 0, CALIBRATION_BINS - 1)
        self._bins += [np.bincount(bins, weights, CALIBRATION_BINS) for weights in (None, confidence, top_is_true)]
        wrong = np.flatnonzero(errors >= 0)
        for row in wrong[np.argsort(-errors[wrong], kind="stable")[:MISTAKES_KEPT]].tolist():
            self._mistakes.append(Mistake(self._texts + row, texts[row], true[row], predicted[row], float(errors[row])))
        self._mistakes = sorted(self._mistakes, key=lambda mistake: -mistake.confidence)[:MISTAKES_KEPT]
        self._texts += len(texts)

    def _compare_labels(
        self, true: list[Any], predicted: list[Any], probabilities: np.ndarray, top: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Count a batch. Returns whether each text's likeliest class is true, and the confidence in each mistake,
        which is -1 where there is none."""
        try:
            true_ids = list(map(self._indices.__getitem__, true))
        except TypeError:
            raise ValueError("the true labels are lists, but the model gives one label a text") from None
        predicted_ids = [_ABSTAINED if label is None else self._indices[label] for label in predicted]
        for pair, count in Counter(zip(true_ids, predicted_ids, strict=True)).items():
            self._support[pair[0]] += count
            if pair[1] != _ABSTAINED:
                self._predicted[pair[1]] += count
                self._pairs[pair] += count
        truth, answers = np.array(true_ids), np.array(predicted_ids)
        self._right += int((truth == answers).sum())
        self._abstained += predicted_ids.count(_ABSTAINED)
        wrong = (truth != answers) & (answers != _ABSTAINED)
        return top == truth, np.where(wrong, probabilities[np.arange(len(top)), answers], -1.0)

    def _compare_sets(
        self, true: list[Any], predicted: list[Any], probabilities: np.ndarray, top: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`_compare_labels` for several labels a text. A missed label counts as confused with each wrong one."""
        number = self._indices.__getitem__
        truths, answers = ([set(map(number, labels)) for labels in lists] for lists in (true, predicted))
        self._support.update(itertools.chain.from_iterable(truths))
        self._predicted.update(itertools.chain.from_iterable(answers))
        errors = np.full(len(top), -1.0)
        for row, (truth, answer) in enumerate(zip(truths, answers, strict=True)):
            missed, added = truth - answer, answer - truth
            for pair in [*((index, index) for index in truth & answer), *itertools.product(missed, added)]:
                self._pairs[pair] += 1
            if missed or added:
                doubts = [1 - probabilities.item(row, index) for index in missed if index < self._known]
                errors[row] = max([0.0, *doubts, *(probabilities.item(row, index) for index in added)])
        self._right += int((errors < 0).sum())
        return np.array([index in truth for index, truth in zip(top.tolist(), truths, strict=True)]), errors

    def report(self, history: Sequence[Mapping[str, Any]] = ()) -> Report:
        if not self._texts:
            raise ValueError("there are no texts to evaluate")
        labels = list(self._indices)
        pairs = sorted(self._pairs.items(), key=lambda item: (-item[1], item[0]))
        return Report(
            texts=self._texts,
            right=self._right,
            abstained=self._abstained,
            multi_label=self._multi_label,
            classes=[
                ClassScores(label, self._support[i], self._predicted[i], self._pairs[i, i], i < self._known)
                for i, label in enumerate(labels)
            ],
            confusions=[Confusion(labels[i], labels[j], count) for (i, j), count in pairs if i != j],
            mistakes=list(self._mistakes),
            calibration=[
                CalibrationBin(int(count), confidence / count, hits / count)
                for count, confidence, hits in self._bins.T.tolist()
                if count
            ],
            history=[dict(epoch) for epoch in history],
        )


class _Indices(dict[Any, int]):
    def __missing__(self, label: Any) -> int:
        return self.setdefault(label, len(self))


def _listed(values: Any) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def _is_several(labels: Any) -> bool:
    return isinstance(labels, Iterable) and not isinstance(labels, str | bytes)
