"""The words, pairs of words and pieces of words that a bag model knows, and the ones that a text holds."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from lightkern.text.chunks import map_chunks
from lightkern.text.keys import KeyCounter, build_table, commonest, find
from lightkern.text.tokens import EXTRA_PIECES, KEY_BITS, KIND_SHIFT, PAIR, WORD, Tokens, piece_keys, tokenize
from lightkern_kernels.cpu.compiling import either, helper, jit
from lightkern_kernels.interface import Bags

UNKNOWN = 0  # the id of every word and pair that is not in the vocabulary
MAX_SIZE = 1 << 21
# Pieces multiply the work by three. They add nothing where texts are long, or so many that every spelling is seen.
PIECES_TEXT_WORDS, PIECES_TOTAL_WORDS = 80, 4_000_000
RARE_PAIRS_TOTAL_WORDS = 500_000  # past this, pairs that occur once are most of the features and add nothing

u64 = np.uint64


class Vocabulary:
    """Feature `i` has the key `keys[i]`. `spellings` holds the words, each followed by a space.

    It never changes, so threads may share it: `grown` and `subset` make new ones.
    """

    def __init__(self, keys: np.ndarray, spellings: str, has_pieces: bool) -> None:
        self.keys, self.spellings, self.has_pieces = keys, spellings, has_pieces
        self.slots = build_table(keys[1:], np.arange(1, len(keys)))
        self.pieces = self._find_pieces()  # bag `i` holds the distinct pieces of feature `i`

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def kinds(self) -> np.ndarray:
        """WORD, PAIR or PIECE for each feature; 0 for UNKNOWN."""
        return (self.keys >> u64(KIND_SHIFT)).astype(np.uint8)

    def ids(self, keys: np.ndarray) -> np.ndarray:
        """The id of each of the flat `keys`, or UNKNOWN."""
        return find(self.slots, keys)

    def words(self) -> tuple[list[str], np.ndarray]:
        """The words, in lower case and decomposed (NFKD), and their ids."""
        tokens = tokenize([self.spellings])
        return tokens.spell(np.arange(len(tokens.keys))).split(" ")[:-1], find(self.slots, tokens.word_keys())

    @classmethod
    def learn(cls, texts: Sequence[str], limit: int = MAX_SIZE, more_texts: Iterable[Sequence[str]] = ()) -> Self:
        """The commonest features of `texts` and of the blocks in `more_texts`, at most `limit`."""
        return cls._add(np.zeros(1, u64), "", None, itertools.chain([texts], more_texts), limit)

    def grown(self, texts: Sequence[str], limit: int = MAX_SIZE) -> Self:
        """With the new features of `texts` after the old ones, which keep their ids."""
        return self._add(self.keys, self.spellings, self, [texts], limit)

    def subset(self, ids: np.ndarray) -> Self:
        """Only these features, in this order. The first is UNKNOWN."""
        keys, words = self.keys[ids], tokenize([self.spellings])
        return type(self)(keys, words.spell(np.flatnonzero(np.isin(words.word_keys(), keys))), self.has_pieces)

    @classmethod
    def _add(
        cls, known: np.ndarray, spellings: str, old: "Vocabulary | None", blocks: Iterable[Sequence[str]], limit: int
    ) -> Self:
        def commonest_new(
            keys: np.ndarray, counts: np.ndarray, wanted: np.ndarray, room: int
        ) -> tuple[np.ndarray, ...]:
            wanted = np.flatnonzero(wanted if old is None else wanted & (find(old.slots, keys) == UNKNOWN))
            return commonest(keys[wanted], counts[wanted], max(room, 0))

        keys, counts, words, word_count, text_count = _count_words_and_pairs(blocks, 2 * limit)
        short = word_count <= min(PIECES_TEXT_WORDS * text_count, PIECES_TOTAL_WORDS)
        has_pieces = short if old is None else old.has_pieces
        room = limit - len(known)
        wanted = (counts > (word_count > RARE_PAIRS_TOTAL_WORDS)) | (keys >> u64(KIND_SHIFT) != PAIR)
        keys, _ = commonest_new(keys, counts, wanted, room - room // 3 * has_pieces)
        # Common features come first, so that their rows share cache lines.
        ranks = find(build_table(keys, np.arange(1, len(keys) + 1)), words.word_keys())
        position_of_rank = np.full(len(keys) + 1, -1, np.int32)
        position_of_rank[ranks] = np.arange(len(ranks))
        kept = position_of_rank[1:].compress(position_of_rank[1:] >= 0)
        pieces, counts = np.unique(words.pieces(kept if has_pieces else kept[:0])[0], return_counts=True)
        pieces, _ = commonest_new(pieces, counts.astype(u64), counts > 0, room - len(keys))
        return cls(np.concatenate([known, keys, pieces]), spellings + words.spell(kept), has_pieces)

    @classmethod
    def restore(cls, keys: np.ndarray, spellings: np.ndarray, has_pieces: bool) -> Self:
        """From saved arrays, which may be damaged. `spellings` is UTF-8."""
        if keys.dtype != u64 or keys.ndim != 1 or not 0 < len(keys) <= MAX_SIZE or spellings.dtype != np.uint8:
            raise ValueError("the vocabulary's arrays have the wrong type or size")
        ordered = np.sort(keys)
        in_range = len(keys) == 1 or (ordered[1] >= WORD << KIND_SHIFT and ordered[-1] < 1 << KEY_BITS)
        if keys[0] != 0 or not in_range or (ordered[1:] == ordered[:-1]).any():
            raise ValueError("the vocabulary's keys are out of range or repeated")
        return cls(keys, spellings.tobytes().decode("utf-8", "surrogatepass"), has_pieces)

    def _find_pieces(self) -> Bags:
        if not self.has_pieces:
            return Bags(np.empty(0, np.int32), np.zeros(len(self) + 1, np.int32), None)
        words = tokenize([self.spellings])
        position_of_id = np.full(len(self), -1, np.int32)
        position_of_id[find(self.slots, words.word_keys())] = np.arange(len(words.keys))
        position_of_id[UNKNOWN] = -1
        is_word = position_of_id >= 0
        keys, offsets = words.pieces(position_of_id.compress(is_word))
        offsets = offsets[np.concatenate([[0], is_word.cumsum()])]
        none = np.zeros_like(offsets)
        return Bags(*_distinct(none[:0], none, find(self.slots, keys), offsets, len(self)), None)

    def chunk_terms(self, tokens: Tokens) -> Bags:
        """Each text's terms: its distinct words and pairs, an UNKNOWN for each other one, and the distinct pieces of
        its unknown words. A known word stands for its own pieces too."""
        return Bags(*terms_of(tokens, self.slots, self.has_pieces, len(self.keys)), None)

    def terms(self, texts: Sequence[str]) -> list[Bags]:
        """`chunk_terms` of consecutive chunks of `texts`."""

        def compact_terms(tokens: Tokens) -> Bags:
            ids, offsets, _ = self.chunk_terms(tokens)
            return Bags(ids.copy(), offsets, None)  # without the spare room behind it

        return map_chunks(compact_terms, texts)


def _count_words_and_pairs(
    blocks: Iterable[Sequence[str]], limit: int
) -> tuple[np.ndarray, np.ndarray, Tokens, int, int]:
    """Their keys and counts, each word as a token, and the total numbers of words and of texts."""
    counter, spellings, spelt, word_count, text_count = KeyCounter(limit), "", 0, 0, 0

    def count(tokens: Tokens) -> tuple[str, int, int]:
        fresh = counter.add(tokens.keys.reshape(-1))
        words = fresh.compress(fresh & 1 == 0) >> 1
        return tokens.spell(words), len(words), len(tokens.keys)

    for texts in blocks:
        if spelt > limit // 2:  # drop the words that the counter has forgotten
            words = tokenize([spellings])
            keys, firsts = np.unique(words.word_keys(), return_index=True)
            kept = firsts[find(counter.slots, keys) > 0]
            spellings, spelt = words.spell(kept), 0
            del words
        fresh, fresh_counts, totals = zip(*map_chunks(count, texts, in_turn=True), strict=True)
        spellings, spelt = spellings + "".join(fresh), spelt + sum(fresh_counts)
        word_count, text_count = word_count + sum(totals), text_count + len(texts)
    return *counter.items(), tokenize([spellings]), word_count, text_count


@either
def terms_of(tokens: Any, slots: np.ndarray, has_pieces: bool, vocabulary_size: int) -> tuple[np.ndarray, np.ndarray]:
    """The ids and offsets of `chunk_terms`."""
    letters, spans, keys, offsets = tokens
    ids = find(slots, keys.ravel())
    unknown, piece_offsets = _words_to_cut(ids, offsets, spans, has_pieces)
    piece_ids = find(slots, piece_keys(letters, spans, unknown, piece_offsets[-1]))
    return _distinct(ids, offsets, piece_ids, piece_offsets, vocabulary_size)


@jit
def _words_to_cut(
    ids: np.ndarray, offsets: np.ndarray, spans: np.ndarray, has_pieces: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the unknown words, and each text's offset in their pieces."""
    unknown, piece_offsets = np.empty(len(spans), np.int32), np.empty(len(offsets), np.int32)
    count = pieces = piece_offsets[0] = 0
    for text in range(1, len(offsets)):
        for word in range(offsets[text - 1], offsets[text] * has_pieces):
            unknown[count], cut = word, ids[2 * word] == UNKNOWN
            count += cut
            pieces += cut * (spans[word, 1] - spans[word, 0] + EXTRA_PIECES)
        piece_offsets[text] = pieces
    return unknown[:count], piece_offsets


