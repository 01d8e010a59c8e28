"""Tokenize many texts a chunk at a time, on every core. Chunks do not depend on the number of threads."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from lightkern.text.tokens import Tokens, tokenize
from lightkern_kernels.cpu.team import thread_count

Result = TypeVar("Result")

CHUNK_CHARACTERS = 1 << 16  # its arrays then fit a core's own cache
TEXT_CHARACTERS = 8  # what a text costs beyond its length, so that a chunk of empty texts is bounded too


def map_chunks(function: Callable[[Tokens], Result], texts: Sequence[str]) -> Iterator[Result]:
    """`function` of each chunk's tokens, in order. There is always at least one chunk."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    if len(texts) <= 1:
        yield function(tokenize(texts, lengths))
        return
    chunk_of_text = (lengths + TEXT_CHARACTERS).cumsum() // CHUNK_CHARACTERS
    cuts = [0, *(np.flatnonzero(chunk_of_text[1:] != chunk_of_text[:-1]) + 1).tolist(), len(texts)]

    def work(start: int, stop: int) -> Result:
        return function(tokenize(texts[start:stop], lengths[start:stop]))

    threads = min(thread_count(), (len(cuts) - 1) // 2)
    if threads <= 1:
        yield from itertools.starmap(work, itertools.pairwise(cuts))
        return
    with ThreadPoolExecutor(threads) as pool:  # made afresh, so a forked child has one too
        pending: deque[Future[Result]] = deque()
        for start, stop in itertools.pairwise(cuts):
            pending.append(pool.submit(work, start, stop))
            if len(pending) > 2 * threads:  # results that wait for a slow reader take memory
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
