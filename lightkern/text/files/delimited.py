"""CSV and TSV: choose the delimiter, and split lines into cells."""

import csv
from collections.abc import Iterator
from typing import NamedTuple

from lightkern.text.files.header import named_header
from lightkern.text.files.lines import MAX_ROW_LENGTH
from lightkern.text.files.options import FileError, FileOptions
from lightkern.text.files.table import Row, filled, usual_width

DELIMITERS = "\t,;|"
_LONG_LINE = 200  # characters


class Dialect(NamedTuple):
    header: Row | None  # the row of well-known column names, if splitting this way reveals one
    evenness: float  # the share of rows that have `width` cells
    width: int
    delimiter: str


def find_dialect(lines: list[str], delimiters: str, options: FileOptions) -> Dialect | None:
    """The delimiter that splits a file's first lines into the best table, or None if none makes one.

    `csv.Sniffer` takes apostrophes for quotes, and letters for delimiters, in ordinary sentences.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_LENGTH))
    dialects = []
    used = [delimiter for delimiter in delimiters if any(delimiter in line for line in lines)]
    for delimiter in dict.fromkeys([*used, "\t"]):  # where there are no tabs, they make a table of one column
        ended = (line.replace("\r", " ") + "\n" for line in lines)
        readings: list[list[Row]] = [list(csv.reader(ended, delimiter=delimiter, skipinitialspace=True))]
        if delimiter == "\t":
            readings.append([line.split("\t") for line in lines])
        for rows in readings:
            header = named_header(rows, options)
            rows = [row for row in rows[header:] if filled(row)]
            width = usual_width(rows) if header is None else len(rows[0])
            if width > 1 or (header is not None and delimiter == "\t"):
                evenness = sum(len(row) == width for row in rows) / len(rows)
                dialects.append(Dialect(None if header is None else rows[0], evenness, width, delimiter))
                if header is not None and evenness == 1:
                    return dialects[-1]
    return max(dialects, key=lambda dialect: (dialect.header is not None, dialect.evenness), default=None)


def row_blocks(line_blocks: Iterator[list[str]], delimiter: str, width: int) -> Iterator[list[Row]]:
    """Rows, in blocks of about the size of those of lines. Only lines with a quote need the slower `csv` module."""
    lines = _Lines(line_blocks)
    quoted_row = _TabQuotes(lines, width).row if delimiter == "\t" else _CsvQuotes(lines, delimiter).row
    most_splits = 0 if delimiter == "\t" and width == 1 else -1
    count = 0
    while block := lines.next_block():
        rows: list[Row] = []
        try:
            for line in block:
                rows.append(quoted_row(line) if '"' in line else line.split(delimiter, most_splits))
        except csv.Error as error:
            problem = "a line break outside quotes" if "new-line" in str(error) else "a stray or unclosed double quote"
            raise FileError(
                f'row {count + len(rows) + 1} has {problem}; put the whole cell in double quotes, and write "" for '
                "each quote inside it"
            ) from error
        count += len(rows)
        yield rows


def _with_one_quoted_cell(line: str, delimiter: str) -> list[str] | None:
    """The cells of the usual long row, or None for any other. `csv` reads a character at a time, and `str` does not."""
    start, end = line.find('"'), line.rfind('"')
    if len(line) < _LONG_LINE or start == end:
        return None
    before, cell, after = line[:start].split(delimiter), line[start + 1 : end], line[end + 1 :].split(delimiter)
    if before.pop() or after.pop(0):
        return None
    if '"' in cell:
        pieces = cell.split('"')
        if len(pieces) % 2 == 0 or any(pieces[1::2]):  # a quote that is not doubled
            return None
        cell = '"'.join(pieces[::2])
    return [*before, cell, *after]


class _Lines:
    """Blocks of lines, from which a row that goes on over several lines can take them, also out of later blocks."""

    def __init__(self, blocks: Iterator[list[str]]) -> None:
        self._blocks = blocks
        self._block: Iterator[str] = iter(())

    def next_block(self) -> Iterator[str] | None:
        """What is left of the last block that lines were taken from, or else the next one."""
        lines: list[str] | None = list(self._block)
        if not lines:
            lines = next(self._blocks, None)
        self._block = iter(lines or ())
        return None if lines is None else self._block

    def take(self) -> str | None:
        while (line := next(self._block, None)) is None and self.next_block():
            pass
        return line

    def put_back(self, lines: list[str]) -> None:
        if lines:
            self._block = iter([*lines, *self._block])


class _CsvQuotes:
    def __init__(self, lines: _Lines, delimiter: str) -> None:
        self._lines, self._delimiter = lines, delimiter
        self._first: list[str] = []  # of the row that is being read
        self._reader = csv.reader(self._ended_lines(), delimiter=delimiter, skipinitialspace=True, strict=True)

    def row(self, line: str) -> list[str]:
        if row := _with_one_quoted_cell(line, self._delimiter):
            return row
        self._first.append(line)
        return next(self._reader)

    def _ended_lines(self) -> Iterator[str]:
        while (line := self._first.pop() if self._first else self._lines.take()) is not None:
            yield line + "\n"


class _TabQuotes:
    """Spreadsheets and pandas quote the cells of a TSV file, but in other programs' files a quote is plain text.

    So quotes count where they are well formed and make a row of the right width, and do not join lines that are
    each a whole row, unless the file has already shown that it quotes its cells.
    """

    def __init__(self, lines: _Lines, width: int) -> None:
        self._lines, self._width = lines, width
        self._quotes_cells = False

    def row(self, line: str) -> list[str]:
        if line[0] == '"' or '\t"' in line:
            taken = [line]
            try:
                row = _with_one_quoted_cell(line, "\t") or next(
                    csv.reader(self._continued(taken), delimiter="\t", strict=True)
                )
            except csv.Error:
                row = []
            if len(row) == self._width:
                self._quotes_cells = self._quotes_cells or len(taken) > 1 or any('"' in cell for cell in row)
                return row
            self._lines.put_back(taken[1:])
        return line.split("\t") if self._width > 1 else [line]

    def _continued(self, taken: list[str]) -> Iterator[str]:
        yield taken[0] + "\n"
        while (line := self._lines.take()) is not None:
            taken.append(line)
            if not self._quotes_cells and taken[0].count("\t") == line.count("\t") == self._width - 1 > 0:
                return
            yield line + "\n"
