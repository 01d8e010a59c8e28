"""The SST-5 example's network and training step in plain PyTorch, which needs no `transformers`.

It has what is known to make PyTorch fast: one product for queries, keys and values, its fused attention, bfloat16,
fused AdamW, and batches padded only to their longest text.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.torch_running import Function, host_tensor, runner
from benchmarks.variants import Mode
from lightkern.nn.encoder import Architecture, Encoder
from lightkern_kernels.interface import Bags

LENGTH_STEP = 8  # lengths are rounded up to this on a GPU: tensor cores like it, and few graphs are needed


class Layer(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.query_key_value, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, shape.inner_width), nn.Linear(shape.inner_width, width)
        self.attention_norm, self.output_norm = nn.LayerNorm(width, shape.epsilon), nn.LayerNorm(width, shape.epsilon)

    def forward(self, x: torch.Tensor, visible: torch.Tensor) -> torch.Tensor:
        shape, on = self.shape, self.training
        heads = self.query_key_value(x).unflatten(2, (3, shape.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        mixed = F.scaled_dot_product_attention(*heads, visible, shape.attention_dropout if on else 0.0)
        projected = self.projection(mixed.transpose(1, 2).flatten(2))
        x = self.attention_norm(x + F.dropout(projected, shape.projection_dropout, on))
        return self.output_norm(x + F.dropout(self.contract(F.gelu(self.expand(x))), shape.dropout, on))


class Classifier(nn.Module):
    """With the weights of one of lightkern's encoders that reads the first token, and a new head."""

    def __init__(self, encoder: Encoder, classes: int) -> None:
        super().__init__()
        self.shape = shape = encoder.architecture
        weights = {name: torch.tensor(values) for name, values in encoder.state_dict().items()}
        self.words = nn.Parameter(weights["words"])
        self.positions = nn.Parameter(weights["positions"][shape.first_position :] + weights["segments"][:1].sum(0))
        self.norm = nn.LayerNorm(shape.width, shape.epsilon)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        for name, parameter in self.named_parameters():
            if name.startswith(("norm", "layers")):
                parts = ("query", "key_value") if "query_key_value" in name else ("",)
                parameter.data = torch.cat([weights[name.replace("query_key_value", part)] for part in parts])
        self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(shape.width, classes))

    def encode(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        x = self.norm(F.embedding(ids, self.words) + self.positions[: ids.shape[1]])
        x = F.dropout(x, self.shape.dropout, self.training)
        for layer in self.layers:
            x = layer(x, mask[:, None, None, :])
        return x[:, 0]

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.head(self.encode(ids, mask))


def padded_batches(tokens: Bags, labels: np.ndarray, size: int, device: str) -> Iterator[list[torch.Tensor]]:
    """Ids, mask and labels, in a random order."""
    texts, order = np.split(tokens.ids, tokens.offsets[1:-1]), np.random.default_rng(0).permutation(len(labels))
    for rows in np.split(order, range(size, len(order), size)):
        lengths = np.array([len(texts[row]) for row in rows])
        longest = lengths.max() + (-lengths.max() % LENGTH_STEP if device == "cuda" else 0)
        mask = np.arange(longest) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate([texts[row] for row in rows])
        yield [host_tensor(array, device) for array in (ids, mask, labels[rows].astype(np.int64))]


def trainer(model: Classifier, device: str, mode: Mode, rate: float, bfloat16: bool) -> Function:
    """A step on host tensors. It is spared the schedule of the learning rate."""
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, rate, weight_decay=0.0, fused=True, capturable=mode.graphed)
    if mode.compiled:
        for layer in model.layers:  # they share one compilation, for all lengths
            layer.compile(dynamic=True)

    def train(ids: torch.Tensor, mask: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16, cache_enabled=False):  # no cache in a graph
            loss = F.cross_entropy(model(ids, mask), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        return loss.detach()

    return runner(train, device, mode)
