"""Transformer classifiers in PyTorch and ONNX Runtime, set up for speed, to measure lightkern against.

`name` is a Hub name or a folder that `transformers` loads. Each library is imported only when it is used, so that a
process's peak memory is that of one of them.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import cores
from lightkern.models.pretrained.source import Source
from lightkern.models.pretrained.tokenizing import read_tokenizer
from lightkern.models.pretrained.writing import HEAD
from lightkern.text.subwords import tokenizers

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lightkern-benchmarks")
INPUTS = ("input_ids", "attention_mask")
Batch = dict[str, np.ndarray]  # by the names in INPUTS


class Padder:
    """The Rust tokenizer without `transformers`' slower wrapper, and padding to a batch's longest text."""

    def __init__(self, name: str, max_length: int) -> None:
        source = Source(name)
        self.padding = source.json("config.json").get("pad_token_id") or 0
        self.tokenizer = tokenizers().Tokenizer.from_str(read_tokenizer(source, source.json("tokenizer_config.json")))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(max_length)

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(list(texts))]

    def pad(self, rows: list[list[int]]) -> Batch:
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self.padding, np.int64)
        ids[mask] = np.concatenate(rows)
        return dict(zip(INPUTS, (ids, mask.astype(np.int64)), strict=True))


class Predictor:
    """Texts are sorted by length, and cut into batches of about `batch_tokens` tokens."""

    def __init__(self, name: str, max_length: int, batch_tokens: int) -> None:
        self.padder, self.batch_tokens = Padder(name, max_length), batch_tokens
        labels = Source(name).json("config.json").get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        self.classes_ = np.array([labels[str(index)] for index in range(len(labels))])

    def logits(self, batch: Batch) -> np.ndarray:
        raise NotImplementedError

    def predict_proba(self, texts: Sequence[str]) -> np.ndarray:
        rows = self.padder.tokenize(texts)
        order = np.argsort([-len(row) for row in rows], kind="stable")
        logits, start = np.empty((len(rows), len(self.classes_)), np.float32), 0
        while start < len(rows):
            chosen = order[start : start + max(1, self.batch_tokens // len(rows[order[start]]))]
            logits[chosen] = self.logits(self.padder.pad([rows[row] for row in chosen]))
            start += len(chosen)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def predict(self, texts: Sequence[str]) -> np.ndarray:
        return self.classes_[self.predict_proba(texts).argmax(axis=1)]


def _torch_model(name: str, **options: Any) -> Any:
    import torch
    import transformers

    torch.set_num_threads(cores())
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if head := Source(name).find(HEAD):
        return _mean_pooled(transformers.AutoModel.from_pretrained(name, add_pooling_layer=False, **options), head)
    return transformers.AutoModelForSequenceClassification.from_pretrained(name, **options)


def _mean_pooled(encoder: Any, head_file: Path) -> Any:
    """A sentence model that lightkern exported. `transformers` has no class for it."""
    import safetensors.torch
    import torch
    from transformers.modeling_outputs import SequenceClassifierOutput

    weights = safetensors.torch.load_file(head_file)

    class MeanPooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.config = encoder, encoder.config
            self.classifier = torch.nn.Linear(*reversed(weights["classifier.weight"].shape), dtype=encoder.dtype)
            self.load_state_dict(weights, strict=False)

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            states = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
            mask = attention_mask[:, :, None].to(states.dtype)
            return SequenceClassifierOutput(logits=self.classifier((states * mask).sum(1) / mask.sum(1)))

    return MeanPooled()


def _tensors(batch: Batch) -> dict[str, Any]:
    import torch

    return {key: torch.from_numpy(values) for key, values in batch.items()}


class TorchPredictor(Predictor):
    """`compiled` adds `torch.compile` with frozen, prepacked weights. Its first call takes a minute or so."""

    def __init__(
        self,
        name: str,
        dtype: str = "bfloat16",
        compiled: bool = False,
        max_length: int = 512,
        batch_tokens: int = 1024,
    ) -> None:
        import torch

        super().__init__(name, max_length, batch_tokens)
        self.model = _torch_model(name, dtype=getattr(torch, dtype)).eval()
        if compiled:
            os.environ["TORCHINDUCTOR_FREEZING"] = "1"
            self.model = torch.compile(self.model, dynamic=True, options={"freezing": True})

    def logits(self, batch: Batch) -> np.ndarray:
        import torch

        with torch.inference_mode():
            return self.model(**_tensors(batch)).logits.float().numpy()


class OnnxPredictor(Predictor):
    """In float32, or with dynamic int8 quantization."""

    def __init__(self, name: str, int8: bool = False, max_length: int = 512, batch_tokens: int = 512) -> None:
        import onnxruntime

        super().__init__(name, max_length, batch_tokens)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores()
        self.session = onnxruntime.InferenceSession(onnx_file(name, int8), options, ["CPUExecutionProvider"])

    def logits(self, batch: Batch) -> np.ndarray:
        return self.session.run(None, batch)[0]


def onnx_file(name: str, int8: bool = False) -> Path:
    """Exported once, into CACHE. Exporting imports PyTorch, so do it before the process whose memory is measured."""
    weights = Source(name).need("model.safetensors").resolve()
    key = hashlib.sha256(json.dumps([str(weights), weights.stat().st_mtime_ns]).encode()).hexdigest()[:16]
    path = CACHE / f"{key}-{'int8' if int8 else 'float32'}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            (_quantize if int8 else _export)(name, staged := Path(folder, path.name))
            staged.replace(path)
    return path


def _export(name: str, path: Path) -> None:
    """With the fusions of ONNX Runtime's transformer optimizer."""
    import torch
    from onnxruntime.transformers.optimizer import optimize_model

    model = _torch_model(name, dtype=torch.float32, attn_implementation="eager").eval()
    example = _tensors(Padder(name, 16).pad([[5, 6, 7], [5, 6]]))
    axes = {key: {0: "texts", 1: "tokens"} for key in INPUTS} | {"logits": {0: "texts"}}
    names: dict[str, Any] = {"input_names": list(INPUTS), "output_names": ["logits"], "dynamic_axes": axes}
    torch.onnx.export(model, (), path, kwargs=example, opset_version=17, dynamo=False, **names)
    shape = model.config.num_attention_heads, model.config.hidden_size
    optimize_model(str(path), "bert", *shape, opt_level=0).save_model_to_file(str(path))


