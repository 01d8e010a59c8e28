"""A teacher's probabilities for unlabelled texts, as a corpus that a student is fitted to like any other."""

from typing import Any

import numpy as np

from lightkern.corpus import MOST_IN_ONE_BLOCK, Corpus
from lightkern.examples import take_task
from lightkern.inputs import check_labels
from lightkern.models.base import Task, rows_at_once
from lightkern.progress import progress
from lightkern.sources import batches_to_judge, names_files, text_batches
from lightkern.text.subwords import cuts_reported_once
from lightkern_kernels.interface import Bags

MOST_CLASSES_KEPT = 32  # of each text's probabilities, so that memory does not grow as texts times classes
MOST_TEXTS = 50_000_000  # their targets are counted in int32
TEXTS_A_CALL = 1024

Answers = tuple[np.ndarray, np.ndarray, np.ndarray]  # some texts' classes, how many each has, and their probabilities


class TaughtCorpus(Corpus):
    """`teacher` has scikit-learn's `classes_` and `predict_proba`. Rows in `labelled` keep their own labels."""

    def __init__(self, teacher: Any, texts: Any, labelled: Any = None) -> None:
        if not callable(getattr(teacher, "predict_proba", None)):
            raise TypeError(f"a teacher needs predict_proba and classes_, which a {type(teacher).__name__} lacks")
        self._classes, self.multi_label = np.array(teacher.classes_), getattr(teacher, "multi_label_", False)
        if self._classes.ndim != 1 or len(check_labels(self._classes.tolist())[0]) != len(self._classes):
            raise ValueError("the teacher's classes_ must be a list of distinct labels")
        if not (texts := [text for batch in text_batches(texts) for text in batch]):
            raise ValueError("there are no texts to distil on")
        if len(texts) > MOST_TEXTS:
            raise ValueError(f"there are {len(texts):,} texts, past the limit of {MOST_TEXTS:,}; distil on a sample")
        known_texts, known = ([], []) if labelled is None else self._known(labelled)  # checked before the slow part
        ids, counts, shares = map(np.concatenate, zip(*self._ask(teacher, texts), *known, strict=True))
        self._texts = texts + known_texts
        targets = Bags(ids, np.append(0, counts.cumsum()).astype(np.int32), shares)
        self._task = Task(len(self._classes), self.multi_label, targets, np.ones(len(counts), np.float32))
        self.blocks = 1 + sum(map(len, self._texts)) // MOST_IN_ONE_BLOCK

    def classes(self) -> np.ndarray:
        return self._classes

    def texts(self, block: int) -> list[str]:
        return self._texts[block :: self.blocks]

    def task(self, block: int, classes: np.ndarray) -> Task:
        return take_task(self._task, np.arange(block, len(self._task.weights), self.blocks))

    def _known(self, labelled: Any) -> tuple[list[str], list[Answers]]:
        is_pair = isinstance(labelled, tuple | list) and len(labelled) == 2 and not names_files(labelled[0])
        data, texts, answers = (labelled[0], labelled[1], None) if is_pair else (labelled, None, None), [], []
        for batch, labels, weights in batches_to_judge(data, self._classes, self.multi_label):
            targets = labels.task(self._classes, weights).targets
            ids, counts = (targets.ids, np.diff(targets.offsets)) if isinstance(targets, Bags) else (targets, 1)
            texts += batch
            answers.append((ids, np.broadcast_to(counts, len(batch)), np.ones(len(ids), np.float32)))
        return texts, answers

    def _ask(self, teacher: Any, texts: list[str]) -> list[Answers]:
        """The likeliest classes of each run of texts."""
        size, answers = min(TEXTS_A_CALL, rows_at_once(len(self._classes))), []
        kept = min(MOST_CLASSES_KEPT, len(self._classes))
        with cuts_reported_once(), progress("asking the teacher", len(texts), "texts") as advance:
            for start in range(0, len(texts), size):
                chunk = texts[start : start + size]
                chances = np.asarray(teacher.predict_proba(chunk), np.float32)
                if chances.shape != (len(chunk), len(self._classes)) or not ((chances >= 0) & (chances <= 1)).all():
                    raise ValueError("the teacher must give each text a probability, from 0 to 1, for each class")
                ids = np.argpartition(-chances, kept - 1, axis=1)[:, :kept]
                shares = np.take_along_axis(chances, ids, axis=1)
                if not self.multi_label:
                    shares /= shares.sum(axis=1, keepdims=True).clip(1e-30)
                answers.append((ids.astype(np.int32).reshape(-1), np.full(len(chunk), kept), shares.reshape(-1)))
                advance(len(chunk))
        return answers
