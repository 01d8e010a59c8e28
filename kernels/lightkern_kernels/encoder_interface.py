"""The transformer encoder's kernels. The rules at the top of `interface.py` hold here too.

Texts are packed: text `t` has rows `offsets[t]` to `offsets[t + 1]`, from `offsets[0] == 0`, and may have none.
Buffers have room for more. The first `live[0]` rows are live, where `live` is `offsets[-1:]`, and the rest are
spare. The spare rows of an input may hold anything, NaN too, and reach no live row and no sum over rows.
Products alone may read them: a backend whose products do makes all its other kernels write 0 to spare rows.

An *operand* is an array that a matrix product reads or writes. Those of one launch are all reals, or all bfloat16:
the top half of a float32, rounded to nearest even and held as uint16. Sums are float32 either way. With bfloat16,
widths are multiples of 8 and a head's size is even; with reals they are any. An optional array is left out by
passing one of length 0.
"""

from typing import NamedTuple, Protocol

from lightkern_kernels.interface import Array, Kernels

LARGEST_HEAD = 128
MOST_INT8_INPUTS = 1 << 16  # so that a sum of products of bytes fits in int32
SMALLEST_STEP = 1e-30  # between the levels that a row is rounded to


class Weights(NamedTuple):
    master: Array  # [outputs, inputs]
    packed: Array  # what `pack_weights` made of it; left out when the operands are reals


class Int8Weights(NamedTuple):
    """The matrix `values * scales[:, None]`, where `values` is int8 [outputs, inputs]."""

    packed: Array  # what `pack_int8` made of `values`
    scales: Array  # [outputs]
    sums: Array  # [outputs], real: of each row of `values`


class Dropout(NamedTuple):
    """Element `i` is 0 where `random_bits(key, i) < drop_threshold(rate)`, and else divided by `1 - rate`."""

    key: Array  # uint32[2], with any contents if the rate is 0
    rate: float


class Norm(NamedTuple):
    """LayerNorm: `unit = (x - mean(x)) * inverse`, with `inverse = 1 / sqrt(variance(x) + epsilon)`, and then
    `unit * scale + shift`."""

    scale: Array  # [width]
    shift: Array  # [width]
    epsilon: float


class Normalized(NamedTuple):
    """What a LayerNorm writes. `units` and `inverses` are for the backward pass, and are left out together."""

    out: Array  # [rows, width]
    operand: Array  # `out` as an operand; optional
    units: Array  # [rows, width], of the operands' type
    inverses: Array  # [rows]


class NormGradients(NamedTuple):
    total: Array  # [rows, width]: of the sum that was normalized
    bias: Array  # [width], like the next two
    scale: Array
    shift: Array


class Tokens(NamedTuple):
    ids: Array  # [rows]; those of spare rows are never looked up
    offsets: Array  # [texts + 1]
    first_position: int  # the row of the position table that a text's first token gets


class Attention(NamedTuple):
    """Each query attends to the keys of its own text. Head `h` has the `h`th of `heads` equal runs of columns.

    A text may have queries but no keys; their output and their log-sums are 0.
    """

    queries: Array  # operand [query rows, width]
    keys_values: Array  # operand [key rows, 2 * width]: a row's key, then its value
    query_offsets: Array  # [texts + 1]
    key_offsets: Array  # [texts + 1]
    heads: int  # each at most LARGEST_HEAD wide
    longest: int  # no text has more queries or more keys


class LinearKernels(Protocol):
    """Matrix products with a weight matrix. The spare rows of their outputs may get anything."""

    def prefers_bfloat16(self) -> bool:
        """Not a launch: whether the hardware multiplies bfloat16 faster than float32."""

    def packed_size(self, outputs: int, inputs: int) -> int:
        """Not a launch: how many uint16 `pack_weights` writes."""

    def pack_weights(self, packed: Array, master: Array) -> None:
        """Round `master` to bfloat16, flat, in the backend's own layout."""

    def linear_forward(self, out: Array, x: Array, weights: Weights, bias: Array, live: Array) -> None:
        """`out = x @ weights.T + bias`. `x` is an operand, `out` is an operand or real, and `bias` is optional."""

    def linear_workspace_bytes(self, rows: int, outputs: int, inputs: int, bfloat16: bool) -> int:
        """Not a launch: how much scratch the two backward kernels need."""

    def linear_backward_input(
        self, grad_x: Array, workspace: Array, grad_out: Array, weights: Weights, live: Array, accumulate: bool
    ) -> None:
        """`grad_x = grad_out @ weights`, where `grad_out` is an operand and `grad_x` an operand or real.
        With `accumulate`, `grad_x` is real and is added to."""

    def linear_backward_weights(
        self, grad_weights: Array, grad_bias: Array, workspace: Array, grad_out: Array, x: Array, live: Array
    ) -> None:
        """From operands, the real `grad_weights = grad_out.T @ x` and the optional `grad_bias = grad_out.sum(0)`."""


