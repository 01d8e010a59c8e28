"""JSON Lines as a table, whose columns are the keys of its first records."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from lightkern.text.display import quoted
from lightkern.text.files.header import plain_name
from lightkern.text.files.options import FileError
from lightkern.text.files.table import HEAD_ROWS, Block, Cell, Row, Table, as_cell, peek

_decode = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).decode  # numbers stay as typed


class JsonTable(Table):
    def __init__(self, line_blocks: Iterator[list[str]]) -> None:
        lines, self._line_blocks = peek(line_blocks, HEAD_ROWS // 4, len)
        records = _records(lines, 1)[1]
        self._keys = list(dict.fromkeys(key for record in records for key in record))[:HEAD_ROWS]
        self._key_sets = set(map(frozenset, records))
        head: list[Row] = [[as_cell(record.get(key)) for key in self._keys] for record in records]
        super().__init__("jsonl", iter([head]), self._keys)

    def columns(self, positions: list[int], skip: int, width: int) -> Iterator[Block]:
        first = 1
        for lines in self._line_blocks:
            numbers, records = _records(lines, first)
            first += len(lines)
            columns = [_cells(records, self._keys[position]) for position in positions]
            if len(columns) == 1 and not all(columns[0]):  # with labels, rows with no text are skipped and counted
                self._check_not_renamed(self._keys[positions[0]], numbers, records)
            yield numbers, columns

    def _check_not_renamed(self, key: str, numbers: Sequence[int], records: list[dict[str, Any]]) -> None:
        """A record may leave out an empty text, but then it has no key that the first ones with a text lack."""
        usual = set().union(*(keys for keys in self._key_sets if key in keys))
        for number, record in zip(numbers, records, strict=True):
            if _spelling(key, record) not in record and (new := record.keys() - usual):
                raise FileError(
                    f"row {number} has no key {quoted(key)}, but has {quoted(min(new))}; "
                    "give the text the same key in every row"
                )


def _cells(records: list[dict[str, Any]], key: str) -> list[Cell]:
    values: list[Any] = [record.get(key) for record in records]
    if set(map(type, values)) == {str}:
        return values
    return [as_cell(record.get(_spelling(key, record))) for record in records]


def _spelling(key: str, record: dict[str, Any]) -> str:
    """`key` as this record has it, which may be "Text" for "text"."""
    return key if key in record else next((other for other in record if plain_name(other) == plain_name(key)), key)


def _records(lines: list[str], first: int) -> tuple[Any, list[dict[str, Any]]]:
    """The objects on the lines that are not blank, and those lines' numbers."""
    with contextlib.suppress(ValueError, RecursionError):  # one call for the block is three times as fast
        records = _decode(f"[{','.join(lines)}]")
        if len(records) == len(lines) and set(map(type, records)) == {dict}:
            return range(first, first + len(lines)), records
    numbers = [number for number, line in enumerate(lines, first) if line.strip()]
    return numbers, [_record(lines[number - first], number) for number in numbers]


def _record(line: str, number: int) -> dict[str, Any]:
    try:
        record = _decode(line)
        if not isinstance(record, dict | str):
            raise ValueError("it is a list or a lone value")
    except (ValueError, RecursionError) as error:
        problem = "the file is one JSON array" if line.strip() == "[" else getattr(error, "msg", error)
        raise FileError(
            f"row {number} is not a JSON object ({problem}); write one object a line, such as "
            '{"text": "...", "label": "..."}'
        ) from error
    return {"text": record} if isinstance(record, str) else record
