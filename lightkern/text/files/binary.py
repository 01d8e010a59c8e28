"""Parquet files and workbooks, whose cells have types, as tables of text."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO

from lightkern.extras import require
from lightkern.text.display import quoted
from lightkern.text.files.header import named_header
from lightkern.text.files.options import FileError, FileOptions
from lightkern.text.files.table import HEAD_ROWS, Block, Cell, Row, Table, as_cell

_BATCH_BYTES = 1 << 20


@contextlib.contextmanager
def _explaining_damage(kind: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        reason = quoted(str(error).strip(), 100)
        raise FileError(
            f"this is not a whole {kind} ({reason}); export it again, or unpack it if it is a zip"
        ) from error


class ParquetTable(Table):
    """Reads only the columns that are asked for."""

    def __init__(self, file: BinaryIO) -> None:
        self._arrow = require("pyarrow", "parquet", "reading Parquet")
        parquet = require("pyarrow.parquet", "parquet", "reading Parquet")
        with self._reading():
            self._file = parquet.ParquetFile(file, buffer_size=_BATCH_BYTES, pre_buffer=False)
            first = next(self._file.iter_batches(HEAD_ROWS // 4, use_threads=False), None)
            head: list[Row] = list(zip(*map(self._cells, first.columns), strict=True)) if first else []
        super().__init__("parquet", iter([head]), self._file.schema_arrow.names)

    def columns(self, positions: list[int], skip: int, width: int) -> Iterator[Block]:
        names = [self._file.schema_arrow.names[position] for position in positions]
        head_length = sum(len(row[position]) for row in self.head for position in positions)
        size = min(max(_BATCH_BYTES * len(self.head) // (head_length + 1), 16), 16384)
        last = 0
        with self._reading():
            for batch in self._file.iter_batches(size, columns=names, use_threads=False):
                yield range(last + 1, last + 1 + len(batch)), [self._cells(batch[name]) for name in names]
                last += len(batch)

    def _reading(self) -> contextlib.AbstractContextManager[None]:
        return _explaining_damage("Parquet file", self._arrow.ArrowException, OSError, UnicodeError, KeyError)

    def _cells(self, array: Any) -> list[Cell]:
        if array.type in ("string", "large_string") and not array.null_count:
            return array.to_pylist()
        return list(map(as_cell, array.to_pylist()))


def workbook_table(file: BinaryIO, options: FileOptions) -> Table:
    """The sheet that was asked for, or the only one with data, or the only one with well-known column names."""
    calamine = require("python_calamine", "xlsx", "reading a workbook")
    with _explaining_damage("workbook", calamine.CalamineError):
        book = calamine.CalamineWorkbook.from_filelike(file)
        if options.sheet is None:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
        else:
            names = [name for name in book.sheet_names if name.casefold() == options.sheet.casefold()]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    tables = [Table(f"xlsx, sheet {quoted(sheet.name)}", _sheet_blocks(sheet)) for sheet in sheets if sheet.height]
    tables = [table for table in tables if named_header(table.head, options) is not None] or tables
    if len(tables) > 1 or not names:
        problem = "several sheets hold data" if tables else f"there is no sheet {quoted(options.sheet)}"
        raise FileError(f"{problem}; choose one of {', '.join(map(quoted, book.sheet_names))} with --sheet")
    return tables[0] if tables else Table("xlsx", iter([]))


def _sheet_blocks(sheet: Any) -> Iterator[list[Row]]:
    rows, margin = sheet.iter_rows(), [""] * sheet.start[1]  # positions count from column A
    while block := list(itertools.islice(rows, 4 * HEAD_ROWS)):
        yield [[*margin, *map(as_cell, row)] for row in block]
