"""DistilBERT in lightkern beside PyTorch and ONNX Runtime, on the CPU: fine-tuning, predicting and peak memory.

    python -m benchmarks.encoder --data DIR [--jobs train predict] [--texts short long one chinese] [--json FILE]

Each system gets a fresh process, and warms up in it. The processes of a job then take turns, one round each, so that
a slow spell of the machine falls on all of them.
"""

import functools
import multiprocessing
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks import encoder_peers as peers
from benchmarks.measuring import Results, command_line, cores, peak_megabytes, timed
from benchmarks.unusual_inputs import INPUTS

BASE = "distilbert/distilbert-base-uncased"
PUBLISHED = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WIDTH, INNER_WIDTH, LAYERS = 768, 3072, 6
BATCH_SIZE = {"short": 16, "long": 4}
TEXTS = {"train short": 128, "train long": 4, "predict short": 400, "predict long": 16}  # in a round
TEXTS |= {"predict one": 40, "predict chinese": 300, "predict long-documents": 16}  # "one" is a call for each
KINDS = list(dict.fromkeys(job.split()[1] for job in TEXTS))
EPOCHS = 1000  # that the learning rate's schedule spans; a round is one
Work = Callable[[], Any]
Figures = dict[str, Any]


def sample(folder: Path, job: str, length: str) -> datasets.Split:
    """Random SST-5 sentences, IMDb reviews that are cut at 512 tokens, or one of the unusual inputs."""
    if length in INPUTS:
        split = INPUTS[length](folder, 1000)
    else:
        split = (datasets.imdb if length == "long" else datasets.sst5)(folder).train
    rows = [row for row, text in enumerate(split.texts) if length != "long" or text.count(" ") > 512]
    chosen = split.take(np.random.default_rng(0).permutation(rows)[: TEXTS[f"{job} {length}"]])
    return datasets.Split(chosen.texts, np.unique(chosen.labels, return_inverse=True)[1].tolist())


def lightkern_trainer(split: datasets.Split, batch_size: int, lazy: bool = True) -> Work:
    """The steps of `TextClassifier.fit`. Without `lazy`, AdamW visits every embedding row, as PyTorch's does."""
    import lightkern as lk
    from lightkern.examples import Blocks, Examples
    from lightkern.models.base import Recipe, Task
    from lightkern.models.encoder import EncoderModel
    from lightkern.ranks import ALONE
    from lightkern.stepping import Stepper

    rows, rng = np.arange(len(split.texts)), np.random.default_rng(0)
    task = Task(5, False, np.array(split.labels, np.int32), np.ones(len(rows), np.float32))
    model, features = EncoderModel.start(BASE, split.texts, task, lk.get_device("cpu"))
    stepper = Stepper(model, Examples(features, task), rows, Blocks(), Recipe(1, batch_size, 3e-5), EPOCHS, ALONE)
    assert isinstance(stepper.optimizer, lk.optim.AdamW)
    stepper.optimizer.lazy = lazy
    return lambda: stepper.run_epoch(1, rng)


def torch_trainer(split: datasets.Split, batch_size: int, compiled: bool = False) -> Work:
    steps = EPOCHS * len(split.texts) // batch_size
    trainer, rng = peers.TorchTrainer(BASE, 5, steps, compiled=compiled), np.random.default_rng(0)
    rows, labels = trainer.padder.tokenize(split.texts), np.array(split.labels)
    return lambda: trainer.run_epoch(rows, labels, rng.permutation(len(rows)), batch_size)


def lightkern_predictor(name: str, int8: bool = False) -> Any:
    import lightkern as lk

    classifier = lk.load(name, device="cpu")
    return classifier.quantize() if int8 else classifier


SYSTEMS: dict[str, dict[str, Callable[..., Any]]] = {
    "train": {
        "lightkern": lightkern_trainer,
        "lightkern-exact-adam": functools.partial(lightkern_trainer, lazy=False),
        "pytorch-bf16": torch_trainer,
        "pytorch-bf16-compiled": functools.partial(torch_trainer, compiled=True),
    },
    "predict": {
        "lightkern": lightkern_predictor,
        "lightkern-int8": functools.partial(lightkern_predictor, int8=True),
        "pytorch-bf16": peers.TorchPredictor,
        "pytorch-bf16-compiled": functools.partial(peers.TorchPredictor, compiled=True),
        "onnx-float32": peers.OnnxPredictor,
        "onnx-int8": functools.partial(peers.OnnxPredictor, int8=True),
    },
}
EXACT = "onnx-float32"  # what probabilities are compared with
_work: Work  # of this worker process


def matrix_product() -> Work:
    """A large bfloat16 product in oneDNN, which returns how many operations it made."""
    import torch

    torch.set_num_threads(cores())
    x = torch.randn(4096, 4096, dtype=torch.bfloat16)
    return lambda: 2 * 4096 * (x @ x).numel()


