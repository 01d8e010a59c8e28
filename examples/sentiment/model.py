"""The network, and the two files that it is saved in."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

import lightkern as lk
import lightkern.nn.functional as F
from lightkern import nn
from lightkern.device import Device

WEIGHTS, META = "sentiment_model.npz", "meta.json"
DEFAULT_OUT = Path("out", "sentiment")


class SentimentModel(nn.Module):
    """The mean of a review's word vectors, then one hidden layer. A logit above 0 means positive."""

    def __init__(self, vocabulary_size: int, device: Device) -> None:
        self.embedding = nn.Embedding(vocabulary_size, 128, device=device)
        self.head = nn.Sequential(
            nn.Linear(128, 64, device=device),
            nn.ReLU(),
            nn.Dropout(0.3),
            nn.Linear(64, 1, device=device),
        )

    def forward(self, ids: lk.Tensor, mask: lk.Tensor) -> lk.Tensor:
        # One kernel looks up and averages, so the [batch, 64, 128] tensor of word vectors never exists.
        means = F.embedding_masked_mean(self.embedding.weight, ids, mask)
        return self.head(means).reshape(-1)

    def logits(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """From host arrays to a host array, without dropout."""
        device = self.embedding.weight.device
        with lk.no_grad():
            return self.eval()(lk.tensor(ids, device=device), lk.tensor(mask, device=device)).numpy()


def save(folder: Path, model: SentimentModel, meta: dict[str, Any]) -> None:
    np.savez(folder / WEIGHTS, **model.state_dict())  # type: ignore[arg-type]
    (folder / META).write_text(json.dumps(meta, indent=1), encoding="utf-8")


def load(folder: Path, device: Device) -> tuple[SentimentModel, dict[str, Any]]:
    try:
        meta = json.loads((folder / META).read_bytes())
        model = SentimentModel(len(meta["vocabulary"]), device)
        with np.load(folder / WEIGHTS) as weights:
            model.load_state_dict(weights)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error.filename} is missing; run train.py first, with the same --out") from error
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"the model in {folder} is damaged ({error}); run train.py again") from error
    return model, meta
