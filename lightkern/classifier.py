"""`TextClassifier`: strings in, labels out."""

import copy
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lightkern import checkpoint as files
from lightkern.calibration import Calibration, likeliest
from lightkern.device import Device, DeviceError, get_device
from lightkern.fitted import Exported, Fitted
from lightkern.fitting import Fitting, kind_of
from lightkern.inputs import MOST_CHARACTERS, as_list, as_texts
from lightkern.models.base import TextModel
from lightkern.models.pretrained.source import is_hub_name
from lightkern.portions import gathered, joined, portions
from lightkern.ranks import together
from lightkern.resuming import Checkpoints
from lightkern.settings import Settings
from lightkern.sources import Files, batches_to_judge
from lightkern.text.subwords import cuts_reported_once
from lightkern.training import Epoch

if TYPE_CHECKING:
    from lightkern.explanation import Explanation
    from lightkern.mislabelled import Suspect
    from lightkern.report import Report

Folder = str | os.PathLike[str]
QUANTIZED_BYTES = 2_000_000


class NotFittedError(ValueError, AttributeError):
    """The same bases as scikit-learn's, so that `hasattr(classifier, "classes_")` is False."""


class TextClassifier(Settings):
    """A text classifier with scikit-learn's methods.

    `model` is "bag", the fast default, or the name or folder of a transformer encoder to fine-tune. Labels are
    strings, integers or bools; give a list of them for each text to predict several a text.
    """

    _fitted: Fitted | None = None

    # Training

    def fit(
        self,
        texts: Any,
        labels: Any = None,
        sample_weight: Any = None,
        *,
        validation_data: Any = None,
        checkpoint: Folder | None = None,
        checkpoint_seconds: float = 0,
        resume: bool = False,
        on_epoch: Callable[[Epoch], None] | None = None,
    ) -> Self:
        """Train from the start. Without `labels`, `texts` is a source that may be larger than memory: a path, a list
        of paths, or an iterable of `(texts, labels)`. `validation_data`, a pair of texts and labels or a source,
        replaces the held-out rows.

        With a `checkpoint` folder, training saves its state there after each epoch that ends at least
        `checkpoint_seconds` after the last save, and `resume=True` continues from it.
        """
        if resume and checkpoint is None:
            raise ValueError("resume=True needs the checkpoint= folder of the interrupted run")
        with together() as ranks:
            saving = None if checkpoint is None else Checkpoints(checkpoint, resume, checkpoint_seconds, ranks=ranks)
            self._fitted = Fitting(self, ranks).fit((texts, labels, sample_weight), validation_data, saving, on_epoch)
        if isinstance(texts, Files):
            self._fitted.columns = texts.chosen_columns
        return self

    def partial_fit(self, texts: Any, labels: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train further on these texts, without validation. The bag model takes in their new words.

        If the first call does not see every class, give it the whole list as `classes`.
        """
        old = None if self._fitted is None else self._learnt()
        with together() as ranks:
            self._fitted = Fitting(self, ranks).partial_fit(old, (texts, labels, sample_weight), classes)
        return self

    def adopt(
        self, model: TextModel, classes: Any, history: list[Epoch] | None = None, multi_label: bool = False
    ) -> Self:
        """Predict with, and save, a model of this classifier's kind that was trained elsewhere, uncalibrated."""
        device, calibration = get_device(self.device), Calibration.default(len(classes), multi_label)
        model, classes = model.to(device).eval(), np.array(classes, object)
        self._fitted = Fitted(kind_of(self), model, device, classes, calibration, history or [])
        return self

    # What was learnt

    def _learnt(self) -> Fitted:
        if self._fitted is None:
            raise NotFittedError("this TextClassifier is not trained yet; call fit first")
        if not self._fitted.device.usable:
            self._fitted = self._fitted.on_cpu()
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        return self._learnt().classes

    @property
    def multi_label_(self) -> bool:
        return self._learnt().multi_label

    @property
    def thresholds_(self) -> np.ndarray | None:
        """With several labels a text, the probability from which each is predicted. It may be changed in place."""
        return self._learnt().calibration.thresholds

    @property
    def history_(self) -> list[Epoch]:
        return self._learnt().history

    @property
    def model_(self) -> TextModel:
        return self._learnt().model

    # Predicting

    def predict(self, texts: Any) -> Any:
        """An array of labels, with None where it abstains; or, with several labels a text, a list of lists.

        Here and in the other predicting methods, `texts` may also be a `Path`, a list of them, or a stream of batches.
        """
        fitted = self._learnt()
        if fitted.multi_label:
            return [labels for logits in self._logits(texts) for labels in self._decide(logits)]
        if self.abstain_below is not None:
            return joined([self._decide(logits) for logits in self._logits(texts)])
        return fitted.classes[joined([logits.argmax(1) for logits in self._logits(texts)])]

    def predict_proba(self, texts: Any) -> np.ndarray:
        """[texts, classes] calibrated probabilities. A row sums to 1, unless a text can have several labels."""
        return gathered(map(self._learnt().calibration.probabilities, self._logits(texts)), texts)

    def decide(self, probabilities: np.ndarray) -> Any:
        """What `predict` returns for texts with these probabilities."""
        fitted, least = self._learnt(), self.abstain_below
        self._check_abstention()
        if (probabilities := np.asarray(probabilities)).shape[1:] != fitted.classes.shape:
            raise ValueError(f"probabilities must be [texts, {len(fitted.classes)}], not {probabilities.shape}")
        if (thresholds := fitted.calibration.thresholds) is not None:
            rows, columns = np.nonzero(probabilities >= np.maximum(thresholds, least or 0))
            names, ends = (
                fitted.classes[columns].tolist(),
                np.searchsorted(rows, range(len(probabilities) + 1)).tolist(),
            )
            return [names[start:stop] for start, stop in itertools.pairwise(ends)]
        labels = fitted.classes[probabilities.argmax(axis=1)]
        return labels if least is None else np.where(probabilities.max(axis=1) >= least, labels.astype(object), None)

    def top_k(self, texts: Any, k: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """Each text's `k` likeliest labels and their probabilities, likeliest first; all, if there are fewer."""
        _check_count("k", k)
        fitted = self._learnt()
        found = [likeliest(fitted.calibration.probabilities(logits), k) for logits in self._logits(texts)]
        return fitted.classes[joined([columns for columns, _ in found])], joined([values for _, values in found])

    def encode(self, texts: Any) -> np.ndarray:
        """A float32 vector for each text."""
        return gathered(map(self.model_.encode, portions(self._learnt(), texts)), texts)

    def score(self, texts: Any, labels: Any = None, sample_weight: Any = None) -> float:
        """The share of texts predicted exactly right. An abstention counts as wrong. It takes what `fit` takes."""
        right, total = 0.0, 0.0
        texts = Files.preferring(self._learnt().columns, texts, labelled=labels is None)
        for batch, given, weights in batches_to_judge((texts, labels, sample_weight), self.classes_, self.multi_label_):
            pairs = zip(as_list(self.predict(batch), "texts"), given.rows, strict=True)
            hits = [set(mine) == set(theirs) if given.multi_label else mine == theirs for mine, theirs in pairs]
            right, total = right + weights[np.array(hits, bool)].sum(), total + weights.sum()
        if not total:
            raise ValueError("there are no texts to score")
        return float(right / total)

    def evaluate(self, texts: Any, labels: Any = None) -> "Report":
        """Accuracy, each class's precision, recall and F1, the confusion matrix and the worst mistakes. It takes what
        `fit` takes."""
        from lightkern.evaluation import Evaluation

        texts = Files.preferring(self._learnt().columns, texts, labelled=labels is None)
        evaluation = Evaluation(self.classes_, self.multi_label_)
        with cuts_reported_once():
            for batch, given, _ in batches_to_judge((texts, labels, None), self.classes_, self.multi_label_):
                rows = iter(given.rows)
                for some in portions(self._learnt(), batch):
                    probabilities = self.predict_proba(some)
                    evaluation.add(some, itertools.islice(rows, len(some)), self.decide(probabilities), probabilities)
        return evaluation.report(self.history_)

    def _decide(self, logits: np.ndarray) -> Any:
        return self.decide(self._learnt().calibration.probabilities(logits))

    def _logits(self, texts: Any) -> Iterable[np.ndarray]:
        if type(texts) is list and len(texts) == 1 and type(texts[0]) is str and len(texts[0]) <= MOST_CHARACTERS:
            return (self._learnt().model.logits(texts),)  # the general way takes as long as a short text does
        return map(self.model_.logits, portions(self._learnt(), texts))

    # Explaining

    def explain(self, text: str, label: Any = None) -> "Explanation":
        """Each word's share of the logit of `label`, or of the likeliest one."""
        from lightkern.explaining import explain

        if not isinstance(text, str):
            raise TypeError(f"explain takes one text, not a {type(text).__name__}")
        return explain(self._learnt(), as_texts([text])[0], label)

    def top_words(self, k: int = 10, texts: Any = None) -> dict[Any, list[tuple[str, float]]]:
        """For each class, the `k` words that raise its logit most, and their scores. With `texts`, which an encoder
        needs, they are those of a bag model that is distilled on them."""
        from lightkern.explaining import top_words

        _check_count("k", k)
        return top_words((self if texts is None else self.distill(texts))._learnt(), k)

    def find_mislabelled(self, texts: Any, labels: Any, folds: int = 5) -> list["Suspect"]:
        """The rows that a model with these settings, trained on the other folds, labels otherwise: the likeliest to be
        wrong first. This classifier need not be fitted, and is not changed."""
        from lightkern.mislabelled import find_mislabelled

        _check_count("folds", folds, least=2)
        self._check_settings()
        settings: dict[str, Any] = self.get_params() | {"abstain_below": None}
        return find_mislabelled(functools.partial(TextClassifier, **settings), texts, labels, folds, self.random_state)

    # Shrinking

    def distill(self, texts: Any, labelled: Any = None, **settings: Any) -> "TextClassifier":
        """`lightkern.distill` with this model as the teacher."""
        return distill(self, texts, labelled, **settings)

    def quantize(self, max_bytes: int | None = None) -> Self:
        """A smaller copy, which only predicts. A bag model is pruned and rounded until its saved folder takes at most
        `max_bytes`, by default two million. An encoder's matrices become int8."""
        from lightkern.models.quantized_bag import BagModel, QuantizedBagModel

        fitted, smaller = self._learnt(), object.__new__(type(self))
        if isinstance(fitted.model, BagModel):
            _check_count("max_bytes", max_bytes := QUANTIZED_BYTES if max_bytes is None else max_bytes)
            config, arrays = self._export()
            others = {name: values for name, values in arrays.items() if not name.startswith("model.")}
            kind, model = "quantized-bag", QuantizedBagModel.of(fitted.model, max_bytes, files.size(config, others))
        elif max_bytes is not None:
            raise ValueError("max_bytes is for the bag model; leave it out, or distil this model first")
        else:
            kind, model = fitted.kind, fitted.model.quantized()  # type: ignore[attr-defined]
        calibration = copy.deepcopy(fitted.calibration)  # its thresholds can be changed in place
        vars(smaller).update(vars(self))
        smaller._fitted = dataclasses.replace(fitted, kind=kind, model=model.eval(), calibration=calibration)
        return smaller

    # Saving

    def save(self, folder: Folder) -> None:
        """Write the model for `lightkern.load`. An interrupted save leaves the folder's old model whole."""
        self._learnt().ranks.write_once(folder, lambda: files.save(folder, *self._export()))

    def export(self, folder: Folder) -> None:
        """Write a fine-tuned encoder as a folder for `transformers`, or sentence-transformers if it is mean-pooled."""
        fitted = self._learnt()
        if not hasattr(fitted.model, "export_pretrained"):
            raise TypeError("only a transformer can be exported; use save for this model")
        write, scale, bias = fitted.model.export_pretrained, fitted.calibration.scale, fitted.calibration.bias
        fitted.ranks.write_once(folder, lambda: write(folder, fitted.classes, fitted.multi_label, scale, bias))

    def _export(self) -> Exported:
        config, arrays = self._learnt().export()
        settings = {name: _plain(value) for name, value in self.get_params().items() if name != "device"}
        return config | {"settings": settings}, arrays

    def __getstate__(self) -> dict[str, Any]:
        device = self.device.name if isinstance(self.device, Device) else self.device
        return vars(self) | {"device": device, "_fitted": None if self._fitted is None else self._learnt().export()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["_fitted"] is not None:
            try:
                device = get_device(self.device)
            except DeviceError:  # pickles travel to workers that have no GPU, or were forked away from it
                device = get_device("cpu")
            config, arrays = state["_fitted"]
            self._fitted = Fitted.restore(config, arrays, device)


def load(folder: Folder, device: str | Device | None = "auto") -> TextClassifier:
    """Open a folder written by `save`, or a published classifier: a `transformers` folder or a Hub name."""
    target, path = get_device(device), Path(folder)
    if not files.exists(path) and ((is_hub_name(folder) and len(path.parts) == 2) or (path / "config.json").exists()):
        from lightkern.models.encoder import load_published

        model, classes, multi_label = load_published(os.fspath(folder), target)
        return TextClassifier(os.fspath(folder), device=device).adopt(model, classes, multi_label=multi_label)

    config, arrays = files.load(path)
    try:
        classifier = TextClassifier(**config["settings"], device=device)
        if isinstance(classifier.class_weight, list):
            classifier.class_weight = dict(classifier.class_weight)
        classifier._fitted = Fitted.restore(config, arrays, target)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise files.CheckpointError(f"the model in {folder} is damaged: {reason}") from error
    return classifier


def distill(teacher: Any, texts: Any, labelled: Any = None, **settings: Any) -> TextClassifier:
    """A `TextClassifier(**settings)`, so by default a bag model, trained on `teacher`'s probabilities for `texts`.

    The teacher is a classifier, what `load` opens, or anything with scikit-learn's `classes_` and `predict_proba`.
    `labelled`, a pair of texts and labels or a source, adds rows that keep their own labels.
    """
    from lightkern.distilling import TaughtCorpus

    if isinstance(teacher, TextClassifier):
        settings.setdefault("device", teacher.device)
    student = TextClassifier(**settings)
    student._check_settings()  # before the teacher's slow work
    get_device(student.device)
    if student.class_weight is not None:
        raise ValueError("a student takes no class_weight, since its texts have no classes; give it to the teacher")
    if isinstance(teacher, str | os.PathLike):
        teacher = load(teacher, student.device)
    columns = teacher._learnt().columns if isinstance(teacher, TextClassifier) else {}
    texts, labelled = (
        Files.preferring(columns, texts, labelled=False),
        Files.preferring(columns, labelled, labelled=True),
    )
    student.fit(TaughtCorpus(teacher, texts, labelled))._learnt().columns = columns
    return student


def _check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}")


def _plain(value: Any) -> Any:
    """A setting as a JSON value. A dict becomes pairs, since JSON would turn its keys into strings."""
    if isinstance(value, Mapping):
        return [[_plain(key), _plain(member)] for key, member in value.items()]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value
