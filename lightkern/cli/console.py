"""Messages for the person at the terminal."""

import os
import sys
from typing import TextIO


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
