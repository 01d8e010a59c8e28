"""One epoch of replayed training steps, on data that lives on the device."""

import itertools
import math
import time

import numpy as np

from lightkern.autograd import Tensor
from lightkern.device import Device
from lightkern.examples import Examples
from lightkern.models.base import Recipe, TextModel
from lightkern.ops.loss import fused_loss
from lightkern.progress import progress
from lightkern.random import generator
from lightkern.replay import record
from lightkern.sparse import RowGradient
from lightkern_kernels.interface import Array, BagGradient, Bags

DIVERGED_LOSS = 1e6  # a text's loss starts near log(classes)
SECONDS_A_CALL = 0.05  # steps are replayed in runs about this long, between which Ctrl-C is heard


class DivergedError(ArithmeticError):
    """Training made the loss or the weights overflow."""


class Stepper:
    """Trains `model` for `epochs` epochs on `rows` of `examples`, with one optimizer and one schedule.

    The host sends an epoch's order, replays the steps, and reads their losses back once. Each step draws its
    own batch on the device, at the cursor that the step before advanced.
    """

    def __init__(self, model: TextModel, examples: Examples, rows: np.ndarray, recipe: Recipe, epochs: int) -> None:
        self.model, self.examples, self.rows, self.recipe = model, examples, rows, recipe
        self.batch_size = min(recipe.batch_size, len(rows))
        self.accumulation = min(recipe.accumulation, math.ceil(len(rows) / self.batch_size))
        self.steps = math.ceil(len(rows) / (self.batch_size * self.accumulation))
        self.optimizer = model.optimizer(recipe, epochs * self.steps)
        self.device = device = self.optimizer.device

        batches, targets = self.steps * self.accumulation, examples.task.targets
        self._features = _on_device(device, examples.features)
        self._picks = device.allocate((batches * self.batch_size,), np.int32)
        self._weights = device.allocate(self._picks.shape)
        self._targets = (
            _on_device(device, targets) if isinstance(targets, Bags) else device.allocate(self._picks.shape, np.int32)
        )
        self._losses, self._cursor = device.allocate((batches,)), device.allocate((1,), np.int32)
        self._logits = device.allocate((len(examples) * recipe.tracks_accuracy, examples.task.outputs))
        self._replay = record(self._step, device=device)

    def close(self) -> None:
        """Free the recordings now: they and this object refer to each other."""
        self.optimizer.zero_grad()
        del self._replay

    def run_epoch(self, epoch: int, rng: np.random.Generator) -> float:
        """Train once on every row, in a random order, and return the mean loss."""
        capacities = self._send_order(rng.permutation(self.rows))
        self.device.launch(self.device.kernels.fill, self._logits.reshape(-1), 0.0)
        self.model.train()
        with progress(f"epoch {epoch}", self.steps, "steps") as advance:
            most = 1
            for capacity, group in itertools.groupby(capacities.tolist()):
                left = len(list(group))
                while left:
                    times, started = min(left, most), time.perf_counter()
                    self._replay.repeat(times, capacity)
                    most = max(1, min(16 * most, int(times * SECONDS_A_CALL / (time.perf_counter() - started + 1e-6))))
                    left -= times
                    advance(times)
        self.model.eval()
        losses = self.device.download(self._losses)
        if not (sound := losses < DIVERGED_LOSS).all():
            raise self.diverged(epoch, int(sound.argmin()) // self.accumulation + 1)
        return float(losses.sum(dtype=np.float64) * self.batch_size * self.accumulation / len(self.rows))

    def last_logits(self) -> np.ndarray:
        """If the recipe tracks accuracy: each row's logits in the last epoch, times a positive factor."""
        return self.device.download(self._logits)

    def check_weights(self, epoch: int) -> None:
        """No loss has seen what the last step did."""
        device = self.device
        for parameter in self.optimizer.parameters:
            squares, values = device.empty((1,)), parameter.data.reshape(1, -1)
            workspace = device.workspace(device.kernels.squares_workspace_bytes(values.size))
            device.launch(device.kernels.sum_squares, squares, workspace, values, None)
            if not device.download(squares)[0] < DIVERGED_LOSS**3:
                raise self.diverged(epoch, self.steps)

    def diverged(self, epoch: int, step: int) -> DivergedError:
        return DivergedError(
            f"training diverged at step {step} of epoch {epoch}: "
            f"lower the learning rate from {self.recipe.learning_rate:g}, or leave it at its default"
        )

    def _send_order(self, order: np.ndarray) -> np.ndarray:
        """Returns each step's capacity. The last step is filled up with empty texts of weight 0."""
        device, task, offsets = self.device, self.examples.task, self.examples.features.offsets

        def padded(values: np.ndarray, filler: int) -> np.ndarray:
            return np.concatenate([values, np.full(len(self._picks) - len(order), filler, values.dtype)])

        device.write(self._picks, padded(order, -1))
        device.write(self._weights, padded(task.weights[order] / self.accumulation, 0))
        if not isinstance(task.targets, Bags):
            device.write(self._targets, padded(task.targets[order], 0))
        device.write(self._cursor, np.zeros(1))
        lengths = padded(offsets[order + 1] - offsets[order], 0).reshape(self.steps, self.accumulation, -1)
        return self.model.capacity(lengths.sum(axis=2).max(axis=1))

    def _step(self, capacity: int) -> None:
        self.optimizer.zero_grad()
        for _ in range(self.accumulation):
            loss = self._loss(capacity)
            loss.backward()
            self.device.launch(self.device.kernels.append, self._losses, self._cursor, loss.data.reshape(1))
        self.optimizer.step()

    def _loss(self, capacity: int) -> Tensor:
        device, kernels, task = self.device, self.device.kernels, self.examples.task
        picks, rate = self._next(self._picks), float(self.recipe.feature_dropout)
        batch = Bags(
            device.empty((capacity,), np.int32),
            device.empty((self.batch_size + 1,), np.int32),
            None if self._features.weights is None else device.empty((capacity,)),
        )
        key = generator().draw_key(device, capacity, 1) if rate else None
        device.launch(kernels.take_bags, batch, self._features, picks, key, rate)
        logits = self.model(batch)
        if isinstance(self._targets, Bags):
            targets = device.empty(logits.shape)
            device.launch(kernels.take_dense, targets, self._targets, picks)
        else:
            targets = self._next(self._targets)
        kernel, shape = (
            (kernels.bce_with_logits, logits.shape) if task.multi_label else (kernels.cross_entropy, picks.shape)
        )
        weights = self._next(self._weights)
        if self.recipe.tracks_accuracy:  # a scatter-add files them by row, and skips the fillers, whose weight is 0
            each_alone = Bags(picks, device.upload(np.arange(len(picks) + 1, dtype=np.int32)), None)
            RowGradient(BagGradient(each_alone, weights, logits.data), self._logits.shape, device).add_to(self._logits)
        return fused_loss(kernel, logits, targets, weights, shape, 1 / self.batch_size)

    def _next(self, source: Array) -> Array:
        out = self.device.empty((self.batch_size,), source.dtype)
        self.device.launch(self.device.kernels.take_slice, out, source, self._cursor)
        return out


def _on_device(device: Device, bags: Bags) -> Bags:
    return Bags(
        device.adopt(bags.ids), device.adopt(bags.offsets), None if bags.weights is None else device.adopt(bags.weights)
    )
