"""Validation, early stopping, accumulation and resuming."""

import dataclasses
import io
import sys

import numpy as np
import pytest

import lightkern as lk
from lightkern import progress
from lightkern.calibration import Calibration, likeliest, sigmoid, softmax
from lightkern.examples import hold_out
from lightkern.models.bag import BagModel
from lightkern.models.base import Task
from tests.topics import make_multi_label, make_texts


def classifier(**settings):
    return lk.TextClassifier(**{"device": "cpu", **settings})


def change_recipe(monkeypatch, **changes):
    recipe = BagModel.recipe
    monkeypatch.setattr(BagModel, "recipe", lambda *arguments: dataclasses.replace(recipe(*arguments), **changes))


def held_out_counts(sizes, fraction=0.1):
    targets = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    texts = list(map(str, range(len(targets))))
    rows = hold_out(texts, Task(len(sizes), False, targets, np.ones(len(targets))), fraction, np.random.default_rng(0))
    return np.bincount(targets[rows], minlength=len(sizes)).tolist()


def test_validation_shrinks_on_tiny_data_and_rare_classes():
    assert held_out_counts([300, 100, 10, 1]) == [30, 10, 0, 0]
    assert held_out_counts([300, 12], 0.5) == [150, 2]
    assert held_out_counts([50, 50]) == [0, 0]
    assert held_out_counts([300, 100], 0) == [0, 0]


def test_history_has_validation_only_if_there_is_some():
    texts, labels = make_texts(400)
    plain = classifier(epochs=3, validation_fraction=0).fit(texts, labels).history_
    assert [list(entry) for entry in plain] == [["epoch", "loss"]] * 3
    assert plain[0]["loss"] > plain[1]["loss"] > plain[2]["loss"]
    assert classifier().fit(texts, labels).history_[0]["validation_accuracy"] > 0.9
    given = classifier(epochs=3).fit(texts, labels, validation_data=make_texts(50, seed=1)).history_
    assert [entry["validation_accuracy"] > 0.9 for entry in given] == [True] * 3


