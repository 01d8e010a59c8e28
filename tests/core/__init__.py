"""Tensors, ops, layers, optimizers and replay, through the public interface."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import lightkern as lk
import lightkern.nn.functional as F
from lightkern import nn
from lightkern.random import Generator, using

ROOT = Path(__file__).parents[2]

OPTIMIZERS = {
    "sgd": lambda parameters: lk.optim.SGD(parameters, 0.5),
    "adam": lambda parameters: lk.optim.Adam(parameters, 0.01),
    "lazy adam": lambda parameters: lk.optim.Adam(parameters, 0.01, lazy=True),
    "clipped adamw": lambda parameters: lk.optim.AdamW(
        parameters, 0.01, warmup_steps=2, total_steps=9, max_grad_norm=0.05
    ),
}


class Net(nn.Module):
    """The sentiment example's network, at any size."""

    def __init__(self, device, rows=20, width=9, hidden=7, dropout=0.3):
        self.table = nn.Embedding(rows, width, std=1, device=device)
        self.head = nn.Sequential(
            nn.Linear(width, hidden, device=device), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, 1, device=device)
        )

    def forward(self, ids, mask):
        return self.head(F.embedding_masked_mean(self.table.weight, ids, mask)).reshape(-1)


class Trainer:
    """A freshly seeded `Net`. Calling it with host arrays takes a step; `python_runs` counts the eager ones."""

    def __init__(self, device, replayed, optimizer="adam", **sizes):
        self.generator = Generator(0)
        with using(self.generator):
            self.model = Net(device, **sizes)
        self.optimizer = OPTIMIZERS[optimizer](self.model.parameters())
        self.replay = lk.record(self.step, device=device) if replayed else None
        self.python_runs = 0

    def step(self, ids, mask, labels):
        self.python_runs += 1
        self.optimizer.zero_grad()
        loss = F.binary_cross_entropy_with_logits(self.model(ids, mask), labels)
        loss.backward()
        self.optimizer.step()
        return loss

    def __call__(self, *arrays):
        with using(self.generator):
            if self.replay:
                return self.replay(*arrays)
            return self.step(*(lk.tensor(array, device=self.model.table.weight.device) for array in arrays))

    def state(self):
        return self.model.state_dict() | self.optimizer.state_dict()


def batch(seed, size=6, length=5, rows=20):
    """Skewed ids, a mask with holes, and labels."""
    rng = np.random.default_rng(seed)
    ids, mask = rng.zipf(1.3, (size, length)) % rows, rng.random((size, length)) < 0.7
    return ids, mask, (ids[:, 0] % 2).astype(np.float32)


def run_python(code, cwd=ROOT, **environment):
    """What `code` prints in a new process. A variable given as None is unset."""
    path = os.pathsep.join([str(ROOT), str(ROOT / "kernels")])
    variables = {**os.environ, "PYTHONPATH": path, **environment}
    variables = {name: str(value) for name, value in variables.items() if value is not None}
    done = subprocess.run([sys.executable, "-c", code], cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
