"""Models that each release saved go on giving their predictions, and no change to one gets past the loader.

`python -m tests.test_saved_models` writes the folder of a new format version. Old ones are never rewritten.
"""

import copy
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

import lightkern as lk
from lightkern import checkpoint
from tests.encoders import tiny
from tests.topics import make_multi_label, make_texts

FOLDER = Path(__file__).parent / "saved_models"
MODELS = sorted(path.parent for path in FOLDER.glob("format-*/*/expected.json"))
each_model = pytest.mark.parametrize("folder", MODELS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")

ODD_VALUES = [None, True, -1, 0, 3, 2**40, 0.5, float("nan"), "", "x", [], [1], [["linear"]], {}, {"a": 1}]


def expected(folder):
    return json.loads((folder / "expected.json").read_text("ascii"))


def test_every_format_version_has_models():
    versions = {folder.parent.name for folder in MODELS}
    assert versions == {f"format-{version + 1}" for version in range(checkpoint.FORMAT_VERSION)}


@each_model
def test_it_predicts_as_it_did(folder, device):
    model, then = lk.load(folder, device), expected(folder)
    tolerance = 0.02 if folder.name == "int8-encoder" else 1e-4  # only some processors round its inputs too
    np.testing.assert_allclose(model.predict_proba(then["texts"]), then["probabilities"], atol=tolerance)
    assert np.asarray(model.predict(then["texts"]), object).tolist() == then["labels"]
    assert model.classes_.tolist() == then["classes"]
    assert len(model.history_) == then["epochs"]


def places(value):
    """Each container within a JSON value, with each of its keys."""
    keys = value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        if key not in ("history", "config", "settings"):  # only carried along; a setting is checked when it is used
            yield from places(value[key])


def changed_array(values, rng):
    noise = np.frombuffer(rng.bytes(values.nbytes), values.dtype).reshape(values.shape)
    changes = [
        values[:-1],
        values[:0],
        values[..., :1],
        values.reshape(-1),
        values[None],
        values.reshape(-1)[0],
        np.concatenate([values, values]),
        values[::-1],
        np.zeros_like(values),
        np.where(rng.random(values.shape) < 0.05, noise, values),
        (values != 0).astype(rng.choice(["u1", "i8", "f2", "f8", "?"])),
    ]
    return changes[rng.integers(len(changes))]


@each_model
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rounds", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_changed_model_with_right_checksums_is_refused_or_works(folder, rounds, monkeypatch):
    rng, saved, texts, refused = np.random.default_rng(rounds), checkpoint.load(folder), expected(folder)["texts"], 0
    for _ in range(rounds):
        config, arrays = copy.deepcopy(saved)
        if rng.random() < 0.5:
            holder, key = (found := list(places(config)))[rng.integers(len(found))]
            holder[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
        else:
            holder, key = arrays, rng.choice(sorted(arrays))
            holder[key] = np.array(changed_array(arrays[key], rng), order="C")
        if rng.random() < 0.1:
            del holder[key]
        monkeypatch.setattr(checkpoint, "load", lambda _, changed=(config, arrays): changed)
        try:
            model = lk.load(folder, "cpu")
        except checkpoint.CheckpointError:
            refused += 1
            continue
        probabilities = model.predict_proba(texts)
        assert probabilities.shape == (len(texts), len(model.classes_)), key
        assert len(model.predict(texts)) == len(model.encode(texts)) == len(texts), key
    assert rounds / 4 < refused < rounds


def write_models(folder):
    def fitted(data, *arguments, **settings):
        return lk.TextClassifier(*arguments, device="cpu", **settings).fit(*data)

    odd = ["", "Ünïcode café 好電影 🙂", "word " * 30]
    few, many = make_texts(12, classes=2), make_texts(18, classes=9)
    few = few[0] + odd, [int(label[-1]) for label in few[1]] + [0, 1, 1]
    noisy = tiny.reviews(3000)
    noisy[1][::4] = tiny.reviews(750, seed=1)[1]
    with tempfile.TemporaryDirectory() as scratch:
        options = {"precision": "float32", "learning_rate": 3e-3, "epochs": 6}
        encoder = fitted(tiny.reviews(200), tiny.write_model(Path(scratch, "bert")), **options)
        frozen = fitted(tiny.reviews(200), Path(scratch, "bert"), precision="float32", frozen=True, epochs=4)
    encoder.model = frozen.model = "tiny-bert"
    models = {
        "bag": (fitted(few), [*few[0][:3], *odd, few[0][0].upper()[1:]]),
        "noisy-bag": (fitted(noisy), noisy[0][:4]),
        "bag-with-head": (fitted(many), many[0][:4]),
        "multi-label-bag": (fitted(tagged := make_multi_label(12)), tagged[0][:4]),
        "quantized-bag": (fitted(many).quantize(12_000), many[0][:4]),
        "encoder": (encoder, tiny.TEXTS),
        "frozen-encoder": (frozen, tiny.TEXTS),
        "int8-encoder": (encoder.quantize(), ["the film was good", "very bad and dull"]),
    }
    folder.mkdir(parents=True)
    for name, (model, texts) in models.items():
        model.save(folder / name)
        values = {
            "texts": texts,
            "labels": np.asarray(model.predict(texts), object).tolist(),
            "probabilities": model.predict_proba(texts).round(6).tolist(),
            "classes": model.classes_.tolist(),
            "epochs": len(model.history_),
        }
        (folder / name / "expected.json").write_text(json.dumps(values) + "\n", "ascii")


if __name__ == "__main__":
    write_models(FOLDER / f"format-{checkpoint.FORMAT_VERSION}")
