"""A pretrained model's tokenizer: texts in, packed ids out."""

import collections
import contextlib
import contextvars
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lightkern.extras import require
from lightkern.text.display import counted
from lightkern_kernels.interface import Bags

TEXTS_AT_ONCE = 2048  # the library keeps about 100 bytes a token
CHARACTERS_A_TOKEN = 12  # far more than in real text

_tally: contextvars.ContextVar[collections.Counter[int] | None] = contextvars.ContextVar("cut texts", default=None)


class CutTextsWarning(UserWarning):
    """Some texts were longer than the model reads."""


def _report_cut(count: int, max_length: int) -> None:
    if (tally := _tally.get()) is not None:
        tally[max_length] += count
    elif count:
        texts = counted(count, "text was", "texts were")
        warnings.warn(f"{texts} cut to the first {max_length} tokens", CutTextsWarning, stacklevel=3)


@contextlib.contextmanager
def cuts_reported_once() -> Iterator[collections.Counter[int]]:
    """Add up the texts that are cut within this block, and warn at its end of those still in the tally."""
    outer, tally = _tally.get(), collections.Counter[int]()
    _tally.set(tally)
    try:
        yield tally
    finally:
        _tally.set(outer)
    for max_length, count in tally.items():
        _report_cut(count, max_length)


def tokenizers() -> Any:
    library = require("tokenizers", "encoders", "a transformer encoder")
    if not library.__version__.startswith("0."):
        raise ImportError(f'an encoder cannot use tokenizers {library.__version__}; run pip install "tokenizers<1"')
    return library


class Tokenizer:
    """`definition` is the text of a `tokenizer.json`. `max_length` counts the special tokens."""

    def __init__(self, definition: str, max_length: int, vocabulary: int) -> None:
        self.definition, self.max_length, self.vocabulary = definition, max_length, vocabulary
        library = tokenizers()
        try:
            self._inner = library.Tokenizer.from_str(definition)
        except Exception as error:  # the library raises nothing narrower
            raise ValueError(f"the tokenizer cannot be read: {error}") from None
        if max_length <= (special := self._inner.num_special_tokens_to_add(False)):
            raise ValueError(f"max_length must be above {special}, which the special tokens take, not {max_length}")
        self._inner.no_padding()
        self._inner.enable_truncation(max_length)

    def __call__(self, texts: Sequence[str]) -> Bags:
        """Warns with the count of texts that were cut."""
        if isinstance(texts, str):
            raise TypeError("texts must be a list of strings; put a single text in a list")
        pieces, lengths, cut, texts = [np.empty(0, np.int32)], [0], 0, list(texts)
        for row, text in enumerate(texts):
            if not isinstance(text, str):
                kind = type(text).__name__
                raise TypeError(f"texts[{row}] is {kind} {text!r:.40}, not str; drop or fill missing texts")
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            encodings = self._encode(texts[start : start + TEXTS_AT_ONCE])
            pieces.append(np.fromiter(itertools.chain.from_iterable(each.ids for each in encodings), np.int32))
            lengths += map(len, encodings)
            cut += sum(map(self._was_cut, encodings))
        ids = np.concatenate(pieces)
        if len(ids) >= 2**31:
            raise ValueError(f"the texts hold {len(ids):,} tokens, past the limit of 2**31; use fewer at a time")
        if max(lengths) > self.max_length or ids.view(np.uint32).max(initial=0) >= self.vocabulary:
            raise ValueError(f"the tokenizer does not belong to this model, which knows {self.vocabulary} tokens")
        _report_cut(cut, self.max_length)
        return Bags(ids, np.cumsum(lengths, dtype=np.int32), None)

    def token(self, number: int) -> str | None:
        return self._inner.id_to_token(number)

    def _was_cut(self, encoding: Any) -> bool:
        return len(encoding) == self.max_length and bool(encoding.overflowing)

    def _encode(self, texts: list[str]) -> list[Any]:
        """Of a long text only the first words are read, unless they turn out to be too few."""
        limit = CHARACTERS_A_TOKEN * self.max_length
        starts = [text[:space] if (space := text.find(" ", limit)) > 0 else text for text in texts]
        encodings = self._inner.encode_batch_fast(list(map(_valid, starts)))
        for row, text in enumerate(texts):
            if len(starts[row]) < len(text) and not self._was_cut(encodings[row]):
                encodings[row] = self._inner.encode(_valid(text))
        return encodings


def _valid(text: str) -> str:
    """The library refuses lone surrogates."""
    return text if text.isascii() else text.encode(errors="replace").decode()
