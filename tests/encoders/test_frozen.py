"""A head trained on an encoder that stays as it is."""

import pickle
import shutil
import tracemalloc

import numpy as np
import pytest

import lightkern as lk
from lightkern import checkpoint, cli
from lightkern.models import frozen
from lightkern.models.encoder import EncoderModel
from tests.encoders.tiny import TEXTS, WORDS, reviews, write_model

TELLING = WORDS[6:]


def topics(count, seed=0):
    """Each text's label is its last word: a random encoder's mean vector shows which words a text has."""
    texts = reviews(count, seed)[0]
    return texts, [text.split()[-1] for text in texts]


def make_classifier(folder, family="bert", sentences=False, labels=(), **settings):
    base = write_model(folder / "base", family, labels, sentences)
    return lk.TextClassifier(base, **{"frozen": True, "device": "cpu"} | settings)


@pytest.mark.parametrize(("family", "sentences"), [("bert", True), ("distilbert", False), ("roberta", False)])
def test_it_learns_and_outlives_its_folder(tmp_path, family, sentences):
    classifier = make_classifier(tmp_path, family, sentences).fit(*topics(600))
    assert classifier.score(*topics(200, seed=1)) > 0.6  # a guess gets a sixth
    classifier.save(tmp_path / "saved")
    classifier.export(tmp_path / "exported")
    shutil.rmtree(tmp_path / "base")
    expected = classifier.predict_proba(TEXTS)
    for copy in (lk.load(tmp_path / "saved", device="cpu"), pickle.loads(pickle.dumps(classifier))):
        assert copy.frozen
        np.testing.assert_array_equal(copy.predict_proba(TEXTS), expected)
    exported = lk.load(tmp_path / "exported", device="cpu")
    np.testing.assert_allclose(exported.predict_proba(TEXTS), expected, atol=1e-4)
    np.testing.assert_array_equal(exported.encode(TEXTS), classifier.encode(TEXTS))
    np.testing.assert_allclose(classifier.quantize().predict_proba(TEXTS), expected, atol=0.1)


def test_each_text_is_encoded_once_and_the_encoder_never_changes(tmp_path, monkeypatch):
    encoded, vectors = [], EncoderModel.vectors
    monkeypatch.setattr(
        EncoderModel, "vectors", lambda m, bags: encoded.append(len(bags.offsets) - 1) or vectors(m, bags)
    )
    monkeypatch.setattr(EncoderModel, "texts_a_call", 128)
    classifier = make_classifier(tmp_path).fit(*topics(300), validation_data=topics(40, seed=1))
    assert sum(encoded) == 340 and len(classifier.history_) > 1
    before = classifier.predict_proba(TEXTS)
    classifier.partial_fit(*topics(50, seed=2))
    assert np.abs(classifier.predict_proba(TEXTS) - before).max() > 1e-4
    pretrained = lk.load_encoder(tmp_path / "base", "cpu")[0].state_dict()
    np.testing.assert_equal(classifier.model_.encoder.state_dict(), pretrained)


def test_features_peak_at_their_own_size(tmp_path):
    model, texts = make_classifier(tmp_path, epochs=1).fit(*reviews(8)).model_, ["good"] * 50_000
    model.features(texts[:3000])
    tracemalloc.start()
    try:
        features = model.features(texts)
        assert tracemalloc.get_traced_memory()[1] < 1.2 * (features.ids.nbytes + features.weights.nbytes)
    finally:
        tracemalloc.stop()


def test_a_few_more_texts_do_not_undo_what_it_learnt(tmp_path):
    classifier, unseen = make_classifier(tmp_path).fit(*topics(600)), topics(300, seed=1)
    before = classifier.score(*unseen)
    assert classifier.partial_fit(["the good", "very good"], ["good", "good"]).score(*unseen) > before - 0.05


def test_only_a_model_that_was_trained_to_fill_its_first_token_is_read_there(tmp_path):
    plain = make_classifier(tmp_path / "plain", epochs=1).fit(*reviews(8))
    published = make_classifier(tmp_path / "published", labels=["a", "b", "c"], epochs=1).fit(*reviews(8))
    assert plain.model_.encoder.mean and not published.model_.encoder.mean
    published.export(tmp_path / "exported")
    exported = lk.load(tmp_path / "exported", device="cpu")
    np.testing.assert_allclose(exported.predict_proba(TEXTS), published.predict_proba(TEXTS), atol=1e-4)


