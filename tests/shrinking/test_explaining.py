import html.parser
import json
import random
import re

import numpy as np
import pytest

import lightkern as lk
from lightkern import explaining
from lightkern.calibration import sigmoid, softmax
from lightkern.text.subwords import CutTextsWarning
from tests.encoders import tiny
from tests.topics import OWN, TOPICS, make_multi_label, make_texts

HOSTILE = '<script>alert("x")</script> &amp; \x1b[2J \u202e $5 or $6 \ud800'


@pytest.fixture(scope="module")
def reviews():
    texts = ["a lovely film", "great fun", "lovely café", "dull and long", "not great", "so dull"]
    return lk.TextClassifier().fit(texts, ["<b>good"] * 3 + ["bad\x1b[0m"] * 3)


@pytest.mark.parametrize("quantized", [False, True])
def test_shares_and_bias_add_up_to_the_logit_that_gives_the_probability(bag, quantized):
    model, texts, _ = bag
    model = model.quantize(20_000) if quantized else model
    for text in [texts[0], f"{texts[1]} {texts[1]}", f"{texts[2][1:-1]}, unheard!", "", " ", "\u0301"]:
        explanations = [model.explain(text, label) for label in model.classes_]
        for each in explanations:
            assert each.additive
            assert sum(word.share for word in each.words) + each.bias == pytest.approx(each.logit, abs=1e-4)
        logits, wanted = np.array([[each.logit for each in explanations]]), model.predict_proba([text])
        np.testing.assert_allclose((sigmoid if model.multi_label_ else softmax)(logits), wanted, atol=1e-5)
        np.testing.assert_allclose([[each.probability for each in explanations]], wanted, atol=1e-5)
        assert model.explain(text).label == model.classes_[wanted.argmax()]


def test_the_words_of_a_topic_get_its_credit(bag):
    model, texts, _ = bag
    for text in texts[:20]:
        explanation = model.explain(text)
        if explanation.probability > 0.8:
            assert max(explanation.words, key=lambda word: word.share).text in OWN[TOPICS.index(explanation.label)]


def test_a_pair_is_shared_evenly_by_its_two_words(reviews):
    model = reviews.model_
    ids = model.vocabulary.ids(explaining.tokenize(["a lovely film"]).keys.reshape(-1))
    rows = model.folded().rows[ids]
    a, starts_with_a, lovely, a_lovely, film, lovely_film = (rows[:, 0] - rows[:, 1]) / 2 / np.sqrt(rows[:, -1].sum())
    wanted = [a + starts_with_a + a_lovely / 2, lovely + (a_lovely + lovely_film) / 2, film + lovely_film / 2]
    shares = [word.share for word in reviews.explain("a lovely film").words]
    np.testing.assert_allclose(shares, np.multiply(wanted, reviews._fitted.calibration.scale[0]), rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's  GREAT,\nfun", ["It", "'", "s", "GREAT", ",", "fun"]),
        ("café cafe\u0301 Straße ﬁlm", ["café", "cafe\u0301", "Straße", "ﬁlm"]),
        ("好看 한국어 ½ so\u00adft…", ["好", "看", "한국어", "½", "so\u00adft", "…"]),
        ("a" + "\u0301" * 40 + " b", ["a" + "\u0301" * 40, "b"]),
    ],
)
def test_words_are_given_as_they_were_written(reviews, text, words):
    assert [word.text for word in reviews.explain(text).words] == words


def test_any_text_is_divided_in_order(reviews):
    rng, letters = random.Random(0), ["a", "great", " ", "\u0301", "\u0323" * 33, "\u200d", "½", "好", "´", "x" * 39]
    for _ in range(300):
        text = "".join(rng.choices(letters, k=rng.randrange(8)))
        explanation = reviews.explain(text)
        edges = [0, *(edge for word in explanation.words for edge in (word.start, word.stop)), len(text)]
        assert edges == sorted(edges) and all(word.text for word in explanation.words), text
        assert sum(word.share for word in explanation.words) == pytest.approx(
            explanation.logit - explanation.bias, abs=1e-4
        )


def test_a_text_stays_text_in_html(reviews):
    tags, shown = set(), []

    class Parser(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)

        def handle_data(self, data):
            shown.append(data)

    page = reviews.explain(f"great {HOSTILE}", "<b>good")._repr_html_()
    Parser().feed(page.encode().decode())
    assert tags == {"div", "p", "b", "span"} and page.count("<b>") == 1
    assert "".join(shown).endswith(r'great <script>alert("x")</script> &amp; \x1b[2J \u202e $5 or $6 \ud800')


