"""PyTorch's side of the kernel and step benchmarks.

It gets every advantage: its batches are on the device already and have no padding, and its kernels are called
without autograd.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.shapes import HIDDEN, WIDTH, Size, batches, normal

Work = Callable[[], Any]


def _ragged(device: str, size: Size) -> list[tuple[torch.Tensor, ...]]:
    return [
        (
            *(torch.tensor(array, device=device).long() for array in batch.ragged()),
            torch.tensor(batch.labels, device=device),
        )
        for batch in batches(size)
    ]


def gather(device: str, size: Size, mode: str) -> Work:
    """`mode` "sum" takes the mean through weights, which is the path that PyTorch hands to FBGEMM."""
    table, inputs = torch.tensor(normal(size.rows, WIDTH), device=device), []
    for ids, offsets, _ in _ragged(device, size):
        lengths = offsets.diff(append=torch.tensor([len(ids)], device=device))
        inputs.append((ids, offsets, (1 / lengths).repeat_interleave(lengths) if mode == "sum" else None))
    coming = itertools.cycle(inputs)

    def work() -> Any:
        ids, offsets, weights = next(coming)
        return F.embedding_bag(ids, table, offsets, mode=mode, per_sample_weights=weights)

    return work


def scatter(device: str, size: Size) -> Work:
    table, upstream = (torch.tensor(normal(rows, WIDTH), device=device) for rows in (size.rows, size.batch))
    scales, inputs = torch.tensor(normal(size.batch, 1), device=device), []
    for ids, offsets, _ in _ragged(device, size):
        inputs.append((ids, torch.repeat_interleave(offsets.diff(append=torch.tensor([len(ids)], device=device)))))
    coming = itertools.cycle(inputs)

    def work() -> Any:
        ids, owners = next(coming)
        return table.index_add_(0, ids, (upstream * scales * -1e-3).index_select(0, owners))

    return work


def bce(device: str, size: Size) -> Work:
    logits = torch.tensor(normal(size.logits, 1), device=device)
    targets = logits.clamp(0, 1)
    return lambda: (
        F.binary_cross_entropy_with_logits(logits, targets),
        logits.sigmoid().sub_(targets).div_(size.logits),
    )


def step(device: str, size: Size, sparse: bool) -> Work:
    """EmbeddingBag, with fused Adam on everything or sparse Adam on the table."""
    start = torch.tensor(0.02 * normal(size.rows, WIDTH), device=device)
    table = torch.nn.EmbeddingBag.from_pretrained(start, freeze=False, sparse=sparse)
    layers = torch.nn.Linear(WIDTH, HIDDEN), torch.nn.ReLU(), torch.nn.Dropout(0.3), torch.nn.Linear(HIDDEN, 1)
    head = torch.nn.Sequential(*layers).to(device)
    optimizers: list[Any] = [torch.optim.Adam([*head.parameters(), *([] if sparse else [table.weight])], fused=True)]
    if sparse:
        optimizers.append(torch.optim.SparseAdam([table.weight]))
    coming = itertools.cycle(_ragged(device, size))

    def work() -> None:
        ids, offsets, labels = next(coming)
        for optimizer in optimizers:
            optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(head(table(ids, offsets)), labels).backward()
        for optimizer in optimizers:
            optimizer.step()

    return work
