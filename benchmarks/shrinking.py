"""What distilling and quantizing keep of a model, beside fastText's `quantize`; and how many wrong labels are found.

    python -m benchmarks.shrinking --data DIR --models DIR [--parts few_labels distil quantize ...] [--json FILE]

Models are kept in the second folder, and trained if they are missing. Only `few_labels` and `speed` are
timed.
"""

import functools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import lightkern as lk
from benchmarks import datasets
from benchmarks.bag_peers import FastText
from benchmarks.classifier import UCI_SPLITS, load
from benchmarks.kept import (
    MINILM,
    fitted,
    kept,
    kept_classifier,
    kept_fasttext,
    load_fasttext,
    saved_bytes,
)
from benchmarks.measuring import Results, accuracy, command_line, cores, in_fresh_process, macro_f1, timed

SIZES = {"2mb": 2_000_000, "200kb": 200_000}
SETS = ("uci", "sst5", "banking77", "imdb", "goemotions")
FLIPPED, FLIP_SEEDS = 0.05, 3
ROUNDS = 9
Figures = dict[str, Any]


def few_labels(data: Path, models: Path) -> Figures:
    """Ten labels a class. The seconds are those of a whole fit, which loads the encoder."""
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    def embeddings_and_regression(split: datasets.Split) -> Any:
        encode = FunctionTransformer(SentenceTransformer(MINILM, device="cpu").encode)
        return make_pipeline(encode, LogisticRegression(C=100, max_iter=1000)).fit(*split)

    def measure(fit: Callable[[datasets.Split], Any]) -> Figures:
        fit(few.take([0, -1]))
        start, model = time.perf_counter(), fit(few)
        return {"fit_seconds": time.perf_counter() - start, "accuracy": model.score(*banking.test)}

    few = datasets.few_shot((banking := datasets.banking77(data)).train, 10)[0]
    return {
        "fine-tuned": measure(functools.partial(fitted, model=MINILM)),
        "frozen": measure(functools.partial(fitted, model=MINILM, frozen=True)),
        "sentence-transformers": measure(embeddings_and_regression),
    }


def distil(data: Path, models: Path) -> Figures:
    banking = datasets.banking77(data)
    few, others = datasets.few_shot(banking.train, 10)
    teacher = kept_classifier(models / "banking77-minilm-10", lambda: fitted(few, MINILM))
    found = {
        "bag": fitted(few),
        "teacher": teacher,
        "student": kept_classifier(models / "banking77-student", lambda: teacher.distill(others.texts)),
        "student_with_labelled": kept_classifier(
            models / "banking77-student-labelled", lambda: teacher.distill(others.texts, few)
        ),
    }
    scores = {name: model.score(*banking.test) for name, model in found.items()}
    gap = scores["teacher"] - scores["bag"]
    return {"accuracy": scores, "gap_closed": {name: (scores[name] - scores["bag"]) / gap for name in list(scores)[2:]}}


