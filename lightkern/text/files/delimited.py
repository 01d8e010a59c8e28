"""CSV and TSV: choose the delimiter, and split lines into cells."""

import csv
import itertools
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from lightkern.text.files.header import named_header
from lightkern.text.files.lines import MAX_ROW_LENGTH
from lightkern.text.files.options import FileError, FileOptions
from lightkern.text.files.table import Row, filled, usual_width

DELIMITERS = "\t,;|"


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
    for delimiter in delimiters:
        ended = (line.replace("\r", " ") + "\n" for line in lines)
        readings: list[list[Row]] = [list(csv.reader(ended, delimiter=delimiter, skipinitialspace=True))]
        if delimiter == "\t":
            readings.append([line.split("\t") for line in lines])
        for rows in readings:
            header = named_header(rows, options)
            rows = [row for row in rows[header:] if filled(row)]
            width = usual_width(rows) if header is None else len(rows[0])
            if header is not None or width > 1:
                evenness = sum(len(row) == width for row in rows) / len(rows)
                dialects.append(Dialect(None if header is None else rows[0], evenness, width, delimiter))
                if header is not None and evenness == 1:
                    return dialects[-1]
    return max(dialects, key=lambda dialect: (dialect.header is not None, dialect.evenness), default=None)


def row_blocks(line_blocks: Iterator[list[str]], delimiter: str, width: int) -> Iterator[list[Row]]:
    """Rows, in blocks of about the size of those of lines, although a row may go on from one into the next."""
    rows: list[Row] = []
    count, block_ended = 0, False

    def watched_blocks() -> Iterator[list[str]]:
        nonlocal block_ended
        for block in line_blocks:
            yield block if delimiter == "\t" else [line + "\n" for line in block]
            block_ended = True

    lines = itertools.chain.from_iterable(watched_blocks())
    if delimiter == "\t":
        reader = _tab_rows(lines, width)
    else:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            rows.append(row)
            if block_ended:
                yield rows
                count, rows, block_ended = count + len(rows), [], False
    except csv.Error as error:
        problem = "a line break outside quotes" if "new-line" in str(error) else "a stray or unclosed double quote"
        raise FileError(
            f'row {count + len(rows) + 1} has {problem}; put the whole cell in double quotes, and write "" for each '
            "quote inside it"
        ) from error
    yield rows


def _tab_rows(lines: Iterator[str], width: int) -> Iterator[list[str]]:
    """Spreadsheets and pandas quote the cells of a TSV file, but in other programs' files a quote is plain text.

    So quotes count where they are well formed and make a row of the right width, and do not join lines that are
    each a whole row, unless the file has already shown that it quotes its cells.
    """
    put_back: deque[str] = deque()
    quotes_cells = False

    def continued(taken: list[str]) -> Iterator[str]:
        yield taken[0] + "\n"
        while (line := put_back.popleft() if put_back else next(lines, None)) is not None:
            taken.append(line)
            if not quotes_cells and taken[0].count("\t") == line.count("\t") == width - 1 > 0:
                return
            yield line + "\n"

    while (line := put_back.popleft() if put_back else next(lines, None)) is not None:
        if '"' in line and (line[0] == '"' or '\t"' in line):
            taken = [line]
            try:
                row = next(csv.reader(continued(taken), delimiter="\t", strict=True))
            except csv.Error:
                row = []
            if len(row) == width:
                quotes_cells = quotes_cells or len(taken) > 1 or any('"' in cell for cell in row)
                yield row
                continue
            put_back.extendleft(reversed(taken[1:]))
        yield line.split("\t") if width > 1 else [line]
