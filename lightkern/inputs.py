"""Texts, labels and weights as users hold them (lists, arrays, pandas or polars columns), checked once."""

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lightkern.models.base import Task
from lightkern_kernels.interface import Bags

MOST_CHARACTERS = 16_000_000  # in one text
MOST_CLASSES = 50_000

_LABEL_SETS = (list, tuple, set, frozenset, np.ndarray)


def as_list(values: Any, name: str) -> list[Any]:
    if type(values) is list:
        return values
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(values, Iterable):
        hint = "; put a single one in a list" if isinstance(values, str) else ""
        raise TypeError(f"{name} must be a list, an array or a column, not {type(values).__name__}{hint}")
    if len(shape := getattr(values, "shape", ())) > 1:
        if shape[1:] != (1,):
            hint = "; give several labels as a list of labels for each text" if name == "labels" else ""
            raise ValueError(f"{name} must be one column, but their shape is {shape}{hint}")
        values = np.asarray(values).reshape(-1)
    for method in ("tolist", "to_pylist", "to_list"):  # NumPy and pandas, Arrow, polars
        if hasattr(values, method):
            return getattr(values, method)()
    return list(values)


def as_texts(values: Any) -> list[str]:
    texts = as_list(values, "texts")
    try:
        longest = max(map(str.__len__, texts), default=0)
    except TypeError:
        row, value = next((row, value) for row, value in enumerate(texts) if not isinstance(value, str))
        raise TypeError(
            f"texts[{row}] is {type(value).__name__} {value!r:.40}, not str; drop or fill missing texts"
        ) from None
    if longest > MOST_CHARACTERS:
        row = next(row for row, text in enumerate(texts) if len(text) == longest)
        raise ValueError(f"texts[{row}] has {longest:,} characters, past the limit of {MOST_CHARACTERS:,}; split it")
    return texts


class Labels:
    """One label for each text, or a collection of them: `flat` holds them all, and `offsets` each text's start."""

    def __init__(self, values: Any, texts: int) -> None:
        self.rows = rows = as_list(values, "labels")
        if len(rows) != texts:
            raise ValueError(f"there are {texts} texts but {len(rows)} labels")
        dtype = getattr(values, "dtype", None)
        self.dtype = dtype if isinstance(dtype, np.dtype) and dtype.kind in "biufU" else None
        several = {issubclass(kind, _LABEL_SETS) for kind in set(map(type, rows))}
        if len(several) > 1:
            row = next(row for row, value in enumerate(rows) if not isinstance(value, _LABEL_SETS))
            raise TypeError(f"labels[{row}] is {rows[row]!r:.40}, but other rows hold lists; make every row a list")
        self.multi_label = several == {True}
        self.flat, self.offsets = rows, None
        if self.multi_label:
            sets = [dict.fromkeys(row.tolist() if isinstance(row, np.ndarray) else row) for row in rows]
            self.flat = list(itertools.chain.from_iterable(sets))
            self.offsets = np.fromiter(itertools.accumulate(map(len, sets), initial=0), np.int32)
            if _are_indicators(rows):
                raise ValueError("labels look like rows of 0 and 1; give the list of its labels for each text")

    def classes(self) -> np.ndarray:
        """The distinct labels, sorted, in an array whose elements have the labels' own type."""
        distinct, kinds = check_labels(self.flat)
        if len(distinct) < 2 - self.multi_label:
            raise ValueError(f"training needs at least two classes, but the labels hold only {sorted(distinct)}")
        return np.array(sorted(distinct), self.dtype or (object if kinds == {"str"} else None))

    def task(self, classes: np.ndarray, weights: np.ndarray) -> Task:
        number = {label: index for index, label in enumerate(classes.tolist())}
        try:
            ids = np.fromiter(map(number.__getitem__, self.flat), np.int32, len(self.flat))
        except KeyError as error:
            raise ValueError(f"the label {error.args[0]!r:.40} is not one of the model's classes") from None
        return Task(
            len(classes), self.multi_label, ids if self.offsets is None else Bags(ids, self.offsets, None), weights
        )


def _are_indicators(rows: list[Any]) -> bool:
    """Whether they are rows of a matrix with a column a class: a label repeats, or only the order differs."""
    if len(set(map(len, rows))) != 1 or not set(itertools.chain.from_iterable(rows)) <= {0, 1}:
        return False
    return any(len(set(row)) < len(row) for row in rows) or (len(rows[0]) > 1 and len(set(map(tuple, rows))) > 1)


def check_labels(labels: list[Any]) -> tuple[set[Any], set[str | None]]:
    """The distinct labels, and their one kind."""
    distinct = set(labels)
    kinds = {_kind(kind) for kind in set(map(type, labels))}
    if None in kinds or any(isinstance(label, float | np.floating) and not math.isfinite(label) for label in distinct):
        bad = next(x for x in labels if _kind(type(x)) is None or (_kind(type(x)) == "float" and not math.isfinite(x)))
        raise ValueError(f"a label is {bad!r:.40}; labels must be strings, numbers or bools, and none missing")
    if len(kinds) > 1:
        raise TypeError(f"labels mix {' and '.join(sorted(map(str, kinds)))}; give them all one type")
    if len(distinct) > MOST_CLASSES:
        raise ValueError(f"there are {len(distinct):,} classes, past the limit of {MOST_CLASSES:,}; are these labels?")
    return distinct, kinds


def check_same_kind_of_labels(model_takes_lists: bool, given_lists: bool) -> None:
    if model_takes_lists != given_lists:
        raise ValueError(f"this model takes {'a list of labels' if model_takes_lists else 'one label'} for each text")


def _kind(kind: type) -> str | None:
    kinds: dict[str, Any] = {"str": str, "bool": bool | np.bool_, "int": numbers.Integral, "float": float | np.floating}
    return next((name for name, types in kinds.items() if issubclass(kind, types)), None)


def as_weights(values: Any, texts: int, may_all_be_zero: bool = False) -> np.ndarray:
    weights = np.ones(texts) if values is None else np.array(as_list(values, "sample_weight"), np.float64)
    if weights.shape != (texts,):
        raise ValueError(f"there are {texts} texts, but sample_weight has shape {weights.shape}")
    if not (np.isfinite(weights) & (weights >= 0)).all() or not (may_all_be_zero or weights.any()):
        raise ValueError("sample_weight must be finite and not negative, and above 0 for some texts")
    return weights


def class_weights(
    class_weight: str | Mapping[Any, float] | None, classes: np.ndarray, task: Task, sizes: Any
) -> np.ndarray:
    """The weight that each text gets from its class, or the mean of its classes' weights. `sizes` are the
    `Task.class_sizes` of all the data."""
    if class_weight is None:
        return np.ones(len(task.weights))
    rows, ids, _ = task.memberships()
    if isinstance(class_weight, Mapping):
        if unknown := class_weight.keys() - set(classes.tolist()):
            raise ValueError(f"class_weight names {unknown.pop()!r}, which is not one of the classes")
        by_class = np.array([class_weight.get(label, 1) for label in classes.tolist()], np.float64)
        if not (np.isfinite(by_class) & (by_class >= 0)).all():
            raise ValueError("class_weight must be finite and not negative")
    elif class_weight == "balanced":
        by_class = np.divide(sizes.mean(), sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    else:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}")
    counts = np.bincount(rows, minlength=len(task.weights))
    return np.where(counts == 0, 1, np.bincount(rows, by_class[ids], len(task.weights)) / np.maximum(counts, 1))
