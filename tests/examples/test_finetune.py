import io
import re
import zipfile

import finetune
import pytest

import lightkern as lk
from tests.encoders.tiny import reviews, write_model


def trees(count, seed):
    rows = zip(*reviews(count, seed), strict=True)
    return "".join(
        f"({4 * (label == 'pos')} {' '.join(f'(2 {word})' for word in text.split())})\n" for text, label in rows
    )


@pytest.fixture
def arguments(tmp_path):
    model = write_model(tmp_path / "model", "distilbert")
    return ["--model", str(model), "--out", str(tmp_path / "out"), "--device", "cpu", "--learning-rate", "0.005"]


def test_it_downloads_trains_and_tests_the_best_epoch(tmp_path, arguments, serve, monkeypatch, capsys):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        for seed, (name, count) in enumerate(zip(finetune.SPLITS, (500, 60, 70), strict=True)):
            file.writestr(f"trees/{name}", trees(count, seed))
    monkeypatch.setenv("LIGHTKERN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(finetune, "URL", serve(archive.getvalue()))
    finetune.main(arguments)
    printed = capsys.readouterr().out
    assert "train 500 | validation 60 | test 70" in printed
    epochs = re.findall(r"epoch \d  loss \S+  acc (\S+)%  val loss \S+  val acc (\S+)%", printed)
    assert len(epochs) == 5 and float(epochs[0][0]) < 80 < float(epochs[-1][0])
    assert float(re.search(r"test acc (\d+\.\d\d)%", printed)[1]) > 90
    assert lk.load(tmp_path / "out").predict(["the film was awful"]).tolist() == ["very negative"]
    assert (tmp_path / "out" / "history.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("tree", "message"), [(None, "train.txt"), ("(7 (2 good))", "label 7")])
def test_bad_data_gets_one_line(tmp_path, arguments, tree, message):
    if tree:
        (tmp_path / "train.txt").write_text(tree)
    with pytest.raises(SystemExit, match=f"finetune.py: .*{message}"):
        finetune.main([*arguments, "--data", str(tmp_path)])
