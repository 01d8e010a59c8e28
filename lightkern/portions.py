"""Predict a portion of the texts at a time, and put the portions' results together."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from lightkern.fitted import Fitted
from lightkern.models.base import rows_at_once
from lightkern.progress import progress
from lightkern.sources import Files, text_batches
from lightkern.text.subwords import cuts_reported_once


def portions(fitted: Fitted, texts: Any) -> Iterator[list[str]]:
    """At least one run of texts, each short enough to bound the logits' memory and to keep a bar moving."""
    batches = text_batches(Files.preferring(fitted.columns, texts, labelled=False))
    size = min(fitted.model.texts_a_call, rows_at_once(len(fitted.classes)))
    total = len(batches[0]) if isinstance(batches, tuple) else None
    if total is not None and total <= size:
        yield from batches
        return
    with cuts_reported_once(), progress("predicting", total, "texts") as advance:
        for batch in batches:
            for start in range(0, len(batch) or 1, size):
                yield (portion := batch[start : start + size])
                advance(len(portion))


def joined(results: list[np.ndarray]) -> np.ndarray:
    return results[0] if len(results) == 1 else np.concatenate(results)


def gathered(results: Iterator[np.ndarray], texts: Any) -> np.ndarray:
    """`joined` for wide rows: where the texts can be counted first, the whole is not held twice."""
    first = next(results)
    is_column = hasattr(texts, "shape") or (isinstance(texts, list | tuple) and texts and isinstance(texts[0], str))
    if not is_column or len(first) == len(texts):
        return joined([first, *results])
    out, start = np.empty((len(texts), first.shape[1]), first.dtype), 0
    for rows in itertools.chain([first], results):
        out[start : start + len(rows)] = rows
        start += len(rows)
    return out
