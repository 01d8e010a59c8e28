"""Data that is larger than memory. Blocks are made tiny, so that a few thousand texts go through the disk."""

import csv
import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import lightkern as lk
from lightkern import cli, corpus
from lightkern.stepping import Stepper
from lightkern.text.vocabulary import Vocabulary
from tests.encoders.tiny import reviews, write_model
from tests.topics import make_multi_label, make_texts

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and resource limits")


@pytest.fixture(autouse=True)
def cache_folder(monkeypatch, tmp_path):
    (folder := tmp_path / "cache").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(corpus, "BLOCK_SIZE", 40_000)  # about 270 texts
    return folder


def classifier(*model, **settings):
    return lk.TextClassifier(*model, **{"device": "cpu", **settings})


def batches(*columns, size=100):
    return (tuple(column[start : start + size] for column in columns) for start in range(0, len(columns[0]), size))


def write_csv(path, texts, labels):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
    return path


def open_files(folder):
    return [link for link in Path("/proc/self/fd").iterdir() if str(folder) in str(link.resolve())]


def test_a_source_that_fits_in_memory_gives_the_same_model_as_lists(tmp_path):
    texts, labels = make_texts(400)
    shards = [write_csv(tmp_path / f"{n}.csv", *shard) for n, shard in enumerate(batches(texts, labels))]
    whole = write_csv(tmp_path / "all", texts, labels)
    expected = classifier().fit(texts, labels).predict_proba(texts)
    for source in (whole, str(whole), shards, tmp_path.glob("*.csv"), lk.Files(whole), batches(texts, labels)):
        np.testing.assert_array_equal(classifier().fit(source).predict_proba(texts), expected)


