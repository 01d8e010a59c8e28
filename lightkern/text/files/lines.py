"""Turn a stream of bytes into blocks of lines."""

import codecs
import io
import itertools
import re
from collections.abc import Callable, Iterator

from lightkern.text.files.options import FileError

BLOCK_BYTES = 1 << 16  # small enough that a block's rows stay in cache, and are freed before the collector scans them
MAX_ROW_LENGTH = 1 << 26  # characters


def line_blocks(
    read: Callable[[int], bytes], encoding: str, errors: str = "strict", is_file: bool = False
) -> Iterator[list[str]]:
    """The lines that each call of `read` completes, without their line ends.

    Unlike `str.splitlines`, this takes U+0085, U+2028 or a stray carriage return to be part of a text.
    """
    pieces: Iterator[str] = codecs.iterdecode(iter(lambda: read(BLOCK_BYTES), b""), encoding, errors)
    unfinished: list[str] = []
    count = length = 0
    try:
        for piece in _with_line_feeds(pieces) if is_file else pieces:
            *lines, rest = piece.split("\n")
            length += len(lines[0] if lines else rest)
            if length > MAX_ROW_LENGTH:
                raise FileError(
                    f"line {count + 1} has over {MAX_ROW_LENGTH:,} characters; put each text on its own line"
                )
            if is_file and not count and "\0" in piece.lstrip().partition("\n")[0]:
                raise UnicodeError  # UTF-16 without a byte-order mark can be valid UTF-8
            if lines:
                lines[0] = "".join([*unfinished, lines[0]])
                unfinished, length, count = [], len(rest), count + len(lines)
                yield _trimmed(lines, piece)
            unfinished.append(rest)
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            count += error.object.count(b"\n", 0, error.start) or error.object.count(b"\r", 0, error.start)
        raise FileError(
            f"line {count + 1} is not {encoding} text; save the file as UTF-8, or name its encoding, such as "
            "--encoding utf-16, --encoding utf-16-le or --encoding cp1252"
        ) from error
    if length:
        yield _trimmed(["".join(unfinished)], "")


def _with_line_feeds(pieces: Iterator[str]) -> Iterator[str]:
    """A carriage return ends a line only in a file where it is the usual end, as in those of Excel for Mac."""
    for piece in pieces:
        if "\r" in piece and len(re.findall("\r[^\r\n]", piece)) >= 2 * piece.count("\n"):
            translator = io.IncrementalNewlineDecoder(None, translate=True)
            yield from map(translator.decode, itertools.chain([piece], pieces))
            yield translator.decode("", final=True)
            return
        yield piece
        if "\n" in piece:
            yield from pieces


def _trimmed(lines: list[str], piece: str) -> list[str]:
    """All but the first of the `lines` are wholly in `piece`, which is quicker to search."""
    if "\ufeff" in piece or lines[0].startswith("\ufeff"):  # files that were joined have a mark each
        lines = [line.removeprefix("\ufeff") for line in lines]
    if "\r" in piece or lines[0].endswith("\r"):
        lines = [line.rstrip("\r") for line in lines]
    return lines