class Int8Kernels(Protocol):
    """Products with int8 weights, for prediction. `inputs` is a multiple of 4, and at most MOST_INT8_INPUTS."""

    def prefers_int8(self) -> bool:
        """Not a launch: whether these kernels are the fast way here. A backend that never says so has no others."""

    def int8_packed_size(self, outputs: int, inputs: int) -> int:
        """Not a launch: how many int8 `pack_int8` writes."""

    def pack_int8(self, packed: Array, values: Array) -> None:
        """Copy int8 [outputs, inputs] into the backend's own flat layout."""

    def int8_workspace_bytes(self, inputs: int) -> int:
        """Not a launch: how much scratch `int8_linear_forward` needs."""

    def int8_linear_forward(
        self, out: Array, workspace: Array, x: Array, weights: Int8Weights, bias: Array, live: Array
    ) -> None:
        """`linear_forward`, after each row of `x` is rounded to multiples of its own step: the span of the row and 0,
        over 254. That makes at most 256 levels, one of which is 0. A row that is not finite gives NaN."""


class GeluKernels(Protocol):
    """`gelu(v) = v * (1 + erf(v / sqrt(2))) / 2`. Arrays are operands [rows, width], but for the real biases."""

    def bias_gelu_forward(self, out: Array, x: Array, bias: Array, live: Array) -> None:
        """`out = gelu(x + bias)`. `out` may be `x`."""

    def gelu_workspace_bytes(self, rows: int, width: int) -> int:
        """Not a launch: how much scratch `bias_gelu_backward` needs."""

    def bias_gelu_backward(
        self, grad_x: Array, grad_bias: Array, workspace: Array, grad_out: Array, x: Array, bias: Array, live: Array
    ) -> None:
        """`grad_x` may be `grad_out`."""


class NormKernels(Protocol):
    """Dropout numbers an element `row * width + column`."""

    def embed_norm_forward(
        self,
        out: Normalized,
        places: Array,
        liveness: Array,
        tokens: Tokens,
        words: Array,
        positions: Array,
        bias: Array,
        norm: Norm,
        dropout: Dropout,
    ) -> None:
        """`dropout(norm(words[ids] + positions[places] + bias))`, where `bias` is optional.

        It also writes what the tables' row-sparse gradients need, both [rows]: int32 `places`, counted from
        `first_position` in each text, and real `liveness`, which is 1. On every backend both are 0 in spare rows.
        """

    def add_norm_forward(
        self, out: Normalized, branch: Array, bias: Array, residual: Array, norm: Norm, dropout: Dropout, live: Array
    ) -> None:
        """`norm(dropout(branch + bias) + residual)`, from reals. `out.out` may be `branch`."""

    def norm_workspace_bytes(self, rows: int, width: int) -> int:
        """Not a launch: how much scratch the two backward kernels need."""

    def embed_norm_backward(
        self,
        grads: NormGradients,
        workspace: Array,
        grad_out: Array,
        units: Array,
        inverses: Array,
        norm: Norm,
        dropout: Dropout,
        live: Array,
    ) -> None:
        """`grad_out` is real. `grads.bias` is written even if there was no bias."""

    def add_norm_backward(
        self,
        grads: NormGradients,
        grad_branch: Array,
        workspace: Array,
        grad_out: Array,
        units: Array,
        inverses: Array,
        norm: Norm,
        dropout: Dropout,
        live: Array,
    ) -> None:
        """`grad_out` is real, `grads.total` is the residual's gradient, and `grad_branch` is an operand."""


class AttentionKernels(Protocol):
    """No kernel stores a text's whole score matrix. Dropout numbers the probability of a text's `k`th key
    `(query row * heads + head) * longest + k`. With bfloat16, probabilities may be rounded to it."""

    def attention_workspace_bytes(self, query_rows: int, key_rows: int, width: int, heads: int, longest: int) -> int:
        """Not a launch: how much scratch either kernel needs."""

    def attention_forward(
        self, out: Array, log_sums: Array, workspace: Array, inputs: Attention, dropout: Dropout
    ) -> None:
        """The operand `out = dropout(softmax(scores)) @ values`, where `scores = queries @ keys.T / sqrt(head size)`.
        The real `log_sums[query rows, heads]` is `log(exp(scores).sum())`."""

    def attention_backward(
        self,
        grad_queries: Array,
        grad_keys_values: Array,
        workspace: Array,
        grad_out: Array,
        out: Array,
        log_sums: Array,
        inputs: Attention,
        dropout: Dropout,
    ) -> None:
        """The gradients are operands."""


class PoolingKernels(Protocol):
    def pool_forward(self, out: Array, operand: Array, x: Array, offsets: Array, mean: bool) -> None:
        """`out[t]` is the mean of text `t`'s rows of `x`, or its first row, or 0 if it has none. Both are real.
        The optional `operand` is a copy of `out`."""

    def pool_backward(self, grad_x: Array, grad_out: Array, offsets: Array, mean: bool) -> None:
        """Both are real. Every live row is written."""

    def tanh_forward(self, out: Array, x: Array) -> None:
        """For the layer that follows BERT's pooling. Both are flat reals."""

    def tanh_backward(self, grad_x: Array, grad_out: Array, out: Array) -> None:
        """`grad_out * (1 - out ** 2)`."""


class Backend(
    Kernels, LinearKernels, Int8Kernels, GeluKernels, NormKernels, AttentionKernels, PoolingKernels, Protocol
):
    """All the kernels of a backend."""
