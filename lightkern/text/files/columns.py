"""Choose the text and label columns: as the user says, else by name, else by what they hold."""

import functools
import re
from dataclasses import dataclass

from lightkern.text.display import quoted
from lightkern.text.files.header import LABEL_NAMES, TEXT_NAMES, column, find_header, plain_name
from lightkern.text.files.options import FileError, FileOptions
from lightkern.text.files.table import Cell, Row, Table, filled, usual_width

_LETTER = re.compile(r"[^\W\d_]")
_WORDS = re.compile(r"[^\W\d_]\S{0,30}\s+\S|[^\x00-\x7f]")  # words with spaces between, or a script that may have none
_FEW_ROWS = 10  # too few to expect that a label turns up twice


@dataclass(frozen=True)
class Layout:
    names: list[str] | None
    width: int
    skip: int  # rows above the data
    text: int
    label: int | None

    @property
    def positions(self) -> list[int]:
        return [self.text] if self.label is None else [self.text, self.label]

    @property
    def header(self) -> list[str] | None:
        """What the header row, if there is one, holds at `positions`."""
        return [self.names[position] for position in self.positions] if self.skip and self.names else None

    def describe(self, position: int) -> str:
        return f"column {quoted(self.names[position])}" if self.names else f"column {position + 1}"


def find_layout(table: Table, options: FileOptions, labelled: bool) -> Layout:
    names, skip = table.names, 0
    if names is None and (index := find_header(table.head, options)) is not None:
        names, skip = [str(cell).strip() for cell in table.head[index]], index + 1
    rows = table.head[skip:]
    width = _width(names, rows)
    if names is not None:
        names = names + [""] * (width - len(names))
    columns = _Columns(names, rows, width, labelled)

    text = columns.given(options.text_column, "--text-column")
    label = columns.given(options.label_column, "--label-column")
    if text is not None and text == label:
        raise columns.error("the text and the label cannot be the same column")
    if text is None:
        text = columns.remembered(options.trained_on.get("text"), label)
    if label is None:
        label = columns.remembered(options.trained_on.get("label"), text)
    if text is None:
        text = columns.text(label)
    if label is None and labelled:
        label = columns.only("label", columns.named(LABEL_NAMES, text) or columns.like_labels(text))
    return Layout(names, width, skip, text, label if labelled else None)


def _width(names: list[str] | None, rows: list[Row]) -> int:
    usual = usual_width(rows)
    if names is not None and usual <= len(names):
        return len(names)
    if names is None:
        return usual
    ends_in_separators = all(len(row) == usual and not filled(row[len(names) :]) for row in rows if filled(row))
    return usual if ends_in_separators else len(names)


@dataclass(frozen=True)
class _Columns:
    names: list[str] | None
    rows: list[Row]
    width: int
    labelled: bool

    @functools.cached_property
    def cells(self) -> list[list[Cell]]:
        return [column(self.rows, position) for position in range(self.width)]

    def given(self, choice: str | int | None, flag: str) -> int | None:
        if choice is None:
            return None
        if isinstance(choice, str):
            for spelling in (str, plain_name):
                found = [at for at, name in enumerate(self.names or []) if spelling(name) == spelling(choice)]
                if len(found) > 1:
                    raise self.error(f"{len(found)} columns are called {quoted(choice)}")
                if found:
                    return found[0]
        if str(choice).isdecimal() and 1 <= int(choice) <= self.width:
            return int(choice) - 1
        raise self.error(f"there is no column {quoted(choice)} for {flag}")

    def remembered(self, name: str | None, taken: int | None) -> int | None:
        """The column that a model was trained on, if this file has it too."""
        found = self.named(({plain_name(name)},), taken) if name else []
        return self.given(name, "the model") if found else None

    def text(self, label: int | None) -> int:
        if best := self.named(TEXT_NAMES[:1], label):
            return self.only("text", best)
        like_text = self.like_text(self.named(LABEL_NAMES, None) if label is None else [label])
        text = self.only("text", self.named(TEXT_NAMES, label) or like_text)
        if self.names and text not in like_text and self.cells[text]:  # "review" may hold ids, or verdicts
            raise self.error(f"the column {quoted(self.names[text])} does not look like the texts")
        return text

    def named(self, ranks: tuple[set[str], ...], taken: int | None) -> list[int]:
        for known in ranks:
            if found := [at for at, name in enumerate(self.names or []) if plain_name(name) in known and at != taken]:
                return found
        return []

    def like_text(self, taken: list[int]) -> list[int]:
        """Columns of words, less those that repeat a few values."""
        free = [at for at in range(len(self.cells)) if at not in taken]
        if len(self.cells) == 1:
            return free
        found = self._often(_WORDS, free) or self._often(_LETTER, free)
        variety = {at: len(set(self.cells[at])) for at in found}
        return [at for at in found if variety[at] == max(variety.values()) or 2 * variety[at] > len(self.cells[at])]

    def like_labels(self, text: int) -> list[int]:
        """Columns in which a value turns up twice, as it does not in one of ids."""
        free = [at for at, cells in enumerate(self.cells) if cells and at != text]
        repeating = [at for at in free if len(set(self.cells[at])) < len(self.cells[at])]
        return repeating or [at for at in free if len(self.cells[at]) < _FEW_ROWS]

    def _often(self, pattern: re.Pattern[str], positions: list[int]) -> list[int]:
        def matches(at: int) -> int:
            return sum(isinstance(cell, str) and bool(pattern.search(cell, 0, 200)) for cell in self.cells[at])

        return [at for at in positions if 3 * matches(at) > len(self.cells[at])]

    def only(self, role: str, candidates: list[int]) -> int:
        if len(candidates) == 1:
            return candidates[0]
        raise self.error(f"cannot tell which column holds the {role}s" if candidates else f"found no column of {role}s")

    def error(self, problem: str) -> FileError:
        shown = [quoted(name) for name in self.names or []] or [
            f"(starts {quoted(cells[0], 25)})" if cells else "(empty)" for cells in self.cells
        ]
        listed = ", ".join(f"{at + 1} {name}" for at, name in enumerate(shown[:40])) + ", ..." * (len(shown) > 40)
        flags = "--text-column and --label-column" if self.labelled else "--text-column"
        return FileError(f"{problem}; the columns are {listed}; choose with {flags}, by name or position")
