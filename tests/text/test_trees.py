import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightkern.text.trees import parse_tree, read_trees

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
labels = st.sampled_from("01234")
leaves = st.tuples(labels, st.text("ab'é中\u00a0", min_size=1, max_size=4))
trees = st.recursive(leaves, lambda nodes: st.tuples(labels, st.lists(nodes, min_size=1, max_size=3)), max_leaves=12)


def written(tree):
    label, content = tree
    return f"({label} {content if isinstance(content, str) else ' '.join(map(written, content))})"


def sentence(tree):
    return tree[1] if isinstance(tree[1], str) else " ".join(map(sentence, tree[1]))


def test_escapes_become_their_characters():
    assert parse_tree(r"(3 (2 -LRB-) (2 (2 and\/or) (2 -RRB-)))") == ("( and/or )", "3")


@seeded
@given(trees)
def test_a_written_tree_is_read_back(tree):
    assert parse_tree(written(tree)) == (sentence(tree), tree[0])


@seeded
@given(trees, st.data())
def test_a_tree_that_is_cut_short_is_refused(tree, data):
    text = written(tree)
    with pytest.raises(ValueError):
        parse_tree(text[: data.draw(st.integers(0, len(text) - 1))])


def test_depth_has_no_limit():
    assert parse_tree("(1 " * 50_000 + "deep" + ")" * 50_000) == ("deep", "1")


def test_a_file_may_have_a_byte_order_mark_blank_lines_and_any_line_ends(tmp_path):
    (path := tmp_path / "trees.txt").write_bytes("\ufeff(4 (3 Très) (4 bon))\r\n\r\n(0 bad)".encode())
    assert read_trees(path) == (["Très bon", "bad"], [4, 0])


@pytest.mark.parametrize(
    "content, message",
    [
        (b"(1 a)\nplain text", r"line 2: a tree starts with '\('"),
        (b"(1 (2 a)", "line 1: the tree lacks 1 closing"),
        (b"(1 a))", "follows the end of the tree"),
        (b"(1 a) (2 b)", "one tree on each line"),
        (b"((2 a))", "no label"),
        (b"(1 (2))", "is empty"),
        (b"(S (2 a))", "'S' is not a whole number"),
        (b"(1 caf\xe9)", "not UTF-8"),
        (b"\n", "holds no trees"),
    ],
)
def test_bad_files_get_a_message(tmp_path, content, message):
    (path := tmp_path / "trees.txt").write_bytes(content)
    with pytest.raises(ValueError, match=f"trees.txt.*{message}"):
        read_trees(path)


def test_the_treebank(data_folder):
    sentences, found = read_trees(data_folder / "sst" / "trees" / "train.txt")
    assert len(sentences) == 8544 and set(found) == set(range(5))
