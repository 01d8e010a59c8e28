"""Recognise a file's format, and open it as a table."""

import gzip
import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightkern.text.files.binary import ParquetTable, workbook_table
from lightkern.text.files.delimited import DELIMITERS, Dialect, find_dialect, row_blocks
from lightkern.text.files.header import TEXT_NAMES, plain_name
from lightkern.text.files.json_lines import JsonTable
from lightkern.text.files.lines import line_blocks
from lightkern.text.files.options import FileError, FileOptions
from lightkern.text.files.table import Row, Table, peek

_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}
_SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_FASTTEXT_LABEL = re.compile(r"__label__(?<!\S__label__)(\S+)")  # a literal start makes the search fast
_SAMPLE_LINES = 200


def open_table(file: io.BufferedReader, path: Path, options: FileOptions, labelled: bool, cleanup: ExitStack) -> Table:
    stream: Any = file
    if file.peek(2).startswith(b"\x1f\x8b"):
        stream = cleanup.enter_context(gzip.GzipFile(fileobj=file))
    format = options.format or _SIGNATURES.get(stream.peek(4)[:4])
    if format in ("parquet", "xlsx"):
        if stream is not file or not file.seekable():  # both are read from the end
            packed, stream = stream, cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(packed, stream)
            stream.seek(0)
        return ParquetTable(stream) if format == "parquet" else workbook_table(stream, options)

    sample, blocks = peek(line_blocks(stream.read, options.encoding, is_file=True), _SAMPLE_LINES, len)
    format = format or _text_format(sample, path)
    if format == "jsonl":
        return JsonTable(blocks)
    if format == "fasttext":
        return Table(format, (list(map(_fasttext_row, block)) for block in blocks), ["text", "label"])
    if format != "lines" and (table := _delimited_table(blocks, sample, format, options, labelled)):
        return table
    return Table("lines", ([[line] for line in block] for block in blocks), ["text"])


def _text_format(sample: list[str], path: Path) -> str | None:
    lines = [line.strip() for line in sample if line.strip()]
    by_suffix = _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if by_suffix == "jsonl" or (lines and all(re.match(r'\{\s*"[^"]*"\s*:', line) for line in lines[:5])):
        return "jsonl"
    marked = [bool(re.search(r"(?<!\S)__label__[^\s,;]+(?!\S)", line)) for line in lines]
    if 2 * sum(marked) > len(lines) and (marked[0] or not by_suffix):
        return "fasttext"
    return by_suffix


def _delimited_table(
    blocks: Iterator[list[str]], sample: list[str], format: str | None, options: FileOptions, labelled: bool
) -> Table | None:
    """None for plain lines. A file with no labels may well be those, whose commas must not be taken for columns."""
    dialect = find_dialect(sample, "\t" if options.format == "tsv" else DELIMITERS, options)
    if dialect and not labelled and options.text_column is None and not options.header:
        if format is None and dialect.header is not None:
            is_table = dialect.width > 1 and dialect.evenness > 0.5 and _heads_a_table(dialect.header, dialect, sample)
        elif format is None:
            is_table = dialect.delimiter == "\t" and dialect.evenness > 0.9
        else:
            is_table = dialect.header is not None or dialect.evenness > 0.9
        dialect = dialect if is_table else None
    if dialect is None and format is None and not options.header:
        return None
    delimiter, width = (dialect.delimiter, dialect.width) if dialect else ("\t", 1)
    name = "tsv" if delimiter == "\t" and width > 1 else "csv"
    return Table(name, row_blocks(blocks, delimiter, width), delimiter=delimiter)


def _heads_a_table(header: Row, dialect: Dialect, sample: list[str]) -> bool:
    """Whether a line with a well-known name is a header, and not a text such as "Question, where is my card"."""
    if TEXT_NAMES[0].intersection(map(plain_name, header)):
        return True
    like_prose = all(f"{dialect.delimiter} " in line for line in sample if dialect.delimiter in line)
    is_even = dialect.evenness > 0.9
    if like_prose == is_even:
        raise FileError("this could be a table or a text a line; say which with --format csv or --format lines")
    return is_even


def _fasttext_row(line: str) -> Row:
    pieces = _FASTTEXT_LABEL.split(line)
    labels = pieces[1::2]
    return " ".join(pieces[::2]), labels[0] if len(labels) == 1 else tuple(labels) or ""
