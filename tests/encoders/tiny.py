"""Tiny random models, in folders like those that transformers writes."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
import tokenizers

FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta"]
WORDS = ["the", "film", "plot", "was", "very", "and", "good", "great", "fine", "bad", "awful", "dull"]
TEXTS = ["the film was good", "", "very very bad and dull plot and the film was awful", "Great!", "fine 好"]
WIDTH, INNER, LAYERS, POSITIONS = 16, 24, 2, 130


def reviews(count, seed=0):
    """Model-written: some filler words, and one that gives the label."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(["neg", "pos"], count).tolist()
    telling = [rng.choice(WORDS[6:9] if label == "pos" else WORDS[9:]) for label in labels]
    return [" ".join([*rng.choice(WORDS[:6], rng.integers(4)), word]) for word in telling], labels


def write_tokenizer(folder, family):
    """As each family's older checkpoints have it. Returns the size of the vocabulary."""
    if family in ("bert", "distilbert"):
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "!", "##s", *WORDS]
        (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
        return len(tokens)
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if family == "roberta":
        tokenizer = tokenizers.ByteLevelBPETokenizer()
        tokenizer.train_from_iterator([" ".join(WORDS), *WORDS], 400, 1, False, special)
        tokenizer.save_model(str(folder))
        return tokenizer.get_vocab_size()
    pieces = [(token, 0.0) for token in special] + [(f"▁{word}", -1.0) for word in ["", *WORDS]]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 3))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    ends = [("<s>", 0), ("</s>", 2)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
    tokenizer.save(str(folder / "tokenizer.json"))
    return len(pieces)


def _shapes(family, vocabulary, labels):
    """By the name of each layer."""
    distilled, square, norm = family == "distilbert", (WIDTH, WIDTH), (WIDTH,)
    shapes = {"word_embeddings": (vocabulary, WIDTH), "position_embeddings": (POSITIONS, WIDTH), "LayerNorm": norm}
    shapes |= {} if distilled else {"token_type_embeddings": (2, WIDTH)}
    shapes = {f"embeddings.{name}": shape for name, shape in shapes.items()}
    if distilled:
        names = [f"attention.{letter}_lin" for letter in ("q", "k", "v", "out")]
        names += ["sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"]
    else:
        names = [f"attention.{name}" for name in ("self.query", "self.key", "self.value", "output.dense")]
        names += ["attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"]
    for layer in range(LAYERS):
        for name, shape in zip(names, [square] * 4 + [norm, (INNER, WIDTH), (WIDTH, INNER), norm], strict=True):
            shapes[f"{'transformer' if distilled else 'encoder'}.layer.{layer}.{name}"] = shape
    if not labels:
        return shapes
    inner, last = {"bert": ("bert.pooler.dense", "classifier"), "distilbert": ("pre_classifier", "classifier")}.get(
        family, ("classifier.dense", "classifier.out_proj")
    )
    prefixed = {f"{family.removeprefix('xlm-')}.{name}": shape for name, shape in shapes.items()}
    return prefixed | {inner: square, last: (len(labels), WIDTH)}


def write_model(folder, family="bert", labels=(), sentences=False, **changes):
    """With `labels` it is a classifier, and with `sentences` a mean-pooled model. `changes` go in its config."""
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    vocabulary, rng, tensors = write_tokenizer(folder, family), np.random.default_rng(0), {}
    for name, shape in _shapes(family, vocabulary, labels).items():
        tensors[f"{name}.weight"] = rng.normal(len(shape) == 1, 0.2, shape).astype(np.float32)
        if not name.endswith("_embeddings"):
            tensors[f"{name}.bias"] = rng.normal(0, 0.1, shape[0]).astype(np.float32)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    keys = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"]
    keys = ["dim", "hidden_dim", "n_layers", "n_heads"] if family == "distilbert" else keys
    config = {"model_type": family, "vocab_size": vocabulary, "max_position_embeddings": POSITIONS}
    config |= dict(zip(keys, (WIDTH, INNER, LAYERS, 2), strict=True))
    if labels:
        config |= {"architectures": ["AnyForSequenceClassification"], "id2label": dict(enumerate(labels))}
    files = {"config.json": config | changes}
    if sentences:
        modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
        files["modules.json"] = [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (path, kind) in enumerate(modules)
        ]
        files["sentence_bert_config.json"] = {"max_seq_length": 64}
        files["1_Pooling/config.json"] = {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": True}
    for name, values in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(values))
    return folder


def change_tensors(folder, change):
    path = folder / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load_file(path)), path)
