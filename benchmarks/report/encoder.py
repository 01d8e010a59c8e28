"""Fine-tune the SST-5 example, and time its epochs beside PyTorch's."""

import statistics
import time
from typing import Any

import numpy as np

import lightkern as lk
from benchmarks.measuring import timed
from benchmarks.report import encoder_inputs
from benchmarks.report.bag_models import require_learning
from benchmarks.report.encoder_inputs import RANDOM_WEIGHTS, SST5
from benchmarks.report.rows import EPOCH, FINETUNING, TRAINING, Log, Row, Skip
from benchmarks.report.settings import DISTILBERT_SHAPE, Settings, example_module
from benchmarks.report.stopwatch import open_torch, torch_modes
from lightkern.examples import Examples
from lightkern.models.base import Recipe
from lightkern.models.pretrained.families import Configuration
from lightkern.training import train

RATE = 2e-5


class Job:
    """The example's model, and its training texts."""

    def __init__(self, settings: Settings, device: str | None = None) -> None:
        self.example = example_module("finetune")
        self.data, self.folder = encoder_inputs.trees(settings)
        self.weights, self.name = encoder_inputs.weights(settings)
        self.case = f"{self.data}, {self.weights}"
        self.texts, self.labels = self.example.read_split(self.folder / "train.txt")
        lk.manual_seed(0)
        self.model = self.example.SentimentModel(self.name, device or settings.device)

    def examples(self) -> Examples:
        return self.example.as_examples(self.model, self.texts, self.labels)

    def recipe(self, epochs: int) -> Recipe:
        return Recipe(epochs, self.example.BATCH_SIZE, RATE, patience=epochs)

    def is_the_goal(self) -> bool:
        """Whether it is a model of DistilBERT's shape, on all of SST-5."""
        distilbert = Configuration({"model_type": "distilbert", **DISTILBERT_SHAPE}).architecture
        return self.data == SST5 and len(self.texts) == 8544 and self.model.encoder.architecture == distilbert


def _train(job: Job, epochs: int) -> tuple[Row, Row]:
    """The whole, from raw strings and with the recording of its steps; and the median epoch after the first."""
    times = [time.perf_counter()]
    examples = job.examples()
    outcome = train(job.model, examples, job.recipe(epochs), on_epoch=lambda _: times.append(time.perf_counter()))
    tokens = len(examples.features.ids) / len(examples)
    whole = {"seconds": times[-1] - times[0], "is_the_goal": job.is_the_goal()}
    whole["note"] = f"{epochs} epochs, {tokens:.1f} tokens a text, last loss {outcome.history[-1]['loss']:.3f}"
    return whole, {"seconds": statistics.median(np.diff(times)[1:].tolist())}


def lightkern(settings: Settings, log: Log) -> None:
    job, epochs, epoch = Job(settings), settings.scale.encoder_epochs, None
    out = settings.scratch / "finetuned"
    with log.row(FINETUNING, job.case, settings.system) as row:  # first, so that it compiles the kernels
        options = {"device": settings.device, "data": job.folder, "out": out, "epochs": epochs, "model": job.name}
        seconds = timed(lambda: job.example.run(job.example.parse([f"--{k}={v}" for k, v in options.items()])))
        texts, numbers = job.example.read_split(job.folder / "test.txt")
        labels, saved = [job.example.CLASSES[number] for number in numbers], lk.load(out, device=settings.device)
        accuracy = saved.score(texts, labels)
        if job.data == SST5 and job.weights != RANDOM_WEIGHTS:
            require_learning(accuracy, labels)
        row.update(seconds=seconds, accuracy=accuracy, texts_a_second=len(texts) / timed(lambda: saved.predict(texts)))
        row["note"] = "with loading, compiling, validating and saving"
    with log.row(TRAINING, job.case, settings.system) as row:
        whole, epoch = _train(job, epochs)
        row.update(whole)
    if epoch:
        with log.row(EPOCH, job.case, settings.system) as row:
            row.update(epoch, note=_precision(job.model.encoder.uses_bfloat16(job.model.encoder.device)))


def _precision(bfloat16: bool) -> str:
    return "bfloat16" if bfloat16 else "float32"


def pytorch(settings: Settings, log: Log, compiled: bool = False) -> None:
    """One epoch, on batches that are already padded and pinned, after a step on each of their shapes."""
    modes, torch = torch_modes(settings, compiled), open_torch(settings)
    from benchmarks import torch_encoder

    job, device = Job(settings, "numpy"), settings.device
    if job.model.encoder.mean:
        raise Skip("the PyTorch peer reads the first token, and this model takes the mean")
    bfloat16 = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if device == "cuda"
        else job.model.encoder.uses_bfloat16(lk.get_device(device))
    )
    batches = list(torch_encoder.padded_batches(job.examples().features, job.labels, job.example.BATCH_SIZE, device))

    def epoch(step: Any, batches: Any) -> float:
        return [step(*batch) for batch in batches][-1].item()

    for mode in modes:
        with log.row(EPOCH, job.case, mode.name) as row:
            model = torch_encoder.Classifier(job.model.encoder, len(job.example.CLASSES)).to(device)
            step = torch_encoder.trainer(model, device, mode, RATE, bfloat16)
            epoch(step, {batch[0].shape: batch for batch in batches}.values())
            start = time.perf_counter()
            if not np.isfinite(epoch(step, batches)):
                raise ArithmeticError("the loss is not finite")
            row.update(seconds=time.perf_counter() - start, note=_precision(bfloat16))