def quantize_fasttext(path: Path, original: Path, train: datasets.Split, max_bytes: int) -> None:
    """With the settings that its manual advises, and as many rows as fit. It keeps those of the largest norm."""
    system = load_fasttext(original)
    model = system.models[-1]
    rows, width = model.get_input_matrix(), model.get_dimension()
    sizes = np.full(len(rows), width // 2 + 1 + 8)  # its codes, its norm, and its place in the table of buckets
    sizes[: len(model.words)] += [len(word.encode()) + 2 for word in model.words]
    fixed = 256 * 4 * (width + 1) + sum(len(label.encode()) + 10 + 4 * width for label in model.labels) + 512
    cutoff = np.searchsorted(sizes[np.argsort(-np.linalg.norm(rows, axis=1))].cumsum(), max_bytes - fixed)
    settings = {"qnorm": True, "retrain": True, "epoch": 25, "lr": 0.5, "thread": cores(), "verbose": 0}
    model.quantize(system.write(system.prepare(train)), cutoff=int(cutoff), **settings)
    model.save_model(str(path))
    assert saved_bytes(path) <= max_bytes


def saved_models(name: str, train: datasets.Split, models: Path) -> Iterator[tuple[str, Path]]:
    """Each system's model, whole and at each size. fastText gets the bytes that lightkern took."""
    whole = kept_classifier(models / f"{name}-bag", lambda: fitted(train))
    peer = None if whole.multi_label_ else kept_fasttext(models / f"{name}-fasttext.bin", train)
    yield "lightkern", models / f"{name}-bag"
    if peer:
        yield "fasttext", peer
    for size, max_bytes in SIZES.items():
        whole.quantize(max_bytes).save(small := models / f"{name}-bag-{size}")
        yield f"lightkern-{size}", small
        if peer:
            write = functools.partial(quantize_fasttext, original=peer, train=train, max_bytes=saved_bytes(small))
            path = kept(models / f"{name}-fasttext-{size}.ftz", functools.partial(in_fresh_process, write))
            yield f"fasttext-{size}", path


def predictor(path: Path, test: datasets.Split) -> tuple[Any, datasets.Split]:
    system: Any = lk.load(path, device="cpu") if path.is_dir() else load_fasttext(path)
    return system, system.prepare(test) if isinstance(system, FastText) else test


def quantize(data: Path, models: Path) -> Figures:
    """The score is accuracy, or macro-F1 on GoEmotions."""
    results: Figures = {}
    for name in SETS:
        runs: dict[str, list[tuple[float, int]]] = {}
        for split in range(UCI_SPLITS if name == "uci" else 1):
            dataset = load(name, data, split)
            for system, path in saved_models(f"{name}{split or ''}", dataset.train, models):
                model, (texts, labels) = predictor(path, dataset.test)
                predicted = model.predict(texts)
                score = macro_f1(labels, predicted) if name == "goemotions" else accuracy(predicted, labels)
                runs.setdefault(system, []).append((score, saved_bytes(path)))
        results[name] = {
            system: dict(zip(("score", "bytes"), np.mean(rows, axis=0).tolist(), strict=True))
            for system, rows in runs.items()
        }
    losses = {
        f"{system}-{size}": statistics.fmean(
            100 * (row[system]["score"] - row[f"{system}-{size}"]["score"]) for row in results.values() if system in row
        )
        for system in ("lightkern", "fasttext")
        for size in SIZES
    }
    return results | {"mean_points_lost": losses}


def mislabelled(data: Path, models: Path) -> Figures:
    """Each flipped row gets another class, at random."""
    texts, truth = datasets.banking77(data).train
    classes, numbers = np.unique(truth, return_inverse=True)
    runs = []
    for seed in range(FLIP_SEEDS):
        rng, given = np.random.default_rng(seed), numbers.copy()
        flipped = rng.choice(len(texts), round(FLIPPED * len(texts)), replace=False)
        given[flipped] = (given[flipped] + rng.integers(1, len(classes), len(flipped))) % len(classes)
        suspects = lk.TextClassifier(device="cpu").find_mislabelled(texts, classes[given])
        hits = np.isin([row.position for row in suspects], flipped)
        mended = hits & [row.suggested == truth[row.position] for row in suspects]
        counts = {"flipped": len(flipped), "listed": len(hits), "found": hits.sum(), "mended": mended.sum()}
        runs.append(counts | {f"found_in_first_{first}": hits[:first].sum() for first in (100, 500, 1000)})
    return {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}


def speed(data: Path, models: Path) -> Figures:
    """Texts a second, of the models that the other parts have left: the median of rounds in which they take turns."""
    results = {}
    for name in SETS:
        endings = ["bag", "bag-2mb", "fasttext-2mb.ftz", "student"]
        paths = [path for ending in endings if (path := models / f"{name}-{ending}").exists()]
        test = datasets.load(name, data).test
        pairs = [predictor(path, test) for path in paths]
        calls = [functools.partial(model.predict, split.texts) for model, split in pairs]
        times = np.median([list(map(timed, calls)) for _ in range(ROUNDS)], axis=0)
        results[name] = {path.stem: len(test.texts) / took for path, took in zip(paths, times, strict=True)}
    return results


PARTS = {part.__name__: part for part in (few_labels, distil, quantize, mislabelled, speed)}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--models", type=Path, required=True, help="where trained models are kept")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    results = Results(options.json)
    for part in options.parts:
        results[part] = PARTS[part](options.data, options.models)
        print(part, json.dumps(results[part], indent=1), flush=True)


if __name__ == "__main__":
    main()
