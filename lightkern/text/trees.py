"""Read Penn-style bracketed trees, such as the Stanford Sentiment Treebank's, as labelled sentences."""

import os
import re

_SYMBOL = re.compile(r"[()]|[^() \t\r\n]+")  # not \s: some leaves hold a no-break space, as in "8 1/2"
_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", "\\/": "/", "\\*": "*"}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))


def parse_tree(tree: str) -> tuple[str, str]:
    """The sentence and the root's label: `"(3 (2 Good) (2 film))"` gives `("Good film", "3")`."""
    symbols = _SYMBOL.findall(tree)
    if not symbols or symbols[0] != "(":
        raise ValueError("a tree starts with '(' and a label, as in (3 (2 Good) (2 film))")
    leaves = []
    depth, before_last, last = 1, "", "("
    for symbol in symbols[1:]:
        if depth == 0:
            raise ValueError(f"{symbol[:20]!r} follows the end of the tree; put one tree on each line")
        if last == "(":
            if symbol in ("(", ")"):
                raise ValueError("a node has no label after its '('")
        elif symbol == "(":
            depth += 1
        elif symbol == ")":
            if before_last == "(":
                raise ValueError(f"the node labelled {last[:20]!r} is empty")
            depth -= 1
        else:
            leaves.append(symbol)
        before_last, last = last, symbol
    if depth:
        raise ValueError(f"the tree lacks {depth} closing ')'")
    return _ESCAPE.sub(lambda match: _ESCAPES[match[0]], " ".join(leaves)), symbols[1]


def read_trees(path: str | os.PathLike[str]) -> tuple[list[str], list[int]]:
    """The sentences and whole-number root labels of a UTF-8 file with one tree a line."""
    sentences, labels = [], []
    try:
        with open(path, encoding="utf-8-sig") as file:
            lines = list(file)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            sentence, label = parse_tree(line)
            if not re.fullmatch(r"-?[0-9]+", label):
                raise ValueError(f"the root's label {label[:20]!r} is not a whole number")
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
        sentences.append(sentence)
        labels.append(int(label))
    if not sentences:
        raise ValueError(f"{path} holds no trees")
    return sentences, labels
