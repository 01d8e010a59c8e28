import sys
import threading
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightkern.text import chunks
from lightkern.text.tokens import LONGEST_WORD, MAX_MARKS, tokenize

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
TRICKY = "aZ9 .\n\0é\u0301\u0323\u0345\u0344\u0f73ᾂßﬁİ中がก\u0e49한\u1100\u1161\u200d\ufe0f👍\ud800´½ﷺ\u212b"
texts = st.text(st.sampled_from(TRICKY) | st.characters(), max_size=60)


def words(text):
    tokens = tokenize([text])
    return unicodedata.normalize("NFC", tokens.spell(np.arange(len(tokens.keys)))).split(" ")[:-1]


def keys(text):
    return tokenize([text]).keys.tolist()


@pytest.mark.parametrize(
    "text, expected",
    [
        ("", []),
        ("Don’t GO, 42!", ["don", "'", "t", "go", ",", "42", "!"]),
        ("Straße ﬁne ＡＢＣ ΟΔΟΣ", ["strasse", "fine", "abc", "οδοσ"]),
        ("Crème brûlée", ["crème", "brûlée"]),
        ("我爱Python语言。", ["我", "爱", "python", "语", "言", "。"]),
        ("がんばれ", ["が", "ん", "ば", "れ"]),
        ("น้ำดี", ["น้ํ", "า", "ดี"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("한국어 문장", ["한국어", "문장"]),
        ("ok👍🏽❤️❤", ["ok", "👍", "🏽", "❤", "❤"]),
        ("\ufeffsoft\u00adware", ["software"]),
        ("a\0b\ud800c", ["a", "b", "\ud800", "c"]),
        ("x" * (LONGEST_WORD + 2), ["x" * LONGEST_WORD, "xx"]),
    ],
)
def test_words(text, expected):
    assert words(text) == expected


def test_keys_never_change():
    """Saved models hold these. A change needs a new `tokens.VERSION`, and a way to read the old one."""
    tokens = tokenize(["Café 中👍"])
    assert tokens.keys.tolist() == [
        [340050352755, 807285688740],
        [345828693360, 781433638051],
        [510047844092, 596340936461],
    ]
    assert tokens.pieces(np.arange(3))[0].tolist() == [984963561526, 956945853504, 973247868498, 931995015181]


def test_every_kind_of_whitespace_is_a_space():
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace()]
    assert all(keys(f"{space}good{space}{space}film{space}") == keys("good film") for space in spaces)


def test_pairs_have_an_order():
    assert keys("not good")[1][1] != keys("good not")[1][1]


@seeded
@given(texts)
def test_canonically_equal_texts_are_equal(text):
    assert keys(text) == keys(unicodedata.normalize("NFC", text)) == keys(unicodedata.normalize("NFD", text))


def test_every_character_equals_its_canonical_decomposition():
    composed = [chr(code) for code in range(0x30000) if not unicodedata.is_normalized("NFD", chr(code))]
    ours, theirs = tokenize(composed), tokenize([unicodedata.normalize("NFD", text) for text in composed])
    np.testing.assert_array_equal(ours.keys, theirs.keys)


@pytest.mark.parametrize("pairs", [2, MAX_MARKS // 2, MAX_MARKS // 2 + 1, 500_000])
def test_stacked_marks_are_equal_in_any_order(pairs):
    assert keys("a" + "\u0301\u0323" * pairs + "b") == keys("a" + "\u0323" * pairs + "\u0301" * pairs + "b")


@seeded
@given(st.lists(texts, max_size=5))
def test_a_text_is_unchanged_by_its_neighbours(batch):
    tokens = tokenize(batch)
    for text, start, stop in zip(batch, tokens.offsets[:-1], tokens.offsets[1:], strict=True):
        assert tokens.keys[start:stop].tolist() == keys(text)


@seeded
@given(texts)
def test_words_are_those_of_the_parts_between_spaces(text):
    assert words(text) == [word for part in text.split() for word in words(part)]


@seeded
@given(texts)
def test_spellings_give_the_same_words_again(text):
    tokens = tokenize([text])
    assert keys(tokens.spell(np.arange(len(tokens.keys)))) == tokens.keys.tolist()


@pytest.mark.slow
def test_every_code_point_is_taken():
    assert len(tokenize(["".join(map(chr, range(sys.maxunicode + 1)))]).keys) > 900_000


@pytest.mark.parametrize("in_turn", [False, True])
def test_chunks_come_back_in_order(monkeypatch, in_turn):
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 50)
    monkeypatch.setattr(chunks, "thread_count", lambda: 4)
    batch, calls = [f"text {number}" for number in range(300)], []
    results = chunks.map_chunks(lambda tokens: calls.append(tokens.keys) or tokens.keys, batch, in_turn)
    assert len(results) > 50
    np.testing.assert_array_equal(np.concatenate(calls if in_turn else results), tokenize(batch).keys)


@pytest.mark.parametrize("in_turn", [False, True])
def test_an_error_in_a_chunk_stops_every_thread(monkeypatch, in_turn):
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 50)
    monkeypatch.setattr(chunks, "thread_count", lambda: 4)
    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        chunks.map_chunks(lambda tokens: 1 / len(tokens.keys), ["word"] * 99 + [""] * 20 + ["word"] * 99, in_turn)
    assert threading.active_count() == before
