"""What the MPI tests run on each rank: `python -m tests.scaling.ranks_script FUNCTION FOLDER [ARGUMENT...]`."""

import os
import signal
import sys
from pathlib import Path

import numpy as np

import lightkern as lk
from lightkern import checkpoint, cli, corpus
from lightkern.stepping import Stepper
from tests.conftest import open_device
from tests.encoders.tiny import reviews
from tests.topics import make_multi_label, make_texts

ENCODER = {"epochs": 2, "learning_rate": 1e-3, "precision": "float32"}
# Dropout is on. Batches do not divide evenly, and some steps leave a rank no text.
CASES = {
    "bag": (make_texts(400, noise=0.2), {}),
    "bag with a head": (make_texts(301, 12), {"epochs": 2, "batch_size": 5, "accumulation": 3}),
    "several labels": (make_multi_label(300), {"batch_size": 7}),
    "one text a batch": (make_texts(20), {"epochs": 2, "batch_size": 1}),
    "streamed": (make_texts(1000, noise=0.2), {"epochs": 2}),
    "encoder": (reviews(250), {"model": "bert", "batch_size": 15, **ENCODER}),
    "mean of tokens": (reviews(41), {"model": "sentences", "batch_size": 4, "accumulation": 2, **ENCODER}),
    "frozen": (reviews(60), {"model": "sentences", "frozen": True, "epochs": 3, "precision": "float32"}),
}


def fit_case(name, folder, device="cpu"):
    (texts, labels), settings = CASES[name]
    settings = settings | ({"model": str(folder / settings["model"])} if "model" in settings else {})
    data = ([(texts, labels)],) if name == "streamed" else (texts, labels)
    model = lk.TextClassifier(device=open_device(device), **settings).fit(*data)
    return np.concatenate([model.predict_proba(texts).ravel(), [entry["loss"] for entry in model.history_]])


def fit_cases(rank, folder, device, *names):
    corpus.BLOCK_SIZE = 40_000
    np.savez(folder / f"rank{rank}.npz", **{name: fit_case(name, folder, device) for name in names})


def behave(rank, folder):
    texts, labels = make_texts(100)
    if rank:
        checkpoint.save = None  # so it cannot write
    model = lk.TextClassifier(random_state=None, epochs=2)
    model.fit(texts, labels, checkpoint=folder / "model", on_epoch=lambda entry: print("epoch", entry["epoch"]))
    model.partial_fit(texts, labels).save(folder / "model")
    np.testing.assert_array_equal(lk.load(folder / "model").predict_proba(texts), model.predict_proba(texts))
    if rank == 0:
        model.save(folder / "by rank 0")
    try:
        model.fit(texts[rank::2], labels[rank::2])
    except ValueError as error:
        (folder / f"error{rank}").write_text(str(error))
    if rank:
        with lk.alone():
            assert model.fit(texts, labels).score(texts, labels) > 0.9


def fail(rank, folder, how, *command):
    """Run a command, in which rank 1 fails in the third epoch."""
    run_epoch = Stepper.run_epoch

    def failing(self, epoch, rng):
        if epoch == 3 and how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if epoch == 3:
            raise RuntimeError("the card fell off")
        return run_epoch(self, epoch, rng)

    if rank:
        Stepper.run_epoch = failing
    sys.exit(cli.main(command))


if __name__ == "__main__":
    from mpi4py import MPI

    globals()[sys.argv[1]](MPI.COMM_WORLD.rank, Path(sys.argv[2]), *sys.argv[3:])
