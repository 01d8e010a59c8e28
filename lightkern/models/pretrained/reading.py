"""Open a pretrained encoder: its configuration, tokenizer and weights."""

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors

from lightkern.device import Device, Shape
from lightkern.extras import require
from lightkern.models.pretrained.families import Configuration
from lightkern.models.pretrained.source import NotCachedError, Source
from lightkern.models.pretrained.tokenizing import lowercasing, read_tokenizer
from lightkern.nn.encoder import Encoder
from lightkern.text.display import printable
from lightkern.text.subwords import Tokenizer

Name = str | os.PathLike[str]
WEIGHTS, WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"


@dataclass(frozen=True)
class Origin:
    """What a model keeps of its pretrained folder, to be written out again."""

    config: dict[str, Any]
    tokenizer_config: dict[str, Any]
    for_sentences: bool = False  # whether sentence-transformers defines its pooling
    unit_length: bool = False  # whether its sentence vectors are normalized


@contextlib.contextmanager
def naming(name: Name) -> Iterator[None]:
    """Say which model was refused. Files from elsewhere may hold any type in any place."""
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, safetensors.SafetensorError) as error:
        reason = f"its files lack {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(printable(f"cannot use the model {os.fspath(name)}: {reason}", 600)) from error


class Pretrained:
    """Opening one reads only its small files, so an unsupported model is refused before its weights are fetched."""

    def __init__(self, name: Name) -> None:
        self.source = source = Source(name)
        self.configuration = Configuration(config := source.json("config.json"))
        self.is_classifier = any(
            kind.endswith("ForSequenceClassification") for kind in config.get("architectures") or ()
        )
        modules = [] if self.is_classifier else _sentence_modules(source, config)
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        if kinds not in ([], ["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
            raise ValueError(f"its modules are {', '.join(kinds)}; lightkern runs Transformer, Pooling and Normalize")
        self.mean = bool(modules) and _pools_by_mean(source.json(f"{modules[1]['path']}/config.json"))
        self._sentence_config = source.json("sentence_bert_config.json") if modules else {}
        self.origin = Origin(config, source.json("tokenizer_config.json"), bool(modules), "Normalize" in kinds)

    def tokenizer(self, max_length: int | None) -> Tokenizer:
        architecture, settings = self.configuration.architecture, self.origin.tokenizer_config
        definition = read_tokenizer(self.source, settings)
        if self._sentence_config.get("do_lower_case"):
            definition = lowercasing(definition)
        if max_length is None:
            max_length = self._sentence_config.get("max_seq_length") or settings.get("model_max_length") or 2**31
        return Tokenizer(definition, int(min(max_length, architecture.longest)), architecture.vocabulary)

    def encoder(self, precision: str, device: str | Device | None) -> Encoder:
        def stacked(parameter: str, shape: Shape) -> np.ndarray:
            if 0 in shape:
                return np.empty(shape, np.float32)
            parts = [self.tensor(name) for name in self.configuration.tensor_names(parameter)]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        return Encoder(self.configuration.architecture, stacked, mean=self.mean, precision=precision, device=device)

    def has(self, name: str) -> bool:
        return self._plain(name) in self._tensors

    def tensor(self, name: str) -> np.ndarray:
        if not self.has(name):
            raise ValueError(f"its weights lack the tensor {name}")
        path, stored_name = self._tensors[self._plain(name)]
        with safetensors.safe_open(path, "numpy") as file:  # each time, so that the file's pages do not stay mapped
            values = file.get_tensor(stored_name)
        if values.dtype.kind in "biu":
            raise ValueError(f"its tensor {name} holds {values.dtype}, not real numbers")
        if not np.isfinite(values := values.astype(np.float32, copy=False)).all():
            raise ValueError(f"its tensor {name} holds NaN or infinity")
        return values

    def _plain(self, name: str) -> str:
        """Without the family's prefix, or TensorFlow's names for a LayerNorm's parameters."""
        name = name.removeprefix(f"{self.configuration.family.prefix}.")
        return re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))

    @functools.cached_property
    def _tensors(self) -> dict[str, tuple[os.PathLike[str], str]]:
        require("ml_dtypes", "encoders", "a transformer encoder")  # teaches NumPy bfloat16, which some files hold
        files = (
            [WEIGHTS] if self.source.find(WEIGHTS) else self.source.json(WEIGHTS_INDEX).get("weight_map", {}).values()
        )
        if not files:
            raise ValueError(f"it has no {WEIGHTS}; lightkern reads no pickles, so save it again with transformers")
        tensors: dict[str, tuple[os.PathLike[str], str]] = {}
        for path in map(self.source.need, set(files)):
            with safetensors.safe_open(path, "numpy") as file:
                tensors |= {self._plain(name): (path, name) for name in file.keys()}  # noqa: SIM118
        return tensors


def _sentence_modules(source: Source, config: dict[str, Any]) -> list[Any]:
    """`transformers` never asks for modules.json, so offline its cache does not say whether a model has one."""
    try:
        return source.json("modules.json", list)
    except NotCachedError:
        # sentence-transformers saves a bare BertModel, and not one with a head such as BertForMaskedLM.
        if not any("For" in kind for kind in config.get("architectures") or ()):
            raise
        warnings.warn(
            f"offline, {source.name} is taken by its config.json to be no sentence-transformers model; "
            "load it once online to make sure",
            stacklevel=2,
        )
        return []


def _pools_by_mean(config: dict[str, Any]) -> bool:
    flagged = [
        key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on
    ]
    modes = config.get("pooling_mode", flagged)
    modes = [modes] if isinstance(modes, str) else modes
    if modes not in (["mean"], ["mean_tokens"], ["cls"], ["cls_token"]):
        raise ValueError(f"its pooling is {modes}, and lightkern runs only the mean or the first token")
    return modes[0].startswith("mean")


def load_encoder(
    name: Name, device: str | Device | None = "auto", *, max_length: int | None = None, precision: str = "auto"
) -> tuple[Encoder, Tokenizer]:
    """A pretrained encoder, to put a head on, and its tokenizer. `name` is a folder or a name on the Hub.

    It is in evaluation mode: `train()` turns its dropout on.
    """
    with naming(name):
        pretrained = Pretrained(name)
        tokenizer = pretrained.tokenizer(max_length)
        return pretrained.encoder(precision, device).eval(), tokenizer
