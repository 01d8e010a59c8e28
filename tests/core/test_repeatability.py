import hashlib

import numpy as np
import pytest

from tests.core import OPTIMIZERS, Trainer, batch, run_python

PINNED_LOSSES = [0.654694, 0.625903, 0.639026, 0.57205, 0.530621, 0.488227, 0.466274]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_replay_equals_eager_bit_for_bit(device, optimizer):
    eager, replayed = Trainer(device, False, optimizer), Trainer(device, True, optimizer)
    for seed, size in enumerate([6, 6, 3, 6, 3, 6]):
        assert replayed(*batch(seed, size)).item() == eager(*batch(seed, size)).item()
        for mine, theirs in zip(replayed.model.parameters(), eager.model.parameters(), strict=True):
            np.testing.assert_array_equal(mine.grad.numpy(), theirs.grad.numpy())
    np.testing.assert_equal(replayed.state(), eager.state())
    assert replayed.python_runs == 2


def test_a_pinned_run_of_losses(device):
    """A change to the initial weights, the dropout masks or the arithmetic shows here."""
    trainer = Trainer(device, True)
    ids = np.arange(30).reshape(6, 5) ** 2 % 19
    losses = [trainer(ids, ids % 4 > 0, np.float32([0, 1, 1, 0, 1, 0])).item() for _ in range(20)]
    assert losses[::3] == pytest.approx(PINNED_LOSSES, rel=1e-4)


def digest_of_large_runs():
    """At sizes that every kernel shares out between threads."""
    digest = hashlib.sha256()
    for optimizer in OPTIMIZERS:
        trainer = Trainer("cpu", True, optimizer, rows=16_000, width=70, hidden=100)
        for seed in range(3):
            digest.update(trainer(*batch(seed, size=2101, length=40, rows=16_000)).numpy().tobytes())
        for values in trainer.state().values():
            assert np.isfinite(values).all()
            digest.update(values.tobytes())
    return digest.hexdigest()


def test_the_same_bits_on_any_number_of_threads():
    expected = digest_of_large_runs()
    code = f"import threading, {__name__} as here; print(here.digest_of_large_runs(), threading.active_count())"
    for threads in (1, 2, 3):
        assert run_python(code, NUMBA_NUM_THREADS=threads) == f"{expected} {threads}"
