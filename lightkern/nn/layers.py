"""Layers: a few parameters around an op."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lightkern.autograd import Parameter, Tensor
from lightkern.device import Device
from lightkern.nn import functional as F
from lightkern.nn.module import Module
from lightkern.ops.checks import check_dropout_rate
from lightkern.random import generator
from lightkern_kernels.interface import Bags


class Embedding(Module):
    """A table of rows drawn from N(0, std²). The default `std` is far below PyTorch's 1, because a rare word's
    row gets few updates and would stay mostly noise."""

    def __init__(
        self, num_embeddings: int, embedding_dim: int, *, std: float = 0.02, device: str | Device | None = None
    ) -> None:
        rows = generator().host.standard_normal((num_embeddings, embedding_dim), np.float32)
        rows *= std
        self.weight = Parameter(rows, device=device)

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(self.weight, ids)


class EmbeddingBag(Module):
    """The mean or sum of each bag's rows; see `functional.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        std: float = 0.02,
        device: str | Device | None = None,
    ) -> None:
        self.weight = Embedding(num_embeddings, embedding_dim, std=std, device=device).weight
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(self, ids: Tensor | Bags, offsets: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
        return F.embedding_bag(self.weight, ids, offsets, weights, self.mode, self.include_last_offset)


class Linear(Module):
    """`x @ weight.T + bias`, drawn uniformly within 1 / sqrt(in_features) of 0."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, device: str | Device | None = None
    ) -> None:
        def draw(*shape: int) -> Parameter:
            values = generator().host.uniform(-1, 1, shape) / np.sqrt(max(1, in_features))
            return Parameter(values.astype(np.float32), device=device)

        self.weight = draw(out_features, in_features)
        self.bias = draw(out_features) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class ReLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x)


class Tanh(Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.tanh(x)


class Dropout(Module):
    def __init__(self, p: float = 0.5) -> None:
        check_dropout_rate("Dropout", p)
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.p, self.training)


class Sequential(Module):
    def __init__(self, *layers: Module) -> None:
        self.layers = layers

    def members(self) -> Iterator[tuple[str, Any]]:
        yield from ((str(index), layer) for index, layer in enumerate(self.layers))
        yield from ((name, value) for name, value in super().members() if name != "layers")

    def __getitem__(self, index: int) -> Module:
        return self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def forward(self, *inputs: Any) -> Any:
        for layer in self.layers:
            inputs = (layer(*inputs),)
        return inputs[0]