def test_every_row_comes_back_once_and_blocks_are_random_samples():
    texts = [f"{number} é \ud800\n" * (number % 3) + str(number) for number in range(3000)]
    labels, weights = [[n // 1000, 3][: n % 3] for n in range(3000)], np.arange(3000.0)
    shuffled = corpus.from_source(batches(texts, labels, weights), 0)
    assert shuffled.blocks > 5
    found = []
    for block in range(shuffled.blocks):
        task = shuffled.task(block, shuffled.classes())
        rows = [row.tolist() for row in np.split(task.targets.ids, task.targets.offsets[1:-1])]
        found += zip(task.weights.tolist(), shuffled.texts(block), rows, strict=True)
        assert 1300 < task.weights.mean() < 1700
    shuffled.close()
    assert sorted(found) == list(zip(weights.tolist(), texts, labels, strict=True))


def test_every_row_is_learnt(device):
    rng = np.random.default_rng(0)  # each text is one word of its own, so nothing carries over between rows
    texts, labels = ["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 12)) for _ in range(900)], [0, 1] * 450
    model = classifier(device=device, epochs=2, validation_fraction=0).fit(batches(texts, labels))
    assert model.score(texts, labels) > 0.99


@pytest.mark.parametrize("classes", [3, 20])
def test_sorted_rows_train_as_well_as_shuffled_ones_in_memory(classes):
    (texts, labels), test = make_texts(3000, classes, noise=0.1), make_texts(1000, classes, seed=1)
    by_label = zip(*sorted(zip(texts, labels, strict=True), key=lambda row: row[1]), strict=True)
    streamed = classifier().fit(batches(*by_label))
    assert "validation_accuracy" in streamed.history_[0]
    assert streamed.score(*test) > classifier().fit(texts, labels).score(*test) - 0.01 > 0.9


def test_several_labels_may_turn_up_late_and_a_class_may_be_only_at_the_end():
    (texts, labels), (more, lists) = make_texts(1500), make_multi_label(600)
    model = classifier().fit([*batches(texts, labels), *batches(more, lists)])
    assert model.multi_label_ and len(model.classes_) == 4
    assert model.score(*make_multi_label(300, seed=1)) > 0.8


def test_weights_count():
    texts, labels = make_texts(1500, 2)
    flipped = [f"topic {1 - int(label[-1])}" for label in labels]
    model = classifier().fit(batches(texts * 3, flipped * 2 + labels, [0] * 1500 + [0.05] * 1500 + [1] * 1500))
    assert model.score(texts, labels) > 0.95
    few = classifier().fit(batches(texts, labels, [1] * 4 + [0] * 1496), validation_data=batches(texts, labels))
    assert few.predict(texts[:4]).tolist() == labels[:4]


def test_an_encoder_streams(tmp_path):
    write_model(tmp_path / "bert")
    model = classifier(str(tmp_path / "bert"), epochs=3, learning_rate=3e-3).fit(batches(*reviews(1000)))
    assert model.score(*reviews(100, seed=1)) > 0.95


def test_the_vocabulary_is_bounded_and_keeps_the_common_words():
    def blocks(count):
        for block in range(count):
            words = ("".join("abcdefghij"[int(digit)] for digit in f"{block:03}{row:04}") for row in range(2000))
            yield [f"{word} common {'late' * (block == count - 1)}" for word in words]

    peaks = []
    for count in (1, 6, 60):
        tracemalloc.start()
        vocabulary = Vocabulary.learn(["early"] * 5000, 500, blocks(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(vocabulary) <= 500 and {"early", "common", "late"} <= set(vocabulary.words()[0])
    assert peaks[2] < 1.3 * peaks[1]


def test_resuming_gives_the_same_model_and_checks_every_block(tmp_path):
    def interrupt(entry):
        raise KeyboardInterrupt

    texts, labels = make_texts(1500)
    with pytest.raises(KeyboardInterrupt):
        classifier().fit(batches(texts, labels), checkpoint=tmp_path, on_epoch=interrupt)
    for row in (0, 700, 1499):
        changed = [*texts[:row], texts[row].upper(), *texts[row + 1 :]]
        with pytest.raises(ValueError, match="data or settings differ"):
            classifier().fit(batches(changed, labels), checkpoint=tmp_path, resume=True)
    resumed = classifier().fit(batches(texts, labels), checkpoint=tmp_path, resume=True)
    whole = classifier().fit(batches(texts, labels))
    np.testing.assert_array_equal(resumed.predict_proba(texts), whole.predict_proba(texts))


@linux_only
@pytest.mark.parametrize("when", ["reading", "training"])
def test_ctrl_c_removes_the_cache(cache_folder, monkeypatch, when):
    def interrupt(*_):
        assert open_files(cache_folder)
        raise KeyboardInterrupt

    def source():
        yield from batches(*make_texts(1500))
        if when == "reading":
            interrupt()

    monkeypatch.setattr(Stepper, "run_epoch", interrupt)
    with pytest.raises(KeyboardInterrupt) as _traceback_is_kept:
        classifier().fit(source())
    assert not open_files(cache_folder) and not os.listdir(cache_folder)


@linux_only
def test_a_full_disk_gives_a_clear_error(tmp_path, cache_folder, capsys):
    import resource

    data, limits = write_csv(tmp_path / "data.csv", *make_texts(1500)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        assert cli.main(["train", str(data), "--out", str(tmp_path / "model")]) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    [line] = capsys.readouterr().err.splitlines()
    assert f"cannot cache the training data in {cache_folder}" in line and "set TMPDIR" in line
    assert not open_files(cache_folder)


def test_predicting_and_judging_take_sources(tmp_path):
    texts, topics = make_texts(250, noise=0.3)
    labels = [int(topic[-1]) for topic in topics]  # a file gives these back as text
    model = classifier().fit(*make_texts(300, seed=1)[:1], [int(x[-1]) for x in make_texts(300, seed=1)[1]])
    shards = [write_csv(tmp_path / f"{n}.csv", *shard) for n, shard in enumerate(batches(texts, labels))]
    for source in (shards, lk.Files(shards), (batch for (batch,) in batches(texts)), iter(texts)):
        np.testing.assert_array_equal(model.predict(source), model.predict(texts))
    assert model.score(shards) == model.score(batches(texts, labels)) == model.score(texts, labels) < 0.9
    assert str(model.evaluate(shards)) == str(model.evaluate(texts, labels))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("missing.csv", FileNotFoundError, "cannot read 'missing.csv'"),
        (["a fine film", "a dull film"], FileNotFoundError, "give labels too"),
        ([], ValueError, "no texts"),
        ([("a fine film", "good")], TypeError, "a batch must be"),
        ([(["a", "b"], ["x"])], ValueError, "2 texts but 1 labels"),
        (np.array(["a", "b"]), TypeError, "give labels with the texts"),
        ([(["a b"] * 700, ["x"] * 700)] * 2 + [(["a"], [1])], TypeError, "labels mix"),
    ],
)
def test_a_bad_source_is_explained(source, error, message):
    with pytest.raises(error, match=message):
        classifier().fit(source)
