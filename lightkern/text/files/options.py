"""What a user can say about a file, and the error for one that cannot be read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

FORMATS = ("csv", "tsv", "jsonl", "parquet", "xlsx", "fasttext", "lines")


class FileError(ValueError):
    """A file is damaged or ambiguous. The message names the file, the row if there is one, and the remedy."""


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """Each but the last is also a flag of the command line. What is None is worked out from the file."""

    text_column: str | int | None = None  # a name, or a position counted from 1
    label_column: str | int | None = None
    label_separator: str | None = None  # between the labels of one cell; "none" says that a cell is one label
    header: bool | None = None
    format: str | None = None  # one of FORMATS
    encoding: str = "utf-8"
    sheet: str | None = None
    trained_on: Mapping[str, str] = field(default_factory=dict, hash=False)  # a model's "text" and "label" columns

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"unknown format {self.format!r}; choose one of {', '.join(FORMATS)}")
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {self.encoding!r}; usual ones are utf-8, utf-16 and cp1252") from None
