"""Work out what each word does to a label's logit: in one text, or over all that a bag model has learnt."""

import bisect
import itertools
import unicodedata
from typing import Any

import numpy as np

from lightkern.explanation import Explanation, Word
from lightkern.fitted import Fitted
from lightkern.models.bag import BagModel
from lightkern.models.base import TextModel, rows_at_once
from lightkern.text.letters import CLASS_MASK, IGNORED, LETTERS
from lightkern.text.subwords import cuts_reported_once
from lightkern.text.tokens import Tokens, tokenize
from lightkern.text.vocabulary import UNKNOWN

MOST_PASSES = 100  # of an encoder over one text; past so many words, neighbours are left out together


def explain(fitted: Fitted, text: str, label: Any = None) -> Explanation:
    model, calibration, classes = fitted.model, fitted.calibration, fitted.classes.tolist()
    if label is not None and label not in classes:
        raise ValueError(f"the label {label!r:.40} is not one of the model's classes, such as {classes[0]!r:.40}")
    logits = model.logits([text, ""])
    probabilities = calibration.probabilities(logits)[0]
    column = int(probabilities.argmax()) if label is None else classes.index(label)
    readout, tokens = _readouts(fitted, np.array([column]))[:, 0], tokenize([text])
    word_of_token, spans = _written_words(text, tokens)
    if isinstance(model, BagModel):
        shares = np.bincount(word_of_token, _token_shares(model, tokens, readout), len(spans))
    else:
        shares = _losses_when_left_out(model, text, spans, readout)
    logit, bias = (logits @ readout + fitted.multi_label * calibration.bias[column]).tolist()
    words = [Word(text[start:stop], start, stop, x) for (start, stop), x in zip(spans, shares.tolist(), strict=True)]
    return Explanation(
        text, classes[column], float(probabilities[column]), logit, bias, words, isinstance(model, BagModel)
    )


def top_words(fitted: Fitted, k: int) -> dict[Any, list[tuple[str, float]]]:
    """A word's score is the logit that it adds to an otherwise empty text, before the text is scaled to length 1."""
    model = fitted.model
    if not isinstance(model, BagModel):
        raise ValueError("an encoder has no list of words; give texts to take them from")
    words, ids = model.vocabulary.words()
    rows, classes, found = model.folded().rows[ids, :-1], fitted.classes.tolist(), {}
    size = rows_at_once(max(len(words), len(classes)))
    for first in range(0, len(classes), size):
        columns = np.arange(first, min(first + size, len(classes)))
        directions = _directions(model, _readouts(fitted, columns)).astype(np.float32)
        for column, scores in zip(columns, directions.T @ rows.T, strict=True):
            best = np.argpartition(-scores, k)[:k] if k < len(words) else np.arange(len(words))
            best = best[np.lexsort((best, -scores[best]))]
            pairs = ((unicodedata.normalize("NFC", words[word]), float(scores[word])) for word in best)
            found[classes[column]] = [(word, score) for word, score in pairs if score > 0]
    return found


def _readouts(fitted: Fitted, columns: np.ndarray) -> np.ndarray:
    """[classes, columns]: from a model's logits to the calibrated ones of these classes. A softmax is blind to what
    all its logits gain alike, so that is taken out."""
    count = len(fitted.classes)
    chosen = (np.arange(count)[:, None] == columns) - (0.0 if fitted.multi_label else 1 / count)
    return chosen * fitted.calibration.scale[:, None]


def _directions(model: BagModel, readouts: np.ndarray) -> np.ndarray:
    """The same, from a sum of the table's rows."""
    head = model.folded().head
    return readouts if head is None else head @ readouts


def _written_words(text: str, tokens: Tokens) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Which word of `text` each token is in, and where those start and stop. Tokens lie in the folded letters, of
    which one character may give several, as "½" does. Only accents are moved or dropped, so the others are counted."""
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    letters = LETTERS[codes]
    counts = ((letters != 0) & (letters != IGNORED) & (letters & CLASS_MASK == 0)).sum(axis=1)
    origins = np.append(np.repeat(np.arange(len(text)), counts), len(text))
    is_counted = tokens.letters & CLASS_MASK == 0
    counted_before, (firsts, ends) = is_counted.cumsum() - is_counted, tokens.spans.T
    starts = np.append(0, origins)[counted_before[firsts] + is_counted[firsts]]  # a lone accent takes what it is on
    starts, word_of_token = np.unique(starts, return_inverse=True)
    stops = starts + 1
    np.maximum.at(stops, word_of_token, origins[counted_before[ends]])
    stops[:-1] = np.minimum(stops[:-1], starts[1:])
    return word_of_token, list(zip(starts.tolist(), stops.tolist(), strict=True))


def _token_shares(model: BagModel, tokens: Tokens, readout: np.ndarray) -> np.ndarray:
    """A term counts once in a text, so its share is divided among its places; a pair's goes half to each word."""
    vocabulary, rows, places = model.vocabulary, model.folded().rows, np.arange(len(tokens.keys))
    words, pairs = vocabulary.ids(tokens.keys.reshape(-1)).reshape(-1, 2).T
    unknown = places[(words == UNKNOWN) & vocabulary.has_pieces]
    piece_keys, piece_offsets = tokens.pieces(unknown)
    terms = np.concatenate([words, pairs, pairs, vocabulary.ids(piece_keys)])
    owners = np.concatenate([places, places, (places - 1).clip(0), np.repeat(unknown, np.diff(piece_offsets))])
    distinct, which, repeats = np.unique(terms, return_inverse=True, return_counts=True)
    length = np.sqrt(rows[vocabulary.chunk_terms(tokens).ids, -1].sum(dtype=np.float64) + 1e-30)
    shares = rows[distinct, :-1] @ _directions(model, readout) / (repeats * length)
    return np.bincount(owners, shares[which], len(places))


def _losses_when_left_out(model: TextModel, text: str, spans: list[tuple[int, int]], readout: np.ndarray) -> np.ndarray:
    """How far the logit falls without each word. Words past the model's `max_length` get 0."""
    shares = np.zeros(len(spans))
    with cuts_reported_once() as cuts:
        model.logits([text])
        if cuts:
            spans = spans[: _words_read(model, text, spans)]
            text = text[: spans[-1][1] if spans else 0]
        edges = np.linspace(0, len(spans), min(len(spans), MOST_PASSES) + 1).round().astype(int)
        shorter = [_without(text, spans[first][0], spans[end - 1][1]) for first, end in itertools.pairwise(edges)]
        logits = model.logits([text, *shorter]) @ readout
        cuts.clear()  # the caller has warned of the text itself
    shares[: len(spans)] = np.repeat((logits[0] - logits[1:]) / np.diff(edges), np.diff(edges))
    return shares


def _words_read(model: TextModel, text: str, spans: list[tuple[int, int]]) -> int:
    """The fewest first words that give the model all the tokens that the whole text does."""
    tokenizer = model.tokenizer  # type: ignore[attr-defined]
    whole = len(tokenizer([text]).ids)
    return 1 + bisect.bisect_left(spans, whole, key=lambda span: len(tokenizer([text[: span[1]]]).ids))


def _without(text: str, start: int, stop: int) -> str:
    """With a space in its place only where it had a word on either side: some tokenizers count spaces."""
    before, after = text[:start], text[stop:]
    if before[-1:].isalnum() and after[:1].isalnum():
        return f"{before} {after}"
    if not before:
        return after.lstrip()
    return before + after if after[:1].isalnum() else before.rstrip() + after
