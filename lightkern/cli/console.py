"""Messages and progress bars for the person at the terminal."""

import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

from lightkern.progress import progress

if TYPE_CHECKING:
    from lightkern.text.files.reader import Batch, Reader


def say(message: str, stream: TextIO | None = None, end: str = "\n") -> None:
    """Print a remark. Work goes on if nobody is listening: `lightkern train ... | head -1` still saves its model."""
    stream = stream or sys.stdout
    try:
        print(message, file=stream, end=end, flush=True)
    except OSError:
        abandon(stream)


def abandon(stream: TextIO) -> None:
    """Send the rest of a stream nowhere, so that Python does not complain of it at exit."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def with_progress(reader: "Reader") -> Iterator["Batch"]:
    """The reader's batches, with a bar on a terminal if they take over a second."""
    shown = 0
    with progress("reading", reader.size, "bytes" if reader.size else "rows") as advance:
        for batch in reader:
            yield batch
            done = reader.bytes_read() if reader.size else reader.rows
            advance(done - shown)
            shown = done
