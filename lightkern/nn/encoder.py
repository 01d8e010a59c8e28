"""The transformer encoder of BERT and its relatives."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from lightkern.autograd import Parameter, Tensor, tensor
from lightkern.device import Device, Shape, assume, get_device
from lightkern.nn.module import Module
from lightkern.ops import encoder as ops
from lightkern.ops.checks import check_indices, check_integers, check_offsets, device_of
from lightkern.random import generator
from lightkern_kernels.encoder_interface import LARGEST_HEAD, Tokens
from lightkern_kernels.interface import Bags

PRECISIONS = ("auto", "bfloat16", "float32")

WeightSource = Callable[[str, Shape], np.ndarray | Parameter]  # a parameter's name and shape -> its first values


@dataclasses.dataclass(frozen=True)
class Architecture:
    vocabulary: int
    width: int
    layers: int
    heads: int
    inner_width: int
    positions: int
    first_position: int = 0  # the row of the position table that a text starts at
    segments: int = 0
    epsilon: float = 1e-12
    dropout: float = 0.1
    attention_dropout: float = 0.1  # on the probabilities
    projection_dropout: float = 0.1  # on attention's output

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, whole = getattr(self, field.name), field.type is int
            least, below = (field.default != 0, 2**31) if whole else (0, 1)
            if (
                type(value) is bool
                or not isinstance(value, int if whole else int | float)
                or not least <= value < below
            ):
                raise ValueError(f"an encoder's {field.name} cannot be {value!r:.40}")
        if self.width % self.heads or self.width // self.heads > LARGEST_HEAD:
            raise ValueError(f"a width of {self.width} must divide into {self.heads} heads of at most {LARGEST_HEAD}")

    @property
    def longest(self) -> int:
        return self.positions - self.first_position

    @property
    def fits_bfloat16(self) -> bool:
        return not (self.width % 8 or self.inner_width % 8 or self.width // self.heads % 2)


def random_weights(name: str, shape: Shape) -> np.ndarray:
    """As BERT starts."""
    if len(shape) == 1:
        return np.full(shape, name.endswith("weight"), np.float32)
    return generator().host.standard_normal(shape, np.float32) * np.float32(0.02)


class _Affine(Module):
    def __init__(self, make: Callable[[str, Shape], Parameter], name: str, *shape: int) -> None:
        self.weight, self.bias = make(f"{name}.weight", shape), make(f"{name}.bias", shape[:1])


class _Layer(Module):
    def __init__(self, make: Callable[[str, Shape], Parameter], name: str, width: int, inner_width: int) -> None:
        self.query = _Affine(make, f"{name}.query", width, width)
        self.key_value = _Affine(make, f"{name}.key_value", 2 * width, width)
        self.projection = _Affine(make, f"{name}.projection", width, width)
        self.attention_norm = _Affine(make, f"{name}.attention_norm", width)
        self.expand = _Affine(make, f"{name}.expand", inner_width, width)
        self.contract = _Affine(make, f"{name}.contract", width, inner_width)
        self.output_norm = _Affine(make, f"{name}.output_norm", width)


class Encoder(Module):
    """Token ids in, one vector a text out: the first token's, or with `mean` the mean of all.

    `lightkern.load_encoder` gives a pretrained one. `precision` is that of the matrix products, whose sums are
    always float32; "auto" is bfloat16 where that is faster.
    """

    def __init__(
        self,
        architecture: Architecture,
        weights: WeightSource = random_weights,
        *,
        mean: bool = False,
        precision: str = "auto",
        device: str | Device | None = None,
    ) -> None:
        self.architecture, self.mean, self.precision = architecture, mean, precision
        target, width = get_device(device), architecture.width
        self.uses_bfloat16(target)  # a wrong precision fails before the weights are read

        def make(name: str, shape: Shape) -> Parameter:
            if (values := weights(name, shape)).shape != shape:
                raise ValueError(f"the encoder's {name} is {values.shape}, but its configuration needs {shape}")
            if isinstance(values, Parameter):  # such as a matrix held in int8
                return values
            return Parameter(values, requires_grad=values.size > 0, device=target)

        self.words = make("words", (architecture.vocabulary, width))
        self.positions = make("positions", (architecture.positions, width))
        self.segments = make("segments", (architecture.segments, width))
        self.norm = _Affine(make, "norm", width)
        self.layers = [_Layer(make, f"layers.{i}", width, architecture.inner_width) for i in range(architecture.layers)]

    @property
    def width(self) -> int:
        return self.architecture.width

    @property
    def device(self) -> Device:
        return self.words.device

    def uses_bfloat16(self, device: Device) -> bool:
        if self.precision not in PRECISIONS:
            raise ValueError(f"precision must be 'auto', 'bfloat16' or 'float32', not {self.precision!r:.40}")
        if self.precision == "bfloat16" and not self.architecture.fits_bfloat16:
            raise ValueError("bfloat16 needs widths that are multiples of 8, and an even head size; use float32")
        if self.precision == "auto":
            return self.architecture.fits_bfloat16 and _prefers_bfloat16(device)
        return self.precision == "bfloat16"

    def forward(self, batch: Bags) -> Tensor:
        """[texts, width] from a tokenizer's `Bags`, of host arrays or of tensors."""
        if not isinstance(batch, Bags):
            raise TypeError(f"encoder: needs the Bags that a tokenizer returns, not a {type(batch).__name__}")
        ids, offsets = (x if isinstance(x, Tensor) else tensor(x, device=self.device) for x in batch[:2])
        device_of("encoder", weights=self.words, ids=ids, offsets=offsets)
        if ids.ndim != 1 or offsets.ndim != 1 or not len(offsets) or batch.weights is not None:
            raise ValueError(f"encoder: needs flat ids and offsets and no weights, not {ids.shape} and {offsets.shape}")
        check_indices("encoder", "ids", ids, len(self.words), "tokens")
        check_integers("encoder", "offsets", offsets)
        offsets.check(functools.partial(_check_lengths, len(ids), self.architecture.longest))
        return self.run(Bags(ids.data, offsets.data, None))

    def run(self, batch: Bags) -> Tensor:
        """`forward` on device buffers that the caller has checked."""
        assume(self, "training", "architecture", "mean", "precision")
        shape, on = self.architecture, self.training
        options = ops.Options(
            shape.heads, shape.longest, shape.epsilon, on * shape.dropout, on * shape.attention_dropout
        )
        of_attention = options._replace(dropout=on * shape.projection_dropout)
        tokens, bfloat16 = Tokens(batch.ids, batch.offsets, shape.first_position), self.uses_bfloat16(self.device)
        rows = ops.embed(tokens, self.words, self.positions, self.segments, self.norm, options, bfloat16)
        for layer in self.layers:
            # The last layer works out only the rows that will be read.
            asking = ops.pool(rows, mean=False) if layer is self.layers[-1] and not self.mean else rows
            attention = layer.query, layer.key_value, layer.projection, layer.attention_norm
            rows = ops.attend(asking, rows, attention, of_attention)
            rows = ops.feed_forward(rows, (layer.expand, layer.contract, layer.output_norm), options)
        return (ops.pool(rows, mean=True) if self.mean else rows).tensor


@functools.cache
def _prefers_bfloat16(device: Device) -> bool:
    answers: list[bool] = []
    device.run(lambda: answers.append(device.kernels.prefers_bfloat16()), ())  # with the device's own card current
    return answers[0]


def _check_lengths(ids: int, longest: int, offsets: np.ndarray) -> None:
    check_offsets("encoder", ids, offsets)
    if (length := np.diff(offsets).max(initial=0)) > longest:
        raise ValueError(f"encoder: a text has {length} tokens, but the model has positions for {longest}")
