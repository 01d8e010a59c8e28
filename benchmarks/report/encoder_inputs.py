"""The encoder's weights and trees: the real ones where the machine has them, and else stand-ins."""

import collections
import re
from pathlib import Path

import numpy as np

from benchmarks.report.bag_models import SAMPLE
from benchmarks.report.rows import Skip
from benchmarks.report.settings import DISTILBERT, Settings, example_module
from lightkern.models.pretrained.families import Configuration
from lightkern.models.pretrained.reading import WEIGHTS
from lightkern.models.pretrained.source import Source
from lightkern.models.pretrained.writing import write_folder
from lightkern.nn.encoder import Encoder
from lightkern.text.trees import read_trees

SST5, RANDOM_WEIGHTS = "SST-5", "random weights"
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def trees(settings: Settings) -> tuple[str, Path]:
    """The data's name, and the folder of its three files."""
    splits, folder = example_module("finetune").SPLITS, settings.scratch / "trees"
    try:
        whole = settings.data_folder("sst") / "trees"
    except Skip:
        reviews = example_module("reviews")
        rows = zip(*reviews.read(reviews.SAMPLE), strict=True)
        lines = [f"({4 * label:.0f} {' '.join(reviews.tokenize(text))})" for text, label in rows]
        name, parts = SAMPLE, [lines[:64], lines[64:80], lines[80:]]
    else:
        if not settings.quick:
            return SST5, whole
        name = f"part of {SST5}"
        parts = [(whole / file).read_text("utf-8").split("\n")[: settings.scale.most_texts] for file in splits]
    if not folder.exists():
        write_folder(folder, {file: "\n".join(part) for file, part in zip(splits, parts, strict=True)})
    return name, folder


def weights(settings: Settings) -> tuple[str, str]:
    """What the weights are, and what to load. A model that the user named is never replaced."""
    if settings.model:
        return Path(settings.model).name, settings.model
    if not settings.quick and _is_cached(DISTILBERT):
        return Path(DISTILBERT).name, DISTILBERT
    if not (folder := settings.scratch / "random-encoder").exists():
        _write_random_model(folder, settings.scale.encoder, read_trees(trees(settings)[1] / "train.txt")[0])
    return RANDOM_WEIGHTS, str(folder)


def _is_cached(name: str) -> bool:
    """The parts run with the Hub switched off."""
    try:
        return Source(name).find(WEIGHTS) is not None
    except (OSError, ImportError):
        return False


def _write_random_model(folder: Path, shape: dict[str, int], texts: list[str]) -> None:
    """A DistilBERT whose tokens are the texts' words and marks."""
    configuration, tensors = Configuration(config := {"model_type": "distilbert", **shape}), {}
    for parameter, values in Encoder(configuration.architecture, device="numpy").state_dict().items():
        if values.size:
            names = configuration.tensor_names(parameter)
            tensors |= dict(zip(names, np.split(values, len(names)), strict=True))
    counts = collections.Counter(word for text in texts for word in re.findall(r"\w+|\S", text.lower()))
    tokens = [*SPECIAL_TOKENS, *(word for word, _ in counts.most_common())][: shape["vocab_size"]]
    write_folder(folder, {"config.json": config, WEIGHTS: tensors, "vocab.txt": "\n".join(tokens)})