def _quantize(name: str, path: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # shape inference does not know the fused operators
    quantize_dynamic(onnx_file(name), path, per_channel=True, extra_options=options)


class TorchTrainer:
    """Fine-tuning with bfloat16 autocast over float32 weights, dynamic padding, clipping and fused AdamW."""

    def __init__(
        self,
        name: str,
        classes: int,
        total_steps: int,
        learning_rate: float = 3e-5,
        compiled: bool = False,
        max_length: int = 512,
    ) -> None:
        import torch
        import transformers

        torch.manual_seed(0)
        self.padder = Padder(name, max_length)
        self.model = _torch_model(name, num_labels=classes, dtype=torch.float32).train()
        self.forward = torch.compile(self.model, dynamic=True) if compiled else self.model
        self.optimizer = torch.optim.AdamW(self.model.parameters(), learning_rate, fused=True)
        self.schedule = transformers.get_linear_schedule_with_warmup(self.optimizer, total_steps // 10, total_steps)

    def run_epoch(self, rows: list[list[int]], labels: np.ndarray, order: np.ndarray, batch_size: int = 16) -> float:
        """Train on the `rows` that `padder.tokenize` gave, in that `order`, and return the mean loss."""
        import torch

        losses = []
        for start in range(0, len(order), batch_size):
            chosen = order[start : start + batch_size]
            batch = self.padder.pad([rows[row] for row in chosen]) | {"labels": labels[chosen].astype(np.int64)}
            with torch.autocast("cpu", torch.bfloat16):
                loss = self.forward(**_tensors(batch)).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
            self.optimizer.step()
            self.schedule.step()
            self.optimizer.zero_grad()
            losses.append(loss.item())
        return float(np.mean(losses))
