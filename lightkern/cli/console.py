"""Messages and progress bars for the person at the terminal."""

import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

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
    if not sys.stderr.isatty() or not (progress := reader.progress()):
        yield from reader
        return
    from tqdm import tqdm

    with tqdm(total=progress[1], unit="B", unit_scale=True, delay=1, leave=False) as bar:
        for batch in reader:
            yield batch
            bar.update((reader.progress() or progress)[0] - bar.n)
