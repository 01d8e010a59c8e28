"""The bag model, scikit-learn and fastText behind the same three methods. Each library is imported when it is used."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.measuring import cores


class Lightkern:
    """At its defaults. The peers replace what they do differently."""

    device = "cpu"

    def prepare(self, split: datasets.Split) -> Any:
        """Work that is not timed."""
        return split

    def fit(self, split: Any) -> None:
        import lightkern as lk

        self.model = lk.TextClassifier(device=self.device).fit(split.texts, split.labels)

    def predict(self, texts: list[str]) -> Any:
        return self.model.predict(texts)


class Svm(Lightkern):
    """TF-IDF of words and pairs, and a linear SVM."""

    def features(self) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer

        return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)

    def fit(self, split: Any) -> None:
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import LinearSVC

        self.model = make_pipeline(self.features(), LinearSVC()).fit(split.texts, split.labels)


class CharacterSvm(Svm):
    """The same, and 2 to 5 characters within words."""

    def features(self) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.pipeline import make_union

        return make_union(
            super().features(), TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        )


class FastText(Lightkern):
    """Tuned. Lowercasing, spacing, shuffling and writing its input file are not timed."""

    settings: dict[str, Any] = {"lr": 0.5, "epoch": 25, "wordNgrams": 2, "bucket": 200_000, "dim": 50}

    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.models: list[Any] = []  # never freed: on reused memory fastText can end in "Encountered NaN"

    def prepare(self, split: datasets.Split) -> Any:
        texts = [" ".join(re.sub(r"([^\w\s'])", r" \1 ", text.lower()).split()) for text in split.texts]
        return datasets.Split(texts, [f"__label__{label}".replace(" ", "_") for label in split.labels])

    def write(self, split: datasets.Split) -> str:
        rows = split.take(np.random.default_rng(0).permutation(len(split.texts)))
        path = Path(self.folder.name) / "train.txt"
        path.write_text("".join(f"{label} {text}\n" for text, label in zip(*rows, strict=True)), encoding="utf-8")
        return str(path)

    def fit(self, path: Any) -> None:
        import fasttext

        self.models.append(fasttext.train_supervised(path, **self.settings, thread=cores(), verbose=0))

    def predict(self, texts: list[str]) -> Any:
        return [labels[0] for labels in self.models[-1].predict(texts)[0]]


SYSTEMS = {"lightkern": Lightkern, "fasttext": FastText, "svm": Svm, "character-svm": CharacterSvm}
