import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import post
import pytest
import reviews
import train
from model import SentimentModel

import lightkern as lk
from tests import cuda_on_host

SAMPLE = ["--data", str(reviews.SAMPLE)]
OUT = Path("out", "sentiment")


@pytest.fixture(autouse=True)
def offline(monkeypatch, closed_url):
    monkeypatch.setattr(reviews, "URL", closed_url)


def saved_meta(folder=OUT):
    return json.loads((folder / "meta.json").read_text())


def archive(folder=reviews.FOLDER_IN_ZIP):
    """Laid out like the publisher's, with ten rows a file."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as file:
        for name in reviews.FILES:
            file.writestr(f"{folder}/{name}", "A good one.\t1\nA bad one.\t0\n" * 5)
            file.writestr(f"__MACOSX/{folder}/._{name}", b"\0\5\26\7")
    return content.getvalue()


def test_tokens_and_ids():
    assert reviews.tokenize("It's 5*, DIDN’T_work... Cafe\u0301!") == ["it's", "5", "didn't", "work", "café"]
    vocabulary = reviews.build_vocabulary(["b a a", "c a b"])
    assert vocabulary == ["<pad>", "<unk>", "a", "b", "c"]
    ids, mask = reviews.encode(["c new a", "...", "a " * 70], vocabulary)
    assert ids[0, :4].tolist() == [4, 1, 2, 0]
    assert mask.sum(1).tolist() == [3, 0, 64]


def test_the_vocabulary_keeps_the_commonest_words():
    vocabulary = reviews.build_vocabulary([" ".join(map(str, range(11_000))), "10999"])
    assert (len(vocabulary), vocabulary[2]) == (10_002, "10999")


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\n\n")])
def test_quotes_and_odd_line_breaks_are_text(tmp_path, start, end):
    rows = ['" It opens a quote.  \t1', "Wait\x85for it.\t0.0", 'It closes one. "\t1']
    (tmp_path / "a_labelled.txt").write_bytes((start + end.join(rows) + end).encode())
    (tmp_path / "._a_labelled.txt").write_bytes(b"\0\5\26\7")
    found = reviews.read(tmp_path)
    assert found.texts == ['" It opens a quote.', "Wait\x85for it.", 'It closes one. "']
    assert found.labels.tolist() == [1, 0, 1]


def test_the_download_happens_once(serve, monkeypatch, capsys):
    monkeypatch.setattr(reviews, "URL", serve(archive()))
    for _ in range(2):
        train.main(["--epochs", "1"])
        assert "[data] 30 reviews | vocab 6 | train 24 | test 6\n" in capsys.readouterr().out
    post.main([])
    assert serve.requests.total() == 1
    assert "model-written" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "answer",
    [
        {"body": b"<html>Please log in</html>"},
        {"body": b"", "status": 404},
        {"body": archive()[:200], "length": len(archive())},
        {"body": archive("another folder")},
    ],
    ids=["login page", "not found", "cut short", "other files"],
)
def test_a_bad_download_is_not_kept(serve, monkeypatch, answer):
    monkeypatch.setattr(reviews, "URL", serve(**answer))
    assert reviews.download_or_sample() == reviews.SAMPLE
    serve(archive())
    assert len(reviews.read(reviews.download_or_sample()).texts) == 30


def test_without_a_connection_it_says_so_and_uses_the_sample(capsys):
    train.main(["--epochs", "1"])
    printed = capsys.readouterr().out
    assert re.search(r"could not download .*no connection.*\n.*model-written", printed)
    assert "[data] 100 reviews" in printed
    post.main([])
    assert "model-written" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--data", "nowhere"], r"no \*_labelled.txt in nowhere"), ([*SAMPLE, "--device", "tpu"], "unknown device")],
)
def test_a_wrong_option_stops_it_and_nothing_is_written(arguments, message):
    with pytest.raises(SystemExit, match=message):
        train.main(arguments)
    assert not OUT.exists()


def test_a_wrong_label_is_named(tmp_path):
    (tmp_path / "a_labelled.txt").write_text("A good one.\t1\nA bad one.\t0\nA fair one.\t2\n")
    with pytest.raises(SystemExit, match="a_labelled.txt.*0 or 1, not '2'"):
        train.main(["--data", "."])


def test_the_environment_sets_defaults(monkeypatch):
    for name, value in {"DEVICE": "numpy", "EPOCHS": "2", "DATA": reviews.SAMPLE}.items():
        monkeypatch.setenv(f"LIGHTKERN_{name}", str(value))
    train.main([])
    assert (saved_meta()["device"], len(saved_meta()["history"])) == ("numpy", 2)
    train.main(["--device", "cpu", "--epochs", "1"])
    assert (saved_meta()["device"], len(saved_meta()["history"])) == ("cpu", 1)


@pytest.mark.parametrize("adam", ["lazy", "exact"])
def test_every_device_trains_like_the_reference(compiled_device, adam):
    losses = []
    for name in (compiled_device.name, "numpy"):
        train.main([*SAMPLE, "--epochs", "3", "--adam", adam, "--device", name])
        losses.append([entry["loss"] for entry in saved_meta()["history"]])
    np.testing.assert_allclose(*losses, rtol=1e-4, equal_nan=False)
    assert losses[0][-1] < losses[0][0]


def test_on_cuda_a_step_is_one_graph_launch_with_no_host_read():
    device, sample = cuda_on_host.device(), reviews.read(reviews.SAMPLE)
    vocabulary = reviews.build_vocabulary(sample.texts)
    arrays = *reviews.encode(sample.texts, vocabulary), sample.labels
    step = train.make_step(SentimentModel(len(vocabulary), device))
    step(*(array[:16] for array in arrays))
    calls = cuda_on_host.shared_driver().calls
    before = calls.copy()
    step(*(array[16:32] for array in arrays))
    made = calls - before
    assert made.pop("graph") == 1
    assert made.keys() <= {"upload", "copy"}  # the batch goes in, and the loss is set aside on the device


def test_post_reports_on_the_same_split(capsys):
    train.main([*SAMPLE, "--seed", "3", "--epochs", "30", "--out", "elsewhere"])
    accuracy = re.search(r"^epoch 30  loss \d\.\d{4}  test acc (\d+\.\d\d%)$", capsys.readouterr().out, re.M)[1]
    post.main(["--out", "elsewhere"])
    printed = capsys.readouterr().out
    assert f"accuracy   {accuracy}" in printed
    (tn, fp), (fn, tp) = np.array(re.findall(r"^true \w+ +(\d+) +(\d+)$", printed, re.M), int)
    assert (tn + fp + fn + tp, f"{(tn + tp) / 20:.2%}") == (20, accuracy)
    assert fn + tp == reviews.split(reviews.read(reviews.SAMPLE), 3)[1].labels.sum()
    scores = [float(re.search(rf"^{name} +(\S+)", printed, re.M)[1]) for name in ("precision", "recall", "F1")]
    assert scores == pytest.approx([tp / (tp + fp), tp / (tp + fn), 2 * tp / (2 * tp + fp + fn)], abs=1e-4)
    sureness = [abs(float(p) - 0.5) for p in re.findall(r"^ +(\d\.\d{4})  \w+tive", printed, re.M)]
    assert len(sureness) == 10
    assert min(sureness[:5]) > max(sureness[5:])
    assert Path("elsewhere", "sentiment_eval.png").read_bytes().startswith(b"\x89PNG")


def test_post_refuses_other_reviews_and_follows_moved_ones(capsys):
    shutil.copytree(reviews.SAMPLE, "mine")
    train.main(["--data", "mine", "--epochs", "1"])
    Path("mine").rename("moved")
    post.main(["--data", "moved"])
    assert "accuracy " in capsys.readouterr().out
    Path("moved", "more_labelled.txt").write_text("A good one.\t1\nA bad one.\t0\n")
    with pytest.raises(SystemExit, match="trained on other reviews"):
        post.main(["--data", "moved"])


def test_post_names_a_missing_or_damaged_model():
    with pytest.raises(SystemExit, match="run train.py first"):
        post.main([])
    train.main([*SAMPLE, "--epochs", "1"])
    os.truncate(OUT / "sentiment_model.npz", 1000)
    with pytest.raises(SystemExit, match="damaged"):
        post.main([])


def test_the_script_runs_by_path_and_the_same_seed_gives_the_same_model(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, train.__file__, *SAMPLE, "--out", "first"], check=True, capture_output=True)
    lk.manual_seed(123)
    train.main([*SAMPLE, "--out", "second"])
    with np.load("first/sentiment_model.npz") as first, np.load("second/sentiment_model.npz") as second:
        np.testing.assert_equal(dict(first), dict(second))


def test_the_real_reviews_reach_80_percent(data_folder, capsys):
    accuracies = []
    for seed in range(5):
        train.main(["--data", str(data_folder / "uci"), "--seed", str(seed)])
        accuracies.append(saved_meta()["history"][-1]["test_accuracy"])
    assert re.match(r"\[data\] 3000 reviews \| vocab \d+ \| train 2400 \| test 600\n", capsys.readouterr().out)
    assert np.mean(accuracies) >= 0.8