def test_the_held_out_rows_are_learnt_in_the_end():
    rng = np.random.default_rng(0)  # each text is one word of its own, so nothing carries over between rows
    texts, labels = ["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 9)) for _ in range(400)], [0, 1] * 200
    model = classifier(validation_fraction=0.3).fit(texts, labels)
    assert model.history_[0]["validation_accuracy"] < 0.7
    assert model.score(texts, labels) > 0.97


def test_training_stops_early_and_keeps_the_best_epoch():
    texts, labels = make_texts(600, noise=0.9)
    # Validation rewards the opposite of what each further epoch learns.
    contrary = [f"topic {(int(label[-1]) + 1) % 3}" for label in labels]
    model = classifier(epochs=40, learning_rate=0.02).fit(texts, labels, validation_data=(texts, contrary))
    accuracies = [entry["validation_accuracy"] for entry in model.history_]
    assert len(accuracies) < 20
    kept = len(accuracies) - 3  # two epochs of patience came after it
    assert model.score(texts, contrary) == pytest.approx(accuracies[kept]) != pytest.approx(accuracies[-1])


@pytest.mark.parametrize("classes", [3, 12])
def test_accumulating_equals_one_large_batch(monkeypatch, classes):
    change_recipe(monkeypatch, feature_dropout=0.0)
    texts, labels = make_texts(100, classes)
    large, summed = (
        classifier(epochs=2, validation_fraction=0, batch_size=24 // parts, accumulation=parts).fit(texts, labels)
        for parts in (1, 3)
    )
    np.testing.assert_allclose(summed.predict_proba(texts), large.predict_proba(texts), atol=1e-4)
    assert summed.history_[-1]["loss"] == pytest.approx(large.history_[-1]["loss"], rel=1e-4)


def interrupt_after(epoch):
    def on_epoch(entry):
        if entry["epoch"] == epoch:
            raise KeyboardInterrupt

    return on_epoch


@pytest.mark.parametrize("epoch", [1, 3, 4, 6])
@pytest.mark.parametrize("data", [make_texts(600, 12), make_multi_label(400)], ids=["classes", "several labels"])
def test_resuming_gives_the_same_model(tmp_path, data, epoch):
    whole, epochs_run = classifier(epochs=6).fit(*data), []
    with pytest.raises(KeyboardInterrupt):
        classifier(epochs=6).fit(*data, checkpoint=tmp_path, on_epoch=interrupt_after(epoch))
    resumed = classifier(epochs=6).fit(*data, checkpoint=tmp_path, resume=True, on_epoch=epochs_run.append)
    assert resumed.history_ == whole.history_
    assert epochs_run == whole.history_[epoch:]
    np.testing.assert_array_equal(resumed.predict_proba(data[0]), whole.predict_proba(data[0]))


def test_resuming_is_asked_for_and_checked(tmp_path):
    texts, labels = make_texts(300)
    with pytest.raises(KeyboardInterrupt):
        classifier(random_state=None).fit(texts, labels, checkpoint=tmp_path, on_epoch=interrupt_after(1))
    changes = [
        ({"random_state": None, "epochs": 3}, texts, labels),
        ({"random_state": 5}, texts, labels),
        ({"random_state": None}, ["changed", *texts[1:]], labels),
        ({"random_state": None}, texts, labels[::-1]),
    ]
    for settings, *data in changes:
        with pytest.raises(ValueError, match="data or settings differ"):
            classifier(**settings).fit(*data, checkpoint=tmp_path, resume=True)
    with pytest.raises(ValueError, match="needs the checkpoint"):
        classifier().fit(texts, labels, resume=True)
    for resume, first_epoch in [(True, 2), (False, 1)]:
        seen = []
        classifier(random_state=None).fit(texts, labels, checkpoint=tmp_path, resume=resume, on_epoch=seen.append)
        assert seen[0]["epoch"] == first_epoch


def test_extreme_logits_give_probabilities():
    for multi_label in (False, True):
        probabilities = Calibration.default(2, multi_label).probabilities(np.float32([[40, -40], [-1e4, 1e4]]))
        np.testing.assert_allclose(probabilities, [[1, 0], [0, 1]], atol=1e-15)
        assert probabilities.min() >= 0 and probabilities.max() <= 1


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("scale", [0.3, 3.0])
def test_calibration_finds_the_true_scale(multi_label, scale):
    rng = np.random.default_rng(0)
    true_logits = 2 * rng.standard_normal((8000, 4), np.float32)
    if multi_label:
        targets = rng.random(true_logits.shape) < sigmoid(true_logits)
    else:
        targets = rng.multinomial(1, softmax(true_logits.astype(np.float64)))
    guess = Calibration.default(4, multi_label)
    fitted = guess.refined(true_logits / scale, targets.astype(np.float32), np.ones(8000, np.float32))
    np.testing.assert_allclose(fitted.scale, scale, rtol=0.08)


def test_a_terminal_gets_a_progress_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "SECONDS_BEFORE_SHOWING", 0)
    classifier(epochs=1).fit(*make_texts(30))
    assert "epoch 1" in terminal.getvalue()


@pytest.mark.parametrize("noise", [0, 0.3])
def test_calibration_finds_the_share_of_labels_that_are_drawn_at_random(noise):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 6, (8000, 5)).astype(np.float32)
    classes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    classes = np.where(rng.random(8000) < noise, rng.integers(5, size=8000), classes)
    weights, targets = np.ones(8000, np.float32), np.eye(5, dtype=np.float32)[classes]
    found = Calibration.default(5, False).refined(logits, targets, weights).allowing_for_noise(logits, classes, weights)
    assert (0 if found.floor is None else found.floor.sum()) == pytest.approx(noise, abs=0.05)
    assert found.scale == pytest.approx(1, abs=0.25)
    assert found.probabilities(logits).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("k", [1, 3, 32, 33, 50])
@pytest.mark.parametrize("classes", [2, 40])
def test_the_likeliest_classes_come_in_order_and_ties_go_to_the_first(k, classes):
    probabilities = np.random.default_rng(0).integers(4, size=(9, classes)) / 4
    columns, values = likeliest(probabilities, k)
    assert columns.tolist() == [sorted(range(classes), key=lambda column: -row[column])[:k] for row in probabilities]
    assert values.tolist() == [sorted(row, reverse=True)[:k] for row in probabilities]
