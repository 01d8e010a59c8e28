"""Telling titles, the header and data apart."""

import pytest

from lightkern.text.files.options import FileError
from lightkern.text.files.reader import read_labelled
from tests.reading import LABELS, ROWS, TEXTS, delimited, texts_of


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


def test_joined_files(saved):
    part = "\ufeff" + delimited([["review", "stars"], *ROWS])
    assert read_labelled(saved(part * 2)) == (TEXTS * 2, LABELS * 2)
