"""The reviews: find them, read them, split them, and turn them into ids."""

import collections
import hashlib
import json
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np
from download import DownloadError, fetch

import lightkern as lk
from lightkern.text.display import quoted

URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/00331/sentiment%20labelled%20sentences.zip"
FOLDER_IN_ZIP = "sentiment labelled sentences"
FILES = ["amazon_cells_labelled.txt", "imdb_labelled.txt", "yelp_labelled.txt"]
SAMPLE = Path(__file__).resolve().parent / "sample"
LABELS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1}

PAD, UNK = 0, 1
MOST_WORDS = 10_000
MOST_TOKENS = 64
TOKEN = re.compile(r"(?:[^\W_]|')+")  # letters, digits and apostrophes


class Reviews(NamedTuple):
    texts: list[str]
    labels: np.ndarray  # 1 is positive, 0 negative

    def take(self, rows: np.ndarray) -> "Reviews":
        return Reviews([self.texts[row] for row in rows], self.labels[rows])

    def fingerprint(self) -> str:
        """Equal for reviews that the model cannot tell apart."""
        rows = [list(map(tokenize, self.texts)), self.labels.tolist()]
        return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def download_or_sample() -> Path:
    """The folder of the UCI files or, if they cannot be had, that of the bundled sample."""
    try:
        return fetch(URL, FOLDER_IN_ZIP, FILES)
    except DownloadError as error:
        print(f"[data] {error}")
        print("[data] using the small bundled sample instead. It is model-written, so its accuracy means little;")
        print("[data] for the real reviews, unzip that file and pass its folder as --data")
        return SAMPLE


def read(folder: Path) -> Reviews:
    """The rows of every `*_labelled.txt` in `folder`: a text, a tab, and 0 or 1."""
    if (folder / FOLDER_IN_ZIP).is_dir():
        folder /= FOLDER_IN_ZIP
    paths = sorted(folder.glob("[!.]*_labelled.txt"))
    if not paths:
        raise FileNotFoundError(f"no *_labelled.txt in {folder}; --data is the folder that holds {', '.join(FILES)}")
    texts, labels = [], []
    for path in paths:
        more_texts, more_labels = lk.read_labelled(path, label_separator="none")
        if wrong := set(more_labels) - LABELS.keys():
            raise ValueError(f"{path}: each row must end in a tab and 0 or 1, not {quoted(min(wrong))}")
        texts += [text.strip() for text in more_texts]
        labels += [LABELS[label] for label in more_labels]
    if len(texts) < 2:
        raise ValueError(f"{folder} holds one review; training and testing need at least one each")
    return Reviews(texts, np.array(labels, np.float32))


def split(reviews: Reviews, seed: int) -> tuple[Reviews, Reviews]:
    """80% to train on and 20% to test on."""
    order = np.random.default_rng(seed).permutation(len(reviews.texts))
    cut = len(order) * 4 // 5
    return reviews.take(order[:cut]), reviews.take(order[cut:])


def tokenize(text: str) -> list[str]:
    return TOKEN.findall(unicodedata.normalize("NFC", text).lower().replace("’", "'"))


def build_vocabulary(texts: list[str]) -> list[str]:
    """The word of each id, commonest first."""
    counts = collections.Counter(token for text in texts for token in tokenize(text))
    return ["<pad>", "<unk>", *(word for word, _ in counts.most_common(MOST_WORDS))]


def encode(texts: list[str], vocabulary: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Ids, [texts, MOST_TOKENS], and the mask that is true where there is a token."""
    id_of = {word: number for number, word in enumerate(vocabulary)}
    ids = np.full((len(texts), MOST_TOKENS), PAD, np.int32)
    for row, text in zip(ids, texts, strict=True):
        tokens = tokenize(text)[:MOST_TOKENS]
        row[: len(tokens)] = [id_of.get(token, UNK) for token in tokens]
    return ids, ids != PAD
