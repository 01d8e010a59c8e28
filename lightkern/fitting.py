"""From a user's data and settings to a `Fitted`: everything around the training loop."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightkern.calibration import Calibration
from lightkern.corpus import Corpus, from_columns, from_source, in_blocks
from lightkern.examples import Blocks, Examples, dense_targets, hold_out, take_task
from lightkern.fitted import Fitted, model_class
from lightkern.inputs import Labels, as_list, check_same_kind_of_labels, class_weights
from lightkern.models.base import Recipe, Task, TextModel
from lightkern.progress import progress
from lightkern.random import Generator, using
from lightkern.ranks import ALONE_HINT, Ranks
from lightkern.resuming import Checkpoints, fingerprint
from lightkern.settings import Settings
from lightkern.sources import names_files, refuse_weights_of_a_stream
from lightkern.text.subwords import cuts_reported_once
from lightkern.training import Epoch, train

Data = tuple[Any, Any, Any]  # texts, labels and weights; or a source, None and None
FEW_CLASSES = 50  # a small trial may well have one text for each of so many


class _Weighted:
    """A corpus with its classes' weights applied, its weights scaled to a mean of 1, and no row of weight 0."""

    def __init__(self, corpus: Corpus, classes: np.ndarray, class_weight: Any) -> None:
        self._corpus, self._classes, self._class_weight = corpus, classes, class_weight
        self._task = functools.lru_cache(1)(functools.partial(corpus.task, classes=classes))
        blocks = range(corpus.blocks)
        self._sizes = None if class_weight is None else np.add.reduce([self._task(i).class_sizes() for i in blocks])
        totals, rows = zip(*((x.sum(), int(np.count_nonzero(x))) for x in map(self._weights, blocks)), strict=True)
        if not any(rows):
            raise ValueError("sample_weight and class_weight leave no text with a weight above 0")
        self._rows, self._mean = sum(rows), sum(totals) / sum(rows)
        # The fullest comes first, since the model is started from it.
        self._first, *self.later = sorted((block for block in blocks if rows[block]), key=lambda block: -rows[block])

    def _weights(self, block: int) -> np.ndarray:
        task = self._task(block)
        return task.weights * class_weights(self._class_weight, self._classes, task, self._sizes)

    def _block(self, block: int) -> tuple[list[str], Task]:
        texts, weights = self._corpus.texts(block), (self._weights(block) / self._mean).astype(np.float32)
        task = dataclasses.replace(self._task(block), weights=weights)
        if not weights.all():
            rows = np.flatnonzero(weights)
            texts, task = [texts[row] for row in rows], take_task(task, rows)
        return texts, dataclasses.replace(task, texts_elsewhere=self._rows - len(texts))

    def first_block(self) -> tuple[list[str], Task]:
        return self._block(self._first)

    def later_blocks(self, purpose: str) -> Iterator[tuple[list[str], Task]]:
        with progress(purpose, len(self.later), "blocks") as advance:
            for block in self.later:
                yield self._block(block)
                advance(1)


