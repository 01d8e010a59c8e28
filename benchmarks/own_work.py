"""lightkern's side of the kernel and step benchmarks. Each function sets up, and returns the call to time."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import lightkern as lk
import lightkern.nn.functional as F
from benchmarks.shapes import HIDDEN, LENGTH, WIDTH, Batch, Size, Work, batches, normal
from lightkern.device import Device, Launch
from lightkern_kernels.cpu.team import thread_count
from lightkern_kernels.encoder_interface import Weights
from lightkern_kernels.interface import Array, BagGradient, Bags
from lightkern_kernels.reference.operands import to_bfloat16


def _cycle(device: Device, launches: list[list[Launch]], result: Array) -> Work:
    """Each call replays the next batch's launches, as training does."""
    for kernel, arguments in launches[0]:
        device.launch(kernel, *arguments)
    coming = itertools.cycle([(device.capture(batch), batch) for batch in launches])  # the buffers must stay alive

    def work() -> Array:
        next(coming)[0](1)
        return result

    return work


def _bags(device: Device, size: Size, ragged: bool = False) -> list[Bags]:
    if ragged:
        edges = [(ids, np.append(starts, len(ids))) for ids, starts in map(Batch.ragged, batches(size))]
        return [Bags(device.upload(ids), device.upload(offsets.astype(np.int32)), None) for ids, offsets in edges]
    offsets = device.upload(np.arange(size.batch + 1, dtype=np.int32) * LENGTH)
    return [
        Bags(device.upload(batch.ids.ravel()), offsets, device.upload(batch.mask.ravel().astype(np.float32)))
        for batch in batches(size)
    ]


def gather(device: Device, size: Size, fused: bool = True, ragged: bool = False) -> Work:
    """Unfused, it writes the batch x length x width tensor and then takes its masked mean."""
    kernel, table = device.kernels.embedding_bag_forward, device.upload(normal(size.rows, WIDTH))
    out = device.allocate((size.batch, WIDTH)), device.allocate((size.batch,))
    if fused:
        return _cycle(device, [[(kernel, (*out, table, bags, True))] for bags in _bags(device, size, ragged)], out[0])
    positions = size.batch * LENGTH
    rows, ones = device.allocate((positions, WIDTH)), device.allocate((positions,))
    each = device.upload(np.arange(positions + 1, dtype=np.int32))
    launches: list[list[Launch]] = [
        [
            (kernel, (rows, ones, table, Bags(bags.ids, each, None), False)),
            (kernel, (*out, rows, bags._replace(ids=each[:-1]), True)),
        ]
        for bags in _bags(device, size)
    ]
    return _cycle(device, launches, out[0])


def scatter(device: Device, size: Size, fused: bool = True, ragged: bool = False) -> Work:
    """The gather's backward pass and an SGD update. Unfused, the gradient is first written out as a table."""
    kernels, table = device.kernels, device.upload(normal(size.rows, WIDTH))
    scales, upstream = device.upload(normal(size.batch)), device.upload(normal(size.batch, WIDTH))
    workspace = device.allocate((kernels.scatter_workspace_bytes(size.batch * LENGTH, size.batch, WIDTH),), np.uint8)
    rate = device.upload(np.float32([1e-3]))
    grads = [BagGradient(bags, scales, upstream) for bags in _bags(device, size, ragged)]
    if fused:
        return _cycle(device, [[(kernels.scatter_add, (table, workspace, grad, rate, -1.0))] for grad in grads], table)
    dense = device.allocate(table.shape)
    launches: list[list[Launch]] = [
        [
            (kernels.fill, (dense.reshape(-1), 0.0)),
            (kernels.scatter_add, (dense, workspace, grad, None, 1.0)),
            (kernels.sgd_update, (table.reshape(-1), dense.reshape(-1), rate, -1.0)),
        ]
        for grad in grads
    ]
    return _cycle(device, launches, table)


def bce(device: Device, size: Size) -> Work:
    """The losses and their gradient."""
    logits, targets = device.upload(normal(size.logits, 1)), device.upload(normal(size.logits, 1).clip(0, 1))
    losses, grad = device.allocate(logits.shape), device.allocate(logits.shape)
    arguments = losses, grad, logits, targets, None, 1 / size.logits
    return _cycle(device, [[(device.kernels.bce_with_logits, arguments)]], grad)


def packing(device: Device, size: Size) -> Work:
    """Draw a shuffled batch from texts that live on the device, with dropout, as the classifier's step does."""
    source = _bags(device, size, ragged=True)[0]
    source = source._replace(weights=device.upload(np.ones(len(source.ids), np.float32)))
    out, key = Bags(*map(device.clone, source)), device.upload(np.uint32([1, 2]))
    picks = device.upload(np.random.default_rng(0).permutation(size.batch).astype(np.int32))
    return _cycle(device, [[(device.kernels.take_bags, (out, source, picks, key, 0.25))]], out.ids)


def copy(device: Device, megabytes: int = 256) -> tuple[Work, int]:
    """The system's own copy, on all cores or on the card, of more than any cache holds; and the bytes moved."""
    source = device.upload(np.tile(normal(1 << 18), megabytes))
    if not isinstance(source, np.ndarray):
        return lambda: device.clone(source), 2 * source.nbytes
    threads = ThreadPoolExecutor(thread_count())
    pieces = [np.array_split(array, thread_count()) for array in (device.zeros(source.shape), source)]
    return lambda: list(threads.map(np.copyto, *pieces)), 2 * source.nbytes


def product(device: Device, side: int, bfloat16: bool) -> tuple[Work, int]:
    """A square matrix product, which cuBLAS does on a GPU; and its floating-point operations."""
    kernels, values = device.kernels, normal(side, side)
    master, packed = device.upload(values), device.allocate((bfloat16 * kernels.packed_size(side, side),), np.uint16)
    x = device.upload(to_bfloat16(values) if bfloat16 else values)
    if bfloat16:
        device.launch(kernels.pack_weights, packed, master)
    out, live = device.allocate(x.shape, x.dtype), device.upload(np.array([side], np.int32))
    arguments = out, x, Weights(master, packed), device.allocate((0,)), live
    return _cycle(device, [[(kernels.linear_forward, arguments)]], out), 2 * side**3


def step(device: Device, size: Size, fused: bool = True, lazy: bool = True, replayed: bool = True) -> Work:
    """The sentiment example's whole step, from a batch of host arrays: checks and uploads are included."""
    table = lk.nn.Parameter(0.02 * normal(size.rows, WIDTH), device=device)
    head = lk.nn.Sequential(lk.nn.Linear(WIDTH, HIDDEN), lk.nn.ReLU(), lk.nn.Dropout(0.3), lk.nn.Linear(HIDDEN, 1))
    optimizer = lk.optim.Adam([table, *head.to(device).parameters()], lazy=lazy)

    def train(ids: lk.Tensor, mask: lk.Tensor, labels: lk.Tensor) -> lk.Tensor:
        optimizer.zero_grad()
        pooled = F.embedding_masked_mean(table, ids, mask) if fused else F.masked_mean(F.embedding(table, ids), mask)
        loss = F.binary_cross_entropy_with_logits(head(pooled), labels)
        loss.backward()
        optimizer.step()
        return loss

    coming = itertools.cycle([(batch.ids, batch.mask, batch.labels) for batch in batches(size)])
    if not replayed:
        return lambda: train(*(lk.tensor(array, device=device) for array in next(coming)))
    replay = lk.record(train, device=device)
    return lambda: replay(*next(coming))
