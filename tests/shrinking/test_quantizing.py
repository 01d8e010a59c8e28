import pickle
import re

import numpy as np
import pytest

import lightkern as lk
from lightkern import checkpoint
from tests.encoders import tiny
from tests.topics import make_texts


def saved_bytes(model, folder):
    model.save(folder)
    return sum(path.stat().st_size for path in folder.iterdir())


def test_with_room_for_all_it_only_rounds(bag, tmp_path):
    model, texts, _ = bag
    before, small = model.predict_proba(texts), model.quantize()
    assert len(small.model_.vocabulary) == len(model.model_.vocabulary)
    assert saved_bytes(small, tmp_path / "small") < 0.6 * saved_bytes(model, tmp_path / "whole")
    np.testing.assert_allclose(small.predict_proba(texts), before, atol=0.02)
    np.testing.assert_array_equal(model.predict_proba(texts), before)
    assert np.abs(small.encode(texts) - model.encode(texts)).max() < 0.05


@pytest.mark.parametrize("max_bytes", [12_000, 20_000])
def test_it_fills_the_size_given_and_keeps_its_answers(bag, max_bytes, tmp_path):
    model, texts, labels = bag
    small = model.quantize(max_bytes)
    assert max_bytes - 1500 < saved_bytes(small, tmp_path) <= max_bytes
    assert len(small.model_.vocabulary) < len(model.model_.vocabulary) / 2
    assert small.score(texts, labels) >= model.score(texts, labels) - 0.03
    assert np.abs(small.predict_proba(texts) - model.predict_proba(texts)).mean() < 0.03
    for copy in (lk.load(tmp_path), pickle.loads(pickle.dumps(small))):
        np.testing.assert_array_equal(copy.predict_proba(texts), small.predict_proba(texts))


def test_too_small_a_size_is_refused_with_the_least_that_works(bag, tmp_path):
    with pytest.raises(ValueError, match="does not fit in 100 bytes") as error:
        bag[0].quantize(100)
    least = int(re.search(r"at least ([\d,]+)", str(error.value))[1].replace(",", ""))
    assert saved_bytes(bag[0].quantize(least), tmp_path) <= least
    with pytest.raises(ValueError, match="whole number"):
        bag[0].quantize(0.5)


def test_the_copy_has_its_own_settings_and_only_predicts(bag):
    model, texts, labels = bag
    small = model.quantize().set_params(abstain_below=0.9)
    assert model.abstain_below is None
    assert not model.multi_label_ or not np.shares_memory(small.thresholds_, model.thresholds_)
    with pytest.raises(ValueError, match="train the original"):
        small.partial_fit(texts, labels)
    assert len(small.quantize(12_000).model_.vocabulary) < len(small.model_.vocabulary)


def test_on_every_device(device):
    texts, labels = make_texts(60)
    assert lk.TextClassifier(device=device, epochs=2).fit(texts, labels).quantize().score(texts, labels) == 1


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("keys", lambda keys: keys[:, :4]),
        ("keys", lambda keys: np.repeat(keys[:1], len(keys), axis=0)),
        ("codes", lambda codes: codes[:-1]),
        ("codes", lambda codes: codes[:, :-1]),
        ("codes", lambda codes: codes.astype(np.float32)),
        ("steps", lambda steps: steps * np.nan),
        ("scales", lambda scales: scales[:-1]),
        ("head", lambda head: head[:, :-1]),
        ("head", lambda head: head[0, 0]),
        ("head", lambda head: head[:0]),
    ],
)
def test_damaged_arrays_are_refused(name, change, tmp_path):
    lk.TextClassifier(epochs=1).fit(*make_texts(24, classes=12)).quantize().save(tmp_path)
    config, arrays = checkpoint.load(tmp_path)
    checkpoint.save(tmp_path, config, arrays | {f"model.{name}": change(arrays[f"model.{name}"])})
    with pytest.raises(checkpoint.CheckpointError, match="damaged"):
        lk.load(tmp_path)


def test_an_encoder_becomes_int8(encoder, tmp_path):
    texts, small = tiny.reviews(50, seed=2)[0], encoder.quantize()
    small.save(tmp_path)
    assert any(values.dtype == np.int8 for values in checkpoint.load(tmp_path)[1].values())
    assert lk.load(tmp_path).predict(texts).tolist() == encoder.predict(texts).tolist()
    with pytest.raises(ValueError, match="max_bytes is for the bag model"):
        encoder.quantize(10**6)
