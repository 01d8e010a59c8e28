from collections import Counter

import numpy as np
import pytest

from lightkern.text import chunks, vocabulary
from lightkern.text.features import expand, join, learn_scales, sum_rows, term_squares
from lightkern.text.keys import KeyCounter, build_table, find
from lightkern.text.tokens import PAIR, PIECE, WORD
from lightkern.text.vocabulary import UNKNOWN, Vocabulary
from lightkern_kernels.interface import Bags


def terms(known, text):
    return join(known.terms([text])).ids


def ids_by_word(known):
    return dict(zip(*known.words(), strict=True))


def zipf_texts(count):
    return [" ".join(f"w{n}" for n in row) for row in np.random.default_rng(0).zipf(1.3, (count, 10))]


def test_a_table_finds_keys_that_share_a_slot():
    keys = np.arange(1, 101, dtype=np.uint64) << np.uint64(20) | np.uint64(2**20 - 1)  # all want the last slot
    assert find(build_table(keys[:60], np.arange(1, 61)), keys).tolist() == [*range(1, 61)] + [0] * 40


def test_a_counter_is_exact_below_its_limit():
    batches = np.random.default_rng(0).integers(1, 3000, (20, 500)).astype(np.uint64)
    counter = KeyCounter(10_000)
    fresh = np.concatenate([batch[counter.add(batch)] for batch in batches])
    expected = Counter(batches.ravel().tolist())
    assert dict(zip(*(array.tolist() for array in counter.items()), strict=True)) == expected
    assert fresh.tolist() == list(expected)


def test_a_counter_forgets_rare_keys_past_its_limit():
    counter = KeyCounter(200)
    for start in range(10, 50_000, 100):
        counter.add(np.array([7, 7, *range(start, start + 100)], np.uint64))
    assert len(counter.slots) <= 2048
    assert [array.tolist() for array in counter.commonest(1)] == [[7], [1000]]


def test_terms_are_distinct_and_unknown_words_bring_their_pieces():
    known = Vocabulary.learn(["a wonderful film"])
    assert known.kinds[terms(known, "a a a")].tolist() == [WORD, PAIR, 0, 0]
    found = terms(known, "wonderfull")
    assert found[:2].tolist() == [UNKNOWN, UNKNOWN] and known.kinds[found[2:]].tolist() == [PIECE] * 7


def test_long_texts_get_no_pieces():
    known = Vocabulary.learn([" ".join(zipf_texts(20))])
    assert not known.has_pieces and PIECE not in known.kinds


def test_rare_pairs_are_left_out_of_much_text(monkeypatch):
    monkeypatch.setattr(vocabulary, "RARE_PAIRS_TOTAL_WORDS", 3)
    assert Counter(Vocabulary.learn(["a b c", "a b d"]).kinds.tolist()) == {0: 1, WORD: 4, PAIR: 2}


def test_a_limit_keeps_the_commonest_and_holds_through_growth():
    known = Vocabulary.learn(zipf_texts(2000), limit=100)
    assert len(known) <= 100 and known.words()[0][:2] == ["w1", "w2"]
    assert len(known.grown([f"new{number}" for number in range(500)], limit=100)) == 100


def test_growth_keeps_the_old_ids():
    old = Vocabulary.learn(["good film"])
    new = old.grown(["good book"])
    assert ids_by_word(new).items() > ids_by_word(old).items() and "book" in ids_by_word(new)
    np.testing.assert_array_equal(terms(new, "good film"), terms(old, "good film"))
    assert len(new.grown(["good book"])) == len(new)


def test_a_subset_forgets_the_other_features():
    whole = Vocabulary.learn(["good film"])
    part = whole.subset(np.array([UNKNOWN, ids_by_word(whole)["film"]]))
    assert ids_by_word(part) == {"film": 1} and terms(part, "good film").tolist() == [0, 0, 1, 0]


def test_the_result_is_the_same_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 500)
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(chunks, "thread_count", lambda threads=threads: threads)
        known = Vocabulary.learn(zipf_texts(1000), limit=300)  # so small that the counter forgets on the way
        results.append((known.keys.tolist(), known.spellings, join(known.terms(zipf_texts(1000))).ids.tolist()))
    assert results[0] == results[1]


def test_features_favour_rare_words_that_lean_to_a_class_and_have_length_one():
    texts = ["the good", "the good", "the fine", "the bad", "the bad", "the bad"]
    known = Vocabulary.learn(texts)
    found, ids = join(known.terms(texts)), ids_by_word(known)
    members = Bags(np.arange(6, dtype=np.int32), np.array([0, 3, 6], np.int32), np.ones(6, np.float32))
    scales = learn_scales(known, found, members)
    assert scales[ids["good"]] == pytest.approx((1 + np.log(7 / 3)) * np.log(2.25 / 0.25) ** 0.6)
    assert scales[ids["the"]] < 0.1
    features = expand(known, found, scales, term_squares(known, scales))
    np.testing.assert_allclose(np.add.reduceat(features.weights**2, features.offsets[:-1]), 1, rtol=1e-5)


@pytest.mark.parametrize("width", [1, 16, 17, 64, 65, 129])
def test_sum_rows(width):
    table = np.random.default_rng(0).standard_normal((5, width), np.float32)
    bags = Bags(np.array([4, 0, 4, 2], np.int32), np.array([0, 0, 3, 4], np.int32), None)
    np.testing.assert_allclose(sum_rows(table, bags), [0 * table[0], table[[4, 0, 4]].sum(0), table[2]], atol=1e-6)
