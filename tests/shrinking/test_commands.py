import json

import pytest

import lightkern as lk
from tests.core import run_python
from tests.test_cli import run as run
from tests.test_cli import write_csv
from tests.topics import OWN, TOPICS, make_texts

TEXTS, LABELS = make_texts(300)
NUMBERS = [TOPICS.index(label) for label in LABELS]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    lk.TextClassifier().fit(TEXTS, NUMBERS).save(folder)
    return folder


def test_distill(run, model, tmp_path):
    texts = write_csv(tmp_path / "texts.csv", zip(TEXTS), ["text"])
    known = write_csv(tmp_path / "known.csv", [("zebra", 2)] * 20, ["text", "kind"])
    run(
        "distill", model, texts, "--out", tmp_path / "out", "--labelled", known, "--label-column", "kind", "--epochs", 4
    )
    student = lk.load(tmp_path / "out")
    assert student.score([*TEXTS, "zebra"], [*NUMBERS, 2]) == 1 and student.epochs == 4
    assert "would replace the original" in run("distill", model, texts, "--out", model, status=1).err


def test_quantize(run, model, tmp_path):
    printed = run("quantize", model, "--out", tmp_path, "--max-bytes", 9000).out
    size = sum(path.stat().st_size for path in tmp_path.iterdir())
    assert size <= 9000 and f"{size:,} bytes" in printed
    assert run("predict", tmp_path, stdin=OWN[2][0].encode()).out.startswith("2\t")
    assert "would replace the original" in run("quantize", model, "--out", model, status=1).err


def test_explain(run, model):
    wanted = lk.load(model).explain(TEXTS[0], 1)
    assert run("explain", model, "--label", "1", TEXTS[0]).out == wanted.to_text() + "\n"
    lines = run("explain", model, "--json", "--label", "1", stdin=f"{TEXTS[0]}\n\n".encode()).out.splitlines()
    assert json.loads(lines[0]) == wanted.to_dict() and json.loads(lines[1])["words"] == []
    page = run("explain", model, "<i>é", "--html").out
    assert "&lt;" in page and "&#233;" in page and "<i>" not in page
    assert "not one of the model's classes" in run("explain", model, "a", "--label", "9", status=1).err


def test_words(run, model, tmp_path):
    label, *words = run("words", model, "--top-k", 3).out.splitlines()[1].split()
    assert label == "1:" and len(words) == 3 and set(words) <= set(OWN[1])
    texts = write_csv(tmp_path / "texts.csv", zip(TEXTS), ["text"])
    assert json.loads(run("words", model, texts, "--json").out.splitlines()[2])["words"][0]["word"] in OWN[2]


def test_mislabelled(run, tmp_path):
    text, wrong = " ".join(OWN[0][:4]) + " \x1b[2J", TOPICS[1]
    data = write_csv(tmp_path / "data.csv", [*zip(TEXTS, LABELS, strict=True), (text, wrong)])
    assert run("mislabelled", data, "--top-k", 1).out[7:] == f"topic 1 -> topic 0: {text[:-4]}\\x1b[2J\n"
    first = json.loads(run("mislabelled", data, "--json", "--folds", 3).out.splitlines()[0])
    assert (first["position"], first["text"], first["suggested"]) == (300, text, TOPICS[0])


def test_predict_imports_none_of_this(model, tmp_path):
    texts = write_csv(tmp_path / "texts.csv", [["a"]], ["text"])
    arguments = ["predict", str(model), str(texts), "--out", str(tmp_path / "out.csv")]
    names = run_python(
        f"import sys, lightkern.cli as cli; assert not cli.main({arguments}); print(*sys.modules)"
    ).split()
    parts = "distil", "expla", "quantiz", "mislabel", "words"
    assert "lightkern.models.bag" in names
    assert [name for name in names if name.startswith("lightkern") and name.split(".")[-1].startswith(parts)] == []
