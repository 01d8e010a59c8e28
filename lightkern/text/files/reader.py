"""Read a file's texts and labels, in batches or all at once, and say what was read."""

import contextlib
import gzip
import itertools
import os
import warnings
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from lightkern.progress import progress
from lightkern.text.display import counted, printable, quoted
from lightkern.text.files.columns import find_layout
from lightkern.text.files.formats import open_table
from lightkern.text.files.header import is_number
from lightkern.text.files.labels import Label, LabelParser, doubts, find_joined, joined_message, twice_spelt
from lightkern.text.files.lines import MAX_ROW_LENGTH
from lightkern.text.files.options import FileError, FileOptions
from lightkern.text.files.table import filled

MAX_LABELS = 1_000_000
_BATCH_LENGTH = 1 << 20  # characters
_TOTALS = {"total", "totals", "grand total", "sum"}


class Batch(NamedTuple):
    texts: list[str]
    labels: list[Any]  # a str a text, or a list of them if the file is multi-label; empty if labels were not asked for


class Reader:
    """One pass over a file, in batches of about a megabyte. The layout is decided on opening, from the first rows.

    With `labelled=False` only texts are read, and no row is skipped. `multi_label` can turn true on the way, at the
    first row with several labels. `known_labels` are never taken for joined ones.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: FileOptions | None = None,
        *,
        labelled: bool = True,
        known_labels: Collection[str] = (),
        longest_text: int = MAX_ROW_LENGTH,
    ) -> None:
        self._options = options = options or FileOptions()
        self.path = Path(path)
        self.rows = 0
        self.classes: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()  # by reason
        self._first_skipped: dict[str, int] = {}
        self._first_rows: dict[str, int] = {}  # of each label
        self._labels_checked = 0
        self._empty_texts = 0  # of those that were kept
        self._longest_text = longest_text
        self._known_labels = set(known_labels)
        self._parser = LabelParser(options.label_separator)
        with contextlib.ExitStack() as cleanup, self._naming_the_file():
            self._file = cleanup.enter_context(self.path.open("rb"))
            self.size = os.fstat(self._file.fileno()).st_size if self._file.seekable() else None
            self._table = open_table(self._file, self.path, options, labelled, cleanup)
            self.layout = None
            if any(map(filled, self._table.head)) or (not labelled and self._table.head):
                self.layout = find_layout(self._table, options, labelled)
            elif labelled:
                raise FileError("there are no rows; give a file with a text and a label in each row")
            self._cleanup = cleanup.pop_all()

    @property
    def multi_label(self) -> bool:
        return self._parser.saw_several

    @property
    def chosen_columns(self) -> dict[str, str]:
        """The names of the "text" and "label" columns, for those that the options gave by name or position."""
        if not (self.layout and (names := self.layout.names)):
            return {}
        choices = {"text": self._options.text_column, "label": self._options.label_column}
        pairs = zip(choices, self.layout.positions, strict=False)
        return {role: names[position] for role, position in pairs if choices[role] is not None and names[position]}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __iter__(self) -> Iterator[Batch]:
        with self, self._naming_the_file():
            for numbers, texts, *label_cells in self._batches_of_cells():
                batch = Batch(_texts(numbers, texts, self._longest_text), [])
                if label_cells:
                    batch = self._labelled(numbers, batch.texts, list(map(self._parser.__getitem__, label_cells[0])))
                else:
                    self._empty_texts += batch.texts.count("")
                self.rows += len(batch.texts)
                if batch.texts:
                    yield batch
            if self.layout and self.layout.label is not None:
                self._check_labels()
                if not self.rows:
                    why = f" ({self._skipped_summary()})" if self.skipped else ""
                    raise FileError(f"no row has both a text and a label{why}; fill them in, or choose other columns")

    def read(self) -> Batch:
        """All the rows."""
        texts, labels = [], []
        for batch in self:
            texts += batch.texts
            labels += batch.labels
        return Batch(texts, as_lists(labels) if self.multi_label and not isinstance(labels[0], list) else labels)

    def with_progress(self) -> Iterator[Batch]:
        """The batches, with a bar on a terminal if they take over a second."""
        shown = 0
        with progress("reading", self.size, "bytes" if self.size else "rows") as advance:
            for batch in self:
                yield batch
                done = self._file.tell() if self.size else self.rows
                advance(done - shown)
                shown = done

    def summary(self) -> str:
        """What has been read so far, for people."""
        lines = [f"Read {counted(self.rows, 'row')} from {printable(self.path)} ({self._table.format})"]
        if (layout := self.layout) and self._table.format not in ("lines", "fasttext"):
            label = "" if layout.label is None else f", labels in {layout.describe(layout.label)}"
            header = "" if self._table.names else f", header in row {layout.skip}" if layout.skip else ", no header"
            lines[0] += f": text in {layout.describe(layout.text)}{label}{header}"
        if self.classes:
            common = [f"{quoted(label)} {count:,}" for label, count in self.classes.most_common(6)]
            kind = counted(len(self.classes), "class", "classes") + ", several a row" * self.multi_label
            lines.append(f"{kind}: {', '.join(common)}{', ...' * (len(self.classes) > len(common))}")
            lines += [f"Note: {doubt}" for doubt in doubts(self.classes)]
        if self._empty_texts:
            lines.append(f"Note: no text in {counted(self._empty_texts, 'row')}")
        if self.skipped:
            lines.append(f"Skipped {counted(self.skipped.total(), 'row')}: {self._skipped_summary()}")
        return "\n".join(lines)

    def warn(self) -> None:
        """Of what in the summary may be a surprise."""
        if self.skipped.keys() & {"with no text", "with no label", "of totals"}:
            warnings.warn(f"{printable(self.path)}: {self.summary().splitlines()[-1]}", stacklevel=3)
        if message := twice_spelt(self.classes):
            warnings.warn(f"{printable(self.path)}: {message}", stacklevel=3)

    def _batches_of_cells(self) -> Iterator[list[list[Any]]]:
        """Row numbers, text cells and any label cells."""
        if not (layout := self.layout):
            return
        for number, row in enumerate(self._table.head[: max(layout.skip - 1, 0)], 1):
            if filled(row):
                self._skip("above the header", number)
        batch: list[list[Any]] = []
        length = 0
        for numbers, columns in self._table.columns(layout.positions, layout.skip, layout.width):
            batch = batch or [[] for _ in range(1 + len(columns))]
            for gathered, cells in zip(batch, [numbers, *columns], strict=True):
                gathered.extend(cells)
            length += len(numbers) + sum(map(len, columns[0]))
            if length > _BATCH_LENGTH:
                yield batch
                batch, length = [], 0
        if batch:
            yield batch

    def _labelled(self, numbers: Sequence[int], texts: list[str], labels: list[Any]) -> Batch:
        header = self.layout.header if self.layout else None
        if not (all(labels) and all(texts)) or (header and header[0] in texts):
            kept = [self._keeps(*row, header) for row in zip(numbers, texts, labels, strict=True)]
            numbers = list(itertools.compress(numbers, kept))
            texts, labels = list(itertools.compress(texts, kept)), list(itertools.compress(labels, kept))
        if texts and self._is_totals(texts[-1], labels):
            self._skip("of totals", numbers[-1])
            numbers, texts, labels = numbers[:-1], texts[:-1], labels[:-1]
        if self.multi_label:
            labels = as_lists(labels)
            self.classes.update(itertools.chain.from_iterable(labels))
        else:
            self.classes.update(labels)
            at = 0
            for label in itertools.islice(self.classes, len(self._first_rows), None):  # new ones, in the rows' order
                at = labels.index(label, at)
                self._first_rows[label] = numbers[at]
        if len(self.classes) > MAX_LABELS:
            raise FileError(f"there are over {MAX_LABELS:,} different labels; choose another --label-column")
        if len(self.classes) > 2 * self._labels_checked:
            self._check_labels()
        return Batch(texts, labels)

    def _is_totals(self, text: str, labels: list[Any]) -> bool:
        """Whether a batch's last row is a spreadsheet's sum or count of the labels, which no other row has."""
        if text[:20].casefold().rstrip(":") not in _TOTALS or not is_number(label := labels[-1]):
            return False
        return label not in self.classes and labels.count(label) == 1

    def _keeps(self, number: int, text: str, label: Label | None, header: list[str] | None) -> bool:
        if not text:
            self._skip("with no text" if label else "empty", number)
        elif label is None:
            self._skip("with no label", number)
        elif header and text == header[0] and label in (header[1], (header[1],)):
            self._skip("repeating the header", number)
        else:
            return True
        return False

    def _skip(self, reason: str, number: int) -> None:
        self.skipped[reason] += 1
        self._first_skipped.setdefault(reason, number)

    def _skipped_summary(self) -> str:
        first = self._first_skipped
        return ", ".join(f"{count:,} {why} (first: row {first[why]})" for why, count in self.skipped.items())

    def _check_labels(self) -> None:
        self._labels_checked = len(self.classes)
        if self.classes and self._parser.all_one_hot:
            raise FileError(
                "the labels are lists of 0s and 1s, as in one-hot encoding; give the names or numbers of the classes "
                'that apply, such as ["sport", "news"] or [0, 2] in place of [1, 0, 1]'
            )
        if self.multi_label or self._parser.whole_cells or self._table.format == "fasttext":
            return
        if joined := find_joined(self.classes, self._known_labels):
            raise FileError(f"row {self._first_rows[joined[0]]}: {joined_message(*joined)}")

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            raise FileError(f"{printable(self.path)}: {error}") from error.__cause__
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise FileError(f"{printable(self.path)}: the gzip data is cut short or damaged; copy it again") from error


def read_labelled(path: str | os.PathLike[str], **options: Any) -> Batch:
    """The `texts, labels` of a CSV, TSV, JSON Lines, Parquet, xlsx or fastText file, which may be gzipped.

    Labels are strings, or lists of strings if rows have several. Rows that lack a text or a label are left out, with
    a warning. The options are those of `FileOptions`: the flags that an error names, as in `text_column="body"`.
    """
    reader = Reader(path, FileOptions(**options))
    batch = reader.read()
    reader.warn()
    return batch


def as_lists(labels: list[Any]) -> list[list[Any]]:
    """Labels in the form that a multi-label model takes."""
    return [list(label) if isinstance(label, tuple | list) else [label] for label in labels]


def _texts(numbers: Sequence[int], cells: list[Any], longest: int) -> list[str]:
    if max(map(len, cells), default=0) > longest:
        number = next(number for number, cell in zip(numbers, cells, strict=True) if len(cell) > longest)
        raise FileError(f"row {number} has a text of over {longest:,} characters; split it")
    try:
        return list(map(str.strip, cells))
    except TypeError:
        number = next(number for number, cell in zip(numbers, cells, strict=True) if not isinstance(cell, str))
        raise FileError(f"row {number} has a list where its text should be; choose another --text-column") from None
