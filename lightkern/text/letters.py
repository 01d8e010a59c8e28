"""What each Unicode code point means to the tokenizer: a table of its plain, lower-case letters.

A letter is a uint32 that holds, from the top, its kind, its combining class and its code point. Saved models
depend on these rules, so a change to them needs a new `tokens.VERSION`.
"""

import re
import sys
import unicodedata

import numpy as np

# The kinds, in the order that the tokenizer compares them. A SINGLE is a word by itself, with any marks after it.
SPACE, SINGLE, LETTER, MARK, IGNORED = (kind << 29 for kind in range(1, 6))
CLASS_SHIFT = 21
CODE_MASK = (1 << CLASS_SHIFT) - 1
CLASS_MASK = 255 << CLASS_SHIFT
MAX_LETTERS = 4  # of one code point; no canonical decomposition is longer

# Rows are 0 until a text needs them: working out all of them takes seconds.
LETTERS = np.zeros((sys.maxunicode + 1, MAX_LETTERS), np.uint32)

_LOOKALIKES = str.maketrans("‘’ʼ`´“”„", "'''''\"\"\"")
_SELECTORS = re.compile("[\u034f\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")  # they only choose a glyph
_UNSPACED = re.compile(
    "[\u0e00-\u109f"  # Thai, Lao, Tibetan, Myanmar
    "\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff\uaa60-\uaadf"  # Khmer, Tai, Balinese, Javanese
    "\u2e80-\u312f\u3190-\ua4cf\uf900-\ufaff\U00017000-\U0001b2ff\U00020000-\U0003ffff]"  # Han, kana, Yi
)


def describe(codes: np.ndarray) -> None:
    """Fill the rows of `LETTERS` for these code points. Threads may race: they write the same values."""
    missing = np.unique(codes[LETTERS[codes, 0] == 0])
    rows = np.zeros((len(missing), MAX_LETTERS), np.uint32)
    for row, code in zip(rows, missing.tolist(), strict=True):
        letters = [_letter(character) for character in _fold(chr(code))]
        row[: len(letters)] = letters
    LETTERS[missing, 1:] = rows[:, 1:]
    LETTERS[missing, 0] = rows[:, 0]  # last, since it says that the row is ready


def _fold(character: str) -> str:
    """Its compatibility decomposition, in lower case."""
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFD", character).translate(_LOOKALIKES))
    # The Greek iota subscript is a mark that folds to a letter, which would then not be put in canonical order.
    lower = "".join(part if unicodedata.combining(part) else part.casefold() for part in plain)
    folded = unicodedata.normalize("NFKD", lower).translate(_LOOKALIKES)
    return folded if len(folded) <= MAX_LETTERS else character


def _letter(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] == "Z" or category == "Cc" or character == "\u200b":
        return SPACE | ord(" ")
    if category == "Cf" or _SELECTORS.match(character):
        return IGNORED
    if category[0] == "M":
        return MARK | unicodedata.combining(character) << CLASS_SHIFT | ord(character)
    in_words = category[0] in "LN" and not _UNSPACED.match(character)
    return (LETTER if in_words else SINGLE) | ord(character)


describe(np.arange(128))
