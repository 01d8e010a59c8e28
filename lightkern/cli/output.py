"""Write predictions so that a text stays a text, in a terminal or a spreadsheet."""

import contextlib
import csv
import functools
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from lightkern.text.display import as_json, printable

OUTPUT_FORMATS = ("plain", "csv", "tsv", "jsonl")

Ranked = Iterable[tuple[Any, float]]  # the likeliest labels, with their probabilities
Answer = tuple[str, Any, Any, Ranked]  # after the text, its label and probability, or lists of them

_FORMULA_START = re.compile(r"[\s\ufeff]*[-+=@－＋＝＠]|[\t\r]")
_NUMBER = r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?"
_HARMLESS = re.compile(rf"[-+]+|{_NUMBER}(,{_NUMBER})*")


def output_format(path: str | None) -> str:
    suffix = Path(path or "").suffix.lower()
    if suffix in (".xlsx", ".parquet", ".gz", ".json"):
        raise ValueError(f"cannot write predictions as {suffix}; give --out a name that ends in .csv, .tsv or .jsonl")
    return suffix[1:] if suffix[1:] in OUTPUT_FORMATS else "plain"


@contextlib.contextmanager
def output_stream(path: str | None) -> Iterator[TextIO]:
    """Standard output, or a file that takes the place of `path` only once it is whole."""
    text: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(**text)
        yield sys.stdout
    elif os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with open(path, "w", **text) as stream:
            yield stream
    else:
        target = Path(path).resolve()
        if not target.parent.is_dir():
            raise FileNotFoundError(f"cannot write {path}; make the folder {target.parent} first")
        unfinished = target.with_name(f"{target.name}.{os.getpid()}.part")
        try:
            with unfinished.open("w", **text) as stream:
                if target.exists():
                    unfinished.chmod(target.stat().st_mode)
                yield stream
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)


class Writer:
    def __init__(self, stream: TextIO, format: str, multi_label: bool, top_k: int | None, abstain_below: float) -> None:
        self._stream, self._format, self._multi_label, self._top_k = stream, format, multi_label, top_k
        self._least_shown = abstain_below if multi_label else 0  # with one label a text, the rest are only runners-up
        self._label_cell = functools.cache(printable if format == "plain" else self._table_cell)
        self._to_terminal = stream.isatty()
        if format in ("csv", "tsv"):
            ranks = range(2, (top_k or 0) + 1)
            first = ("labels", "probabilities") if multi_label and not top_k else ("label", "probability")
            names = ["text", *first, *(f"{name}_{rank}" for rank in ranks for name in first)]
            stream.write(("," if format == "csv" else "\t").join(names) + "\n")

    def write(self, answers: Iterable[Answer]) -> None:
        if self._format == "jsonl":
            self._stream.write("".join([as_json(self._record(*answer)) + "\n" for answer in answers]))
        elif self._format == "plain":
            self._stream.write("".join(["\t".join(self._cells(*answer)) + "\n" for answer in answers]))
        else:
            # With every cell quoted, a spreadsheet that expects semicolons cannot start a new cell inside a text.
            dialect = csv.excel if self._format == "csv" else csv.excel_tab
            table = csv.writer(self._stream, dialect, lineterminator="\n", quoting=csv.QUOTE_ALL)
            table.writerows([self._table_cell(answer[0]), *self._cells(*answer)] for answer in answers)
        self._stream.flush()

    def _record(self, text: str, label: Any, probability: Any, ranked: Ranked) -> dict[str, Any]:
        if self._multi_label:
            record = {"text": text, "labels": label, "probabilities": [round(each, 4) for each in probability]}
        else:
            record = {"text": text, "label": label, "probability": round(probability, 4)}
        if self._top_k:
            record["top"] = [{"label": name, "probability": round(chance, 4)} for name, chance in ranked]
        return record

    def _cells(self, text: str, label: Any, probability: Any, ranked: Ranked) -> list[str]:
        if self._top_k:
            cells = []
            for name, chance in ranked:
                cells += [self._label_cell(name) if chance >= self._least_shown else "", f"{chance:.4f}"]
            return ["", *cells[1:]] if label is None else cells
        if self._multi_label:
            return [self._label_cell(",".join(map(str, label))), ",".join(f"{each:.4f}" for each in probability)]
        return ["" if label is None else self._label_cell(label), f"{probability:.4f}"]

    def _table_cell(self, value: object) -> str:
        """A spreadsheet takes a cell that starts with an apostrophe as text."""
        text = printable(value) if self._to_terminal else str(value)
        return "'" + text if _FORMULA_START.match(text) and not _HARMLESS.fullmatch(text) else text
