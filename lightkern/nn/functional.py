"""The ops that layers are made of, under their PyTorch names."""

from lightkern.ops.elementwise import dropout, relu, tanh
from lightkern.ops.embedding import embedding, embedding_bag, embedding_masked_mean, masked_mean
from lightkern.ops.loss import binary_cross_entropy_with_logits, cross_entropy
from lightkern.ops.product import linear

__all__ = [
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "dropout",
    "embedding",
    "embedding_bag",
    "embedding_masked_mean",
    "linear",
    "masked_mean",
    "relu",
    "tanh",
]
