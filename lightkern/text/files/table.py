"""What every format is turned into: rows of cells, of which only the first are held in memory."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from lightkern.text.files.options import FileError

Cell = str | tuple[str, ...]  # a tuple is a list of labels
Row = Sequence[Cell]  # a blank line is a row of no cells
Block = tuple[Sequence[int], list[list[Cell]]]  # row numbers as a spreadsheet shows them, and some columns' cells

HEAD_ROWS = 1000
_HEAD_LENGTH = 1 << 22  # characters
_Item = TypeVar("_Item")


class Table:
    """`names` is given by formats that name their columns apart from the rows. `delimiter` is given by those in
    which a row with too many cells means that its columns have slipped."""

    def __init__(
        self, format: str, blocks: Iterator[list[Row]], names: list[str] | None = None, delimiter: str | None = None
    ) -> None:
        self.format, self.names, self.delimiter = format, names, delimiter
        self.head, self._blocks = peek(blocks, HEAD_ROWS, lambda row: sum(map(len, row)))

    def columns(self, positions: list[int], skip: int, width: int) -> Iterator[Block]:
        """The cells at `positions` in the rows after the first `skip`. Can be called once."""
        last = skip
        for rows in self._blocks:
            rows, skip = rows[skip:], 0
            numbers: Sequence[int] = range(last + 1, last + 1 + len(rows))
            last += len(rows)
            if set(map(len, rows)) != {width}:
                numbers, rows = self._evened(numbers, rows, width)
            yield numbers, [[row[position] for row in rows] for position in positions]

    def _evened(self, numbers: Sequence[int], rows: list[Row], width: int) -> tuple[list[int], list[Row]]:
        kept_numbers, kept_rows = [], []
        for number, row in zip(numbers, rows, strict=True):
            if len(row) > width and self.delimiter and filled(row):
                raise FileError(
                    f"row {number} has {len(row)} cells, not {width}; put double quotes around a cell that holds "
                    f"{self.delimiter!r}"
                )
            if len(row) < width:
                if width > 1 and len(row) <= 1 and not filled(row):
                    continue  # a blank line is no row, unless the table has one column
                row = [*row, *[""] * (width - len(row))]
            kept_numbers.append(number)
            kept_rows.append(row)
        return kept_numbers, kept_rows


def peek(
    blocks: Iterator[list[_Item]], count: int, length: Callable[[_Item], int]
) -> tuple[list[_Item], Iterator[list[_Item]]]:
    """The first `count` items, or fewer if they are long, and the blocks again from their start."""
    first: list[_Item] = []
    total = 0
    for block in blocks:
        first += block
        if len(first) >= count:
            break
        total += sum(map(length, block))
        if total > _HEAD_LENGTH and len(first) > 2:
            break
    return first[:count], itertools.chain([first], blocks)


def as_cell(value: Any) -> Cell:
    """A value as it would be typed in a CSV file, so that every format gives the same labels."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, list):
        return tuple(str(as_cell(item)) for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():  # a spreadsheet has no other numbers
        return str(int(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def filled(row: Row) -> list[Cell]:
    """The cells that hold something."""
    return [cell for cell in row if not isinstance(cell, str) or cell.strip()]


def usual_width(rows: list[Row]) -> int:
    if len(lengths := set(map(len, rows))) == 1 and any(map(filled, rows)):
        return lengths.pop()
    widths = Counter(len(row) for row in rows if filled(row))
    return max(widths, key=lambda width: (widths[width], width > 1), default=1)
