"""The reader's summary, errors and limits, and real files."""

import tracemalloc

import pytest

from lightkern.text.files import lines
from lightkern.text.files.options import FileError, FileOptions
from lightkern.text.files.reader import Reader, read_labelled
from tests.reading import CLEAN, HEADER, TEXTS, delimited, gzipped, texts_of


def test_the_summary_says_what_was_skipped(saved):
    reader = Reader(saved(delimited([["Title"], HEADER, ["a", "x"], ["", "x"], ["b"], ["", ""], HEADER, ["c", "X"]])))
    assert reader.read() == (["a", "c"], ["x", "X"])
    assert reader.summary().splitlines() == [
        f"Read 2 rows from {reader.path} (csv): text in column 'text', labels in column 'label', header in row 2",
        "2 classes: 'x' 1, 'X' 1",
        "Note: 'x' and 'X' are spelled differently, so they are two classes",
        "Note: only one row for 2 classes, such as 'X'",
        "Skipped 5 rows: 1 above the header (first: row 1), 1 with no text (first: row 4), 1 with no label (first: "
        "row 5), 1 empty (first: row 6), 1 repeating the header (first: row 7)",
    ]


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.txt", 'one, two\n\n"three, four\nfive\u2028six\n', ["one, two", "", '"three, four', "five\u2028six"]),
        ("a.txt", "review\nsomething else\n", ["review", "something else"]),
        ("a.txt", "\n\n", ["", ""]),
        ("a.txt", "", []),
        ("a.csv", 'text\n"one, two"\n\n""\nthree, four\n', ["one, two", "", "", "three, four"]),
        ("a.csv", "One, two.\nThree.\nFour, five, six.\n", ["One, two.", "Three.", "Four, five, six."]),
        ("a.csv", ",text\n0,one\n1,\n,\n", ["one", "", ""]),
        ("a.csv", "id,text\n", []),
        ("a.csv", "id,review\n", []),
        ("a.csv", "Survey\n\ntext\none\n", ["one"]),
        ("a.jsonl", '{"text": null}\n{}\n"bare"\n', ["", "", "bare"]),
    ],
)
def test_without_labels_every_row_is_kept(saved, name, content, texts):
    assert texts_of(saved(content, name)) == texts


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "", {}, "no rows"),
        ("a.csv", "text,label\n", {}, "no row has both"),
        ("a.csv", CLEAN.encode("utf-16"), {}, "line 1 is not utf-8.*--encoding utf-16"),
        ("a.csv", CLEAN.encode("cp1252"), {}, "line 2 is not utf-8"),
        ("a.csv", CLEAN + "one, two,x\n", {}, "row 14 has 3 cells, not 2"),
        ("a.csv", "text,label,note\none, two,x,\nthree,x,\n", {}, "row 2 has 4 cells"),
        ("a.csv", CLEAN + '"open,x\nmore,y\n', {}, "row 14 has a stray or unclosed"),
        ("a.csv.gz", gzipped(CLEAN.encode())[:-20], {}, "cut short"),
        ("a.csv", "good,up\nbad,down\n", {}, "--header or --no-header"),
        ("a.csv", "a,b,label\none two,three four,x\n", {}, "which column holds the texts.*1 'a', 2 'b', 3 'label'"),
        ("a.csv", "text,topic,intent\none,x,y\n", {}, "which column holds the labels.*--label-column"),
        ("a.csv", delimited([["id", "text"], *enumerate(TEXTS)]), {}, "no column of labels"),
        ("a.csv", CLEAN, {"text_column": 0}, "no column '0'"),
        ("a.csv", CLEAN, {"text_column": "2", "label_column": "label"}, "same column"),
        ("a.jsonl", '{"text": "a", "label": "b"}\n{"text"\n', {}, "row 2 is not a JSON object"),
        ("a.jsonl", '{"text": ["a"], "label": "b"}', {}, "row 1 has a list"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_name_the_file_and_the_cause(saved, name, content, options, message):
    with pytest.raises(FileError, match=f"{name}: .*{message}") as caught:
        read_labelled(saved(content, name), **options)
    assert "\n" not in str(caught.value)


def test_long_texts(saved, monkeypatch):
    path = saved(delimited([HEADER, ["word, " * 2_000_000 + "end", "x"]]))
    assert len(read_labelled(path).texts[0]) == 12_000_003
    monkeypatch.setattr(lines, "MAX_ROW_LENGTH", 5_000_000)
    with pytest.raises(FileError, match="line 2 has over 5,000,000 characters"):
        read_labelled(path)


def test_memory_does_not_grow_with_the_file(saved):
    path = saved("text,label\n" + ("word " * 200 + ",x\n") * 40_000)
    tracemalloc.start()
    rows = sum(len(batch.texts) for batch in Reader(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 40_000
    assert peak < path.stat().st_size / 5


@pytest.mark.parametrize(
    ("name", "rows", "classes"),
    [
        ("uci/amazon_cells_labelled.txt", 1000, 2),
        ("uci/imdb_labelled.txt", 1000, 2),
        ("uci/yelp_labelled.txt", 1000, 2),
        ("banking77/train.csv", 10_003, 77),
        ("banking77/test.csv", 3080, 77),
        ("imdb/train.csv.gz", 20_000, 2),
        ("imdb/test.csv.gz", 5000, 2),
        ("goemotions/train.tsv", 43_410, 28),
        ("goemotions/dev.tsv", 5426, 28),
        ("goemotions/test.tsv", 5427, 28),
    ],
)
def test_public_data_sets(data_folder, name, rows, classes):
    joined = name.startswith("goemotions")
    if joined:
        with pytest.raises(FileError, match="--label-separator ','"):
            read_labelled(data_folder / name)
    reader = Reader(data_folder / name, FileOptions(label_separator="," if joined else None))
    texts = reader.read().texts
    assert (len(texts), len(reader.classes), reader.multi_label) == (rows, classes, joined)
    assert texts_of(data_folder / name) == texts
