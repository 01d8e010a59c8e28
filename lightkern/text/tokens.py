"""Split texts into words, and give each word, pair of words and piece of a word a 40-bit key.

A word is a run of letters and digits. Punctuation, emoji and the characters of scripts that are written without
spaces are each a word of their own. No word holds a space, so a text's words are those of its `split()` parts.
"""

from codecs import utf_32_le_encode
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lightkern.text.letters import (
    CLASS_MASK,
    CODE_MASK,
    IGNORED,
    LETTER,
    LETTERS,
    MARK,
    MAX_LETTERS,
    SINGLE,
    SPACE,
    describe,
)
from lightkern_kernels.cpu.compiling import either, helper, jit

VERSION = 1  # saved with a model; raise it if any text's keys change
KEY_BITS = 40
WORD, PAIR, PIECE = range(1, 4)  # the top two bits of a key
KIND_SHIFT = KEY_BITS - 2
LONGEST_WORD = 40  # letters; a longer run is cut into several words
# Letters, counting a space at either end of the word. Adding those of 3 and 5 triples the work and gains nothing.
PIECE_LETTERS = 4
EXTRA_PIECES = 3 - PIECE_LETTERS  # a word has as many pieces as letters, plus this
MAX_MARKS = 32  # a taller stack of accents is noise, and is dropped

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
u64 = np.uint64  # as an index it also spares Numba's check for a negative one


class Tokens(NamedTuple):
    """The words of some texts. Text `t` has words `offsets[t]` to `offsets[t + 1]`."""

    letters: np.ndarray  # uint32, as in letters.py
    spans: np.ndarray  # int32 [words, 2]: where each starts and ends in `letters`
    keys: np.ndarray  # uint64 [words, 2]: the word's key, and that of its pair with the word before
    offsets: np.ndarray  # int32 [texts + 1]

    def word_keys(self) -> np.ndarray:
        return self.keys[:, 0].copy()

    def spell(self, words: np.ndarray) -> str:
        """The words at these positions, in lower case and decomposed, with a space after each."""
        starts, ends = self.spans[words].T
        lengths = ends - starts + 1
        stops = lengths.cumsum()
        codes = self.letters[np.arange(lengths.sum()) + np.repeat(ends + 1 - stops, lengths)] & CODE_MASK
        codes[stops - 1] = ord(" ")
        return codes.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")

    def pieces(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The keys of the pieces of the words at these positions, and each word's offset in them."""
        starts, ends = self.spans.take(words, axis=0).T
        offsets = np.zeros(len(words) + 1, np.int32)
        np.cumsum(ends - starts + EXTRA_PIECES, out=offsets[1:])
        return piece_keys(self.letters, self.spans, words.astype(np.int32), offsets[-1]), offsets


def tokenize(texts: Sequence[str], lengths: np.ndarray | None = None) -> Tokens:
    """`lengths` is each text's `len`, as int64, if the caller has them."""
    if lengths is None:
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return Tokens._make(on_code_points(tokens_of, "".join(texts), lengths))


def on_code_points(function: Callable[..., Any], text: str, *arguments: Any) -> Any:
    """Call a function of a text's code points and the table of letters. It returns None if that lacks some."""
    codes = np.frombuffer(utf_32_le_encode(text, "surrogatepass")[0], np.uint32)
    while (result := function(codes, LETTERS, *arguments)) is None:
        describe(codes)
    return result


@either
def tokens_of(codes: np.ndarray, table: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, ...] | None:
    letters = np.empty(MAX_LETTERS * len(codes) + len(lengths), np.uint32)  # only the part that is used costs memory
    offsets = np.empty(len(lengths) + 1, np.int32)
    size = _fold(letters, offsets, codes, lengths, table)
    if size < 0:
        return None
    spans, keys = np.empty((size, 2), np.int32), np.empty((size, 2), np.uint64)
    count = _split(spans, keys, offsets, letters)
    return letters[:size], spans[:count], keys[:count], offsets


@jit
def _fold(letters: np.ndarray, offsets: np.ndarray, codes: np.ndarray, lengths: np.ndarray, table: np.ndarray) -> int:
    """Write each text's letters, in canonical order, and a space. Returns how many, or -1 if `table` lacks a row."""
    start = size = offsets[0] = 0
    for text in range(len(lengths)):
        marks, marks_end = 0, -1
        for position in range(start, start + lengths[text]):
            code = codes[u64(position)]
            if code < 128:
                letters[u64(size)] = table[code, 0]
                size += 1
                continue
            if table[code, 0] == 0:
                return -1
            for column in range(MAX_LETTERS):
                letter = table[code, column]
                if letter == 0 or letter == IGNORED:
                    continue
                place = size
                if letter & CLASS_MASK:
                    marks = marks + 1 if marks_end == size else 1
                    if marks > MAX_MARKS:
                        size = marks_end = size - MAX_MARKS * (marks == MAX_MARKS + 1)
                        continue
                    while place > size - marks + 1 and letters[place - 1] & CLASS_MASK > letter & CLASS_MASK:
                        letters[place] = letters[place - 1]
                        place -= 1
                    marks_end = size + 1
                letters[u64(place)] = letter
                size += 1
        start += lengths[text]
        letters[size] = SPACE
        size += 1
        offsets[text + 1] = size
    return size


@helper
def _absorb(state: np.uint64, value: int | np.uint64) -> np.uint64:
    return (state ^ u64(value)) * _MULTIPLIER


@helper
def _key(state: np.uint64, kind: int) -> np.uint64:
    return ((state ^ state >> u64(32)) * _MULTIPLIER) >> u64(64 - KIND_SHIFT) | u64(kind << KIND_SHIFT)


@jit
def _split(spans: np.ndarray, keys: np.ndarray, offsets: np.ndarray, letters: np.ndarray) -> int:
    """Find the words, and turn `offsets` from letters to words. Returns how many there are."""
    position = count = 0
    for text in range(1, len(offsets)):
        end, previous = offsets[text], u64(0)
        while position < end:
            start, letter = position, letters[u64(position)]
            position += 1
            if letter < SINGLE:
                continue
            joins = LETTER if letter >= LETTER else MARK
            state = _absorb(u64(0), letter & CODE_MASK)
            while letters[u64(position)] >= joins and position - start < LONGEST_WORD:
                state = _absorb(state, letters[u64(position)] & CODE_MASK)
                position += 1
            word = _key(state, WORD)
            spans[u64(count), 0], spans[u64(count), 1] = start, position
            keys[u64(count), 0], keys[u64(count), 1] = word, _key(_absorb(state, previous), PAIR)
            previous = word
            count += 1
            position += letters[u64(position)] < SINGLE  # stepping over a space here saves a mispredicted branch
        offsets[text] = count
    return count


@jit
def piece_keys(letters: np.ndarray, spans: np.ndarray, words: np.ndarray, total: np.int32) -> np.ndarray:
    keys, count = np.empty(np.int64(total), np.uint64), 0
    for index in range(len(words)):
        start, end = spans[words[index], 0], spans[words[index], 1]
        for first in range(start - 1, end + 2 - PIECE_LETTERS):
            state = u64(0)
            for step in range(PIECE_LETTERS):
                position = first + step
                code = letters[u64(max(start, position))] & CODE_MASK
                state = _absorb(state, code if (start <= position) & (position < end) else 32)
            keys[u64(count)] = _key(state, PIECE)
            count += 1
    return keys
