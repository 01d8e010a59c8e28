"""Recognise a file's format, and open it as a table."""

import gzip
import io
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightkern.text.files.binary import ParquetTable, as_cell, workbook_table
from lightkern.text.files.delimited import DELIMITERS, find_dialect, row_blocks
from lightkern.text.files.lines import file_line_blocks
from lightkern.text.files.options import FileError, FileOptions
from lightkern.text.files.table import HEAD_ROWS, Row, Table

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

    blocks = file_line_blocks(stream.read, options.encoding)
    first = list(itertools.islice(blocks, 2))
    sample = list(itertools.islice(itertools.chain(*first), _SAMPLE_LINES))
    blocks = itertools.chain(first, blocks)
    format = format or _text_format(sample, path)
    if format == "jsonl":
        return _json_table(blocks)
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
        if format is None and dialect.has_header:
            is_table = dialect.width > 1 and dialect.evenness > 0.5
        elif format is None:
            is_table = dialect.delimiter == "\t" and dialect.evenness > 0.9
        else:
            is_table = dialect.has_header or dialect.evenness > 0.9
        dialect = dialect if is_table else None
    if dialect is None and format is None and not options.header:
        return None
    delimiter, width = (dialect.delimiter, dialect.width) if dialect else ("\t", 1)
    name = "tsv" if delimiter == "\t" and width > 1 else "csv"
    return Table(name, row_blocks(blocks, delimiter, width), delimiter=delimiter)


def _fasttext_row(line: str) -> Row:
    pieces = _FASTTEXT_LABEL.split(line)
    labels = pieces[1::2]
    return " ".join(pieces[::2]), labels[0] if len(labels) == 1 else tuple(labels) or ""


def _json_table(blocks: Iterator[list[str]]) -> Table:
    objects = _json_objects(blocks)
    first = next(objects, [])
    names = list(dict.fromkeys(key for record in first[:HEAD_ROWS] for key in record or ()))[:HEAD_ROWS]

    def rows(records: list[dict[str, Any] | None]) -> list[Row]:
        return [() if record is None else [as_cell(record.get(name)) for name in names] for record in records]

    return Table("jsonl", map(rows, itertools.chain([first], objects)), names)


def _json_objects(blocks: Iterator[list[str]]) -> Iterator[list[dict[str, Any] | None]]:
    decode = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).decode  # numbers stay as typed
    number = 0
    for block in blocks:
        records: list[dict[str, Any] | None] = []
        for line in block:
            number += 1
            try:
                record = decode(line) if line and not line.isspace() else None
                if not isinstance(record, dict | str | None):
                    raise ValueError("it is a list or a lone value")
            except (ValueError, RecursionError) as error:
                raise FileError(
                    f"row {number} is not a JSON object ({getattr(error, 'msg', error)}); write one object a line, "
                    'such as {"text": "...", "label": "..."}'
                ) from error
            records.append({"text": record} if isinstance(record, str) else record)
        yield records
