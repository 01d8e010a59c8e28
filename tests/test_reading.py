import csv
import functools
import gzip
import io
import json
import random
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightkern.sources import Files
from lightkern.text.files import lines, reader
from lightkern.text.files.delimited import _with_one_quoted_cell
from lightkern.text.files.options import FileError, FileOptions
from lightkern.text.files.reader import Reader, read_labelled

LABELS = ["NA", "None", "007", "-1"] * 3
TEXTS = [f'Café number {n}, it\'s "fine"; really' for n in range(len(LABELS))]
ROWS = [list(row) for row in zip(TEXTS, LABELS, strict=True)]
HEADER = ["text", "label"]

gzipped = functools.partial(gzip.compress, mtime=0)  # the time would give each worker other test names


def delimited(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **options).writerows(rows)
    return buffer.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 151)
    monkeypatch.setattr(reader, "_BATCH_LENGTH", 300)


def texts_of(path, **options):
    return Reader(path, FileOptions(**options), labelled=False).read().texts


CLEAN = delimited([HEADER, *ROWS])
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


def test_a_first_row_of_data_is_not_taken_for_names(saved):
    rows = [["Is it on", "question"], ["It is on", "statement"], ["Is it off", "question"], ["text", "statement"]]
    assert len(read_labelled(saved(delimited(rows))).texts) == 4
    assert len(read_labelled(saved(delimited([["The only one of its class.", "rare"], *ROWS]))).texts) == 13
    assert len(read_labelled(saved("good film,up\nbad film,down\n" * 20)).texts) == 40


REVIEWS = [[f"The film number {n} was {word}.", word] for n, word in enumerate(["good", "bad"] * 10)]
TITLES = [[], [["Exported by", "Alice"]], [["Exported:", "2024-01-01"], []], [["Survey"], ["Rows", "20"]]]


@pytest.mark.parametrize("titles", TITLES, ids=str)
@pytest.mark.parametrize(
    "header",
    [
        ["What did you think of us?", "label"],
        ["What did you think of us?", "Verdict"],
        ["Text", "is it positive?"],
        ["Customer feedback", "Is it positive?"],
    ],
    ids=str,
)
def test_headers_of_forms_and_titles_of_two_cells(saved, titles, header):
    path = saved(delimited([*titles, header, *REVIEWS]))
    assert list(map(list, zip(*read_labelled(path), strict=True))) == REVIEWS
    assert texts_of(path) == [text for text, _ in REVIEWS]


@pytest.mark.parametrize("titles", TITLES, ids=str)
@pytest.mark.parametrize(
    "header", [["text", "id"], ["review", "id"], ["Feedback", "No. of stars"], ["Why?", "No."]], ids=str
)
def test_names_above_numbers(saved, titles, header):
    assert texts_of(saved(delimited([*titles, header, *zip(TEXTS, range(12), strict=True)]))) == TEXTS


@pytest.mark.parametrize(
    "first", [["Hello there", "greeting"], ["Thanks", "gratitude"], ["Why?", "question"], ["Thanks"]], ids=str
)
def test_a_first_row_in_doubt_is_not_dropped(saved, first):
    path = saved(delimited([first, *(row[: len(first)] for row in REVIEWS * 3)]))
    with pytest.raises(FileError, match="row 1 could be column names or data"):
        texts_of(path)
    assert texts_of(path, header=False)[0] == first[0]


@pytest.mark.parametrize(
    "rows",
    [
        [["question", "answer", "label"], *(["How was it?", *row] for row in REVIEWS)],
        [["review", "review_body", "label"], *([n, *row] for n, row in enumerate(REVIEWS))],
        [["Feedback", "Review"], *REVIEWS],
    ],
    ids=lambda rows: rows[0][0],
)
def test_a_name_does_not_make_a_column_the_texts(saved, rows):
    with pytest.raises(FileError, match="does not look like the texts; the columns are 1 "):
        texts_of(saved(delimited(rows)))


def test_two_rows_that_could_each_be_the_header(saved):
    rows = [["feedback", "verdict"], *REVIEWS]
    assert len(texts_of(saved(delimited(rows)))) == len(REVIEWS)
    with pytest.raises(FileError, match="row 2 could be .* delete any rows above the header"):
        texts_of(saved(delimited([["Exported by", "Alice"], *rows])))


@pytest.mark.parametrize("row", [["Good", "n/a"], ["Good", ""], ["A good film.", "about 5"]], ids=str)
def test_a_gap_among_numbers_is_not_the_header(saved, row):
    path = saved(delimited([["Feedback", "No. of stars"], row, *zip(TEXTS, range(12), strict=True)]))
    assert texts_of(path) == [row[0], *TEXTS]


def test_a_name_may_be_the_title_or_a_label_with_a_capital(saved):
    assert len(texts_of(saved(delimited([["Feedback", ""], ["Feedback", "Good"], *REVIEWS])))) == len(REVIEWS)


