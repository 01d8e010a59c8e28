import csv
import dataclasses
import io
import json
import os
import signal
import subprocess
import sys

import pytest

import lightkern as lk
from lightkern import checkpoint, cli

WORDS = {"-1": ["awful", "dull", "bad"], "NA": ["table", "window", "road"], "007": ["great", "lovely", "good"]}
ROWS = [(f"{word} thing number {n}", label) for n in range(20) for label, words in WORDS.items() for word in words]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and pipes")


def write_csv(path, rows, header=("text", "label")):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("data") / "data.csv", ROWS)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    lk.TextClassifier().fit(*zip(*ROWS, strict=True)).save(folder)
    return folder


@pytest.fixture
def run(capfd, monkeypatch):
    def run(*arguments, stdin=b"", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            returned = cli.main(list(map(str, arguments)))
        except SystemExit as stop:
            returned = stop.code
        output = capfd.readouterr()
        assert returned == status, output.err
        return output

    return run


def start(*arguments, python=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(
        [sys.executable, *python, "-m", "lightkern", *map(str, arguments)], env=environment, **pipes
    )


def test_train_eval_predict(run, data, tmp_path):
    printed = run("train", data, "--out", tmp_path / "model", "--plot", tmp_path / "curve.png").out
    assert "Read 180 rows" in printed
    assert "3 classes: '-1' 60, 'NA' 60, '007' 60" in printed
    assert len(os.listdir(tmp_path / "model")) == 2
    assert "Accuracy 1.0000" in run("eval", tmp_path / "model", data, "--plot", tmp_path / "report.png").out
    assert (tmp_path / "curve.png").read_bytes()[:4] == (tmp_path / "report.png").read_bytes()[:4] == b"\x89PNG"
    report = json.loads(run("eval", tmp_path / "model", data, "--json").out)
    assert report["confusion_matrix"] == [[60, 0, 0], [0, 60, 0], [0, 0, 60]]
    lines = run("predict", tmp_path / "model", data).out.splitlines()
    assert [line.split("\t")[0] for line in lines] == [label for _, label in ROWS]


@pytest.mark.parametrize("flags", [("answer", "urgent"), (2, 4)])
def test_a_model_remembers_the_columns_that_were_chosen(run, data, tmp_path, flags):
    rows = [("what now", text, "007", label) for text, label in ROWS]
    wide, model = write_csv(tmp_path / "wide.csv", rows, ("text", "answer", "label", "urgent")), tmp_path / "model"
    run("train", wide, "--out", model, "--text-column", flags[0], "--label-column", flags[1])
    run("quantize", model, "--out", tmp_path / "small")
    run("distill", model, wide, "--out", tmp_path / "student")
    labels = [label for _, label in ROWS]
    for folder in (model, tmp_path / "small", tmp_path / "student"):
        for path in (wide, data):
            assert "Accuracy 1.0000" in run("eval", folder, path).out
            assert [line.split("\t")[0] for line in run("predict", folder, path).out.splitlines()] == labels
    assert "Accuracy 0.3333" in run("eval", model, wide, "--label-column", "label").out
    assert lk.load(model).score(str(wide)) == 1
    assert lk.load(model).predict(wide).tolist() == labels


def test_every_setting_has_a_flag(run, data, tmp_path):
    settings = {"model": "bag", "device": "cpu", "epochs": 3, "batch_size": 8, "learning_rate": 0.05}
    settings |= {"validation_fraction": 0.2, "random_state": 7, "class_weight": "NA=2, -1=0.5", "abstain_below": 0.1}
    settings |= {"max_length": 50, "precision": "float32", "accumulation": 2}
    assert settings.keys() | {"frozen"} == {field.name for field in dataclasses.fields(lk.TextClassifier)}
    run("train", data, "--out", tmp_path, *(f"--{name.replace('_', '-')}={value}" for name, value in settings.items()))
    read = {"class_weight": {"NA": 2, "-1": 0.5}, "frozen": False}
    assert lk.load(tmp_path, device="cpu").get_params() == settings | read
    assert "nothing to freeze" in run("train", data, "--out", tmp_path, "--frozen", status=1).err


def test_several_files_and_a_validation_file(run, data, tmp_path):
    more = write_csv(tmp_path / "more.csv", [("odd one", "other")] * 5)
    assert "validation accuracy" in run("train", data, more, "--validation", data, "--out", tmp_path).out
    assert lk.load(tmp_path).classes_.tolist() == ["-1", "007", "NA", "other"]


def test_resuming_gives_the_same_model(run, data, tmp_path, monkeypatch):
    def save_and_interrupt(*arguments, save=checkpoint.save, **options):
        save(*arguments, **options)
        raise KeyboardInterrupt

    run("train", data, "--out", tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "save", save_and_interrupt)
        assert (
            "--resume" in run("train", data, "--out", tmp_path / "resumed", "--checkpoint-seconds", 0, status=130).err
        )
    assert "differ" in run("train", data, "--out", tmp_path / "resumed", "--resume", "--seed", 1, status=1).err
    run("train", data, "--out", tmp_path / "resumed", "--resume")
    assert sorted(os.listdir(tmp_path / "resumed")) == sorted(os.listdir(tmp_path / "whole"))  # they hold checksums


def test_several_labels(run, tmp_path, model):
    both = [(f"awful but great {n}", "-1;007") for n in range(40)]
    data = write_csv(tmp_path / "data.csv", ROWS + both)
    assert "--label-separator ';'" in run("train", data, "--out", tmp_path, status=1).err
    run("train", data, "--out", tmp_path, "--label-separator", ";")
    assert json.loads(run("eval", tmp_path, data, "--label-separator", ";", "--json").out)["macro_f1"] > 0.95
    assert run("predict", tmp_path, stdin=b"awful but great").out.startswith("-1,007\t")
    assert json.loads(run("predict", tmp_path, "--json", stdin=b"awful but great").out)["labels"] == ["-1", "007"]
    top = ("predict", tmp_path, "--top-k", 3, "--abstain-below")
    assert run(*top, 1, stdin=b"thing").out.split("\t")[::2] == ["", "", ""]
    assert run(*top, 0.5, stdin=b"awful thing number 1").out.split("\t")[::2] == ["-1", "", ""]
    assert "gives one a text" in run("eval", model, data, "--label-separator", ";", status=1).err


@pytest.mark.parametrize(("classes", "typed"), [((0, 1), ("0", "1.0")), ((False, True), ("FALSE", "1"))])
def test_eval_of_a_model_whose_labels_are_not_strings(run, tmp_path, classes, typed):
    texts = [text for text, _ in ROWS]
    lk.TextClassifier().fit(texts, [classes[label == "007"] for _, label in ROWS]).save(tmp_path)
    data = write_csv(tmp_path / "data.csv", [(text, typed[label == "007"]) for text, label in ROWS])
    report = json.loads(run("eval", tmp_path, data, "--json").out)
    assert (report["accuracy"], [repr(each["label"]) for each in report["classes"]]) == (1, list(map(repr, classes)))


def test_one_output_row_for_each_input_line(run, model):
    lines = [
        b"\xef\xbb\xbfgreat",
        b"",
        b"  ",
        b"bad\r",
        b"a\rb\x0bc\x0cd\xc2\x85e\xe2\x80\xa8f",
        b"\xff\0",
        b'"',
        b"dull",
    ]
    output = run("predict", model, stdin=b"\n".join(lines))
    labels = [line.split("\t")[0] for line in output.out.splitlines()]
    assert (len(labels), labels[0], labels[3], labels[-1]) == (len(lines), "007", "-1", "-1")
    assert "not utf-8" in output.err
    assert len(run("predict", model, "--json", stdin=b"\n".join(lines)).out.splitlines()) == len(lines)
    assert len(read_csv(run("predict", model, "--output-format", "csv", stdin=b"\n".join(lines)).out)) == len(lines)
    assert run("predict", model).out == ""


def test_top_k_and_abstaining(run, model, data):
    cells = run("predict", model, "--top-k", 9, data).out.splitlines()[0].split("\t")
    assert (cells[0], sorted(cells[::2])) == ("-1", sorted(WORDS))
    assert sum(map(float, cells[1::2])) == pytest.approx(1, abs=1e-3)
    assert run("predict", model, "--abstain-below", 1, stdin=b"thing").out.startswith("\t0.")
    record = json.loads(run("predict", model, "--abstain-below", 1, "--top-k", 2, "--json", stdin=b"thing").out)
    assert (record["label"], len(record["top"])) == (None, 2)


def test_csv_holds_no_formulas(run, model, tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "＝1"]
    harmless = ["-1", "-1,-2", "+2.5", "a=b", "dull"]
    run("predict", model, "--out", tmp_path / "out.csv", stdin="\n".join(formulas + harmless).encode())
    rows = read_csv((tmp_path / "out.csv").read_text("utf-8"))
    assert [row["text"] for row in rows] == ["'" + text for text in formulas] + harmless
    assert rows[-1]["label"] == "-1"


def test_labels_cannot_act_on_a_terminal_or_a_spreadsheet(run, tmp_path):
    data = write_csv(
        tmp_path / "data.csv", [(text, "=A1\x1b[2J\nx" if label == "-1" else label) for text, label in ROWS]
    )
    printed = run("train", data, "--out", tmp_path).out + run("eval", tmp_path, data).out
    assert "\x1b" not in printed
    assert run("predict", tmp_path, stdin=b"awful").out.startswith("=A1\\x1b[2J\\nx\t")
    assert read_csv(run("predict", tmp_path, "--output-format", "csv", stdin=b"awful").out)[0]["label"][:2] == "'="


def test_a_failed_prediction_leaves_the_old_output(run, model, tmp_path):
    data, out = write_csv(tmp_path / "data.csv", [*ROWS, ("too", "many", "cells")]), tmp_path / "out.csv"
    out.write_text("old")
    assert "data.csv: row 182 has 3 cells" in run("predict", model, data, "--out", out, status=1).err
    assert (out.read_text(), len(os.listdir(tmp_path))) == ("old", 2)


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("train {tmp}/none.csv --out {tmp}/m", 1, "none.csv: No such file"),
        ("train {data} --out {data}", 1, "cannot save in"),
        ("train {data} --out {tmp}/m --epochs 0", 2, "--epochs: '0' is not a whole number above 0"),
        ("train {data} --out {tmp}/m --learning-rate 1e30", 1, "learning"),
        ("train {data} --out {tmp}/m --device tpu", 1, "unknown device"),
        ("train {data} --out {tmp}/m --plot {tmp}/curve.doc", 1, ".png"),
        ("train {data} --out {tmp}/m --encoding klingon", 1, "unknown encoding"),
        ("train {data}", 2, "--out"),
        ("eval {tmp} {data}", 1, "no saved model"),
        ("eval {model} {data} --text-column 2 --label-column 1", 1, "none of its labels"),
        ("predict {model} {data} --out {data}", 1, "would replace the texts"),
        ("predict {model} --text-column text", 1, "one text a line"),
    ],
)
def test_errors_are_one_line(run, data, model, tmp_path, command, status, message):
    arguments = [word.format(tmp=tmp_path, data=data, model=model) for word in command.split()]
    [line] = run(*arguments, status=status).err.splitlines()
    assert line.startswith("lightkern: error: ")
    assert message in line
    assert not checkpoint.exists(tmp_path / "m")


