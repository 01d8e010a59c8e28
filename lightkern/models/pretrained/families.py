"""How the supported families differ: in their configuration, the names of their tensors, and their heads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lightkern.nn.encoder import Architecture


@dataclass(frozen=True)
class Family:
    title: str  # as in transformers' class names
    prefix: str  # of the encoder's tensors, in a checkpoint that has a head
    keys: Mapping[str, str]  # a field of Architecture -> its key in config.json
    defaults: Mapping[str, Any]  # transformers' values for the keys that config.json may leave out
    activation_key: str
    layer_names: Mapping[str, tuple[str, ...]]  # a layer's member -> the tensors that are stacked to make it
    head: tuple[str, ...]  # layers: "dropout", "relu", "tanh", or a linear layer's name
    head_dropout_keys: tuple[str, ...]  # the first that is set counts
    counts_from_padding: bool = False  # whether positions start after the padding token's id


_BERT = Family(
    title="Bert",
    prefix="bert",
    keys={
        "vocabulary": "vocab_size",
        "width": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "inner_width": "intermediate_size",
        "positions": "max_position_embeddings",
        "segments": "type_vocab_size",
        "epsilon": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
        "projection_dropout": "hidden_dropout_prob",
    },
    defaults={
        "max_position_embeddings": 512,
        "type_vocab_size": 2,
        "layer_norm_eps": 1e-12,
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.1,
        "pad_token_id": 0,
    },
    activation_key="hidden_act",
    layer_names={
        "query": ("encoder.layer.{}.attention.self.query",),
        "key_value": ("encoder.layer.{}.attention.self.key", "encoder.layer.{}.attention.self.value"),
        "projection": ("encoder.layer.{}.attention.output.dense",),
        "attention_norm": ("encoder.layer.{}.attention.output.LayerNorm",),
        "expand": ("encoder.layer.{}.intermediate.dense",),
        "contract": ("encoder.layer.{}.output.dense",),
        "output_norm": ("encoder.layer.{}.output.LayerNorm",),
    },
    head=("bert.pooler.dense", "tanh", "dropout", "classifier"),
    head_dropout_keys=("classifier_dropout", "hidden_dropout_prob"),
)
_ROBERTA = replace(
    _BERT,
    title="Roberta",
    prefix="roberta",
    defaults={**_BERT.defaults, "pad_token_id": 1},
    head=("dropout", "classifier.dense", "tanh", "dropout", "classifier.out_proj"),
    counts_from_padding=True,
)
_DISTILBERT = Family(
    title="DistilBert",
    prefix="distilbert",
    keys={
        "vocabulary": "vocab_size",
        "width": "dim",
        "layers": "n_layers",
        "heads": "n_heads",
        "inner_width": "hidden_dim",
        "positions": "max_position_embeddings",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
    },
    defaults={
        "max_position_embeddings": 512,
        "dropout": 0.1,
        "attention_dropout": 0.1,
        "seq_classif_dropout": 0.2,
        "pad_token_id": 0,
    },
    activation_key="activation",
    layer_names={
        "query": ("transformer.layer.{}.attention.q_lin",),
        "key_value": ("transformer.layer.{}.attention.k_lin", "transformer.layer.{}.attention.v_lin"),
        "projection": ("transformer.layer.{}.attention.out_lin",),
        "attention_norm": ("transformer.layer.{}.sa_layer_norm",),
        "expand": ("transformer.layer.{}.ffn.lin1",),
        "contract": ("transformer.layer.{}.ffn.lin2",),
        "output_norm": ("transformer.layer.{}.output_layer_norm",),
    },
    head=("pre_classifier", "relu", "dropout", "classifier"),
    head_dropout_keys=("seq_classif_dropout",),
)

FAMILIES = {
    "bert": _BERT,
    "distilbert": _DISTILBERT,
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, title="XLMRoberta"),
}

_EMBEDDING_NAMES = {
    "words": "embeddings.word_embeddings.weight",
    "positions": "embeddings.position_embeddings.weight",
    "segments": "embeddings.token_type_embeddings.weight",
    "norm.weight": "embeddings.LayerNorm.weight",
    "norm.bias": "embeddings.LayerNorm.bias",
}


class Configuration:
    """A model's `config.json`. Raises ValueError for a model that this encoder would compute wrongly."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        if (kind := str(values.get("model_type"))) not in FAMILIES:
            raise ValueError(f"its model_type is {kind!r:.40}, and lightkern runs only {', '.join(FAMILIES)}")
        self.family = family = FAMILIES[kind]
        self.values = values = {**family.defaults, **values}
        for key, supported in (
            (family.activation_key, "gelu"),
            ("position_embedding_type", "absolute"),
            ("is_decoder", False),
            ("quantization_config", None),
        ):
            if values.get(key) not in (supported, None):
                raise ValueError(f"its {key} is {values[key]!r:.40}, and lightkern runs only {supported!r}")
        if missing := [key for key in family.keys.values() if key not in values]:
            raise ValueError(f"its config.json lacks {missing[0]}")
        fields: dict[str, Any] = {"projection_dropout": 0.0} | {name: values[key] for name, key in family.keys.items()}
        padding = values["pad_token_id"]
        self.padding: int = family.defaults["pad_token_id"] if padding is None else padding
        self.architecture = Architecture(**fields, first_position=self.padding + 1 if family.counts_from_padding else 0)

    @property
    def head_dropout(self) -> float:
        return next(
            (self.values[key] for key in self.family.head_dropout_keys if self.values.get(key) is not None), 0.1
        )

    def tensor_names(self, parameter: str) -> list[str]:
        """The tensors, without the family's prefix, that are stacked to make one of the encoder's parameters."""
        if match := re.fullmatch(r"layers\.(\d+)\.(\w+)\.(\w+)", parameter):
            return [f"{name.format(match[1])}.{match[3]}" for name in self.family.layer_names[match[2]]]
        return [_EMBEDDING_NAMES[parameter]]
