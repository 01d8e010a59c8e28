"""From a text's terms to its features: each with a scale, and all of them together of length 1.

A feature's scale grows with its rarity (IDF) and with how far it leans to some classes, as in NB-SVM. An UNKNOWN
term adds to the length but is no feature, so a text of mostly unknown words gets a less confident prediction.
"""

import numpy as np

from lightkern.text.tokens import PAIR, PIECE, on_code_points, tokens_of
from lightkern.text.vocabulary import UNKNOWN, Vocabulary, terms_of
from lightkern_kernels.cpu.compiling import either, helper, jit
from lightkern_kernels.cpu.simd import LANES, item, load_first, prefetch, splat, store_first
from lightkern_kernels.cpu.strips import STRIP, add_multiple, load_strip, store_strip, zero_strip
from lightkern_kernels.interface import MOST_POSITIONS, Bags

PAIR_SCALE, PIECE_SCALE = 1.1, 0.75  # beside a word's 1
LEAN_POWER = 0.6
CROWDED_CLASSES = 256  # more share a row so closely that common features blur them all, and rarity counts twice
SMOOTHING = 0.25  # texts that each feature is assumed to have in each class
AHEAD = 16  # how many positions early a row is prefetched

f32, u64 = np.float32, np.uint64


def join(chunks: list[Bags]) -> Bags:
    """The bags of all the chunks, which have no weights. It empties the list, to free them."""
    starts = np.cumsum([0] + [len(chunk.ids) for chunk in chunks])
    _check_size(starts[-1])
    offsets = [chunk.offsets[:-1] + start for chunk, start in zip(chunks, starts, strict=False)]
    ids = np.concatenate([chunk.ids for chunk in chunks])
    chunks.clear()
    return Bags(ids, np.concatenate([*offsets, starts[-1:]]).astype(np.int32), None)


def _check_size(positions: int) -> None:
    if positions > MOST_POSITIONS:
        raise ValueError(f"these texts have over {MOST_POSITIONS:,} features in all; give them in several batches")


def learn_scales(vocabulary: Vocabulary, terms: Bags, members: Bags) -> np.ndarray:
    """Each feature's scale. Bag `c` of `members` holds the texts of class `c`, each with its share in it."""
    assert members.weights is not None
    counts, most, least = np.zeros((3, len(vocabulary)), f32)
    least += np.inf
    totals = np.diff(np.concatenate([[0], members.weights.cumsum(dtype=np.float64)])[members.offsets])
    classes = int(np.count_nonzero(totals))
    # Counts are taken as if all classes were of one size.
    evenness = np.divide(totals.mean(), totals, out=np.zeros(len(totals)), where=totals > 0) if classes else totals
    classes_seen = np.zeros(len(vocabulary), np.int32)
    _count_by_class(counts, most, least, classes_seen, evenness.astype(f32), members, terms, vocabulary.pieces)
    least[classes_seen < max(classes, 2)] = 0  # a batch may hold only one class
    unseen = counts == 0
    unseen[UNKNOWN] = True
    counts[unseen], most[unseen], least[unseen] = 1, 1, 0  # as if seen once
    total = f32(max(totals.sum(), 1))
    rarity = 1 + np.log((1 + total) / (1 + np.minimum(counts, total)))
    if len(totals) > CROWDED_CLASSES:
        rarity *= rarity
    lean = np.log((most + f32(SMOOTHING)) / (least + f32(SMOOTHING)))
    by_kind = np.ones(4, f32)
    by_kind[[PAIR, PIECE]] = PAIR_SCALE, PIECE_SCALE
    return rarity * np.maximum(lean, f32(0.02)) ** f32(LEAN_POWER) * by_kind.take(vocabulary.kinds)


@helper
def _bag(bags: Bags, index: int) -> range:
    return range(item(bags.offsets, index), item(bags.offsets, index + 1))


@helper
def _tally(tallies: np.ndarray, touched: np.ndarray, size: int, feature: int, amount: float) -> int:
    before = tallies[u64(feature)]
    touched[u64(size)], tallies[u64(feature)] = feature, before + amount
    return size + (before == 0)


@jit
def _count_by_class(
    counts: np.ndarray,
    most: np.ndarray,
    least: np.ndarray,
    classes_seen: np.ndarray,
    evenness: np.ndarray,
    members: Bags,
    terms: Bags,
    pieces: Bags,
) -> None:
    """Count each feature a class at a time, so that time and memory do not grow as features times classes."""
    tallies, touched = np.empty(len(counts), f32), np.empty(len(counts) + 1, np.int32)
    for feature in range(len(tallies)):
        tallies[feature] = 0
    for label in range(len(evenness)):
        size = 0
        for member in _bag(members, label):
            share = item(members.weights, member)
            for position in _bag(terms, members.ids[member]):
                size = _tally(tallies, touched, size, item(terms.ids, position), share)
        for index in range(size):
            for position in _bag(pieces, touched[index]):
                size = _tally(tallies, touched, size, item(pieces.ids, position), tallies[touched[index]])
        for index in range(size):
            feature = touched[index]
            counts[feature] += tallies[feature]
            most[feature] = max(most[feature], tallies[feature] * evenness[label])
            least[feature] = min(least[feature], tallies[feature] * evenness[label])
            classes_seen[feature] += 1
            tallies[feature] = 0