def test_only_a_terminal_gets_colour_and_no_code_comes_from_the_text(reviews, monkeypatch):
    explanation = reviews.explain(f"lovely dull {HOSTILE}", "bad\x1b[0m")
    assert "\x1b" not in str(explanation) + repr(explanation)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    coloured = dict(map(reversed, re.findall(r"\x1b\[38;5;16;48;5;(\d+)m(\w+)\x1b\[0m", str(explanation))))
    assert coloured.keys() == {"lovely", "dull"} and coloured["lovely"] != coloured["dull"]
    assert re.sub(r"\x1b\[[\d;]+m", "", str(explanation)) == explanation.to_text()
    monkeypatch.setenv("NO_COLOR", "1")
    assert str(explanation) == explanation.to_text()


def test_a_long_text_is_all_in_the_data_and_cut_in_the_display(reviews):
    explanation = reviews.explain("so dull " * 5000)
    assert len(json.loads(json.dumps(explanation.to_dict()))["words"]) == 10_000
    assert "20,001 more characters" in explanation.to_html()


def test_an_encoder_loses_a_share_with_its_word(encoder):
    explanation = encoder.explain("the film was awful")
    assert (explanation.label, explanation.strongest(1)[0].text, explanation.additive) == ("neg", "awful", False)
    shorter = ["film was awful", "the was awful", "the film awful", "the film was"]
    wanted = [explanation.logit - encoder.explain(text, "neg").logit for text in shorter]
    np.testing.assert_allclose([word.share for word in explanation.words], wanted, atol=1e-4)
    assert encoder.explain("").words == []
    assert encoder.quantize().explain("the film was awful").strongest(1)[0].text == "awful"


def test_an_encoder_reads_a_long_text_a_bounded_number_of_times(encoder, monkeypatch):
    monkeypatch.setattr(explaining, "MOST_PASSES", 31)
    with pytest.warns(CutTextsWarning, match="1 text was cut") as warnings:
        shares = np.array([word.share for word in encoder.explain("the plot was awful " * 500).words])
    assert len(warnings) == 1 and len(shares) == 2000
    assert shares[:62].all() and not shares[62:].any()  # 64 tokens, less the two special ones
    np.testing.assert_array_equal(shares[:62:2], shares[1:62:2])


def test_top_words_are_those_of_each_topic(bag, monkeypatch):
    model = bag[0]
    found = model.top_words(5)
    assert list(found) == model.classes_.tolist()
    for label, pairs in found.items():
        words, scores = zip(*pairs, strict=True)
        assert len(words) == 5 and set(words) <= set(OWN[TOPICS.index(label)])
        assert list(scores) == sorted(scores, reverse=True)
    monkeypatch.setattr("lightkern.models.base.MOST_LOGITS", 1)
    assert [pairs[0][0] for pairs in model.top_words(5).values()] == [pairs[0][0] for pairs in found.values()]


def test_top_words_are_composed_and_never_against_their_class(reviews):
    words = dict(reviews.top_words(1000)["<b>good"])
    assert "café" in words and "dull" not in words


def test_an_encoders_top_words_come_from_texts(encoder):
    with pytest.raises(ValueError, match="give texts"):
        encoder.top_words()
    found = encoder.top_words(3, tiny.reviews(300)[0])
    assert {word for word, _ in found["pos"]} == {"good", "great", "fine"}


def test_wrong_labels_come_first_with_the_right_ones_suggested():
    texts, truth = make_texts(600, classes=4)
    labels = [TOPICS[(TOPICS.index(label) + 1) % 4] if row % 20 == 0 else label for row, label in enumerate(truth)]
    labels[1] = "a typo"
    model = lk.TextClassifier(abstain_below=1.0)
    suspects = model.find_mislabelled(texts, labels)
    assert {suspect.position for suspect in suspects[:31]} == {1, *range(0, 600, 20)}
    assert all(row[1:4] == (texts[row.position], labels[row.position], truth[row.position]) for row in suspects[:31])
    assert len(suspects) < 40 and not hasattr(model, "classes_")


def test_a_missing_one_of_several_labels_is_found():
    texts, truth = make_multi_label(600)
    changed = [row for row in range(0, 600, 15) if truth[row]]
    labels = [several[1:] if row in changed else several for row, several in enumerate(truth)]
    first = lk.TextClassifier().find_mislabelled(texts, labels)[: len(changed)]
    assert sum(row.position in changed and row.suggested == truth[row.position] for row in first) > 0.8 * len(changed)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.explain(["a text"]), "one text"),
        (lambda model: model.explain("a text", "other"), "not one of the model's classes"),
        (lambda model: model.top_words(0), "k must be"),
        (lambda model: model.find_mislabelled(["a", "b"], [0, 1]), "5 folds need"),
        (lambda model: model.find_mislabelled(["a", "b"], [0, 1], folds=1), "folds must be"),
        (lambda model: lk.TextClassifier().explain("a text"), "call fit first"),
    ],
)
def test_bad_arguments(reviews, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(reviews)
