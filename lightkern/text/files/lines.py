"""Turn a stream of bytes into blocks of lines."""

import codecs
from collections.abc import Callable, Iterator

from lightkern.text.files.options import FileError

BLOCK_BYTES = 1 << 16  # small enough that a block's rows stay in cache, and are freed before the collector scans them
MAX_ROW_LENGTH = 1 << 26  # characters


def line_blocks(read: Callable[[int], bytes], encoding: str, errors: str = "strict") -> Iterator[list[str]]:
    """The lines that each call of `read` completes, without their line ends.

    Unlike `str.splitlines`, this takes U+0085, U+2028 or a stray carriage return to be part of a text.
    """
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    unfinished: list[str] = []
    count = length = 0
    while True:
        data = read(BLOCK_BYTES)
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                count += error.object.count(b"\n", 0, error.start)
            raise FileError(
                f"line {count + 1} is not {encoding} text; save the file as UTF-8, or name its encoding, such as "
                "--encoding utf-16 or --encoding cp1252"
            ) from error
        *lines, rest = text.split("\n")
        length += len(lines[0] if lines else rest)
        if length > MAX_ROW_LENGTH:
            raise FileError(f"line {count + 1} has over {MAX_ROW_LENGTH:,} characters; put each text on its own line")
        if not data and length:
            lines = [rest]
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            if "\ufeff" in text or lines[0].startswith("\ufeff"):  # files that were joined have a mark each
                lines = [line.removeprefix("\ufeff") for line in lines]
            if "\r" in text or lines[0].endswith("\r"):
                lines = [line.rstrip("\r") for line in lines]
            unfinished, length, count = [], len(rest), count + len(lines)
            yield lines
        if not data:
            return
        unfinished.append(rest)


def file_line_blocks(read: Callable[[int], bytes], encoding: str) -> Iterator[list[str]]:
    """`line_blocks` for a whole file, whose lines may end in a bare carriage return, as Excel for Mac writes them."""
    start = [read(BLOCK_BYTES)]
    bare_returns = start[0].count(b"\r") > 2 * start[0].count(b"\n") and "\r".encode(encoding) == b"\r"

    def read_on(size: int) -> bytes:
        data = start.pop() if start else read(size)
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if bare_returns else data

    return line_blocks(read_on, encoding)
