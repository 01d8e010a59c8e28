"""The transformer encoder's ops, on packed texts. `nn.Encoder` checks their inputs.

Each op is a whole sublayer, so that bfloat16 stays inside it and autograd sees only float32.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightkern.autograd import Gradient, Tensor, grad_enabled, result
from lightkern.device import Device
from lightkern.ops.operands import BFLOAT16, Affine, Product
from lightkern.random import generator
from lightkern.sparse import RowGradient
from lightkern_kernels.encoder_interface import Attention, Dropout, Norm, Normalized, NormGradients, Tokens
from lightkern_kernels.interface import Array, BagGradient, Bags


class Rows(NamedTuple):
    """A vector for each token of some texts, and spare rows after them."""

    tensor: Tensor
    operand: Array  # the same values, in the type that products read
    offsets: Array

    @property
    def live(self) -> Array:
        return self.offsets[-1:]


class Options(NamedTuple):
    heads: int
    longest: int  # tokens in a text
    epsilon: float
    dropout: float
    attention_dropout: float


def _dropout(device: Device, rate: float, rows: int, row_size: int) -> Dropout:
    key = generator().draw_key(device, rows, row_size) if rate else device.empty((2,), np.uint32)
    return Dropout(key, float(rate))


def _counting(device: Device, stop: int) -> Array:
    return device.upload(np.arange(stop, dtype=np.int32))


def _parameters(*layers: Affine) -> list[Tensor]:
    return [tensor for layer in layers for tensor in (layer.weight, layer.bias)]


def _needs_backward(inputs: Sequence[Tensor]) -> bool:
    return grad_enabled.get() and any(tensor.requires_grad for tensor in inputs)


class _Normalization:
    """The buffers of the dropout and LayerNorm that end an op, whose output goes to `out`."""

    def __init__(self, out: Array, layer: Affine, options: Options, bfloat16: bool, for_backward: bool) -> None:
        self.device = device = layer.weight.device
        self.norm = Norm(layer.weight.data, layer.bias.data, float(options.epsilon))
        self.dropout = _dropout(device, options.dropout, *out.shape)
        (rows, width), dtype = out.shape, BFLOAT16 if bfloat16 else out.dtype
        operand, units = (device.empty((rows * wanted, width), dtype) for wanted in (bfloat16, for_backward))
        self.out = Normalized(out, operand, units, device.empty((len(units),), out.dtype))
        self.operand = operand if bfloat16 else out

    def add_forward(self, bias: Tensor, residual: Rows) -> None:
        """`out` starts as the branch that is added to `residual`."""
        arguments = self.out, self.out.out, bias.data, residual.tensor.data, self.norm, self.dropout, residual.live
        self.device.launch(self.device.kernels.add_norm_forward, *arguments)

    def backward(self, grad: Array, live: Array, grad_branch: Array | None = None) -> NormGradients:
        """Without a branch, the op was the embedding."""
        device, kernels = self.device, self.device.kernels
        grads = NormGradients(*(device.empty(shape, grad.dtype) for shape in (grad.shape, *[grad.shape[1:]] * 3)))
        workspace = device.workspace(kernels.norm_workspace_bytes(*grad.shape))
        inputs = workspace, grad, self.out.units, self.out.inverses, self.norm, self.dropout, live
        if grad_branch is None:
            device.launch(kernels.embed_norm_backward, grads, *inputs)
        else:
            device.launch(kernels.add_norm_backward, grads, grad_branch, *inputs)
        return grads


def embed(
    tokens: Tokens, words: Tensor, positions: Tensor, segments: Tensor, norm: Affine, options: Options, bfloat16: bool
) -> Rows:
    """Every token is in the first of the `segments`, if there are any."""
    device, rows, inputs = words.device, len(tokens.ids), [words, positions, segments, *_parameters(norm)]
    out = device.empty((rows, words.shape[1]), words.dtype)
    ending = _Normalization(out, norm, options, bfloat16, _needs_backward(inputs))
    places, liveness = device.empty((rows,), np.int32), device.empty((rows,), words.dtype)
    tables = words.data, positions.data, segments.data[:1].reshape(-1)
    kernel = device.kernels.embed_norm_forward
    device.launch(kernel, ending.out, places, liveness, tokens, *tables, ending.norm, ending.dropout)

    def backward(grad: Array) -> list[Gradient | None]:
        grads, one_each = ending.backward(grad, tokens.offsets[-1:]), _counting(device, rows + 1)
        of_words, of_positions = (
            RowGradient(BagGradient(Bags(ids, one_each, None), liveness, grads.total), table.shape, device)
            for ids, table in ((tokens.ids, words), (places, positions))
        )
        of_segments = device.empty(segments.shape, grad.dtype) if len(segments) else None
        if of_segments is not None:
            device.launch(device.kernels.fill, of_segments.reshape(-1), 0.0)
            device.launch(device.kernels.cast, of_segments[0], grads.bias, 0)
        return [of_words, of_positions, of_segments, grads.scale, grads.shift]

    return Rows(result(out, inputs, backward), ending.operand, tokens.offsets)


def attend(asking: Rows, asked: Rows, layers: tuple[Affine, Affine, Affine, Affine], options: Options) -> Rows:
    """`norm(dropout(output(attention)) + asking)`, where `layers` are: query, key and value, output, norm."""
    query, key_value, output, norm = layers
    device, dtype, (rows, width) = asking.tensor.device, asking.operand.dtype, asking.tensor.shape
    kernels, inputs = device.kernels, [asking.tensor, asked.tensor, *_parameters(*layers)]
    queries = Product(asking.operand, query, asking.live, biased=True)
    keys_values = Product(asked.operand, key_value, asked.live, biased=True)
    attention = Attention(
        queries.forward(dtype),
        keys_values.forward(dtype),
        asking.offsets,
        asked.offsets,
        options.heads,
        options.longest,
    )
    mixed, log_sums = device.empty((rows, width), dtype), device.empty((rows, options.heads), asking.tensor.dtype)
    dropout = _dropout(device, options.attention_dropout, rows, options.heads * options.longest)
    scratch = kernels.attention_workspace_bytes(rows, len(asked.operand), width, options.heads, options.longest)
    device.launch(kernels.attention_forward, mixed, log_sums, device.workspace(scratch), attention, dropout)
    projection = Product(mixed, output, asking.live)
    out = projection.forward(asking.tensor.dtype)
    ending = _Normalization(out, norm, options, dtype == BFLOAT16, _needs_backward(inputs))
    ending.add_forward(output.bias, asking)

    def backward(grad: Array) -> list[Gradient | None]:
        of_branch = device.empty(grad.shape, dtype)
        grads = ending.backward(grad, asking.live, of_branch)
        of_mixed, of_output, _ = projection.backward(of_branch)
        of_queries, of_keys_values = device.empty(grad.shape, dtype), device.empty(attention.keys_values.shape, dtype)
        arguments = device.workspace(scratch), of_mixed, mixed, log_sums, attention, dropout
        device.launch(kernels.attention_backward, of_queries, of_keys_values, *arguments)
        of_asked = None
        if asked is not asking:
            of_asked = device.empty(asked.tensor.shape, grad.dtype)
            device.launch(kernels.fill, of_asked.reshape(-1), 0.0)
        of_query = queries.backward(of_queries, grads.total)[1:]
        of_key_value = keys_values.backward(of_keys_values, grads.total if of_asked is None else of_asked)[1:]
        return [grads.total, of_asked, *of_query, *of_key_value, of_output, grads.bias, grads.scale, grads.shift]

    return Rows(result(out, inputs, backward), ending.operand, asking.offsets)


def feed_forward(x: Rows, layers: tuple[Affine, Affine, Affine], options: Options) -> Rows:
    """`norm(dropout(contract(gelu(expand(x)))) + x)`, where `layers` are: expand, contract, norm."""
    expand, contract, norm = layers
    device, dtype, inputs = x.tensor.device, x.operand.dtype, [x.tensor, *_parameters(*layers)]
    kernels, for_backward = device.kernels, _needs_backward(inputs)
    expansion = Product(x.operand, expand, x.live)
    wide = expansion.forward(dtype)
    activated = device.empty(wide.shape, dtype) if for_backward else wide
    device.launch(kernels.bias_gelu_forward, activated, wide, expand.bias.data, x.live)
    contraction = Product(activated, contract, x.live)
    out = contraction.forward(x.tensor.dtype)
    ending = _Normalization(out, norm, options, dtype == BFLOAT16, for_backward)
    ending.add_forward(contract.bias, x)

    def backward(grad: Array) -> list[Gradient | None]:
        of_branch = device.empty(grad.shape, dtype)
        grads = ending.backward(grad, x.live, of_branch)
        of_wide, of_contract, _ = contraction.backward(of_branch)
        of_bias = device.empty(expand.bias.shape, grad.dtype)
        workspace = device.workspace(kernels.gelu_workspace_bytes(*wide.shape))
        device.launch(kernels.bias_gelu_backward, of_wide, of_bias, workspace, of_wide, wide, expand.bias.data, x.live)
        _, of_expand, _ = expansion.backward(of_wide, grads.total)
        return [grads.total, of_expand, of_bias, of_contract, grads.bias, grads.scale, grads.shift]

    return Rows(result(out, inputs, backward), ending.operand, x.offsets)


def pool(x: Rows, mean: bool) -> Rows:
    """One row for each text: the mean of its rows, or the first."""
    device, (rows, width), texts = x.tensor.device, x.tensor.shape, len(x.offsets) - 1
    bfloat16 = x.operand.dtype == BFLOAT16
    out, operand = (
        device.empty((texts, width), x.tensor.dtype),
        device.empty((texts * bfloat16, width), x.operand.dtype),
    )
    device.launch(device.kernels.pool_forward, out, operand, x.tensor.data, x.offsets, mean)

    def backward(grad: Array) -> list[Array]:
        grad_x = device.empty((rows, width), grad.dtype)
        device.launch(device.kernels.pool_backward, grad_x, grad, x.offsets, mean)
        return [grad_x]

    return Rows(result(out, [x.tensor], backward), operand if bfloat16 else out, _counting(device, texts + 1))
