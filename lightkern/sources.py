"""Texts that need not fit in memory, as a stream of batches: from a path, a list of paths, or any iterable."""

import copy
import dataclasses
import functools
import itertools
import os
import reprlib
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from lightkern.inputs import MOST_CHARACTERS, Labels, as_texts, as_weights, check_labels, check_same_kind_of_labels

if TYPE_CHECKING:
    from lightkern.text.files.reader import Batch

Path = str | os.PathLike[str]
Labelled = tuple[list[str], Labels, np.ndarray]  # and the weights


class Files:
    """A file, or a list of them, to be streamed. The options are those of `read_labelled`.

    `report` is given a summary of each file once it is read. Without it, skipped rows and doubts give warnings.
    """

    def __init__(
        self, paths: Path | Iterable[Path], *, report: Callable[[str], None] | None = None, **options: Any
    ) -> None:
        from lightkern.text.files.options import FileOptions

        self.paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        self.options, self._report = FileOptions(**options), report
        self.chosen_columns: dict[str, str] = {}  # the names of those that the options gave, once a file is read
        for path in self.paths:
            os.stat(path)  # or the last shard's name would be found to be wrong an hour later

    @staticmethod
    def preferring(columns: Mapping[str, str], source: Any, labelled: bool) -> Any:
        """`source`, which will use these columns if it is files that have them. Without labels, a `str` is a text."""
        if not columns:
            return source
        first, source = _peek(source)
        kinds = (Files, os.PathLike, str) if labelled else (Files, os.PathLike)
        if isinstance(source, kinds) or isinstance(first, kinds):
            source = copy.copy(_files(source))
            source.options = dataclasses.replace(source.options, trained_on=columns)
        return source

    def batches(self, labelled: bool = True, known_labels: Collection[str] = ()) -> Iterator["Batch"]:
        from lightkern.text.files.labels import twice_spelt
        from lightkern.text.files.reader import Reader

        spellings: dict[str, None] = {}  # an ordered set
        said = set()
        for path in self.paths:
            options: dict[str, Any] = {"labelled": labelled, "known_labels": known_labels}
            with Reader(path, self.options, longest_text=MOST_CHARACTERS, **options) as reader:
                self.chosen_columns = reader.chosen_columns | self.chosen_columns
                yield from reader.with_progress()
            if self._report:
                self._report(reader.summary())
            else:
                reader.warn()
            spellings |= dict.fromkeys(reader.classes)
            said.add(twice_spelt(reader.classes))
        if (message := twice_spelt(spellings)) and message not in said:
            if self._report:
                self._report(f"Note: across the files, {message}")
            else:
                warnings.warn(f"across the files, {message}", stacklevel=2)


def text_batches(source: Any) -> Iterable[list[str]]:
    """At least one batch. Here a `str` is never a path: it would be a text."""
    if type(source) is list and source and type(source[0]) is str:
        return (as_texts(source),)
    first, source = _peek(source)
    if isinstance(source, Files | os.PathLike) or isinstance(first, os.PathLike):
        return itertools.chain([[]], (batch.texts for batch in _files(source).batches(labelled=False)))
    if (
        isinstance(first, Iterable)
        and not isinstance(first, str | bytes | tuple)
        and not isinstance(source, Collection)
    ):
        return map(as_texts, source)
    return (as_texts(source),)


def labelled_batches(
    source: Any, labels: Any = None, sample_weight: Any = None, classes: np.ndarray | None = None
) -> Iterator[Labelled]:
    """Checked batches; with `labels`, `source` is the texts of the only one. A file's labels are matched to any
    `classes`."""
    if labels is not None:
        texts = as_texts(source)
        yield texts, Labels(labels, len(texts)), as_weights(sample_weight, len(texts), not texts)
        return
    refuse_weights_of_a_stream(sample_weight)
    first, source = _peek(source)
    if names_files(source) or names_files(first):
        source = _file_batches(_files(source), classes)
    elif isinstance(source, Mapping) or not isinstance(source, Iterable) or hasattr(source, "shape"):
        raise TypeError(f"give labels with the texts, or paths or batches in place of a {type(source).__name__}")
    for batch in source:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3) or isinstance(batch[0], str):
            raise TypeError(
                f"a batch must be (texts, labels) or (texts, labels, weights), not {reprlib.repr(batch)}; "
                "or give all the texts and then their labels"
            )
        texts = as_texts(batch[0])
        yield texts, Labels(batch[1], len(texts)), as_weights(batch[2] if len(batch) == 3 else None, len(texts), True)


