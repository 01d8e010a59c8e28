"""Every method of the bag classifier, beside its peers, on one text, on thousands and on ten times as many.

    python -m benchmarks.features --data DIR [--inputs chinese duplicates] [--json FILE]

Each system, input and size gets a fresh process, which warms up on a few rows. Peers run at the smaller size only.
"""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import lightkern as lk
from benchmarks.bag_peers import FastText, Svm
from benchmarks.datasets import Split
from benchmarks.measuring import Results, accuracy, command_line, in_fresh_process, median_seconds, timed
from benchmarks.unusual_inputs import INPUTS, load

USUAL, TENFOLD = 4_000, 40_000  # texts to train on
Works = Iterator[tuple[str, Callable[[], Any]]]  # each is run before the next is asked for


def lightkern(train: Split, test: Split, folder: Path) -> Works:
    model, (texts, labels) = lk.TextClassifier(device="cpu"), test
    yield "fit", lambda: model.fit(*train)
    yield "predict", lambda: model.predict(texts)
    yield "accuracy", lambda: model.score(texts, labels)
    yield "predict one", lambda: model.predict(texts[:1])
    yield "probabilities", lambda: model.predict_proba(texts)
    yield "top_k", lambda: model.top_k(texts, 2)
    yield "encode", lambda: model.encode(texts)
    yield "evaluate", lambda: str(model.evaluate(texts, labels))
    yield "save", lambda: model.save(folder)
    yield "load", lambda: lk.load(folder, "cpu")
    yield "explain one", lambda: model.explain(texts[0])
    yield "top_words", model.top_words
    yield "quantize", model.quantize
    yield "distill", lambda: model.distill(train.texts)
    yield "find_mislabelled", lambda: model.find_mislabelled(*train)
    yield "partial_fit", lambda: model.partial_fit(*train)


def svm(train: Split, test: Split, folder: Path) -> Works:
    from scipy.special import softmax
    from sklearn.metrics import classification_report, confusion_matrix
    from sklearn.model_selection import KFold, cross_val_predict

    system, (texts, labels), path = Svm(), test, folder / "model.pickle"
    if not any(" " in text for text in texts):  # it would find no words
        system.features = lambda: Svm().features().set_params(analyzer="char")  # type: ignore[method-assign]

    def evaluate() -> Any:
        predicted = system.predict(texts)
        return classification_report(labels, predicted, zero_division=0), confusion_matrix(labels, predicted)

    def top_words() -> Any:
        return system.model[0].get_feature_names_out()[np.argpartition(-system.model[1].coef_, 10)[:, :10]]

    yield "fit", lambda: system.fit(train)
    yield "predict", lambda: system.predict(texts)
    yield "accuracy", lambda: accuracy(system.predict(texts), labels)
    yield "predict one", lambda: system.predict(texts[:1])
    yield "probabilities", lambda: softmax(system.model.decision_function(texts), axis=-1)
    yield "encode", lambda: system.model[0].transform(texts)
    yield "evaluate", evaluate
    yield "save", lambda: path.write_bytes(pickle.dumps(system.model))
    yield "load", lambda: pickle.loads(path.read_bytes())
    yield "top_words", top_words
    yield "find_mislabelled", lambda: cross_val_predict(system.model, *train, cv=KFold(5, shuffle=True, random_state=0))


def fasttext(train: Split, test: Split, folder: Path) -> Works:
    import fasttext

    system, path = FastText(), str(folder / "model.bin")
    if not any(" " in text for text in test.texts):
        train, test = (Split([" ".join(text) for text in split.texts], split.labels) for split in (train, test))
    file, (texts, labels) = system.write(system.prepare(train)), system.prepare(test)
    yield "fit", lambda: system.fit(file)
    model = system.models[-1]
    yield "predict", lambda: system.predict(texts)
    yield "accuracy", lambda: accuracy(system.predict(texts), labels)
    yield "predict one", lambda: system.predict(texts[:1])
    yield "probabilities", lambda: model.predict(texts, k=-1)
    yield "top_k", lambda: model.predict(texts, k=2)
    yield "encode", lambda: np.array([model.get_sentence_vector(text) for text in texts])
    yield "save", lambda: model.save_model(path)
    yield "load", lambda: fasttext.load_model(path)
    yield "quantize", lambda: fasttext.load_model(path).quantize(cutoff=10_000, qnorm=True, verbose=0)


SYSTEMS = {system.__name__: system for system in (lightkern, svm, fasttext)}


def measure(system: str, name: str, data: Path, count: int) -> dict[str, float]:
    train, test, _ = load(name, data, count)
    with tempfile.TemporaryDirectory() as folder:
        if system != "fasttext":
            few = train.take([*range(20)] * 15)
            for _, work in SYSTEMS[system](few, few, Path(folder)):
                work()
        works = SYSTEMS[system](train, test, Path(folder))
        return {key: work() if key == "accuracy" else median_seconds(work, timed(work), 0.3) for key, work in works}


def table(results: dict[str, dict[str, dict[str, float]]]) -> str:
    """A cell has lightkern's milliseconds, its speed against the faster peer's, and its growth with the size."""

    def cell(runs: dict[str, dict[str, float]], key: str) -> str:
        own, peers = runs["lightkern"][key], [runs[peer][key] for peer in SYSTEMS if key in runs.get(peer, ())][1:]
        if key == "accuracy":
            return f"{own:.1%} against {max(peers):.1%}"
        against = f", {min(peers) / own:.1f}x" if peers else ""
        return f"{float(f'{1000 * own:.2g}'):,g}{against} ({runs['tenfold'][key] / own:.0f})"

    lines = [f"| | {' | '.join(results)} |", "|---|" + "--:|" * len(results)]
    for key in next(iter(results.values()))["lightkern"]:
        lines.append(f"| {key} | {' | '.join(cell(runs, key) for runs in results.values())} |")
    return "\n".join(lines)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    options = parser.parse_args()
    results = Results(options.json)
    for name in options.inputs:
        runs = {system: in_fresh_process(measure, system, name, options.data, USUAL) for system in SYSTEMS}
        results[name] = runs | {"tenfold": in_fresh_process(measure, "lightkern", name, options.data, TENFOLD)}
    print(table(results))


if __name__ == "__main__":
    main()
