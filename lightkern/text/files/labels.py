"""Read label cells, and notice several labels that were joined into one."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal

from lightkern.text.display import counted, quoted
from lightkern.text.files.table import Cell

Label = str | tuple[str, ...]

_ITEM = r"""'[^']*'|"[^"]*"|-?\d++"""
_WRITTEN_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM})[\s,]*+)*+\]")  # as pandas, NumPy or JSON writes one into a cell
_BIT = r"""['"]?(?:[01](?:\.0*)?|true|false)['"]?"""
_ONE_HOT = re.compile(rf"[\[(]\s*{_BIT}(?:[\s,]+{_BIT})+\s*[\])]", re.IGNORECASE)
_MAX_REMEMBERED = 100_000


class LabelParser(dict[Cell, Label | None]):
    """Maps a cell to its label, its several labels, or None if it has none. A dict, since most cells are repeats."""

    def __init__(self, separator: str | None) -> None:
        self.whole_cells = separator in ("none", "")
        self.separator = None if self.whole_cells else separator
        self.saw_several = False
        self.all_one_hot = True  # of the cells so far that hold a label

    def __missing__(self, cell: Cell) -> Label | None:
        if len(self) > _MAX_REMEMBERED:
            self.clear()
        label = self[cell] = self._parse(cell)
        self.saw_several |= isinstance(label, tuple)
        if label and self.all_one_hot:
            self.all_one_hot = self._is_one_hot(cell)
        return label

    def _is_one_hot(self, cell: Cell) -> bool:
        """Whether it is a list of only 0s and 1s. One such cell may name the classes 0 and 1; a whole file does not."""
        if isinstance(cell, tuple):
            cell = f"[{','.join(cell)}]"
        elif self.whole_cells:
            return False
        elif self.separator:
            cell = f"[{cell.strip('[]() ').replace(self.separator, ',')}]"
        return bool(_ONE_HOT.fullmatch(cell.strip()))

    def _parse(self, cell: Cell) -> Label | None:
        if isinstance(cell, tuple):
            parts = list(cell)
        elif not self.whole_cells and _WRITTEN_LIST.fullmatch(cell.strip()):
            parts = [item[1:-1] if item[0] in "'\"" else item for item in re.findall(_ITEM, cell)]
        elif self.separator:
            parts = cell.split(self.separator)
        else:
            return tidy(cell) or None
        return tuple(dict.fromkeys(filter(None, map(tidy, parts))))


def tidy(label: str) -> str:
    """Without the differences that nobody can see."""
    return unicodedata.normalize("NFC", label.strip())


def meaning(label: object) -> object:
    """What is the same for "Yes" and "yes", and for 1, "1.0", True and "TRUE"."""
    text = unicodedata.normalize("NFKC", str(label)).strip().casefold()
    if re.fullmatch(r"[-+]?\d+(\.\d*)?(e[-+]?\d{1,3})?", text):
        return Decimal(text)
    return {"true": 1, "false": 0}.get(text, text)


def twice_spelt(labels: Iterable[str]) -> str | None:
    """A message about two labels that may be one. They are kept apart: only the user can tell."""
    spellings: dict[object, str] = {}
    for label in labels:
        if (other := spellings.setdefault(meaning(label), label)) != label:
            return f"{quoted(other)} and {quoted(label)} are spelled differently, so they are two classes"
    return None


def doubts(counts: Mapping[str, int]) -> Iterator[str]:
    """Classes that may be slips of typing."""
    if message := twice_spelt(counts):
        yield message
    if lone := [label for label, count in counts.items() if count == 1]:
        yield f"only one row for {counted(len(lone), 'class', 'classes')}, such as {quoted(lone[-1])}"


def find_joined(labels: Collection[str], known: Collection[str] = ()) -> tuple[str, str] | None:
    """A label that looks like several, and what separates them. Those that are `known` are taken as they are.

    "Toys, Games" can be one class, but not if a part of it is also seen elsewhere. Spaces and slashes are common
    inside one label, so there every part must be a label of its own.
    """
    whole = {*labels, *known}
    for separator in ",;|\n/+& ":
        seen_in: dict[str, str] = {}
        for label in labels:
            if separator not in label or label in known:
                continue
            parts = [part.strip() for part in label.split(separator) if part.strip()]
            if separator in ",;|\n":
                joined = any(part in whole or seen_in.setdefault(part, label) != label for part in parts)
            else:
                joined = len(set(parts)) > 1 and whole.issuperset(parts)
            if joined:
                return label, separator
    return None


def joined_message(label: str, separator: str) -> str:
    spelled = "$'\\n'" if separator == "\n" else f"'{separator}'"
    return (
        f"the label {quoted(label)} looks like several joined together; split them with --label-separator {spelled}, "
        "or keep each cell as one label with --label-separator none"
    )