def warm_up(job: str, system: str, split: datasets.Split, length: str) -> Any:
    global _work
    warnings.simplefilter("ignore")  # that long texts are cut
    if system == "matrix":
        _work = matrix_product()
    elif job == "train":
        _work = SYSTEMS[job][system](split, BATCH_SIZE[length])
    else:
        batches = [[text] for text in split.texts] if length == "one" else [split.texts]
        _work = functools.partial(predict, SYSTEMS[job][system](PUBLISHED), batches)
    return _work()


def predict(classifier: Any, batches: list[list[str]]) -> np.ndarray:
    return np.concatenate([classifier.predict_proba(texts) for texts in batches])


def one_round() -> float:
    time.sleep(0.1)  # the threads of the system before this one spin for a while
    return timed(_work)


def operations(lengths: np.ndarray) -> float:
    """In the products of lightkern's forward pass. Its last layer needs only keys and values of all the tokens."""
    tokens, texts, pairs = int(lengths.sum()), len(lengths), int((lengths**2).sum())
    of_asked, of_asking = 2 * WIDTH * WIDTH, 2 * WIDTH * (WIDTH + INNER_WIDTH)
    whole_layer = tokens * (of_asked + of_asking) + 2 * WIDTH * pairs
    return 2.0 * ((LAYERS - 1) * whole_layer + tokens * (of_asked + 2 * WIDTH) + texts * of_asking)


def measure(job: str, length: str, split: datasets.Split, systems: list[str], rounds: int) -> Figures:
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in [*systems, "matrix"]}
        outputs = {name: worker.submit(warm_up, job, name, split, length).result() for name, worker in workers.items()}
        turns = time_rounds(workers, rounds)
        peaks = {name: workers[name].submit(peak_megabytes).result() for name in systems}
    lengths = np.array([len(ids) for ids in peers.Padder(BASE, 512).tokenize(split.texts)])
    rate, figures = outputs["matrix"] / min(turn["matrix"] for turn in turns), {}
    for name in systems:
        seconds = statistics.median(times := [turn[name] for turn in turns])
        row = figures[name] = {"seconds": times, "texts_a_second": len(lengths) / seconds}
        row["peak_megabytes"] = peaks[name]
        if job == "train":
            row["step_milliseconds"] = 1000 * seconds * BATCH_SIZE[length] / len(lengths)
        elif EXACT in systems:
            row["mean_probability_gap"] = float(np.abs(outputs[name] - outputs[EXACT]).mean())
        if name.startswith("lightkern") and "int8" not in name:
            row["share_of_matrix_rate"] = operations(lengths) * (3 if job == "train" else 1) / seconds / rate
    return {"texts": len(lengths), "tokens": int(lengths.sum()), "matrix_gflops": rate / 1e9, "systems": figures}


def time_rounds(workers: dict[str, ProcessPoolExecutor], rounds: int) -> list[dict[str, float]]:
    return [{name: worker.submit(one_round).result() for name, worker in workers.items()} for _ in range(rounds)]


def table(results: dict[str, Figures]) -> str:
    columns = {
        "step_milliseconds": ("Step, ms", ",.0f"),
        "texts_a_second": ("Texts a second", ".1f"),
        "peak_megabytes": ("Peak MB", ",.0f"),
        "share_of_matrix_rate": ("Of the matrix rate", ".0%"),
        "mean_probability_gap": ("Probability gap", ".5f"),
    }
    lines = [" | ".join(["| Job | System", *(title for title, _ in columns.values())]) + " |"]
    lines.append("|---|---|" + "---:|" * len(columns))
    for job, result in results.items():
        for name, row in result["systems"].items():
            cells = [format(row[key], spec) if key in row else "" for key, (_, spec) in columns.items()]
            lines.append(f"| {' | '.join([job, name, *cells])} |")
    return "\n".join(lines)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--jobs", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--texts", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--systems", nargs="+", choices=sorted(set().union(*SYSTEMS.values())), help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    results = Results(options.json)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as helper:  # see `peak_megabytes`
        if "predict" in options.jobs:
            helper.submit(peers.onnx_file, PUBLISHED, True).result()
        jobs = [(job, length) for job in options.jobs for length in options.texts if f"{job} {length}" in TEXTS]
        splits = [helper.submit(sample, options.data, *pair).result() for pair in jobs]
    for (job, length), split in zip(jobs, splits, strict=True):
        print(job, length, file=sys.stderr)
        systems = [name for name in SYSTEMS[job] if not options.systems or name in options.systems]
        results[f"{job} {length}"] = measure(job, length, split, systems, options.rounds)
    print(table(results))


if __name__ == "__main__":
    main()
