"""An encoder behind TextClassifier."""

import concurrent.futures
import copy
import os
import pickle
import shutil

import numpy as np
import pytest

import lightkern as lk
from lightkern import checkpoint
from tests.encoders.tiny import FAMILIES, TEXTS, reviews, write_model

SETTINGS = {"epochs": 3, "learning_rate": 3e-3, "device": "cpu"}


def make_classifier(folder, family="bert", sentences=False, **settings):
    return lk.TextClassifier(write_model(folder / "base", family, sentences=sentences), **SETTINGS | settings)


@pytest.mark.parametrize(("family", "sentences"), [*((family, False) for family in FAMILIES), ("bert", True)])
def test_it_learns_and_outlives_its_folder(tmp_path, family, sentences):
    classifier = make_classifier(tmp_path, family, sentences, epochs=6).fit(*reviews(600))
    assert classifier.score(*reviews(100, seed=1)) > 0.95
    classifier.save(tmp_path / "saved")
    classifier.export(tmp_path / "exported")
    shutil.rmtree(tmp_path / "base")
    expected = classifier.predict_proba(TEXTS)
    for again in (lk.load(tmp_path / "saved", device="cpu"), pickle.loads(pickle.dumps(classifier))):
        np.testing.assert_array_equal(again.predict_proba(TEXTS), expected)
    exported = lk.load(tmp_path / "exported", device="cpu")
    np.testing.assert_allclose(exported.predict_proba(TEXTS), expected, atol=1e-5)
    np.testing.assert_array_equal(exported.encode(TEXTS), classifier.encode(TEXTS))


def test_a_finished_run_resumes_without_dropout_and_a_copy_stands_alone(tmp_path):
    classifier = make_classifier(tmp_path, epochs=1)
    for _ in range(2):
        model = classifier.fit(*reviews(20), checkpoint=tmp_path / "run", resume=True).model_
    assert not model.training
    before, twin = model.logits(TEXTS), copy.deepcopy(model)
    twin.encoder.load_state_dict({name: 0 * values for name, values in twin.encoder.state_dict().items()})
    assert not twin.encode(TEXTS).any()
    np.testing.assert_array_equal(model.logits(TEXTS), before)


def test_every_backend_trains_alike(tmp_path, compiled_device):
    ours, expected = (
        make_classifier(tmp_path, device=device, epochs=1, batch_size=4, accumulation=2, precision="float32")
        .fit(*reviews(14))
        .predict_proba(TEXTS)
        for device in (compiled_device, "numpy")
    )
    np.testing.assert_allclose(ours, expected, atol=2e-3)


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    def interrupt(entry):
        if entry["epoch"] == 2:
            raise KeyboardInterrupt

    data = reviews(300)
    with pytest.raises(KeyboardInterrupt):
        make_classifier(tmp_path).fit(*data, checkpoint=tmp_path / "run", on_epoch=interrupt)
    epochs = []
    resumed = make_classifier(tmp_path).fit(*data, checkpoint=tmp_path / "run", resume=True, on_epoch=epochs.append)
    unbroken = make_classifier(tmp_path).fit(*data)
    assert len(epochs) == 1 and resumed.history_ == unbroken.history_
    np.testing.assert_array_equal(resumed.predict_proba(TEXTS), unbroken.predict_proba(TEXTS))


def test_a_published_classifier_trains_further_or_on_new_classes(tmp_path):
    folder, (texts, labels) = write_model(tmp_path, labels=["pos", "neg"]), reviews(600)
    assert lk.load(folder).set_params(**SETTINGS).partial_fit(texts, labels).score(texts, labels) > 0.9
    assert lk.TextClassifier(folder, epochs=1).fit(TEXTS, range(5)).predict_proba(TEXTS).shape == (5, 5)


def test_several_labels_a_text(tmp_path):
    texts, labels = reviews(600)
    labels = [[label, *["emphatic"] * ("very" in text)] for text, label in zip(texts, labels, strict=True)]
    make_classifier(tmp_path, sentences=True, epochs=8).fit(texts, labels).export(tmp_path / "out")
    assert lk.load(tmp_path / "out").score(texts, labels) > 0.9


def test_batches_threads_and_no_texts(tmp_path):
    classifier, texts = lk.load(write_model(tmp_path, labels=["a", "b"]), device="cpu"), reviews(900)[0]
    together = classifier.predict_proba(texts)
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        apart = list(threads.map(classifier.predict_proba, (texts[i : i + 7] for i in range(0, 900, 7))))
    np.testing.assert_allclose(np.vstack(apart), together, atol=1e-5)
    assert classifier.predict_proba([]).shape == (0, 2) and classifier.encode([]).shape == (0, 16)


def test_a_huge_learning_rate_is_reported(tmp_path):
    with pytest.raises(ArithmeticError, match="lower the learning rate"):
        make_classifier(tmp_path, learning_rate=1e30).fit(*reviews(50))


def test_an_export_into_the_working_directory_keeps_that_folder(tmp_path, monkeypatch):
    classifier = make_classifier(tmp_path, epochs=1).fit(*reviews(20))
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    classifier.export(".")
    assert sorted(os.listdir()) == ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    assert lk.load(".").classes_.tolist() == ["neg", "pos"]


def test_an_export_overwrites_nothing(tmp_path):
    classifier = make_classifier(tmp_path, epochs=1).fit(*reviews(20))
    before = (tmp_path / "base" / "model.safetensors").read_bytes()
    with pytest.raises(FileExistsError, match="not empty"):
        classifier.export(tmp_path / "base")
    assert (tmp_path / "base" / "model.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda config, arrays: config["model"].update(max_length=131),
        lambda config, arrays: config["model"]["architecture"].update(first_position=-1),
        lambda config, arrays: config["model"]["head"].pop(),
        lambda config, arrays: arrays.update({"model.encoder.words": arrays["model.encoder.words"][:3]}),
        lambda config, arrays: arrays.pop("model.tokenizer"),
    ],
)
def test_a_damaged_save_is_refused(tmp_path, damage):
    lk.load(write_model(tmp_path / "base", labels=["a", "b"])).save(tmp_path / "saved")
    saved = checkpoint.load(tmp_path / "saved")
    damage(*saved)
    checkpoint.save(tmp_path / "saved", *saved)
    with pytest.raises(checkpoint.CheckpointError, match="damaged"):
        lk.load(tmp_path / "saved")
