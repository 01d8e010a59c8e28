"""Modules and layers."""

from lightkern.autograd import Parameter
from lightkern.nn import functional
from lightkern.nn.layers import Dropout, Embedding, EmbeddingBag, Linear, ReLU, Sequential, Tanh
from lightkern.nn.module import Module

__all__ = [
    "Dropout",
    "Embedding",
    "EmbeddingBag",
    "Linear",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "Tanh",
    "functional",
]
