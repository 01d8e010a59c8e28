"""Trained models that are kept in a folder between runs."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightkern as lk
from benchmarks import datasets
from benchmarks.bag_peers import FastText
from benchmarks.measuring import in_fresh_process

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def kept(path: Path, write: Callable[[Path], object]) -> Path:
    """`path`, written first if it is missing. An interrupted run leaves no half of it."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            write(staged := Path(folder, path.name))
            staged.replace(path)
    return path


def kept_classifier(path: Path, train: Callable[[], lk.TextClassifier]) -> lk.TextClassifier:
    return lk.load(kept(path, lambda staged: train().save(staged)), device="cpu")


def fitted(split: datasets.Split, model: str = "bag", **settings: Any) -> lk.TextClassifier:
    return lk.TextClassifier(model, device="cpu", **settings).fit(*split)


def saved_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))


def kept_fasttext(path: Path, train: datasets.Split) -> Path:
    return kept(path, lambda staged: in_fresh_process(_train_fasttext, staged, train))


def load_fasttext(path: Path) -> FastText:
    import fasttext

    system = FastText()
    system.models.append(fasttext.load_model(str(path)))
    return system


def _train_fasttext(path: Path, train: datasets.Split) -> None:
    system = FastText()
    system.fit(system.write(system.prepare(train)))
    system.models[-1].save_model(str(path))
