"""Tokenize many texts a chunk at a time, on every core. Chunks do not depend on the number of threads."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from lightkern.text.tokens import Tokens, tokenize
from lightkern_kernels.cpu.team import thread_count

Result = TypeVar("Result")

CHUNK_CHARACTERS = 1 << 16  # its arrays then fit a core's own cache
TEXT_CHARACTERS = 8  # what a text costs beyond its length, so that a chunk of empty texts is bounded too
MAX_THREADS = 8  # about a tenth of the work holds the GIL


def map_chunks(function: Callable[[Tokens], Result], texts: Sequence[str], in_turn: bool = False) -> list[Result]:
    """`function` of each chunk's tokens; there is at least one chunk. With `in_turn` the calls come one at a time
    and in order, and only the tokenizing is shared out."""
    if len(texts) <= 1:
        return [function(tokenize(texts))]
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    chunk_of_text = (lengths + TEXT_CHARACTERS).cumsum() // CHUNK_CHARACTERS
    cuts = [0, *((chunk_of_text[1:] != chunk_of_text[:-1]).nonzero()[0] + 1).tolist(), len(texts)]
    results: list[Any] = [None] * (len(cuts) - 1)
    unclaimed = iter(range(len(results)))
    done = [threading.Event() for _ in results] if in_turn else []

    def work() -> None:
        try:
            for chunk in unclaimed:
                tokens = tokenize(texts[cuts[chunk] : cuts[chunk + 1]], lengths[cuts[chunk] : cuts[chunk + 1]])
                if in_turn and chunk:
                    done[chunk - 1].wait()
                results[chunk] = function(tokens)
                if in_turn:
                    done[chunk].set()
        except BaseException:  # Ctrl-C too: leave the other threads nothing to do or to wait for
            list(unclaimed)
            for event in done:
                event.set()
            raise

    # This thread works too, and nobody sleeps between chunks: waking a thread costs a good part of one.
    helpers = min(thread_count(), MAX_THREADS, len(results) // (8 if in_turn else 2)) - 1
    if helpers <= 0:
        work()
        return results
    with ThreadPoolExecutor(helpers) as pool:  # made afresh, so a forked child has one too
        futures = [pool.submit(work) for _ in range(helpers)]
        work()
        for future in futures:
            future.result()
    return results
