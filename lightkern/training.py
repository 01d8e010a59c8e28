"""The only training loop: epochs, validation, early stopping, keeping the best epoch, and resuming."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lightkern.calibration import mean_loss
from lightkern.examples import Blocks, Examples, dense_targets, take_bags, take_task
from lightkern.models.base import Recipe, Task, TextModel
from lightkern.random import generator
from lightkern.ranks import ALONE, Ranks
from lightkern.resuming import Checkpoints, Groups
from lightkern.stepping import Stepper
from lightkern_kernels.interface import Bags

Epoch = dict[str, Any]  # epoch and loss; with validation also validation_loss and validation_accuracy
PROBE_ROWS = 500
SPEEDUP = 0.5  # the rate is multiplied by this, over the share of a guess's errors that remain


@dataclass
class Outcome:
    """What training has found so far. With the model's and the optimizer's state, it is all that a resume needs."""

    history: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0
    validation_logits: np.ndarray | None = None  # what the finished model gives on texts that it has not seen
    best_weights: dict[str, np.ndarray] = field(default_factory=dict)  # empty while the best are the current ones
    probe_logits: np.ndarray | None = None  # set once the held-out rows have joined the training


def train(
    model: TextModel,
    examples: Examples,
    recipe: Recipe,
    *,
    seed: int = 0,
    validation: Examples | None = None,
    held_out: np.ndarray | None = None,
    checkpoints: Checkpoints | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
    more: Blocks | None = None,
    ranks: Ranks = ALONE,
) -> Outcome:
    """Train `model` in place, validating on `validation` or else on the rows `held_out` of `examples`.

    If the recipe `learns_held_out`, the first half of the epochs validate, and the second half train on every row.
    `more` holds the examples that do not fit in memory. Several `ranks`, all given the same, share each batch out;
    only the first calls `on_epoch`.
    """
    try:
        training = _Training(model, examples, more or Blocks(), recipe, seed, checkpoints, on_epoch, ranks)
        return training.run(validation, held_out)
    except MemoryError as error:
        raise MemoryError(
            f"out of memory while training with a batch size of {recipe.batch_size}; lower it, and raise "
            f"accumulation to match ({error})"
        ) from None


@dataclass
class _Training:
    model: TextModel
    examples: Examples
    more: Blocks
    recipe: Recipe
    seed: int
    checkpoints: Checkpoints | None
    on_epoch: Callable[[Epoch], None] | None
    ranks: Ranks
    outcome: Outcome = field(default_factory=Outcome)
    resumed: Groups = field(default_factory=dict)

    def run(self, validation: Examples | None, held_out: np.ndarray | None) -> Outcome:
        recipe, every_row = self.recipe, np.arange(len(self.examples))
        if held_out is None or validation is not None or (recipe.learns_held_out and recipe.epochs == 1):
            held_out = every_row[:0]
        if len(held_out):
            validation = self.examples.take(held_out)
        if self.checkpoints and (
            saved := self.checkpoints.begin(self.seed, recipe, held_out, self.examples, validation)
        ):
            self._resume(*saved)

        rows, outcome = np.delete(every_row, held_out), self.outcome
        later_epochs = recipe.epochs // 2 if recipe.learns_held_out and len(held_out) else 0
        if outcome.probe_logits is None:
            self._train_and_validate(rows, recipe.epochs - later_epochs, validation)
        if later_epochs:
            self._learn_held_out(rows, held_out, min(later_epochs, outcome.best_epoch))
        self.model.eval().finish()
        return outcome

    def _train_and_validate(self, rows: np.ndarray, epochs: int, validation: Examples | None) -> None:
        outcome = self.outcome
        with self._stepper(rows, epochs) as stepper:
            while (done := len(outcome.history)) < epochs and done - outcome.best_epoch < self.recipe.patience:
                if validation is not None and done and outcome.best_epoch == done:
                    outcome.best_weights = self.model.state_dict()
                entry = self._run_epoch(stepper)
                logits = None if validation is None else self._validate(validation, entry, stepper)
                if validation is None or self._is_best(entry, len(validation)):
                    outcome.best_epoch, outcome.validation_logits, outcome.best_weights = done + 1, logits, {}
                self._end_epoch(entry, stepper)
        if outcome.best_weights:
            self.model.load_state_dict(outcome.best_weights)
            outcome.best_weights = {}

    def _learn_held_out(self, rows: np.ndarray, held_out: np.ndarray, epochs: int) -> None:
        """More epochs on every row. The held-out ones come twice, to make up for the epochs that they missed."""
        outcome = self.outcome
        probe = take_bags(self.examples.features, self._rng(0).permutation(rows)[:PROBE_ROWS])
        if outcome.probe_logits is None:
            outcome.probe_logits = self._logits(probe)
        validated = sum("validation_loss" in entry for entry in outcome.history)
        with self._stepper(np.concatenate([rows, held_out, held_out]), epochs) as stepper:
            stepper.optimizer.lr = self.recipe.learning_rate * self._speedup()
            while len(outcome.history) < validated + epochs:
                self._end_epoch(self._run_epoch(stepper), stepper)
        assert outcome.validation_logits is not None
        if not self.examples.task.multi_label:  # there the logits near a threshold hardly move
            outcome.validation_logits *= _growth(outcome.probe_logits, self._logits(probe))

    def _speedup(self) -> float:
        """Big steps learn noisy labels by heart, and small ones leave clean labels half learnt."""
        task = self.examples.task
        if not isinstance(task.targets, np.ndarray):  # with several labels a text, or soft ones, errors say little
            return 1.0
        errors = 1 - self.outcome.history[self.outcome.best_epoch - 1]["validation_accuracy"]
        errors_of_a_guess = 1 - np.bincount(task.targets, task.weights).max() / task.weights.sum()
        return float(np.clip(SPEEDUP * errors_of_a_guess / max(errors, 1e-6), 1, self.recipe.most_speedup))

    @contextlib.contextmanager
    def _stepper(self, rows: np.ndarray, epochs: int) -> Iterator[Stepper]:
        stepper = Stepper(self.model, self.examples, rows, self.more, self.recipe, epochs, self.ranks)
        with contextlib.closing(stepper):
            if resumed := self.resumed:
                stepper.optimizer.load_state_dict(resumed["optimizer"])
                stepper.device.write(generator().state(stepper.device), resumed["random"]["state"])
                self.resumed = {}
            yield stepper
            stepper.check_weights(len(self.outcome.history))

    def _rng(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, epoch])

    def _run_epoch(self, stepper: Stepper) -> Epoch:
        epoch = len(self.outcome.history) + 1
        entry = {"epoch": epoch, "loss": stepper.run_epoch(epoch, self._rng(epoch))}
        if self.recipe.tracks_accuracy:
            entry["accuracy"] = _accuracy(
                stepper.last_logits[stepper.rows], take_task(self.examples.task, stepper.rows)
            )
        return entry

    def _logits(self, features: Bags) -> np.ndarray:
        """Each rank works out a part. So all get the very same numbers, and make the same choices."""
        if self.ranks.size == 1:
            return self.model.feature_logits(features)
        rows = np.array_split(np.arange(len(features.offsets) - 1), self.ranks.size)[self.ranks.rank]
        parts = self.ranks.gather(self.model.feature_logits(take_bags(features, rows)) if len(rows) else None)
        return np.concatenate([part for part in parts if part is not None])

    def _validate(self, validation: Examples, entry: Epoch, stepper: Stepper) -> np.ndarray:
        logits, task = self._logits(validation.features), validation.task
        if not np.isfinite(logits).all():
            raise stepper.diverged(entry["epoch"], stepper.steps)
        targets = dense_targets(task)
        entry["validation_loss"] = mean_loss(logits, targets, task.weights, task.multi_label)
        entry["validation_accuracy"] = _accuracy(logits, task)
        return logits

    def _is_best(self, entry: Epoch, texts: int) -> bool:
        """A later epoch wins unless an earlier one was more accurate by the recipe's margin."""
        best = max((earlier["validation_accuracy"] for earlier in self.outcome.history), default=0)
        return entry["validation_accuracy"] >= best - self.recipe.margin * math.sqrt(max(0, best * (1 - best)) / texts)

    def _end_epoch(self, entry: Epoch, stepper: Stepper) -> None:
        self.outcome.history.append(entry)
        if self.checkpoints and self.checkpoints.due():
            stepper.check_weights(entry["epoch"])
            self._save(self.checkpoints, stepper)
        if self.on_epoch and self.ranks.rank == 0:
            self.on_epoch(entry)

    def _save(self, checkpoints: Checkpoints, stepper: Stepper) -> None:
        outcome = self.outcome
        logits = {"validation_logits": outcome.validation_logits, "probe_logits": outcome.probe_logits}
        groups = {
            "model": self.model.state_dict(),
            "optimizer": stepper.optimizer.state_dict(),
            "random": {"state": stepper.device.download(generator().state(stepper.device))},
            "best": outcome.best_weights,
            "logits": {name: values for name, values in logits.items() if values is not None},
        }
        checkpoints.save({"seed": self.seed, "history": outcome.history, "best_epoch": outcome.best_epoch}, groups)

    def _resume(self, config: dict[str, Any], groups: Groups) -> None:
        self.model.load_state_dict(groups.pop("model"))
        self.outcome = Outcome(config["history"], config["best_epoch"], best_weights=groups["best"], **groups["logits"])
        self.resumed = groups


def _accuracy(logits: np.ndarray, task: Task) -> float:
    """How often the likeliest label is a right one."""
    return float(np.average(dense_targets(task)[np.arange(len(logits)), logits.argmax(axis=1)], weights=task.weights))


def _growth(before: np.ndarray, after: np.ndarray) -> float:
    """Further training spreads logits out, by as much on unseen texts as on seen ones. So the change on some
    training rows tells what the held-out rows' logits would be now, had they stayed unseen."""
    return math.sqrt((after.var(axis=1).mean() + 1e-12) / (before.var(axis=1).mean() + 1e-12))