def test_lines_with_commas_are_not_cut(saved):
    texts = ["Question, where is my card", "My card is lost, please help", "Refund, I was charged twice", "hello"]
    assert texts_of(saved("\n".join(texts), "a.txt")) == texts
    with pytest.raises(FileError, match="--format csv or --format lines"):
        texts_of(saved("\n".join(texts[:3]), "a.txt"))
    assert texts_of(saved("id,question\n1,where is it\n", "a.txt")) == ["where is it"]


def test_joined_files(saved):
    part = "\ufeff" + delimited([["review", "stars"], *ROWS])
    assert read_labelled(saved(part * 2)) == (TEXTS * 2, LABELS * 2)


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


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["a", "a, b", ""], {"label_separator": ","}),
        (["a", "a  b a", ""], {"label_separator": " "}),
        (["['a']", "['a', 'b']", "[]"], {}),
        (['["a"]', "['a' 'b']", "[ ]"], {}),
    ],
)
def test_several_labels(saved, cells, options):
    path = saved(delimited([HEADER, *(["some text", cell] for cell in cells)]))
    assert read_labelled(path, **options).labels == [["a"], ["a", "b"], []]


@pytest.mark.parametrize("joined", ["a,b", "a; c", "b|a", "a b", "a/b"])
def test_joined_labels_stop_the_reading_even_in_the_last_row(saved, joined, small_batches):
    path = saved(delimited([HEADER, *[["some text", "a"], ["more text", "b"]] * 2000, ["last", joined]]))
    with pytest.raises(FileError, match="row 4002: .* joined .*--label-separator"):
        read_labelled(path)
    assert read_labelled(path, label_separator="none").labels[-1] == joined
    assert Reader(path, known_labels=[joined]).read().labels[-1] == joined


def test_punctuation_inside_a_label_is_not_a_join(saved):
    labels = ["Toys, Games", "very good", "good", "Sci/Tech", "C++", "C"]
    assert read_labelled(saved(delimited([HEADER, *(["a b", label] for label in labels)]))).labels == labels


def test_a_late_row_makes_a_fasttext_file_multi_label(saved, small_batches):
    labels = read_labelled(saved("__label__a one\n" * 5000 + "__label__a __label__b two", "data.txt")).labels
    assert labels == [["a"]] * 5000 + [["a", "b"]]


def test_a_row_of_totals_is_no_class(saved):
    rows = [["good film", "1"], ["dull film", "0"], ["fine film", "1"]]
    with pytest.warns(UserWarning, match=r"1 of totals \(first: row 5\)"):
        assert read_labelled(saved(delimited([HEADER, *rows, ["Total:", "2"]]))).labels == ["1", "0", "1"]
    assert read_labelled(saved(delimited([HEADER, *rows, ["Total", "0"]]))).labels == ["1", "0", "1", "0"]


def test_labels_that_differ_only_in_case_are_named(saved):
    with pytest.warns(UserWarning, match="'yes' and 'Yes' are spelled differently"):
        assert read_labelled(saved(delimited([HEADER, ["a", "yes"], ["b", "Yes"]]))).labels == ["yes", "Yes"]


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


@pytest.mark.parametrize("rows", [[[1, 0, 0], [0, 1, 1]], [[1, 0], [0, 1]], [[1.0, 0.0]], [[True, False]]], ids=str)
def test_one_hot_labels_are_refused(saved, rows):
    for content, options in [
        ("\n".join(json.dumps({"text": "a b", "labels": row}) for row in rows), {}),
        (delimited([HEADER, *(["a b", row] for row in rows)]), {}),
        (delimited([HEADER, *(["a b", ";".join(map(str, row))] for row in rows)]), {"label_separator": ";"}),
    ]:
        with pytest.raises(FileError, match="one-hot"):
            read_labelled(saved(content), **options)


def test_classes_may_be_numbered_0_and_1(saved):
    path = saved(delimited([HEADER, ["a b", [0, 1]], ["c d", [1]], ["e f", []]]))
    assert read_labelled(path).labels == [["0", "1"], ["1"], []]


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


def test_labels_that_differ_only_in_case_between_files_are_named(saved):
    paths = [saved(f"text,label\na b,{label}\n", f"{number}.csv") for number, label in enumerate(["pos", "Pos"])]
    with pytest.warns(UserWarning, match="across the files, 'pos' and 'Pos' are spelled differently"):
        list(Files(paths).batches())
    said = []
    list(Files(paths, report=said.append).batches())
    assert "'pos' and 'Pos'" in said[-1]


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


def test_long_rows_are_split_as_the_csv_module_would():
    rng, shortcuts = random.Random(0), 0
    for _ in range(3000):
        line = "".join(rng.choices(['"', '""', ",", ',"', '",', "x" * 100], [1, 1, 1, 2, 2, 5], k=rng.randint(3, 8)))
        if row := _with_one_quoted_cell(line, ","):
            shortcuts += 1
            assert [row] == list(csv.reader([line], strict=True))
    assert shortcuts > 20
