"""Show users' text in a terminal or a plot, where it must not act as anything but text."""

import json
import re
import unicodedata

# Control characters, line separators, overrides of the writing direction, and what UTF-8 or XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

_encode_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def printable(value: object, limit: int | None = None) -> str:
    """`value` on one line, with control characters spelled out, cut to `limit` characters."""
    text = str(value)
    if limit is not None and len(text) > limit:
        text = text[: limit - 3] + "..."
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def as_json(value: object) -> str:
    """One line of JSON in which letters of any script can be read, and control characters are spelled out."""
    line = _encode_json(value)
    return line if line.isprintable() else _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def quoted(value: object, limit: int = 40) -> str:
    return f"'{printable(value, limit)}'"


def shown_label(label: object, limit: int = 50) -> str:
    if isinstance(label, list):
        label = f"[{', '.join(map(str, label))}]"
    return printable(label, limit)


def counted(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def aligned(rows: list[list[str]]) -> list[str]:
    """Lines of a table: the first column to the left, the others to the right."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *rest in rows:
        cells = [" " * (width - _width(cell)) + cell for cell, width in zip(rest, widths[1:], strict=True)]
        lines.append("  ".join([first + " " * (widths[0] - _width(first)), *cells]).rstrip())
    return lines


def _width(text: str) -> int:
    return sum(
        1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text if not unicodedata.combining(letter)
    )
