"""Each format, separator and encoding gives the same rows."""

import csv
import json
import random
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightkern.text.files.delimited import _with_one_quoted_cell
from lightkern.text.files.options import FileError
from lightkern.text.files.reader import Reader, read_labelled
from tests.reading import CLEAN, HEADER, LABELS, ROWS, TEXTS, delimited, gzipped, texts_of

SAME = {
    "clean.csv": CLEAN,
    "byte-order-mark.CSV": "\ufeff" + CLEAN,
    "mac.csv": CLEAN.replace("\r\n", "\r"),
    "doubled-returns.csv": CLEAN.replace("\r\n", "\r\r\n"),
    "no-last-line-end.csv": CLEAN.rstrip(),
    "no-suffix": CLEAN,
    "no-header.csv": delimited(ROWS),
    "semicolons.csv": "sep=;\n" + delimited([HEADER, *ROWS], delimiter=";"),
    "bars.txt": delimited([HEADER, *ROWS], delimiter="|"),
    "tabs.csv": delimited([HEADER, *ROWS], delimiter="\t"),
    "unquoted-tabs.txt": "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "titles.csv": delimited([["Survey"], ["Exported by", "someone"], [], HEADER, *ROWS]),
    "spaces.csv": " Label , TEXT \n" + "".join(f"{label} , {delimited([[text]])}" for text, label in ROWS),
    "blank-lines.csv": CLEAN.replace("\r\n", "\n  \n\n"),
    "unknown-names.csv": delimited([["Satz", "Bewertung"], *ROWS]),
    "unknown-names-and-title.csv": delimited([["Umfrage", ""], ["Satz", "Bewertung"], *ROWS]),
    "pandas-index.csv": delimited([["", "0", "1"], *([n, *row] for n, row in enumerate(ROWS))]),
    "other-columns.csv": delimited([["id", "review", "note", "category"], *([1, t, "a b", c] for t, c in ROWS)]),
    "last-separators.csv": delimited([HEADER, *([*row, ""] for row in ROWS)]),
    "records.jsonl": "\n\n".join(json.dumps({"label": label, "text": text, "more": {}}) for text, label in ROWS),
    "records.txt": "\n".join(json.dumps({"a": text, "b": label}) for text, label in ROWS),
    "data.train": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
    "labels-last.txt": "".join(f"{text}\t__label__{label}\n" for text, label in ROWS),
}


@pytest.mark.parametrize("name", SAME)
def test_ways_of_saving_give_the_same_rows(saved, name):
    for path in (saved(SAME[name], name), saved(gzipped(SAME[name].encode()), name + ".gz")):
        assert read_labelled(path) == (TEXTS, LABELS)
        assert texts_of(path) == TEXTS


@pytest.mark.parametrize("name", SAME)
def test_blocks_may_end_anywhere(saved, name, small_batches):
    assert read_labelled(saved(SAME[name], name)) == (TEXTS, LABELS)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('ab ,;\t\n"\x85\u2028\0é'), max_size=8), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, texts, delimiter):
    texts = ['a "b"', *texts]
    path = tmp_path_factory.mktemp("round-trip") / "data.csv"
    path.write_bytes(delimited([HEADER, *([text, "x"] for text in texts)], delimiter=delimiter).encode())
    assert texts_of(path) == [text.strip() for text in texts]


def test_stray_quotes_in_tsv_join_no_rows(saved):
    texts = ['"Opens here', "goes on\x85and on", 'ends here"', '"Storm" is bad', "a\rb", '"never closed']
    assert read_labelled(saved("".join(f"{text}\t1\n" for text in texts), "data.tsv")).texts == texts


def test_a_stray_carriage_return_in_csv_is_part_of_the_text(saved):
    assert read_labelled(saved("text,label\na\rb,x\nc,y\n")) == (["a\rb", "c"], ["x", "y"])


def test_lines_with_commas_are_not_cut(saved):
    texts = ["Question, where is my card", "My card is lost, please help", "Refund, I was charged twice", "hello"]
    assert texts_of(saved("\n".join(texts), "a.txt")) == texts
    with pytest.raises(FileError, match="--format csv or --format lines"):
        texts_of(saved("\n".join(texts[:3]), "a.txt"))
    assert texts_of(saved("id,question\n1,where is it\n", "a.txt")) == ["where is it"]


