import numpy as np
import pytest

import lightkern as lk
from lightkern.device import get_device
from lightkern.models.bag import BagModel
from lightkern.models.base import Task
from lightkern.text.trees import read_trees
from lightkern_kernels.interface import Bags

CPU = get_device("cpu")
TEXTS = ["a wonderful film", "a terrible film", "the food was wonderful", "the food was terrible"] * 3
UNSEEN = ["", " ", "wonderfull film film", "zzz", "食べ物 👍 terrible", "\0\ud800"]


def started(outputs, device=CPU, texts=TEXTS):
    """With random rows, so that every feature shows in the logits."""
    task = Task(outputs, False, np.arange(len(texts), dtype=np.int32) % outputs, np.ones(len(texts), np.float32))
    model, _ = BagModel.start("bag", texts, task, device)
    model.table.assign(np.random.default_rng(0).standard_normal(model.table.shape))
    model.finish()
    return model, task


@pytest.mark.parametrize("outputs", [2, 40])
@pytest.mark.parametrize("repeats", [1, 40], ids=["pieces", "long texts"])
def test_folded_prediction_equals_the_training_forward(device, outputs, repeats):
    model, _ = started(outputs, device, [f"{text} " * repeats for text in TEXTS])
    texts = TEXTS + UNSEEN
    np.testing.assert_allclose(model.logits(texts), model.feature_logits(model.features(texts)), atol=1e-5)


def test_no_texts_and_no_words():
    model, _ = started(2, texts=["", " "])
    assert model.logits([]).shape == (0, 2) and model.encode([]).shape == (0, 258)
    assert model.logits(["word"]).tolist() == [[0, 0]]


def test_held_out_labels_are_not_looked_at():
    weights, scales = np.array([1] * 8 + [0] * 4, np.float32), []
    for last in ([0, 0, 0, 0], [1, 1, 1, 0]):
        task = Task(2, False, np.array([1, 0] * 4 + last, np.int32), weights)
        scales.append(BagModel.start("bag", TEXTS, task, CPU)[0].scales)
    np.testing.assert_array_equal(*scales)


def test_certain_soft_targets_equal_classes():
    model, task = started(2)
    soft = Bags(
        np.tile(np.int32([0, 1]), 12), np.arange(0, 25, 2, dtype=np.int32), np.tile(np.float32([1, 0, 0, 1]), 6)
    )
    other, _ = BagModel.start("bag", TEXTS, Task(2, False, soft, task.weights), CPU)
    np.testing.assert_array_equal(other.scales, model.scales)


def test_extend_adds_words_and_keeps_what_was_learnt():
    model, _ = started(2)
    before, size = model.logits(TEXTS), len(model.table)
    features = model.extend(["superb", "dire"], Task(2, False, np.int32([0, 1]), np.ones(2, np.float32)))
    assert features.ids.min() >= size and features.ids.max() == len(model.table) - 1
    np.testing.assert_allclose(model.logits(TEXTS), before, atol=1e-6)


def test_encode_tells_texts_of_one_class_apart():
    texts = ["wonderful film", "wonderful soup", "terrible phone", "terrible hotel"]
    model = lk.TextClassifier(device="cpu").fit(texts, [1, 1, 0, 0])
    query, same_topic, other_topic, other_class = model.encode(["this film", *texts[:3]])
    assert 1 > query @ same_topic > query @ other_topic + 0.1 > query @ other_class + 0.5


def test_words_from_a_batch_of_one_class_count_fully():
    model, _ = started(2)
    features = model.extend(["superb"], Task(2, False, np.int32([0]), np.ones(1, np.float32)))
    assert model.scales[features.ids[0]] > 0.5 * model.scales[0]


def test_misspellings_are_understood_and_unknown_texts_get_the_commonest_class():
    model = lk.TextClassifier(device="cpu").fit([*TEXTS, "so so"], ["good", "bad"] * 6 + ["good"])
    assert model.predict(["terible", "wonderfull", "", "zzz"]).tolist() == ["bad", "good", "good", "good"]


@pytest.mark.parametrize("unit", ["word ", "a", "\u0301\u0323", "中"])
def test_a_text_of_ten_megabytes(unit):
    assert np.isfinite(started(2)[0].logits([unit * (10**7 // len(unit.encode()))])).all()


@pytest.mark.parametrize(
    "name, damage",
    [
        ("keys", lambda keys: keys[:-1]),
        ("keys", lambda keys: keys.astype(np.int64)),
        ("keys", lambda keys: np.append(keys[:-1], keys[1])),
        ("keys", lambda keys: keys << np.uint64(8)),
        ("spellings", lambda text: np.append(text, np.uint8(255))),
        ("scales", lambda scales: 0 * scales),
        ("table", lambda table: table[:, :-1]),
        ("table", lambda table: table * np.float32("nan")),
        ("head", lambda head: head.T),
        ("bias", lambda bias: bias.astype(np.float64)),
    ],
)
def test_damaged_arrays_are_refused(name, damage):
    model, _ = started(12)
    config, arrays = model.export()
    np.testing.assert_array_equal(BagModel.restore(config, arrays, 12, CPU).logits(UNSEEN), model.logits(UNSEEN))
    with pytest.raises(ValueError):
        BagModel.restore(config, arrays | {name: damage(arrays[name])}, 12, CPU)


def test_a_rare_label_is_predicted_without_validation():
    rng = np.random.default_rng(0)
    labels = [[int(label) for label in rng.choice(30, 2, replace=False)] for _ in range(300)]
    texts = [f"about topic{first} and topic{second}" for first, second in labels]
    model = lk.TextClassifier(device="cpu", validation_fraction=0).fit(texts[:200], labels[:200])
    assert model.evaluate(texts[200:], labels[200:]).macro_f1 > 0.8


def test_accuracy_on_the_treebank(data_folder):
    train, validation = (read_trees(data_folder / "sst" / "trees" / name) for name in ("train.txt", "dev.txt"))
    assert lk.TextClassifier(device="cpu").fit(*train).score(*validation) > 0.39