def test_predictions_do_not_replace_standard_input(model, tmp_path, monkeypatch, capfd):
    texts = tmp_path / "in.txt"
    texts.write_text("great\n")
    with texts.open() as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        assert cli.main(["predict", str(model), "--out", str(texts)]) == 1
    assert "would replace the texts" in capfd.readouterr().err
    assert texts.read_text() == "great\n"


def test_help_imports_nothing_heavy():
    printed, imports = start("--help", python=["-X", "importtime"]).communicate()
    assert b"predict" in printed
    assert b"argparse" in imports
    assert b"numpy" not in imports


@posix_only
@pytest.mark.parametrize("ending", ["interrupt", "closed pipe"])
def test_lines_are_answered_as_they_arrive_and_the_end_is_quiet(model, ending):
    with start("predict", model) as process:
        for text, label in [(b"great\n", b"007\t"), (b"awful\n", b"-1\t")]:
            os.write(process.stdin.fileno(), text)
            assert process.stdout.readline().startswith(label)
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            os.write(process.stdin.fileno(), b"more\n")
        assert (process.wait(60), process.stderr.read()) == (130 if ending == "interrupt" else 141, b"")


@posix_only
def test_training_outlives_a_closed_pipe(data, tmp_path):
    with start("train", data, "--out", tmp_path) as process:
        process.stdout.close()
        assert process.wait(120) == 0
    assert checkpoint.exists(tmp_path)
