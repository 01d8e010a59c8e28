"""The chart of accuracy against speed: each lightkern model and each peer, on Banking77 and SST-5, on the CPU.

    python -m benchmarks.frontier --data DIR --models DIR [--sets banking77 sst5] [--systems bag svm] [--prepare]

Models are kept in the second folder, and trained if they are missing; `--prepare` does only that. The transformer
peers run the weights that lightkern fine-tuned. Each system is timed in a fresh process, from the test split's strings
to its labels. Figures that this run does not measure are kept.
"""

import functools
import pickle
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import lightkern as lk
from benchmarks import datasets
from benchmarks.bag_peers import CharacterSvm, FastText, Svm
from benchmarks.encoder_peers import OnnxPredictor, Predictor, TorchPredictor
from benchmarks.frontier_chart import draw
from benchmarks.kept import (
    MINILM,
    fitted,
    kept,
    kept_classifier,
    kept_fasttext,
    load_fasttext,
)
from benchmarks.measuring import Results, accuracy, command_line, cores, in_fresh_process, median_seconds, timed

ROOT = Path(__file__).parents[1]
ENCODERS = {"banking77": ("minilm", MINILM), "sst5": ("distilbert", "distilbert/distilbert-base-uncased")}
SST_CLASSES = ["very negative", "negative", "neutral", "positive", "very positive"]  # as the example names them
WARM_UP_TEXTS = 64
EXACT = "onnx-float32"  # what the others that run the fine-tuned weights are compared with
SAME_WEIGHTS = ("fine-tuned", "int8", "pytorch-bf16", "onnx-int8")


@dataclass
class Models:
    """Those of one data set."""

    name: str
    data: Path
    folder: Path

    @functools.cached_property
    def dataset(self) -> datasets.Dataset:
        dataset = datasets.load(self.name, self.data)
        if self.name == "sst5":
            for split in (dataset.train, dataset.test):
                split.labels[:] = [SST_CLASSES[label] for label in split.labels]
        return dataset

    def path(self, ending: str) -> Path:
        return self.folder / f"{self.name}-{ending}"

    def bag(self) -> lk.TextClassifier:
        return fitted(self.dataset.train)

    def fine_tuned(self) -> lk.TextClassifier:
        short_name, encoder = ENCODERS[self.name]
        if self.name != "sst5":
            return kept_classifier(self.path(short_name), lambda: fitted(self.dataset.train, encoder))
        example = [sys.executable, str(ROOT / "examples/sentiment/finetune.py"), "--data", str(self.data / "sst")]
        path = kept(self.path(short_name), lambda out: subprocess.run([*example, "--out", str(out)], check=True))
        return lk.load(path, device="cpu")

    def frozen(self) -> lk.TextClassifier:
        encoder = ENCODERS[self.name][1]
        return kept_classifier(self.path("frozen"), lambda: fitted(self.dataset.train, encoder, frozen=True))

    def distilled(self) -> lk.TextClassifier:
        return kept_classifier(self.path("distilled"), lambda: self.fine_tuned().distill(self.dataset.train.texts))

    def fasttext(self) -> FastText:
        return load_fasttext(kept_fasttext(self.path("frontier-fasttext.bin"), self.dataset.train))

    def svm(self, system: Svm) -> Any:
        def write(path: Path) -> None:
            system.fit(self.dataset.train)
            path.write_bytes(pickle.dumps(system.model))

        return pickle.loads(kept(self.path(f"{type(system).__name__.lower()}.pickle"), write).read_bytes())

    def exported(self) -> str:
        def write(path: Path) -> None:
            model = self.fine_tuned()
            (with_stock_head(model) if self.name == "sst5" else model).export(path)

        return str(kept(self.path("exported"), write))


def with_stock_head(classifier: Any) -> lk.TextClassifier:
    """The example's head is one linear layer, and DistilBERT's own is two with a ReLU between. They give the same
    logits, as x = relu(x) - relu(-x)."""
    from lightkern.models.base import Task
    from lightkern.models.encoder import EncoderModel

    own, count = classifier.model_, len(classifier.classes_)
    task = Task(count, False, np.zeros(1, np.int32), np.ones(1, np.float32))
    stock, _ = EncoderModel.start(
        classifier.model, [""], task, lk.get_device("cpu"), max_length=own.tokenizer.max_length
    )
    stock.encoder.load_state_dict(own.encoder.state_dict())
    signs = np.eye(count, own.encoder.width) - np.eye(count, own.encoder.width, count)
    stock.head[0].load_state_dict({name: signs.T @ values for name, values in own.head[-1].state_dict().items()})
    stock.head[-1].load_state_dict({"weight": signs, "bias": np.zeros(count)})
    return lk.TextClassifier(classifier.model, device="cpu").adopt(stock, classifier.classes_)


SYSTEMS: dict[str, Callable[[Models], Any]] = {
    "bag": Models.bag,
    "quantized-bag": lambda models: models.bag().quantize(),
    "distilled": Models.distilled,
    "frozen": Models.frozen,
    EXACT: lambda models: OnnxPredictor(models.exported(), batch_tokens=256),
    "fine-tuned": Models.fine_tuned,
    "int8": lambda models: models.fine_tuned().quantize(),
    "fasttext": Models.fasttext,
    "svm": lambda models: models.svm(Svm()),
    "character-svm": lambda models: models.svm(CharacterSvm()),
    "pytorch-bf16": lambda models: TorchPredictor(models.exported(), batch_tokens=512),
    "onnx-int8": lambda models: OnnxPredictor(models.exported(), int8=True),
}


def measure(system: str, models: Models, prepare: bool) -> dict[str, float]:
    model, test = SYSTEMS[system](models), models.dataset.test
    texts, labels = model.prepare(test) if isinstance(model, FastText) else test
    model.predict(texts[:WARM_UP_TEXTS])
    if prepare:
        return {}
    predicted: list[Any] = []
    time = median_seconds(lambda: model.predict(texts), timed(lambda: predicted.extend(model.predict(texts))))
    if isinstance(model, Predictor):  # a peer gets the better of two batch sizes
        model.batch_tokens *= 2
        time = min(time, timed(lambda: model.predict(texts)))
    figures = {"accuracy": accuracy(predicted, labels), "texts_a_second": len(texts) / time}
    if system == EXACT:
        np.save(models.path("exact.npy"), np.array(predicted, str))
    elif system in SAME_WEIGHTS and models.path("exact.npy").exists():
        figures["agreement"] = accuracy(predicted, np.load(models.path("exact.npy")))
    return figures


def main() -> None:
    parser = command_line(__doc__)
    add = parser.add_argument
    add("--models", type=Path, required=True, help="where trained models are kept")
    add("--sets", nargs="+", choices=ENCODERS, default=list(ENCODERS))
    add("--systems", nargs="*", choices=SYSTEMS, default=list(SYSTEMS), help="with none, only draw the chart")
    add("--prepare", action="store_true", help="train what is missing, and time nothing")
    add("--chart", type=Path, default=ROOT / "docs/images/frontier.png", help="where to write the chart")
    options = parser.parse_args()
    results = Results(options.json or ROOT / "benchmarks/results/frontier.json")
    for name in options.sets:
        for system in options.systems:
            figures = in_fresh_process(measure, system, Models(name, options.data, options.models), options.prepare)
            print(name, system, figures or "is ready", flush=True)
            if figures:
                results[name] = results.get(name, {}) | {system: figures}
    if results and not options.prepare:
        draw(results, cores(), options.chart)


if __name__ == "__main__":
    main()