def refuse_weights_of_a_stream(sample_weight: Any) -> None:
    if sample_weight is not None:
        raise ValueError("sample_weight needs texts and labels; to stream, give batches of (texts, labels, weights)")


def names_files(source: Any) -> bool:
    return isinstance(source, Files | str | os.PathLike)


def _peek(source: Any) -> tuple[Any, Any]:
    """The first member of a list, a tuple or an iterator, or else None; and what to use in place of `source`."""
    if isinstance(source, list | tuple):
        return source[0] if source else None, source
    if not isinstance(source, Iterable) or isinstance(source, Collection) or hasattr(source, "shape"):
        return None, source
    head = list(itertools.islice(rest := iter(source), 1))
    if head and isinstance(head[0], str | os.PathLike):
        members = [*head, *rest]
        return head[0], members if isinstance(head[0], str) else sorted(members)  # `Path.glob` has no fixed order
    return head[0] if head else None, itertools.chain(head, rest)


def _files(source: Any) -> Files:
    try:
        return source if isinstance(source, Files) else Files(source)
    except (OSError, ValueError) as error:
        name = reprlib.repr(getattr(error, "filename", None) or source)
        kind = type(error) if isinstance(error, OSError) else ValueError
        reason = getattr(error, "strerror", None) or error
        raise kind(f"cannot read {name}: {reason}; check the path or, if this is a text, give labels too") from None


def _file_batches(files: Files, classes: np.ndarray | None) -> Iterator[tuple[list[str], list[Any]]]:
    if classes is None:
        yield from files.batches()
        return
    find = class_finder(classes.tolist())
    for texts, labels in files.batches(known_labels=list(map(str, classes.tolist()))):
        yield (
            texts,
            [list(map(find, row)) for row in labels] if isinstance(labels[0], list) else list(map(find, labels)),
        )


def class_finder(classes: list[Any]) -> Callable[[str], Any]:
    """A file's labels are text, but a model trained from Python may have numbers or booleans for classes."""
    from lightkern.text.files.labels import meaning, tidy

    def is_spelt_many_ways(label: Any) -> bool:
        return not isinstance(label, str) or label.casefold() in ("true", "false")

    by_spelling = {tidy(str(label)): label for label in classes} | {str(label): label for label in classes}
    by_meaning = {meaning(label): label for label in classes if is_spelt_many_ways(label)}

    @functools.cache
    def find(label: str) -> Any:
        return by_spelling[label] if label in by_spelling else by_meaning.get(meaning(label), label)

    return find


def batches_to_judge(data: tuple[Any, Any, Any], classes: np.ndarray, multi_label: bool) -> Iterator[Labelled]:
    """`labelled_batches` of `data`, with the kind of labels that a model gives. Rows of a file may look like either."""
    known = set(classes.tolist())
    for texts, given, weights in labelled_batches(*data, classes):
        if texts and given.multi_label != multi_label:
            if data[1] is not None:
                check_same_kind_of_labels(multi_label, given.multi_label)
            if not multi_label and (row := next((row for row in given.rows if len(row) != 1), None)) is not None:
                raise ValueError(f"a row has the labels {row}, but the model gives one a text; train one on such rows")
            given = Labels([[label] for label in given.flat] if multi_label else given.flat, len(texts))
        if texts:
            distinct, kinds = check_labels(given.flat)
            if known.isdisjoint(distinct) and data[1] is not None and kinds - (own := check_labels(list(known))[1]):
                raise TypeError(f"the labels are of type {kinds.pop()}, but the model's classes of type {own.pop()}")
            yield texts, given, weights