@helper
def _append_unseen(out: np.ndarray, size: int, seen: np.ndarray, feature: int, unknown_counts: bool) -> int:
    bit, bits = u64(1) << u64(feature & 63), seen[u64(feature >> 6)]
    seen[u64(feature >> 6)] = bits | bit
    out[u64(size)] = feature
    return size + (unknown_counts if feature == UNKNOWN else bits & bit == 0)


@jit
def _distinct(
    ids: np.ndarray, word_offsets: np.ndarray, piece_ids: np.ndarray, piece_offsets: np.ndarray, vocabulary_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Join each text's `ids`, two a word, and its pieces, without repeats and without unknown pieces."""
    out, offsets = np.empty(len(ids) + len(piece_ids), np.int32), np.empty(len(word_offsets), np.int32)
    seen = np.empty(vocabulary_size // 64 + 1, np.uint64)  # a bit a feature; only those in use are cleared
    size = offsets[0] = 0
    for text in range(len(offsets) - 1):
        for position in range(2 * word_offsets[text], 2 * word_offsets[text + 1]):
            seen[u64(ids[u64(position)] >> 6)] = 0
        for position in range(piece_offsets[text], piece_offsets[text + 1]):
            seen[u64(piece_ids[u64(position)] >> 6)] = 0
        for position in range(2 * word_offsets[text], 2 * word_offsets[text + 1]):
            size = _append_unseen(out, size, seen, ids[u64(position)], True)
        for position in range(piece_offsets[text], piece_offsets[text + 1]):
            size = _append_unseen(out, size, seen, piece_ids[u64(position)], False)
        offsets[text + 1] = size
    return out[:size], offsets
