"""`lightkern doctor`: what is installed, and whether each usable backend agrees with the reference."""

import importlib.metadata
import platform

import numpy as np

import lightkern
from lightkern import nn, optim
from lightkern.autograd import Tensor
from lightkern.device import Device, DeviceError, get_device
from lightkern.nn import functional as F
from lightkern.random import Generator, using
from lightkern.replay import record

PACKAGES = ["numpy", "numba", "cupy-cuda12x", "cupy-cuda13x", "numba-cuda", "tokenizers"]
TOLERANCE = 1e-4


def run() -> int:
    """Print the report. The exit status is 1 if a usable backend is wrong; having no GPU is no failure."""
    from lightkern_kernels.cpu.team import thread_count

    print(f"lightkern {lightkern.__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(f"{name} {version}" for name in PACKAGES if (version := _version(name))))
    print("numpy: the reference")
    expected = trial(get_device("numpy"))
    passed = [_check(get_device("cpu"), f"{thread_count()} threads", expected)]
    try:
        while True:
            card = get_device(f"cuda:{len(passed) - 1}")
            passed.append(_check(card, getattr(card, "card_name", "a GPU"), expected))
    except DeviceError as error:
        if len(passed) == 1:
            print(f"cuda: not available: {error}")
    print(f"auto: {get_device('auto')}")
    return 0 if all(passed) else 1


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _check(device: Device, description: str, expected: np.ndarray) -> bool:
    print(f"{device}: {description}: ", end="", flush=True)
    try:
        gap = float(np.abs(trial(device) - expected).max())
    except Exception as error:  # a broken installation can raise anything, and the other backends still matter
        print(f"FAILED: {type(error).__name__}: {error}")
        return False
    print(f"{'ok' if gap < TOLERANCE else 'FAILED'}, at most {gap:.0e} from the reference")
    return gap < TOLERANCE


def trial(device: Device) -> np.ndarray:
    """The losses and final weights of a few replayed training steps, which use both losses and optimizers."""
    with using(Generator(0)) as generator:
        table = nn.Embedding(50, 36, std=1, device=device)
        head = nn.Sequential(nn.Linear(36, 20, device=device), nn.ReLU(), nn.Dropout(0.3))
        top = nn.Linear(20, 3, device=device)
        optimizers = optim.Adam([table.weight, *head.parameters()], 0.01, eps=1e-4), optim.SGD(top.parameters(), 0.1)

        @record(device=device)
        def step(ids: Tensor, mask: Tensor, classes: Tensor, marks: Tensor) -> Tensor:
            for optimizer in optimizers:
                optimizer.zero_grad()
            logits = top(head(F.embedding_masked_mean(table.weight, ids, mask)))
            loss = F.cross_entropy(logits, classes) + F.binary_cross_entropy_with_logits(logits, marks)
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
            return loss

        draw = generator.host.integers
        losses = [
            step(draw(50, size=(9, 7)), draw(3, size=(9, 7)) > 0, draw(3, size=9), draw(2, size=(9, 3)) > 0).item()
            for _ in range(4)
        ]
    weights = [parameter.numpy().ravel() for module in (table, head, top) for parameter in module.parameters()]
    return np.concatenate([losses, *weights])
