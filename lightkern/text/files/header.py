"""Find the row that names a table's columns, if there is one."""

import enum
import itertools
import re
import statistics
from collections import Counter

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
_NAME = re.compile(r"[^\W\d][^;|]{0,150}|")  # as long as a form's question; "a;b" is two labels
_SHORT_NAME = re.compile(r"[^\W\d][^\s.!?,。！？，]{0,30}( [^\s.!?,]{1,20}){0,3}|")
_SENTENCE_END = re.compile(r"(\s\S*[.!]|[。！])$")
_NO_NUMBER = {"n/a", "nan", "null", "inf", "infinity"}  # cells of a column of numbers, and not its name


class _Likeness(enum.Enum):
    """How much a row that could be names looks like a header."""

    DATA = 0
    DOUBTFUL = 1
    LIKELY = 2
    SURE = 3


def plain_name(cell: object) -> str:
    return " ".join(str(cell).replace("_", " ").casefold().split())


def is_number(cell: Cell) -> bool:
    return isinstance(cell, str) and re.fullmatch(r"\s*[-+]?[\d.,]+\s*", cell) is not None


def column(rows: list[Row], position: int) -> list[Cell]:
    """The cells of one column that hold something."""
    cells = [row[position] for row in rows if position < len(row)]
    return [cell for cell in (cell.strip() if isinstance(cell, str) else cell for cell in cells) if cell != ""]


def named_header(rows: list[Row], options: FileOptions) -> int | None:
    """The index of the row that holds the names which the user gave, or well-known ones."""
    if options.header is False:
        return None
    given_text, given_label = _given_name(options.text_column), _given_name(options.label_column)
    best_text_names = given_text | _given_name(options.trained_on.get("text")) | TEXT_NAMES[0]
    text_names = best_text_names | TEXT_NAMES[1]
    label_names = given_label.union(_given_name(options.trained_on.get("label")), *LABEL_NAMES)
    top = [[plain_name(cell[:200]) for cell in row] for row in rows[:_MAX_TITLE_ROWS]]
    for index, names in enumerate(top):
        if text_names.intersection(names) and label_names.intersection(names) and not any(map(is_number, names)):
            return index
    if (text_names | label_names).isdisjoint(itertools.chain.from_iterable(top)):
        return None
    # One name alone may be a value, such as the label "question": it counts only above the data, in a row of names.
    first = _first_full_row(rows)
    if first < len(top) and (given_text | given_label).intersection(top[first]):
        return first
    candidates = _rows_of_names(rows, first)
    for index in candidates:
        below_a_text = index > first and len(top[index]) == 1 and filled(rows[index - 1])
        if (best_text_names | LABEL_NAMES[0]).intersection(top[index]) and not below_a_text:
            return index
    if first not in candidates:
        return None
    known = text_names | label_names if _all_match(_SHORT_NAME, rows[first]) else label_names
    return first if known.intersection(top[first]) else None


def find_header(rows: list[Row], options: FileOptions) -> int | None:
    """The index of the header among a table's first rows. Rows above it are titles."""
    index = named_header(rows, options)
    if index is not None or options.header is False:
        return index
    first = _first_full_row(rows)
    cells = filled(rows[first])
    if options.header or (len(cells) > 1 and cells == [str(n) for n in range(len(cells))]):  # as pandas numbers them
        return first
    likeness = {at: _likeness(rows[at], rows[at + 1 :], at == first) for at in _rows_of_names(rows, first)}
    in_question = [at for at in likeness if likeness[at] is not _Likeness.DATA]
    if not in_question:
        return None
    *titles, index = in_question
    has_rival = any(likeness[at] is not _Likeness.DOUBTFUL for at in titles)
    if likeness[index] is _Likeness.SURE or (likeness[index] is _Likeness.LIKELY and not has_rival):
        return index
    remedy = "say which with --header or --no-header"
    if index != first:
        remedy = "delete any rows above the header, then " + remedy
    raise FileError(f"row {index + 1} could be column names or data; {remedy}")


def _rows_of_names(rows: list[Row], first: int) -> list[int]:
    """Those from `first` on that hold no number, and come before any row with a value that its column repeats."""
    found = []
    top = rows[:_MAX_TITLE_ROWS]
    counts = [Counter(column(rows[first:], at)) for at in range(max(map(len, top)))]
    for index in range(first, len(top)):
        row = top[index]
        copies = rows.count(row)
        allowed = copies if 10 * (copies - 1) < len(rows) - 1 else 1  # joined files repeat their header, but not often
        if any(counts[at][cell.strip() if isinstance(cell, str) else cell] > allowed for at, cell in enumerate(row)):
            break
        if filled(row) and _all_match(_NAME, row) and _NO_NUMBER.isdisjoint(map(plain_name, row)):
            found.append(index)
    return found


def _likeness(row: Row, below: list[Row], is_first: bool) -> _Likeness:
    """A row that is not the first full one would turn those above it into titles, so it needs more to show."""
    columns = [(str(cell).strip(), cells) for at, cell in enumerate(row) if (cells := column(below, at))]
    names = [name for name, _ in columns if name]
    is_short = _all_match(_SHORT_NAME, row)
    has_sentence = any(map(_SENTENCE_END.search, names))
    if not is_first and (has_sentence or len(names) < 2 or len(below) < 3):
        return _Likeness.DATA
    above_sentences = any(name and statistics.median(map(len, cells)) > 1.5 * len(name) for name, cells in columns)
    if any((name or is_short) and sum(map(is_number, cells)) > 0.9 * len(cells) for name, cells in columns):
        return _Likeness.SURE if not has_sentence and (is_first or above_sentences) else _Likeness.DOUBTFUL
    labels = [(name, cells) for name, cells in columns if name and 2 * len(set(cells)) <= len(cells)]
    if len(columns) < 2 or not labels:
        in_doubt = is_first and is_short and (above_sentences or len(columns) > 1)
        return _Likeness.DOUBTFUL if in_doubt else _Likeness.DATA

    # The row is a header, or the only one of its class: "Feedback,Verdict" or "Hello there,greeting".
    stands_out = any(_has_the_only_capital(name, cells) for name, cells in labels)
    if has_sentence:
        return _Likeness.DOUBTFUL if stands_out else _Likeness.DATA
    like_words = is_short and not any(" " in name for name in names) and len({name[0].isupper() for name in names}) == 1
    return _Likeness.LIKELY if stands_out or (like_words and above_sentences) else _Likeness.DOUBTFUL


def _has_the_only_capital(name: str, labels: list[Cell]) -> bool:
    return name[0].isupper() and name.lower() not in labels and not any(str(label)[0].isupper() for label in labels)


def _all_match(pattern: re.Pattern[str], row: Row) -> bool:
    return all(isinstance(cell, str) and pattern.fullmatch(cell.strip()) for cell in row)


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
