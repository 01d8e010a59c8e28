"""Find the row that names a table's columns, if there is one."""

import re
import statistics

from lightkern.text.files.options import FileError, FileOptions
from lightkern.text.files.table import Cell, Row, filled

# Names that say what a column holds. A name in the first group outranks those in the second.
TEXT_NAMES = (
    {"text", "texts"},
    {"sentence", "review", "message", "comment", "content", "body", "document", "tweet", "utterance", "query"}
    | {"question", "description", "input", "phrase", "review text", "comment text"},
)
LABEL_NAMES = (
    {"label", "labels"},
    {"class", "classes", "category", "categories", "target", "intent", "sentiment", "topic", "topics", "tag", "tags"}
    | {"emotion", "emotions", "polarity"},
)
_MAX_TITLE_ROWS = 20
_NAME = re.compile(r"[^\W\d][^\s.!?,。！？，]{0,30}( [^\s.!?,]{1,20}){0,3}|")


def plain_name(cell: object) -> str:
    return " ".join(str(cell).replace("_", " ").casefold().split())


def is_number(cell: Cell) -> bool:
    return isinstance(cell, str) and re.fullmatch(r"\s*[-+]?[\d.,]+\s*", cell) is not None


def column(rows: list[Row], position: int) -> list[Cell]:
    """The cells of one column that hold something."""
    cells = filled([row[position] for row in rows if position < len(row)])
    return [cell.strip() if isinstance(cell, str) else cell for cell in cells]


def named_header(rows: list[Row], options: FileOptions) -> int | None:
    """The index of the row that holds the names which the user gave, or well-known ones."""
    if options.header is False:
        return None
    given_text, given_label = _given_name(options.text_column), _given_name(options.label_column)
    text_names, label_names = given_text.union(*TEXT_NAMES), given_label.union(*LABEL_NAMES)
    top = [[plain_name(cell[:100]) for cell in row] for row in rows[:_MAX_TITLE_ROWS]]
    for index, names in enumerate(top):
        if text_names.intersection(names) and label_names.intersection(names) and not any(map(is_number, names)):
            return index
    # One name alone may be a value, such as the label "question": it counts only at the top, in a row of names.
    index = _first_full_row(rows)
    names = top[index] if index < len(top) else []
    if (given_text | given_label).intersection(names):
        return index
    is_known = (text_names | label_names).intersection(names)
    return index if is_known and _could_be_names(rows[index], rows[index + 1 :]) else None


def find_header(rows: list[Row], options: FileOptions) -> int | None:
    """The index of the header among a table's first rows. Rows above it are titles."""
    index = named_header(rows, options)
    if index is not None or options.header is False:
        return index
    index = _first_full_row(rows)
    first, below = rows[index], rows[index + 1 :]
    numbered = len(filled(first)) > 1 and filled(first) == [str(n) for n in range(len(filled(first)))]  # by pandas
    if options.header or numbered:
        return index
    if not any(map(filled, below)) or not _could_be_names(first, below):
        return None
    columns = [(cell, cells) for position, cell in enumerate(first) if (cells := column(below, position))]
    above_numbers = any(all(map(is_number, cells)) for _, cells in columns)
    above_labels = any(2 * len(set(cells)) <= len(cells) for _, cells in columns)
    above_sentences = any(statistics.median(map(len, cells)) > 1.5 * len(cell) for cell, cells in columns)
    if above_numbers or (above_labels and above_sentences):
        return index
    if not above_sentences and len(columns) == 1:
        return None
    raise FileError(f"row {index + 1} could be column names or data; say which with --header or --no-header")


def _given_name(choice: str | int | None) -> set[str]:
    return {plain_name(choice)} if isinstance(choice, str) and not choice.isdecimal() else set()


def _first_full_row(rows: list[Row]) -> int:
    """The first row that is not blank or a title, which has one cell where most rows have more."""
    counts = [len(filled(row)) for row in rows[: 5 * _MAX_TITLE_ROWS]]
    needed = 2 if sum(count > 1 for count in counts) > counts.count(1) else 1
    first = next((index for index, count in enumerate(counts) if count), 0)
    if counts and any(plain_name(cell) in TEXT_NAMES[0] for cell in rows[first]):
        return first  # as in ",text" above numbered rows
    return next((index for index, count in enumerate(counts) if count >= needed), 0)


def _could_be_names(row: Row, below: list[Row]) -> bool:
    """Names are a few words, not numbers or sentences, and do not turn up again in their columns."""
    if 10 * below.count(row) < len(below):  # files that were joined repeat their header, but not often
        below = [other for other in below if other != row]
    return all(
        isinstance(cell, str) and _NAME.fullmatch(cell.strip()) and cell.strip() not in column(below, position)
        for position, cell in enumerate(row)
    )
