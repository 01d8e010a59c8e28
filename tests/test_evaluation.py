import json
import warnings
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import metrics

from lightkern.evaluation import Evaluation, evaluate


def noisy(count, classes, seed=0):
    random = np.random.default_rng(seed)
    true = random.integers(classes, size=count)
    scores = np.exp(random.normal(size=(count, classes)) + 2 * (true[:, None] == np.arange(classes)))
    return [f"text {n}" for n in range(count)], true, scores / scores.sum(axis=1, keepdims=True)


def as_lists(indicators):
    return [np.flatnonzero(row).tolist() for row in indicators]


def table(report):
    return [[getattr(c, name) for c in report.classes] for name in ("precision", "recall", "f1", "support")]


def test_one_label_a_text_agrees_with_scikit_learn():
    texts, true, probabilities = noisy(500, 6)
    true[true == 4] = 9  # a class that is only predicted, and one that the model never saw
    predicted = probabilities.argmax(axis=1)
    report = evaluate(texts, true, predicted, probabilities, np.arange(6))
    assert report.accuracy == pytest.approx(metrics.accuracy_score(true, predicted))
    assert report.macro_f1 == pytest.approx(metrics.f1_score(true, predicted, average="macro"))
    expected = metrics.precision_recall_fscore_support(true, predicted, average=None, zero_division=0)
    np.testing.assert_allclose(table(report), expected)
    np.testing.assert_array_equal(report.confusion_matrix(), metrics.confusion_matrix(true, predicted))
    assert f"never saw 1 true label, missed {(true == 9).sum()} times: 9" in str(report)
    worst = np.where(true != predicted, probabilities.max(axis=1), 0).argmax()
    assert report.mistakes[0] == (worst, texts[worst], true[worst], predicted[worst], probabilities[worst].max())


def test_several_labels_a_text_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    probabilities = random.random((300, 4)) ** 2
    true, predicted = random.random((300, 4)) < probabilities, probabilities > 0.5
    report = evaluate([""] * 300, as_lists(true), as_lists(predicted), probabilities, range(4))
    assert report.accuracy == pytest.approx(metrics.accuracy_score(true, predicted))
    assert report.macro_f1 == pytest.approx(metrics.f1_score(true, predicted, average="macro"))
    assert report.micro_f1 == pytest.approx(metrics.f1_score(true, predicted, average="micro"))
    expected = metrics.precision_recall_fscore_support(true, predicted, average=None)
    np.testing.assert_allclose(table(report), expected)
    confused = (true & ~predicted).T.astype(int) @ (predicted & ~true)
    np.testing.assert_array_equal(report.confusion_matrix(), confused + np.diag((true & predicted).sum(axis=0)))
    assert report.mistakes[0].confidence == pytest.approx(np.abs(true - probabilities).max())


def test_calibration_and_abstaining():
    probabilities = np.array([[1.0, 0.0], [0.95, 0.05], [0.3, 0.7], [0.45, 0.55]])
    report = evaluate("abcd", ["x", "y", "y", "x"], ["x", "x", "y", None], probabilities, ["x", "y"])
    assert report.calibration_error == pytest.approx((2 * 0.475 + 0.3 + 0.55) / 4)
    assert (report.accuracy, report.abstained, report.answered_accuracy) == (0.5, 1, 2 / 3)
    assert [mistake.text for mistake in report.mistakes] == ["b"]
    assert (report.classes[0].precision, report.classes[0].recall) == (0.5, 0.5)


def test_batches_give_the_report_of_the_whole():
    texts, true, probabilities = noisy(300, 5)
    predicted = probabilities.argmax(axis=1)
    evaluation = Evaluation(range(5), multi_label=False)
    for part in (slice(0, 7), slice(7, 7), slice(7, 300)):
        evaluation.add(texts[part], true[part], predicted[part], probabilities[part])
    whole, batched = evaluate(texts, true, predicted, probabilities, range(5)), evaluation.report()
    assert (batched.classes, batched.confusions, batched.mistakes) == (whole.classes, whole.confusions, whole.mistakes)
    np.testing.assert_allclose(batched.calibration, whole.calibration)


def test_thousands_of_classes_give_a_short_report():
    texts, true, probabilities = noisy(400, 5000)
    report = evaluate(texts, list(true), probabilities.argmax(axis=1), probabilities, range(5000), [{"loss": np.nan}])
    assert len(str(report).splitlines()) < 60
    exported = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert len(exported["classes"]) == 5000
    assert sum(pair["texts"] for pair in exported["confusions"]) == 400 - report.right


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], [], [], np.zeros((0, 1))), "no texts"),
        ((["a"], [], ["x"], np.ones((1, 1))), "1 texts, 0 true labels"),
        ((["a"], ["x"], ["x"], np.ones((1, 2))), "shape"),
        ((["a"], [["x"]], ["x"], np.ones((1, 1))), "one label a text"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate(*arguments, ["x"])


def test_text_stays_text(tmp_path):
    pytest.importorskip("matplotlib")
    classes = ["$\\broken{$", "_\x1b[2J\ud800<b>\U0010fff0\U0010fff1"]
    history = [{"epoch": 1, "loss": 1.0, "validation_loss": 1.0, "validation_accuracy": 0.5}, {"epoch": 2, "loss": 0.5}]
    report = evaluate(["$x^$ \x1b]0;title\x07\r\n\x9b", "b"], classes, classes[::-1], np.eye(2)[::-1], classes, history)
    assert not set(str(report).encode().decode()) & set("\x1b\x07\r\x9b")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = report.plot(tmp_path / "report.svg")
    assert [str(each.message)[:17] for each in caught] == ["no installed font"]
    assert ElementTree.parse(tmp_path / "report.svg").getroot().tag.endswith("svg")
    losses = next(axes for axes in figure.axes if axes.get_title() == "Learning curve: loss")
    assert [list(line.get_ydata()) for line in losses.lines] == [[1.0, 0.5], [1.0]]
    with pytest.raises(ValueError, match=r"\.png"):
        report.plot(tmp_path / "report")
