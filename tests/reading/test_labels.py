"""What a cell of labels means."""

import json

import pytest

from lightkern.sources import Files
from lightkern.text.files.options import FileError
from lightkern.text.files.reader import Reader, read_labelled
from tests.reading import HEADER, delimited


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


def test_labels_that_differ_only_in_case_between_files_are_named(saved):
    paths = [saved(f"text,label\na b,{label}\n", f"{number}.csv") for number, label in enumerate(["pos", "Pos"])]
    with pytest.warns(UserWarning, match="across the files, 'pos' and 'Pos' are spelled differently"):
        list(Files(paths).batches())
    said = []
    list(Files(paths, report=said.append).batches())
    assert "'pos' and 'Pos'" in said[-1]
