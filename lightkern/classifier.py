"""`TextClassifier`: strings in, labels out."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lightkern import checkpoint as files
from lightkern.calibration import Calibration
from lightkern.device import Device, DeviceError, get_device
from lightkern.examples import Examples, dense_targets, hold_out, take_task
from lightkern.fitted import Exported, Fitted, model_class
from lightkern.inputs import Labels, as_list, as_texts, as_weights, class_weights
from lightkern.models.base import Recipe, Task, TextModel
from lightkern.progress import progress
from lightkern.random import Generator, using
from lightkern.resuming import Checkpoints
from lightkern.settings import Settings
from lightkern.text.subwords import cuts_reported_once
from lightkern.training import Epoch, train

if TYPE_CHECKING:
    from lightkern.report import Report

Folder = str | os.PathLike[str]
MOST_LOGITS = 1 << 22  # at a time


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
        labels: Any,
        sample_weight: Any = None,
        *,
        validation_data: tuple[Any, Any] | None = None,
        checkpoint: Folder | None = None,
        checkpoint_seconds: float = 0,
        resume: bool = False,
        on_epoch: Callable[[Epoch], None] | None = None,
    ) -> Self:
        """Train from the start. `validation_data`, a pair of texts and labels, replaces the held-out rows.

        With a `checkpoint` folder, training saves its state there after each epoch that ends at least
        `checkpoint_seconds` after the last save, and `resume=True` continues from it.
        """
        if resume and checkpoint is None:
            raise ValueError("resume=True needs the checkpoint= folder of the interrupted run")
        texts, task, classes = self._training_data(texts, labels, sample_weight, None)
        validation = None if validation_data is None else _validation_data(validation_data, classes, task)
        checkpoints = None
        if checkpoint is not None:
            identity = os.fspath(self.model), self.max_length, self.precision, classes.tolist()
            checkpoints = Checkpoints(checkpoint, resume, checkpoint_seconds, identity)
        seed = self._seed(checkpoints.saved_seed if checkpoints else None)
        fraction = self.validation_fraction if validation is None else 0
        held_out = hold_out(task, fraction, np.random.default_rng(seed))
        with using(Generator(seed)):
            model, examples = self._start(texts, task, held_out)
            recipe = self._recipe(model, examples)
            outcome = train(
                model,
                examples,
                recipe,
                seed=seed,
                validation=None if validation is None else Examples(model.features(validation[0]), validation[1]),
                held_out=held_out,
                checkpoints=checkpoints,
                on_epoch=on_epoch,
            )
        calibration = Calibration.guess(task, recipe.temperature)
        if outcome.validation_logits is not None:
            unseen = take_task(task, held_out) if validation is None else validation[1]
            calibration = calibration.refined(outcome.validation_logits, dense_targets(unseen), unseen.weights)
        self._fitted = Fitted(self._kind(), model, get_device(self.device), classes, calibration, outcome.history)
        return self

    def partial_fit(self, texts: Any, labels: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train further on these texts, without validation. The bag model takes in their new words.

        If the first call does not see every class, give it the whole list as `classes`.
        """
        old = None if self._fitted is None else self._learnt()
        if classes is not None:
            classes = Labels(classes, len(as_list(classes, "classes"))).classes()
            if old is not None and set(classes.tolist()) != set(old.classes.tolist()):
                raise ValueError("classes cannot change after the first call; use fit to start again")
        texts, task, classes = self._training_data(
            texts, labels, sample_weight, classes if old is None else old.classes
        )
        history = [] if old is None else old.history
        seed = self._seed(None) + len(history)
        with using(Generator(seed)):
            if old is None:
                model, examples = self._start(texts, task, np.empty(0, int))
            else:
                _check_same_kind_of_labels(old.multi_label, task.multi_label)
                model = Fitted.restore(*old.export(), old.device).model
                examples = Examples(model.extend(texts, task), task)
            recipe = self._recipe(model, examples)
            epochs = train(model, examples, recipe, seed=seed).history
        history = history + [entry | {"epoch": len(history) + entry["epoch"]} for entry in epochs]
        if old is None:
            calibration = Calibration.guess(task, recipe.temperature)
            self._fitted = Fitted(self._kind(), model, get_device(self.device), classes, calibration, history)
        else:
            self._fitted = dataclasses.replace(old, model=model, history=history)
        return self

    def adopt(
        self, model: TextModel, classes: Any, history: list[Epoch] | None = None, multi_label: bool = False
    ) -> Self:
        """Predict with, and save, a model of this classifier's kind that was trained elsewhere, uncalibrated."""
        device, calibration = get_device(self.device), Calibration.default(len(classes), multi_label)
        model, classes = model.to(device).eval(), np.array(classes, object)
        self._fitted = Fitted(self._kind(), model, device, classes, calibration, history or [])
        return self

    def _kind(self) -> str:
        return "bag" if self.model == "bag" else "encoder"

    def _seed(self, resumed: int | None) -> int:
        seed = resumed if self.random_state is None else self.random_state
        return int(np.random.default_rng().integers(2**31) if seed is None else seed)

    def _training_data(
        self, texts: Any, labels: Any, sample_weight: Any, classes: np.ndarray | None
    ) -> tuple[list[str], Task, np.ndarray]:
        """Texts of weight 0 are dropped, and the other weights are scaled to a mean of 1."""
        self._check_settings()
        get_device(self.device)  # a missing GPU fails before any work
        if not (texts := as_texts(texts)):
            raise ValueError("there are no texts to train on")
        given = Labels(labels, len(texts))
        classes = given.classes() if classes is None else classes
        task = given.task(classes, as_weights(sample_weight, len(texts)))
        weights = as_weights(task.weights * class_weights(self.class_weight, classes, task), len(texts))
        task = dataclasses.replace(task, weights=(weights / weights[weights > 0].mean()).astype(np.float32))
        if not task.weights.all():
            rows = np.flatnonzero(task.weights)
            texts, task = [texts[row] for row in rows], take_task(task, rows)
        return texts, task, classes

    def _start(self, texts: list[str], task: Task, held_out: np.ndarray) -> tuple[TextModel, Examples]:
        visible = dataclasses.replace(task, weights=task.weights.copy())
        visible.weights[held_out] = 0
        options = {"max_length": self.max_length, "precision": self.precision}
        start = model_class(self._kind()).start
        model, features = start(os.fspath(self.model), texts, visible, get_device(self.device), **options)
        return model, Examples(features, task)

    def _recipe(self, model: TextModel, examples: Examples) -> Recipe:
        chosen = {name: getattr(self, name) for name in ("epochs", "batch_size", "learning_rate", "accumulation")}
        chosen = {name: np.asarray(value).item() for name, value in chosen.items() if value is not None}
        return dataclasses.replace(model.recipe(examples.features, examples.task), **chosen)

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
        """An array of labels, with None where it abstains; or, with several labels a text, a list of lists."""
        fitted = self._learnt()
        if fitted.multi_label:
            return [labels for logits in self._logits(texts) for labels in self._decide(logits)]
        if self.abstain_below is not None:
            return _joined([self._decide(logits) for logits in self._logits(texts)])
        return fitted.classes[_joined([logits.argmax(axis=1) for logits in self._logits(texts)])]

    def predict_proba(self, texts: Any) -> np.ndarray:
        """[texts, classes] calibrated probabilities. A row sums to 1, unless a text can have several labels."""
        return _joined([self._learnt().calibration.probabilities(logits) for logits in self._logits(texts)])

    def decide(self, probabilities: np.ndarray) -> Any:
        """What `predict` returns for texts with these probabilities."""
        fitted, least = self._learnt(), self.abstain_below
        self._check_abstention()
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
        if not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"k must be a whole number, at least 1, not {k!r}")
        fitted, columns, values = self._learnt(), [], []
        for logits in self._logits(texts):
            probabilities = fitted.calibration.probabilities(logits)
            columns.append(np.argsort(-probabilities, axis=1, kind="stable")[:, :k].copy())
            values.append(np.take_along_axis(probabilities, columns[-1], axis=1))
        return fitted.classes[_joined(columns)], _joined(values)

    def encode(self, texts: Any) -> np.ndarray:
        """A float32 vector for each text."""
        return _joined([self.model_.encode(chunk) for chunk in self._chunks(texts)])

    def score(self, texts: Any, labels: Any, sample_weight: Any = None) -> float:
        """The share of texts predicted exactly right. An abstention counts as wrong."""
        predicted = as_list(self.predict(texts), "texts")
        given = Labels(labels, len(predicted))
        if not predicted:
            raise ValueError("there are no texts to score")
        _check_same_kind_of_labels(self.multi_label_, given.multi_label)
        pairs = zip(predicted, given.rows, strict=True)
        right = [set(mine) == set(theirs) if given.multi_label else mine == theirs for mine, theirs in pairs]
        return float(np.average(right, weights=as_weights(sample_weight, len(right))))

    def evaluate(self, texts: Any, labels: Any) -> "Report":
        """Accuracy, each class's precision, recall and F1, the confusion matrix and the worst mistakes."""
        from lightkern.evaluation import evaluate

        given = Labels(labels, len(texts := as_texts(texts)))
        _check_same_kind_of_labels(self.multi_label_, given.multi_label)
        probabilities = self.predict_proba(texts)
        return evaluate(texts, given.rows, self.decide(probabilities), probabilities, self.classes_, self.history_)

    def _decide(self, logits: np.ndarray) -> Any:
        return self.decide(self._learnt().calibration.probabilities(logits))

    def _logits(self, texts: Any) -> Iterator[np.ndarray]:
        return map(self.model_.logits, self._chunks(texts))

    def _chunks(self, texts: Any) -> Iterator[list[str]]:
        """At least one run of texts, each short enough to bound the logits' memory and to keep a bar moving."""
        texts, fitted = as_texts(texts), self._learnt()
        size = max(1, min(fitted.model.texts_a_call, MOST_LOGITS // len(fitted.classes)))
        if len(texts) <= size:
            yield texts
            return
        with cuts_reported_once(), progress("predicting", len(texts), "texts") as advance:
            for start in range(0, len(texts), size):
                yield (chunk := texts[start : start + size])
                advance(len(chunk))

    # Saving

    def save(self, folder: Folder) -> None:
        """Write the model for `lightkern.load`. An interrupted save leaves the folder's old model whole."""
        files.save(folder, *self._export())

    def export(self, folder: Folder) -> None:
        """Write a fine-tuned encoder as a folder for `transformers`, or sentence-transformers if it is mean-pooled."""
        fitted = self._learnt()
        if not hasattr(fitted.model, "export_pretrained"):
            raise TypeError("only a transformer can be exported; use save for this model")
        calibration = fitted.calibration
        fitted.model.export_pretrained(folder, fitted.classes, fitted.multi_label, calibration.scale, calibration.bias)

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
    might_be_on_hub = isinstance(folder, str) and len(path.parts) == 2 and not Path(path.parts[0]).exists()
    if not files.exists(path) and (might_be_on_hub or (path / "config.json").exists()):
        from lightkern.models.encoder import load_published

        model, classes, multi_label = load_published(os.fspath(folder), target)
        return TextClassifier(os.fspath(folder), device=device).adopt(model, classes, multi_label=multi_label)

    config, arrays = files.load(path)
    try:
        classifier = TextClassifier(**config["settings"], device=device)
        if isinstance(classifier.class_weight, list):
            classifier.class_weight = dict(classifier.class_weight)
        classifier._fitted = Fitted.restore(config, arrays, target)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise files.CheckpointError(f"the model in {folder} is damaged: {reason}") from error
    return classifier


def _validation_data(pair: tuple[Any, Any], classes: np.ndarray, task: Task) -> tuple[list[str], Task]:
    if len(pair) != 2 or not (texts := as_texts(pair[0])):
        raise ValueError("validation_data must be a pair of texts and labels, and not empty")
    given = Labels(pair[1], len(texts))
    _check_same_kind_of_labels(task.multi_label, given.multi_label)
    return texts, given.task(classes, np.ones(len(texts), np.float32))


def _check_same_kind_of_labels(model_takes_lists: bool, given_lists: bool) -> None:
    if model_takes_lists != given_lists:
        raise ValueError(f"this model takes {'a list of labels' if model_takes_lists else 'one label'} for each text")


def _joined(chunks: list[np.ndarray]) -> np.ndarray:
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)


def _plain(value: Any) -> Any:
    """A setting as a JSON value. A dict becomes pairs, since JSON would turn its keys into strings."""
    if isinstance(value, Mapping):
        return [[_plain(key), _plain(member)] for key, member in value.items()]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value