def term_squares(vocabulary: Vocabulary, scales: np.ndarray) -> np.ndarray:
    """What each term adds to a text's squared length: its own scale's square, and those of its pieces."""
    squares = np.square(scales)
    return squares + sum_rows(squares[:, None], vocabulary.pieces)[:, 0] if vocabulary.has_pieces else squares


def expand(vocabulary: Vocabulary, terms: Bags, scales: np.ndarray, squares: np.ndarray) -> Bags:
    """Each text's features and their weights: its known terms, each followed by its pieces."""
    size = len(terms.ids)
    if vocabulary.has_pieces:
        size += np.diff(vocabulary.pieces.offsets).take(terms.ids).sum(dtype=np.int64)
    _check_size(size)
    out = Bags(np.empty(size, np.int32), np.empty_like(terms.offsets), np.empty(size, f32))
    size = _expand(out, terms, vocabulary.pieces, scales, squares)
    return Bags(out.ids[:size], out.offsets, out.weights[:size])  # type: ignore[index]


@jit
def _expand(out: Bags, terms: Bags, pieces: Bags, scales: np.ndarray, squares: np.ndarray) -> int:
    size = out.offsets[0] = 0
    for text in range(len(terms.offsets) - 1):
        start, square = size, f32(0)
        for position in _bag(terms, text):
            term = item(terms.ids, position)
            square += item(squares, term)
            out.ids[u64(size)] = term
            size += term != UNKNOWN
            if len(pieces.ids):
                for piece in _bag(pieces, term):
                    out.ids[u64(size)] = item(pieces.ids, piece)
                    size += 1
        factor = f32(1) / np.sqrt(square)
        for position in range(start, size):
            out.weights[u64(position)] = factor * item(scales, item(out.ids, position))  # type: ignore[index]
        out.offsets[text + 1] = size
    return size


def sum_rows(table: np.ndarray, bags: Bags) -> np.ndarray:
    """Each bag's plain sum of rows. It runs on the calling thread, beside the tokenizer, on any device."""
    return _sum_rows(table, bags.ids, bags.offsets)


@either
def pool(rows: np.ndarray, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each text's sum of its terms' `rows`, at length 1. The last column holds what a term adds to its square."""
    return _divide_by_length(_sum_rows(rows, ids, offsets))


def pool_text(vocabulary: Vocabulary, rows: np.ndarray, text: str) -> np.ndarray:
    """`pool` of one text, in one compiled call: the calls would take longer than the work."""
    return on_code_points(_pool_text, text, vocabulary.slots, vocabulary.has_pieces, rows)


@jit
def _pool_text(
    codes: np.ndarray, table: np.ndarray, slots: np.ndarray, has_pieces: bool, rows: np.ndarray
) -> np.ndarray | None:
    lengths = np.empty(1, np.int64)
    lengths[0] = len(codes)
    tokens = tokens_of(codes, table, lengths)
    if tokens is None:
        return None
    ids, offsets = terms_of(tokens, slots, has_pieces, len(rows))
    return pool(rows, ids, offsets)


@jit
def _divide_by_length(sums: np.ndarray) -> np.ndarray:
    out = np.empty((len(sums), sums.shape[1] - 1), f32)
    for text in range(len(out)):
        length = np.sqrt(sums[text, -1] + f32(1e-30))
        for column in range(out.shape[1]):
            out[text, column] = sums[text, column] / length
    return out


@jit
def _sum_rows(table: np.ndarray, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    width, last = table.shape[1], len(ids) - 1
    out = np.empty((len(offsets) - 1, width), f32)
    for bag in range(len(out)):
        if width <= LANES:
            sums = splat(0.0)
            for position in range(offsets[bag], offsets[bag + 1]):
                prefetch(table, item(ids, min(position + 2 * AHEAD, last)) * width)
                sums += load_first(table, item(ids, position) * width, width)
            store_first(out, bag * width, width, sums)
            continue
        for column in range(0, width, STRIP):
            strip = zero_strip()
            for position in range(offsets[bag], offsets[bag + 1]):
                for line in range(column, min(column + STRIP, width), LANES):
                    prefetch(table, item(ids, min(position + AHEAD, last)) * width + line)
                strip = add_multiple(
                    strip, f32(1), load_strip(table, item(ids, position) * width + column, width - column)
                )
            store_strip(out, bag * width + column, width - column, strip)
    return out
