"""Where a training step spends its time: each kernel's launches, timed apart from the others."""

import collections
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import lightkern as lk
import lightkern.nn.functional as F
from benchmarks import own_work
from benchmarks.report.checks import kernel_name, watching
from benchmarks.report.encoder import Job
from benchmarks.report.rows import IN_STEP, Log, Row
from benchmarks.report.settings import Settings
from benchmarks.report.stopwatch import Stopwatch
from lightkern.device import Device, Launch
from lightkern.examples import take_bags
from lightkern_kernels.encoder_interface import Backend
from lightkern_kernels.interface import Bags

WHOLE = "all"

# These read only the rows that their ids or counts choose, so their buffers' sizes say nothing of their traffic.
SELECTIVE = ("embedding_bag", "scatter", "take_", "embed_norm_forward", "pool_", "adam_update_rows", "append")
READ_AND_WRITTEN = {"parameter", "mean", "variance"}


def encoder_step(job: Job) -> Callable[[], None]:
    """The example's step, not replayed, on one batch whose lengths are spread like those of the data."""
    model, recipe, device = job.model.train(), job.recipe(1), job.model.encoder.device
    features = model.features(job.texts)
    by_length = np.argsort(np.diff(features.offsets))
    rows = by_length[((np.arange(recipe.batch_size) + 0.5) / recipe.batch_size * len(by_length)).astype(int)]
    ids, offsets, _ = take_bags(features, rows)
    batch = Bags(device.upload(np.pad(ids, (0, model.capacity(len(ids)) - len(ids)))), device.upload(offsets), None)
    labels, optimizer = lk.tensor(job.labels[rows], device=device), model.optimizer(recipe, 0)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(batch), labels).backward()
        optimizer.step()

    return step


def launches_of(device: Device, step: Callable[[], object]) -> list[Launch]:
    """What one call of `step` launches, after a first that makes its state. The list keeps the buffers alive."""
    launches: list[Launch] = []
    step()
    with watching(device, lambda *launch: launches.append(launch)):
        step()
    return launches


def _arrays(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for member in value:
            yield from _arrays(member)
    elif hasattr(value, "nbytes"):
        yield value


def cost(name: str, arguments: tuple[Any, ...]) -> Row:
    """A product's operations, or the bytes of any other kernel's buffers. Spare rows count."""
    given = dict(zip(list(inspect.signature(getattr(Backend, name)).parameters)[1:], arguments, strict=True))
    if name.startswith("linear"):
        rows, matrix = given.get("grad_out", given.get("x")), given.get("grad_weights")
        size = (given["weights"].master if matrix is None else matrix).size
        return {"operations": 2 * len(rows) * size, "precision": "bfloat16" if rows.itemsize == 2 else "float32"}
    if name == "matmul":
        return {"operations": 2 * given["a"].size * given["out"].shape[1], "precision": "float32"}
    if name.startswith(SELECTIVE):
        return {}
    given.pop("workspace", None)
    passes = ((1 + (key in READ_AND_WRITTEN), value) for key, value in given.items())
    return {"bytes": sum(times * array.nbytes for times, value in passes for array in _arrays(value))}


def _time_kernels(settings: Settings, log: Log, watch: Stopwatch, case: str, step: Callable[[], object]) -> None:
    device, groups = watch.device, collections.defaultdict(list)
    for launch in (launches := launches_of(device, step)):
        groups[kernel_name(device, launch[0])].append(launch)
    # The whole comes first: a kernel that runs again and again alone may leave any values in the buffers.
    for name, group in {WHOLE: launches, **groups}.items():
        with log.row(IN_STEP, case, settings.system, variant=name) as row:
            row.update(watch.warm_and_cold(functools.partial(device.capture(group), 1)), launches=len(group))
            for _, arguments in group if name and name != WHOLE else ():
                for key, value in cost(name, arguments).items():
                    row[key] = value if key == "precision" else row.get(key, 0) + value


def profile(settings: Settings, log: Log) -> None:
    watch = Stopwatch(settings)
    lk.manual_seed(0)
    step = own_work.step(watch.device, settings.scale.example, replayed=False)
    _time_kernels(settings, log, watch, "sentiment example", step)
    _time_kernels(settings, log, watch, "encoder", encoder_step(Job(settings)))
