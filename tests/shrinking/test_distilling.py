import types

import numpy as np
import pytest

import lightkern as lk
from lightkern import distilling
from tests.encoders import tiny
from tests.topics import make_texts


def teacher_of(classes, probabilities):
    return types.SimpleNamespace(classes_=classes, predict_proba=lambda texts: list(map(probabilities, texts)))


def test_the_student_answers_as_its_teacher(bag, tmp_path):
    teacher, texts, labels = bag
    lk.distill(teacher, texts * 3).save(tmp_path)
    student = lk.load(tmp_path)
    assert (student.multi_label_, student.classes_.tolist()) == (teacher.multi_label_, teacher.classes_.tolist())
    assert student.score(texts, teacher.predict(texts)) > 0.95
    assert np.abs(student.predict_proba(texts) - teacher.predict_proba(texts)).mean() < 0.03


def test_it_learns_the_probabilities_and_not_only_the_answers():
    chances = {"sun": [0.9, 0.1], "cloud": [0.6, 0.4], "rain": [0.2, 0.8]}
    student = lk.distill(teacher_of([7, 3], chances.get), list(chances) * 200)
    np.testing.assert_allclose(student.predict_proba(list(chances)), list(chances.values()), atol=0.03)
    assert student.predict(["sun", "rain"]).tolist() == [7, 3]


def test_an_encoder_teaches_a_bag_model_from_its_folder(encoder, tmp_path):
    encoder.save(tmp_path)
    student = lk.distill(tmp_path, tiny.reviews(300, seed=3)[0], epochs=4)
    assert (student.model, student.epochs) == ("bag", 4)
    assert student.score(*tiny.reviews(100, seed=4)) > 0.95


def test_labelled_rows_keep_their_own_labels(bag):
    teacher, texts, _ = bag
    label = teacher.classes_.tolist()[-1:] if teacher.multi_label_ else teacher.classes_[-1]
    student = teacher.distill(texts, (["zebra"] * 30, [label] * 30))
    assert student.score(["zebra"], [label]) == 1


def test_many_classes_and_many_blocks(monkeypatch):
    monkeypatch.setattr(distilling, "MOST_IN_ONE_BLOCK", 30_000)
    teacher = lk.TextClassifier().fit(*make_texts(800, classes=40))
    texts = make_texts(1600, classes=40, seed=1)[0]
    corpus = distilling.TaughtCorpus(teacher, texts)
    assert corpus.blocks == 3 and set(np.diff(corpus.task(0, teacher.classes_).targets.offsets)) == {32}
    assert teacher.distill(texts).score(*make_texts(400, classes=40, seed=2)) > 0.95


def unasked(text):
    raise AssertionError("the teacher was asked before the arguments were checked")


@pytest.mark.parametrize(
    ("teacher", "texts", "options", "message"),
    [
        (object(), ["a"], {}, "needs predict_proba"),
        (lk.TextClassifier(), ["a"], {}, "call fit first"),
        (teacher_of([0, 1], unasked), [], {}, "no texts"),
        (teacher_of([0, 1], unasked), "a text", {}, "put a single one in a list"),
        (teacher_of([0, 0], unasked), ["a"], {}, "distinct"),
        (teacher_of([0, 1], unasked), ["a"], {"epochs": 0}, "epochs must be"),
        (teacher_of([0, 1], unasked), ["a"], {"class_weight": "balanced"}, "class_weight"),
        (teacher_of([0, 1], unasked), ["a"], {"labelled": (["b"], [2])}, "not one of the model's classes"),
        (teacher_of([0, 1], lambda text: [0.5, np.nan]), ["a"], {}, "from 0 to 1"),
        (teacher_of([0, 1], lambda text: [1.0]), ["a"], {}, "for each class"),
    ],
)
def test_bad_arguments(teacher, texts, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lk.distill(teacher, texts, **options)
