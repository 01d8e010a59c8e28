"""One epoch of replayed training steps, on data that lives on the device."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable

import numpy as np

from lightkern.autograd import Tensor
from lightkern.examples import Blocks, Examples
from lightkern.exchange import Exchange
from lightkern.models.base import Recipe, TextModel
from lightkern.ops.loss import fused_loss
from lightkern.progress import progress
from lightkern.random import generator
from lightkern.ranks import Ranks
from lightkern.replay import record
from lightkern.sparse import RowGradient
from lightkern_kernels.interface import Array, BagGradient, Bags

DIVERGED_LOSS = 1e6  # a text's loss starts near log(classes)
SECONDS_A_CALL = 0.05  # steps are replayed in runs about this long, between which Ctrl-C is heard


class DivergedError(ArithmeticError):
    """Training made the loss or the weights overflow."""


class Stepper:
    """Trains `model` for `epochs` epochs on `rows` of `examples` and all of `more`, with one optimizer and schedule.

    The host sends a block's order, replays the steps, and reads their losses back once. Each step draws its own
    batch on the device, at the cursor that the step before advanced. Of several ranks, each draws its share.
    """

    def __init__(
        self,
        model: TextModel,
        examples: Examples,
        rows: np.ndarray,
        more: Blocks,
        recipe: Recipe,
        epochs: int,
        ranks: Ranks,
    ) -> None:
        self.model, self.examples, self.rows, self.more, self.recipe = model, examples, rows, more, recipe
        self._sizes = sizes = [len(rows), *more.sizes]
        self.batch_size = min(recipe.batch_size, max(sizes))
        self.accumulation = min(recipe.accumulation, math.ceil(max(sizes) / self.batch_size))
        self.steps = sum(map(self._steps_for, sizes))
        as_run = dataclasses.replace(recipe, batch_size=self.batch_size, accumulation=self.accumulation)
        self.optimizer = model.optimizer(as_run, epochs * self.steps)
        self.device = device = self.optimizer.device
        self._exchange = Exchange(ranks, device, math.ceil(self.batch_size / ranks.size))

        batches, targets = self._steps_for(max(sizes)) * self.accumulation, examples.task.targets
        self._features = self._on_device(examples.features, more.most_ids)
        self._picks = device.allocate((batches * self._exchange.texts,), np.int32)
        self._weights = device.allocate(self._picks.shape)
        if isinstance(targets, Bags):
            self._targets = self._on_device(targets, more.most_labels)
        else:
            self._targets = device.allocate(self._picks.shape, np.int32)
        self._losses, self._cursor = device.allocate((batches,)), device.allocate((1,), np.int32)
        self._logits = device.allocate((max([len(examples), *sizes]) * recipe.tracks_accuracy, examples.task.outputs))
        self.last_logits = np.empty(0)  # if the recipe tracks accuracy: those of `examples`, times a positive factor
        self._replay = record(self._step, device=device)

    def _steps_for(self, texts: int) -> int:
        return math.ceil(texts / (self.batch_size * self.accumulation))

    def _on_device(self, bags: Bags, most_elsewhere: int) -> Bags:
        """With several blocks, buffers that each is copied into in turn, so that all share their recordings."""
        if not self.more:
            return Bags._make(None if array is None else self.device.adopt(array) for array in bags)
        room, texts = max(len(bags.ids), most_elsewhere), max(len(self.examples), *self.more.sizes)
        zeros = self.device.zeros
        return Bags(
            zeros((room,), np.int32), zeros((texts + 1,), np.int32), None if bags.weights is None else zeros((room,))
        )

    def close(self) -> None:
        """Free the recordings now: they and this object refer to each other."""
        self.optimizer.zero_grad()
        del self._replay

    def run_epoch(self, epoch: int, rng: np.random.Generator) -> float:
        """Train once on every row, and return the mean loss. Blocks come in a random order, and so do their rows."""
        device, ranks, total, done = self.device, self._exchange.ranks, 0.0, 0
        self.model.train()
        with progress(f"epoch {epoch}", self.steps, "steps") as advance:
            for block in rng.permutation(len(self._sizes)).tolist() if self.more else [0]:
                capacities = self._send_block(block, rng)
                self._run_steps(capacities, advance)
                losses = ranks.sum(device.download(self._losses[: len(capacities) * self.accumulation]))
                if not (sound := losses < DIVERGED_LOSS).all():
                    raise self.diverged(epoch, done + int(sound.argmin()) // self.accumulation + 1)
                total, done = total + losses.sum(dtype=np.float64), done + len(capacities)
                if self.recipe.tracks_accuracy and not block:
                    self.last_logits = ranks.sum(device.download(self._logits))
        self.model.eval()
        return float(total * self.batch_size * self.accumulation / sum(self._sizes))

    def _run_steps(self, capacities: np.ndarray, advance: Callable[[int], object]) -> None:
        self.device.launch(self.device.kernels.fill, self._logits.reshape(-1), 0.0)
        most = 1
        for capacity, group in itertools.groupby(capacities.tolist()):
            left = len(list(group))
            while left:
                times, started = min(left, most), time.perf_counter()
                self._replay.repeat(times, capacity)
                most = max(1, min(16 * most, int(times * SECONDS_A_CALL / (time.perf_counter() - started + 1e-6))))
                left -= times
                advance(times)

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

    def _send_block(self, block: int, rng: np.random.Generator) -> np.ndarray:
        """Returns each step's capacity. The last step is filled up with empty texts of weight 0."""
        examples = self.more[block - 1] if block else self.examples
        device, exchange, task = self.device, self._exchange, examples.task
        order = rng.permutation(len(examples) if block else self.rows)
        steps = self._steps_for(len(order))

        def shared(values: np.ndarray, filler: int) -> np.ndarray:
            fillers = np.full(steps * self.accumulation * self.batch_size - len(order), filler, values.dtype)
            return exchange.share(np.concatenate([values, fillers]).reshape(-1, self.batch_size), filler)

        def send(buffer: Array, values: np.ndarray) -> None:
            device.write(buffer[: len(values)], values)

        def send_share(buffer: Array, values: np.ndarray, filler: int) -> None:
            send(buffer, shared(values, filler)[:, exchange.ranks.rank].reshape(-1))

        for buffers, bags in ((self._features, examples.features), (self._targets, task.targets)) if self.more else ():
            for buffer, values in zip(buffers, bags, strict=True) if isinstance(bags, Bags) else ():
                if values is not None:
                    send(buffer, values)
        send_share(self._picks, order, -1)
        send_share(self._weights, task.weights[order] / self.accumulation, 0)
        if not isinstance(task.targets, Bags):
            send_share(self._targets, task.targets[order], 0)
        device.write(self._cursor, np.zeros(1))
        offsets = examples.features.offsets
        room = exchange.expect(shared(offsets[order + 1] - offsets[order], 0).sum(axis=2))
        return self.model.capacity(room.reshape(steps, self.accumulation).max(axis=1))

    def _step(self, capacity: int) -> None:
        self.optimizer.zero_grad()
        for _ in range(self.accumulation):
            with self._exchange.one_batch():
                loss = self._loss(capacity)
            loss.backward()
            self.device.launch(self.device.kernels.append, self._losses, self._cursor, loss.data.reshape(1))
        self._exchange.sum_gradients(self.optimizer.parameters)
        self.optimizer.step()

    def _loss(self, capacity: int) -> Tensor:
        device, kernels, task = self.device, self.device.kernels, self.examples.task
        picks, rate = self._next(self._picks), float(self.recipe.feature_dropout)
        batch = Bags(
            device.empty((capacity,), np.int32),
            device.empty((len(picks) + 1,), np.int32),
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
        out = self.device.empty((self._exchange.texts,), source.dtype)
        self.device.launch(self.device.kernels.take_slice, out, source, self._cursor)
        return out
