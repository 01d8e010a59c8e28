"""PyTorch's side of the kernel and step benchmarks.

It gets every advantage. Its batches have no padding unless that is faster, and its ids are not checked. Its kernels
are called without autograd, and its step starts from tensors that are already pinned.
"""

import functools
import itertools
from collections.abc import Iterable

import torch
import torch.nn.functional as F

from benchmarks.shapes import HIDDEN, WIDTH, Batch, Size, Work, batches, normal
from benchmarks.torch_running import Function, compiled, host_tensor, runner
from benchmarks.variants import EAGER, Mode


def _cycle(device: str, function: Function, inputs: Iterable[tuple], mode: Mode) -> Work:
    """The batches are on the device, and each has a graph of its own."""
    calls = [functools.partial(function, *(torch.tensor(array, device=device) for array in each)) for each in inputs]
    coming = itertools.cycle([runner(call, device, mode) for call in calls] if mode.graphed else calls)
    return lambda: next(coming)()


def _bags(batch: Batch, padded: bool = False) -> tuple:
    """Ids and offsets, or ids and a mask."""
    if padded:
        return batch.ids.astype("int64"), batch.mask.astype("float32")
    return tuple(array.astype("int64") for array in batch.ragged())


def _masked_mean(table: torch.Tensor, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return (F.embedding(ids, table) * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def gather(device: str, size: Size, formula: str, mode: Mode = EAGER) -> Work:
    """The formula "sum" takes the mean through weights, which is the path that PyTorch hands to FBGEMM."""
    table = torch.tensor(normal(size.rows, WIDTH), device=device)
    if formula == "padded":
        function = functools.partial(compiled(_masked_mean, mode), table)
        return _cycle(device, function, (_bags(batch, padded=True) for batch in batches(size)), mode)

    def weights(batch: Batch) -> tuple:
        lengths = batch.mask.sum(axis=1)
        return ((1 / lengths).repeat(lengths).astype("float32"),) if formula == "sum" else ()

    def bag(ids: torch.Tensor, offsets: torch.Tensor, weights: torch.Tensor | None = None) -> torch.Tensor:
        return F.embedding_bag(ids, table, offsets, mode=formula, per_sample_weights=weights)

    return _cycle(device, bag, (_bags(batch) + weights(batch) for batch in batches(size)), mode)


def scatter(device: str, size: Size, mode: Mode = EAGER) -> Work:
    table, upstream = (torch.tensor(normal(rows, WIDTH), device=device) for rows in (size.rows, size.batch))
    scales = torch.tensor(normal(size.batch, 1), device=device)

    def update(ids: torch.Tensor, owners: torch.Tensor) -> torch.Tensor:
        return table.index_add_(0, ids, (upstream * scales * -1e-3).index_select(0, owners))

    inputs = ((_bags(batch)[0], batch.mask.nonzero()[0]) for batch in batches(size))
    return _cycle(device, compiled(update, mode, dynamic=True), inputs, mode)


def bce(device: str, size: Size, mode: Mode = EAGER) -> Work:
    def loss_and_gradient(logits: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return F.binary_cross_entropy_with_logits(logits, targets), logits.sigmoid().sub_(targets).div_(len(logits))

    logits = normal(size.logits, 1)
    return _cycle(device, compiled(loss_and_gradient, mode), [(logits, logits.clip(0, 1))], mode)


def copy(device: str, megabytes: int) -> tuple[Work, int]:
    source = torch.rand(megabytes << 18, device=device)
    return functools.partial(torch.empty_like(source).copy_, source), 2 * source.nbytes


def product(device: str, side: int, bfloat16: bool) -> tuple[Work, int]:
    a, b = torch.randn(2, side, side, device=device, dtype=torch.bfloat16 if bfloat16 else torch.float32)
    return functools.partial(F.linear, a, b), 2 * side**3


class SentimentModel(torch.nn.Module):
    """The example's network. `bounds` is a mask if it is `padded`, and else each text's offset."""

    def __init__(self, rows: int, padded: bool = False, sparse: bool = False) -> None:
        super().__init__()
        self.padded, self.sparse = padded, sparse
        self.table = torch.nn.Parameter(torch.from_numpy(0.02 * normal(rows, WIDTH)))
        layers = torch.nn.Linear(WIDTH, HIDDEN), torch.nn.ReLU(), torch.nn.Dropout(0.3), torch.nn.Linear(HIDDEN, 1)
        self.head = torch.nn.Sequential(*layers)

    def forward(self, ids: torch.Tensor, bounds: torch.Tensor) -> torch.Tensor:
        if self.padded:
            return self.head(_masked_mean(self.table, ids, bounds))
        return self.head(F.embedding_bag(ids, self.table, bounds, sparse=self.sparse))

    def loss(self, ids: torch.Tensor, bounds: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.binary_cross_entropy_with_logits(self(ids, bounds), labels)


def trainer(model: SentimentModel, device: str, mode: Mode) -> Function:
    """A step on host tensors, with fused Adam on everything or sparse Adam on the table."""
    dense = (model.head if model.sparse else model).parameters()
    optimizers = [torch.optim.Adam(dense, fused=True, capturable=mode.graphed)]
    if model.sparse:
        optimizers.append(torch.optim.SparseAdam([model.table]))
    forward = compiled(model.loss, mode)

    def train(*batch: torch.Tensor) -> torch.Tensor:
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss = forward(*batch)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        return loss.detach()

    return runner(train, device, mode)


def step(device: str, size: Size, sparse: bool = False, padded: bool = False, mode: Mode = EAGER) -> Work:
    train = trainer(SentimentModel(size.rows, padded, sparse).to(device), device, mode)
    inputs = [[host_tensor(array, device) for array in (*_bags(b, padded), b.labels)] for b in batches(size)]
    coming = itertools.cycle(inputs)
    return lambda: train(*next(coming))