@dataclass
class Fitting:
    """One call of `fit` or `partial_fit`, which each of the `ranks` makes."""

    settings: Settings
    ranks: Ranks

    def __post_init__(self) -> None:
        self.settings._check_settings()
        self.device = self.ranks.device(self.settings.device)  # a missing GPU fails before any work

    def fit(
        self,
        data: Data,
        validation_data: Any,
        checkpoints: Checkpoints | None,
        on_epoch: Callable[[Epoch], None] | None,
    ) -> Fitted:
        settings, seed = self.settings, self._seed(checkpoints.saved_seed if checkpoints else None)
        with using(Generator(seed)), contextlib.closing(Blocks()) as more:
            with contextlib.closing(_training_corpus(data, seed)) as corpus, cuts_reported_once():
                classes = corpus.classes()
                unseen = None if validation_data is None else _validation(validation_data, corpus, classes, seed)
                fraction = settings.validation_fraction if unseen is None else 0
                model, examples, held_out = self._start(corpus, classes, fraction, seed, more)
            if not corpus.multi_label and len(classes) > max(FEW_CLASSES, 0.9 * examples.task.all_texts):
                warnings.warn("nearly every text has a label of its own; do the texts come first?", stacklevel=3)
            validation = None if unseen is None else Examples(model.features(unseen[0]), unseen[1])
            recipe = self._with_settings(model.recipe(examples.features, examples.task))
            identity = os.fspath(settings.model), model_options(settings), classes.tolist(), corpus.checksum
            self._check_ranks_agree(identity, seed, recipe, held_out, examples, validation)
            if checkpoints:
                checkpoints.identity = identity
            outcome = train(
                model,
                examples,
                recipe,
                seed=seed,
                validation=validation,
                held_out=held_out,
                checkpoints=checkpoints,
                on_epoch=on_epoch,
                more=more,
                ranks=self.ranks,
            )
        calibration = Calibration.guess(examples.task, recipe.temperature)
        if outcome.validation_logits is not None:
            task = take_task(examples.task, held_out) if validation is None else validation.task
            calibration = calibration.refined(outcome.validation_logits, dense_targets(task), task.weights)
            if isinstance(task.targets, np.ndarray) and kind_of(settings) == "bag":  # an export has no room for a floor
                calibration = calibration.allowing_for_noise(outcome.validation_logits, task.targets, task.weights)
        return Fitted(kind_of(settings), model, self.device, classes, calibration, outcome.history, self.ranks)

    def partial_fit(self, old: Fitted | None, data: Data, classes: Any) -> Fitted:
        corpus, history = from_columns(*data), [] if old is None else old.history
        if classes is not None:
            named = as_list(classes, "classes")
            classes = Labels([[name] for name in named] if corpus.multi_label else classes, len(named)).classes()
            if old is not None and set(classes.tolist()) != set(old.classes.tolist()):
                raise ValueError("classes cannot change after the first call; use fit to start again")
        classes = old.classes if old else corpus.classes() if classes is None else classes
        seed = self._seed(None) + len(history)
        with using(Generator(seed)):
            if old is None:
                model, examples, _ = self._start(corpus, classes, 0, seed, Blocks())
            else:
                texts, task = _Weighted(corpus, classes, self.settings.class_weight).first_block()
                check_same_kind_of_labels(old.multi_label, task.multi_label)
                model = Fitted.restore(*old.export(), old.device).model
                examples = Examples(model.extend(texts, task), task)
            recipe = self._with_settings(model.partial_recipe(examples.features, examples.task))
            self._check_ranks_agree(classes.tolist(), history, seed, recipe, examples)
            epochs = train(model, examples, recipe, seed=seed, ranks=self.ranks).history
        history = history + [entry | {"epoch": len(history) + entry["epoch"]} for entry in epochs]
        if old is not None:
            return dataclasses.replace(old, model=model, history=history, ranks=self.ranks)
        calibration = Calibration.guess(examples.task, recipe.temperature)
        return Fitted(kind_of(self.settings), model, self.device, classes, calibration, history, self.ranks)

    def _seed(self, resumed: int | None) -> int:
        drawn = self.ranks.from_first(lambda: np.random.default_rng().integers(2**31) if resumed is None else resumed)
        return int(drawn if self.settings.random_state is None else self.settings.random_state)

    def _start(
        self, corpus: Corpus, classes: np.ndarray, fraction: float, seed: int, more: Blocks
    ) -> tuple[TextModel, Examples, np.ndarray]:
        """An untrained model, the first block, and the rows of it that are held out. The other blocks go to `more`."""
        settings, data = self.settings, _Weighted(corpus, classes, self.settings.class_weight)
        texts, task = data.first_block()
        fraction = max(fraction, min(fraction * corpus.blocks, 0.5))  # this block gives the others' share too
        held_out = hold_out(texts, task, fraction, np.random.default_rng(seed))
        visible = dataclasses.replace(task, weights=task.weights.copy())
        visible.weights[held_out] = 0
        kind, options = model_class(kind_of(settings)), model_options(settings)
        if data.later and kind.learns_words:
            options["more_texts"] = (later for later, _ in data.later_blocks("counting words"))
        model, features = kind.start(os.fspath(settings.model), texts, visible, self.device, **options)
        for texts, later in data.later_blocks("tokenizing") if data.later else ():
            more.add(Examples(model.features(texts), later))
        return model, Examples(features, task), held_out

    def _with_settings(self, recipe: Recipe) -> Recipe:
        names = "epochs", "batch_size", "learning_rate", "accumulation"
        chosen = {name: getattr(self.settings, name) for name in names}
        chosen = {name: np.asarray(value).item() for name, value in chosen.items() if value is not None}
        return dataclasses.replace(recipe, **chosen)

    def _check_ranks_agree(self, *run: Any) -> None:
        if self.ranks.size > 1 and len(set(self.ranks.gather(fingerprint(run)))) > 1:
            raise ValueError(
                "the ranks were given different data or settings. To train one model, give each rank all the data: "
                f"it takes its share of each batch; {ALONE_HINT}"
            )


def model_options(settings: Settings) -> dict[str, Any]:
    """The settings that `TextModel.start` gets."""
    return {name: getattr(settings, name) for name in ("max_length", "precision", "frozen")}


def kind_of(settings: Settings) -> str:
    return "bag" if settings.model == "bag" else "encoder"


def _training_corpus(data: Data, seed: int) -> Corpus:
    source, labels, sample_weight = data
    if isinstance(source, Corpus):
        return source
    if labels is not None:
        return in_blocks(from_columns(*data), seed)
    refuse_weights_of_a_stream(sample_weight)
    return from_source(source, seed)


def _validation(given: Any, training: Corpus, classes: np.ndarray, seed: int) -> tuple[list[str], Task]:
    """Of a source that is larger than memory, one block: a random sample."""
    if isinstance(given, list | tuple) and not (given and names_files(given[0])):
        if len(given) != 2 or not (texts := as_list(given[0], "texts")):
            raise ValueError(
                "validation_data must be a pair of texts and labels that is not empty, or paths, or an iterator"
            )
        corpus = from_columns(texts, given[1], None)
        check_same_kind_of_labels(training.multi_label, corpus.multi_label)
    else:
        corpus = from_source(given, seed, classes)
        training.multi_label = corpus.multi_label = training.multi_label or corpus.multi_label
    with contextlib.closing(corpus):
        return _Weighted(corpus, classes, None).first_block()