def test_parquet(tmp_path, saved):
    pandas = pytest.importorskip("pandas")
    path = tmp_path / "data.parquet"
    columns = {"label": LABELS, "n": [1.0, 2.0] * 6, "flag": [True, False] * 6, "tags": [[1, 2], []] * 6}
    pandas.DataFrame({"text": TEXTS} | columns).astype({"label": "category"}).to_parquet(path, row_group_size=5)
    assert read_labelled(path) == read_labelled(saved(gzipped(path.read_bytes()), "p.gz")) == (TEXTS, LABELS)
    assert read_labelled(path, label_column="n").labels[:2] == ["1", "2"]
    assert read_labelled(path, label_column="flag").labels[:2] == ["true", "false"]
    assert read_labelled(path, label_column=5).labels[:2] == [["1", "2"], []]
    with pytest.raises(FileError, match="not a whole Parquet file"):
        read_labelled(saved(path.read_bytes()[:-9]))


def test_workbook(tmp_path, saved):
    book, path = pytest.importorskip("openpyxl").Workbook(), tmp_path / "data.xlsx"
    for row in [[], [None, "Survey"], [None, *HEADER], *([None, *row] for row in ROWS), [None, 12, 3], [None, "x y"]]:
        book.active.append(row)
    notes = book.create_sheet("Notes")
    book.save(path)
    with pytest.warns(UserWarning, match=r"1 with no label \(first: row 17\)"):
        assert read_labelled(path, text_column=2) == ([*TEXTS, "12"], [*LABELS, "3"])
    notes.append(["a note"])
    book.save(path)
    assert len(texts_of(path)) == 14
    notes.append(HEADER)
    book.save(path)
    with pytest.raises(FileError, match="'Sheet', 'Notes' with --sheet"):
        read_labelled(path)
    assert len(texts_of(path, sheet="sheet")) == 14
    with pytest.raises(FileError, match="not a whole workbook"):
        read_labelled(saved(path.read_bytes()[:500]))


def test_a_missing_extra_says_how_to_install_it(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[parquet\]"'):
        read_labelled(saved(b"PAR1"))


def test_json_values_stay_as_typed(saved):
    content = "\n".join(f'{{"text": "a b", "label": {label}}}' for label in ("1", "1.10", "1.1", "true", '"null"'))
    assert read_labelled(saved(content, "data.jsonl")).labels == ["1", "1.10", "1.1", "true", "null"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-8-sig", "cp1252"])
def test_other_encodings(saved, encoding, end, small_batches):
    assert read_labelled(saved(CLEAN.replace("\r\n", end).encode(encoding)), encoding=encoding) == (TEXTS, LABELS)
    texts = ["long " * 99 + "line", *TEXTS, ""]
    assert texts_of(saved((end.join(texts) + end).encode(encoding), "a.txt"), encoding=encoding) == texts


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("content", ["text,label\ngood,up\n", "\ngood film\n", "good"])
def test_utf_16_without_a_mark_is_refused(saved, encoding, content):
    with pytest.raises(FileError, match="line 1 is not utf-8.*--encoding utf-16-le"):
        texts_of(saved(content.encode(encoding), "a.txt"))


def test_json_keys_that_change_on_the_way(saved):
    start = '{"id": 1, "text": "a b", "label": "x"}\n' * 300
    path = saved(start + '{"Text": "c d", "LABEL": "y"}', "a.jsonl")
    assert read_labelled(path) == (["a b"] * 300 + ["c d"], ["x"] * 300 + ["y"])
    assert texts_of(path)[-1] == "c d"
    with pytest.raises(FileError, match="row 301 has no key 'text', but has 'body'"):
        texts_of(saved(start + '{"id": 2, "body": "c d"}', "a.jsonl"))
    reader = Reader(saved(start + '{"id": 2}', "a.jsonl"), labelled=False)
    assert reader.read().texts[-1] == ""
    assert "no text in 1 row" in reader.summary()


def test_long_rows_are_split_as_the_csv_module_would():
    rng, shortcuts = random.Random(0), 0
    for _ in range(3000):
        line = "".join(rng.choices(['"', '""', ",", ',"', '",', "x" * 100], [1, 1, 1, 2, 2, 5], k=rng.randint(3, 8)))
        if row := _with_one_quoted_cell(line, ","):
            shortcuts += 1
            assert [row] == list(csv.reader([line], strict=True))
    assert shortcuts > 20
