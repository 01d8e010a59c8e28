"""Write a fine-tuned encoder as a folder for `transformers` or sentence-transformers."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from lightkern.models.pretrained.families import Configuration
from lightkern.models.pretrained.reading import WEIGHTS, Origin
from lightkern.nn.encoder import Encoder
from lightkern.text.subwords import Tokenizer

HEAD = "head.safetensors"  # beside a sentence model, whose own format has no place for one
Files = dict[str, Any]  # by name: tensors, text, or JSON values


def transformers_files(
    encoder: Encoder, tokenizer: Tokenizer, origin: Origin, head: dict[str, np.ndarray], labels: dict[str, Any]
) -> Files:
    """`head` has the tensors of the family's stock head, or of a sentence model's linear layer."""
    configuration = Configuration(origin.config)
    family, tensors = configuration.family, dict[str, np.ndarray]()
    prefix, kind = ("", "Model") if origin.for_sentences else (f"{family.prefix}.", "ForSequenceClassification")
    for parameter, values in encoder.state_dict().items():
        if values.size:
            names = [prefix + name for name in configuration.tensor_names(parameter)]
            tensors |= dict(zip(names, np.split(values, len(names)), strict=True))
    stale = ("_name_or_path", "_num_labels", "num_labels", "torch_dtype", "finetuning_task", "transformers_version")
    config = {key: value for key, value in origin.config.items() if key not in stale}
    padding = {"pad_token": tokenizer.token(configuration.padding)}
    files = {
        "config.json": config | labels | {"architectures": [family.title + kind], "dtype": "float32"},
        "tokenizer.json": tokenizer.definition,
        "tokenizer_config.json": padding | origin.tokenizer_config | {"model_max_length": tokenizer.max_length},
        WEIGHTS: tensors if origin.for_sentences else tensors | head,
    }
    return files | _sentence_files(encoder, tokenizer, origin) | {HEAD: head} if origin.for_sentences else files


def _sentence_files(encoder: Encoder, tokenizer: Tokenizer, origin: Origin) -> Files:
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")][: 2 + origin.unit_length]
    return {
        "modules.json": [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (path, kind) in enumerate(modules)
        ],
        "sentence_bert_config.json": {"max_seq_length": tokenizer.max_length, "do_lower_case": False},
        "1_Pooling/config.json": {
            "word_embedding_dimension": encoder.width,
            "pooling_mode_cls_token": not encoder.mean,
            "pooling_mode_mean_tokens": encoder.mean,
        },
    }


def write_folder(folder: str | os.PathLike[str], files: Files) -> None:
    """The model appears whole or not at all. A folder that holds files is refused: they could be another model's."""
    folder = Path(folder).resolve()
    if (existed := folder.exists()) and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"cannot export to {folder}: it is not empty; give a new folder, or remove it first")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder if existed else folder.parent) as temporary:
        staging = Path(temporary, "model")
        for name, contents in files.items():
            (path := staging / name).parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".safetensors":
                path.write_bytes(safetensors.numpy.save(contents, metadata={"format": "pt"}))
            else:
                path.write_text(contents if isinstance(contents, str) else json.dumps(contents, indent=2), "utf-8")
        if existed:  # it may be the working directory or a mount point, so it stays. Nothing loads without config.json
            for entry in sorted(staging.iterdir(), key=lambda entry: entry.name == "config.json"):
                entry.replace(folder / entry.name)
        else:
            staging.replace(folder)