def test_several_labels_a_text(tmp_path):
    texts = [f"{first} {second}" for first in TELLING[:3] for second in TELLING[3:]] * 20
    assert (
        make_classifier(tmp_path).fit(texts, [text.split() for text in texts]).score(texts, map(str.split, texts)) > 0.7
    )


def test_texts_that_are_all_alike(tmp_path):
    classifier = make_classifier(tmp_path).fit(["the film"] * 4, ["a", "a", "a", "b"])
    np.testing.assert_allclose(classifier.predict_proba(["the film", "dull"]), [[0.7, 0.3]] * 2, atol=0.1)


def test_every_backend_trains_alike(tmp_path, compiled_device):
    ours, expected = (
        make_classifier(tmp_path, device=device, epochs=3, batch_size=4, precision="float32")
        .fit(*reviews(14))
        .predict_proba(TEXTS)
        for device in (compiled_device, "numpy")
    )
    np.testing.assert_allclose(ours, expected, atol=1e-3)


def test_a_resumed_run_equals_an_unbroken_one_and_saves_only_the_head(tmp_path):
    def interrupt(entry):
        if entry["epoch"] == 2:
            raise KeyboardInterrupt

    classifier, data = make_classifier(tmp_path, epochs=6), topics(300)
    expected = classifier.fit(*data).predict_proba(TEXTS)
    with pytest.raises(KeyboardInterrupt):
        classifier.fit(*data, checkpoint=tmp_path / "run", on_epoch=interrupt)
    assert not any("encoder" in name for name in checkpoint.load(tmp_path / "run", name="training")[1])
    classifier.fit(*data, checkpoint=tmp_path / "run", resume=True)
    np.testing.assert_array_equal(classifier.predict_proba(TEXTS), expected)


def test_the_command_line_flag(tmp_path):
    rows = [f"{text},{label}" for text, label in zip(*reviews(30), strict=True)]
    (tmp_path / "data.csv").write_text("\n".join(["text,label", *rows]))
    flags = "--model", write_model(tmp_path / "base"), "--frozen", "--out", tmp_path / "saved", "--device", "cpu"
    assert cli.main(["train", *map(str, (tmp_path / "data.csv", *flags))]) == 0
    assert isinstance(lk.load(tmp_path / "saved", device="cpu").model_, frozen.FrozenEncoderModel)


def test_refusals(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="frozen needs a pretrained encoder"):
        lk.TextClassifier(frozen=True).fit(*reviews(8))
    with pytest.raises(ValueError, match="frozen must be True or False, not 'no'"):
        make_classifier(tmp_path, frozen="no").fit(*reviews(8))
    monkeypatch.setattr(frozen, "MOST_POSITIONS", 7 * 16)
    with pytest.raises(ValueError, match="at most 7 texts"):
        make_classifier(tmp_path).fit(*reviews(8))


@pytest.mark.parametrize(
    ("fields", "arrays"),
    [
        ({"spread": 0}, {}),
        ({"spread": "wide"}, {}),
        ({"head": [["tanh"], ["linear", 2, True]]}, {}),
        ({}, {"model.centre": np.zeros(3, np.float32)}),
        ({}, {"model.centre": np.full(16, np.nan, np.float32)}),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, fields, arrays):
    make_classifier(tmp_path, epochs=1).fit(*reviews(8)).save(tmp_path / "saved")
    config, saved = checkpoint.load(tmp_path / "saved")
    checkpoint.save(tmp_path / "saved", config | {"model": config["model"] | fields}, saved | arrays)
    with pytest.raises(checkpoint.CheckpointError, match="damaged"):
        lk.load(tmp_path / "saved", device="cpu")


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "fine-tuned"])
def test_ten_labels_a_class_are_enough_for_banking77(data_folder, frozen):
    from benchmarks import datasets

    data = datasets.banking77(data_folder)
    classifier = lk.TextClassifier("sentence-transformers/all-MiniLM-L6-v2", frozen=frozen)
    assert classifier.fit(*datasets.few_shot(data.train, 10)[0]).score(*data.test) > 0.8
