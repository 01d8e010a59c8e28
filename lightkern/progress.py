"""Progress bars on long work, silent when standard error is not a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator

SECONDS_BEFORE_SHOWING = 1.0


@contextlib.contextmanager
def progress(description: str, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each amount done."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda done: None
        return
    from tqdm import tqdm

    with tqdm(desc=description, total=total, unit=f" {unit}", delay=SECONDS_BEFORE_SHOWING, leave=False) as bar:
        yield bar.update
