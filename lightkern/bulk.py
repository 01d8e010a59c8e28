"""Label many texts with a saved model: a list in portions, a Dask DataFrame, or Parquet files."""

import functools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightkern.classifier import TextClassifier, load
from lightkern.extras import require
from lightkern.models.base import rows_at_once

COLUMNS = ("prediction", "probability")
MODELS_A_WORKER = 4

_loading = threading.Lock()  # a worker's threads start their first partitions at the same moment


class Answered(NamedTuple):
    texts: list[str]
    labels: list[Any]  # each text's label, or its list of them
    chances: list[Any]  # the probabilities of those labels
    probabilities: np.ndarray  # of every class


def answered(classifier: TextClassifier, texts: list[str]) -> Iterator[Answered]:
    """In portions whose probabilities fit in a few megabytes, however many classes there are."""
    size = rows_at_once(len(classifier.classes_))
    for start in range(0, len(texts), size):
        portion = texts[start : start + size]
        probabilities = classifier.predict_proba(portion)
        decided = classifier.decide(probabilities)
        if classifier.multi_label_:
            column = {label: index for index, label in enumerate(classifier.classes_.tolist())}
            chances = [[probabilities.item(row, column[label]) for label in some] for row, some in enumerate(decided)]
        else:
            decided, chances = decided.tolist(), probabilities.max(axis=1).tolist()
        yield Answered(portion, decided, chances, probabilities)


def predict_dask(folder: str | os.PathLike[str], data: Any, text_column: str = "text", device: str = "auto") -> Any:
    """`data`, which is a Dask DataFrame or the paths of Parquet files, with the columns `prediction` and
    `probability` added. It is lazy, and keeps the rows' order and index. A missing text gets a missing prediction.

    Each worker loads the model once from `folder`, which it must be able to read.
    """
    frames = require("dask.dataframe", "dask", "predict_dask")
    if isinstance(data, str | os.PathLike):
        data = frames.read_parquet(data)
    elif isinstance(data, list | tuple):
        data = frames.read_parquet([os.fspath(path) for path in data])
    elif isinstance(data, frames.Series):
        data = data.to_frame(text_column)
    elif not isinstance(data, frames.DataFrame):
        raise TypeError(f"data must be a Dask DataFrame or the paths of Parquet files, not a {type(data).__name__}")
    if text_column not in data.columns:
        raise ValueError(f"there is no column {text_column!r}; give one of {list(data.columns)} as text_column")
    if taken := [name for name in COLUMNS if name in data.columns]:
        raise ValueError(f"the data already has a column {taken[0]!r}; rename or drop it")
    path = os.path.abspath(folder)
    meta = _label(data._meta, text_column, load(path, "cpu"))
    return data.map_partitions(_label_partition, text_column, path, _version(path), device, meta=meta)


def _version(folder: str) -> tuple[tuple[str, int], ...]:
    """A saved model's arrays are named after their checksum, so this changes with each save, and not with a copy."""
    return tuple(sorted((path.name, path.stat().st_size) for path in Path(folder).iterdir() if _is_of_a_model(path)))


def _is_of_a_model(path: Path) -> bool:
    return path.name.startswith(("lightkern-model", "model.", "config."))


@functools.lru_cache(MODELS_A_WORKER)
def _load_once(folder: str, version: tuple[tuple[str, int], ...], device: str) -> TextClassifier:
    classifier = load(folder, device)
    if _version(folder) != version:
        raise RuntimeError(f"the model in {folder} has changed since predict_dask was called; call it again")
    return classifier


def _label_partition(frame: Any, text_column: str, *model: Any) -> Any:
    with _loading:
        classifier = _load_once(*model)
    return _label(frame, text_column, classifier)


def _label(frame: Any, text_column: str, classifier: TextClassifier) -> Any:
    """The columns have Arrow types, which are the same in an empty partition, and can hold missing values."""
    import pandas
    import pyarrow

    present, classes = frame[text_column].notna().to_numpy(), classifier.classes_
    labels: list[Any] = []
    chances: list[Any] = []
    for portion in answered(classifier, frame[text_column][present].tolist()):
        labels += portion.labels
        chances += portion.chances

    places = pyarrow.array(np.cumsum(present) - 1, mask=~present)
    kinds = pyarrow.array(classes.tolist()).type, pyarrow.float64()
    columns = {
        name: pandas.arrays.ArrowExtensionArray(
            pyarrow.array(values, pyarrow.list_(kind) if classifier.multi_label_ else kind).take(places)
        )
        for name, values, kind in zip(COLUMNS, (labels, chances), kinds, strict=True)
    }
    return frame.assign(**columns)
