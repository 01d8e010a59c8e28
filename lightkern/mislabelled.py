"""Find the rows whose labels are likeliest to be wrong. A model learns its own rows by heart, wrong labels too, so
each row is judged by one that was trained without it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lightkern.examples import dense_targets, first_copies, strata_of, take_task
from lightkern.inputs import Labels, as_texts
from lightkern.models.base import rows_at_once
from lightkern.progress import progress


class Suspect(NamedTuple):
    position: int  # among the texts, from 0
    text: str
    label: Any
    suggested: Any
    doubt: float  # from 0 to 1: how much likelier the suggestion is; of several labels, the most for any one


def find_mislabelled(untrained: Callable[[], Any], texts: Any, labels: Any, folds: int, seed: Any) -> list[Suspect]:
    """`untrained` makes a new classifier. The rows that it would label otherwise, the most doubtful first."""
    given = Labels(labels, len(texts := as_texts(texts)))
    firsts = first_copies(texts)
    order = np.random.default_rng(seed).permutation(np.unique(firsts))
    if len(order) < folds:
        raise ValueError(f"{folds} folds need at least as many texts that differ, not {len(order)}")
    task = given.task(given.classes(), np.ones(len(texts), np.float32))
    order = order[np.argsort(strata_of(task)[order], kind="stable")]  # each fold gets its part of each class
    suspects, size = [], rows_at_once(task.outputs)
    with progress("cross-validating", folds, "folds") as advance:
        for fold in range(folds):
            unseen, weights = np.flatnonzero(np.isin(firsts, order[fold::folds])), np.ones(len(texts))
            weights[unseen] = 0  # which leaves the rows out, but keeps their classes
            classifier = untrained().fit(texts, given.rows, weights)
            for rows in np.split(unseen, range(size, len(unseen), size)):
                probabilities = classifier.predict_proba([texts[row] for row in rows])
                doubts = _doubts(probabilities, dense_targets(take_task(task, rows)), task.multi_label)
                decided = classifier.decide(probabilities)
                decided = decided if task.multi_label else decided.tolist()
                for row, suggested, doubt in zip(rows.tolist(), decided, doubts.tolist(), strict=True):
                    label = list(given.rows[row]) if task.multi_label else given.rows[row]
                    if doubt > 0 and (not task.multi_label or set(suggested) != set(label)):
                        suspects.append(Suspect(row, texts[row], label, suggested, doubt))
            advance(1)
    return sorted(suspects, key=lambda suspect: (-suspect.doubt, suspect.position))


def _doubts(probabilities: np.ndarray, targets: np.ndarray, multi_label: bool) -> np.ndarray:
    if multi_label:
        return 2 * np.abs(probabilities - targets).max(axis=1) - 1
    return probabilities.max(axis=1) - (probabilities * targets).sum(axis=1)
