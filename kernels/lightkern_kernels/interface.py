"""Every kernel's signature and contract. `reference`, `cpu` and `cuda` each implement all of it.

A kernel fills the buffers that it is handed, outputs first. It validates nothing, allocates nothing and
reads nothing on the host, so a list of launches can be recorded and run again. Results are the same bits on
every run and on any number of threads.

Arrays are C-contiguous and may be empty. Reals are float32 (the reference also takes float64), and ids,
offsets and counters are int32. Python scalars are frozen by a recording, so whatever changes between steps
comes in a buffer. An argument named `workspace` is uint8 scratch, with any contents.
"""

from enum import IntEnum
from typing import Any, NamedTuple, Protocol, TypeAlias

Array: TypeAlias = Any  # numpy.ndarray or cupy.ndarray
MOST_POSITIONS = 2**31 - 1  # in a `Bags`, whose offsets are int32


class Operation(IntEnum):
    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3


class Bags(NamedTuple):
    """Ragged rows of ids. Bag `b` holds positions `offsets[b]` to `offsets[b + 1]`.

    Positions outside every bag, and those whose weight is 0, are spare: their ids are never looked up.
    """

    ids: Array  # [positions]
    offsets: Array  # [bags + 1]
    weights: Array | None  # [positions]; None means all 1


class BagGradient(NamedTuple):
    """A table's gradient, unexpanded: position `p` of bag `b` adds `weights[p] * scales[b] * upstream[b]` to
    row `ids[p]`. A position is spare if either factor is 0."""

    bags: Bags
    scales: Array  # [bags]
    upstream: Array  # [bags, width]


class RowSums(NamedTuple):
    """A table's gradient with duplicates summed: `sums[i]` belongs to row `rows[i]`, for `i < count[0]`.

    `slots` maps back from a row to its `i`. It is never cleared, so `slots[row]` means something only if it
    is in `range(count[0])` and `rows[slots[row]] == row`. The order of `rows` is the backend's own.
    """

    rows: Array  # [min(positions, table rows)]
    sums: Array  # [len(rows), width]
    count: Array  # [1]
    slots: Array  # [table rows]


class AdamSettings(NamedTuple):
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float  # decoupled, as in AdamW
    rate_scale: float  # this parameter's multiple of the learning rate


class Schedule(NamedTuple):
    """Step `t`, counted from 1, multiplies the learning rate by `t / warmup_steps` during the warm-up, and
    then by `max(0, total_steps - t + 1) / (total_steps - warmup_steps)`, or by 1 if `total_steps` is 0."""

    warmup_steps: int
    total_steps: int
    beta1: float  # 0 for no bias correction
    beta2: float
    max_norm: float  # 0 for no clipping


# The entries of a `rates` buffer, which `begin_step` writes and the updates read.
RATE, MEAN_CORRECTION, VARIANCE_CORRECTION, CLIP, CLIPPED_RATE = range(5)
RATE_COUNT = 5


class ElementwiseKernels(Protocol):
    """Arrays here are flat and of one length, unless stated."""

    def fill(self, out: Array, value: float) -> None:
        """`out[:] = value`, for float32 or int32."""

    def cast(self, out: Array, x: Array, shift: int) -> None:
        """`out[:] = x + shift`, from bool, int32 or float32 to float32, or from int32 to int32."""

    def arithmetic(self, out: Array, a: Array, b: Array, operation: Operation) -> None:
        """`out[:] = a (operation) b`. Either operand may have one element, and `out` may be `a`."""

    def relu_forward(self, out: Array, x: Array) -> None:
        """`max(x, 0)`; NaN stays NaN."""

    def relu_backward(self, grad_x: Array, grad_out: Array, out: Array) -> None:
        """`grad_out` where `out > 0`, else 0."""


class ReductionKernels(Protocol):
    """Sums and broadcasts over the middle axis of three. Each is the other's gradient."""

    def sum_workspace_bytes(self, outer: int, middle: int, inner: int) -> int:
        """Not a launch: how much scratch `sum_middle` needs."""

    def sum_middle(self, out: Array, workspace: Array, x: Array, scale: float) -> None:
        """`out[outer, inner] = scale * x[outer, middle, inner].sum(1)`."""

    def repeat_middle(self, out: Array, x: Array, scale: float) -> None:
        """`out[outer, middle, inner] = scale * x[outer, None, inner]`."""

    def append(self, log: Array, cursor: Array, value: Array) -> None:
        """`log[cursor[0] % len(log)] = value[0]`, then `cursor[0] += 1`."""


class RandomKernels(Protocol):
    """One counter-based generator: `reference.random.random_bits` defines it. States and keys are uint32[2]."""

    def draw_key(self, key: Array, state: Array) -> None:
        """With `n = state[1]` and seed key `(state[0], 0)`, `key = random_bits(2n), random_bits(2n + 1)`.
        Then `state[1] += 1`."""

    def dropout(self, out: Array, x: Array, key: Array, rate: float) -> None:
        """`x[i] / (1 - rate)` where `random_bits(key, i) >= drop_threshold(rate)`, else 0. `rate` is below 1.
        With the same key it is its own gradient."""


class ProductKernels(Protocol):
    def matmul_workspace_bytes(self, rows: int, columns: int, depth: int, transpose_b: bool) -> int:
        """Not a launch: how much scratch `matmul` needs."""

    def matmul(
        self, out: Array, workspace: Array, a: Array, b: Array, bias: Array | None, transpose_a: bool, transpose_b: bool
    ) -> None:
        """`out[rows, columns] = a @ b + bias`, in float32, with each operand transposed first if asked."""


class EmbeddingKernels(Protocol):
    """Row times width needs 64 bits."""

    def embedding_bag_forward(self, out: Array, scales: Array, table: Array, bags: Bags, mean: bool) -> None:
        """`out[b] = scales[b] * sum(weights[p] * table[ids[p]])` over the positions of bag `b`.

        `scales[b]` is 1 for a sum. For a mean it is `1 / sum(weights[p])`, or 0 if that sum is 0.
        """

    def scatter_workspace_bytes(self, positions: int, bags: int, width: int) -> int:
        """Not a launch: how much scratch `scatter_add` and `scatter_rows` need."""

    def scatter_add(self, table: Array, workspace: Array, grad: BagGradient, rate: Array | None, scale: float) -> None:
        """`table += rate[0] * scale * grad`, on the touched rows only: the backward and SGD in one."""

    def scatter_rows(self, out: RowSums, workspace: Array, grad: BagGradient) -> None:
        """Sum the gradient of each touched row."""


class LossKernels(Protocol):
    """Each writes its losses and their gradient in one pass. `weights` has one entry a row; None means all 1.
    `losses` is weighted, and `grad` is the gradient of `scale * losses.sum()`."""

    def bce_with_logits(
        self, losses: Array, grad: Array, logits: Array, targets: Array, weights: Array | None, scale: float
    ) -> None:
        """All but `weights` are [rows, columns]."""

    def cross_entropy(
        self, losses: Array, grad: Array, logits: Array, targets: Array, weights: Array | None, scale: float
    ) -> None:
        """`losses` is [rows]. `targets` is int32 classes [rows], or probabilities [rows, classes]. A logit may
        be -inf where its target is 0."""


class OptimizerKernels(Protocol):
    def squares_workspace_bytes(self, size: int) -> int:
        """Not a launch: how much scratch `sum_squares` needs."""

    def sum_squares(self, out: Array, workspace: Array, x: Array, count: Array | None) -> None:
        """`out[0] = (x[: count[0]] ** 2).sum()`, where `x` is [rows, width]; all rows if `count` is None."""

    def begin_step(self, rates: Array, step: Array, base_rate: Array, squares: Array, schedule: Schedule) -> None:
        """Add 1 to `step[0]`, giving `t`, and fill `rates`:

        RATE is `base_rate[0]` on the schedule. The corrections are `1 / (1 - beta ** t)`. CLIP is
        `min(1, max_norm / (sqrt(squares.sum()) + 1e-6))`, or 1. CLIPPED_RATE is RATE times CLIP.
        """

    def sgd_update(self, parameter: Array, grad: Array, rate: Array, scale: float) -> None:
        """`parameter += rate[0] * scale * grad`, all flat."""

    def adam_update(
        self, parameter: Array, mean: Array, variance: Array, grad: Array, rates: Array, settings: AdamSettings
    ) -> None:
        """PyTorch's AdamW on `rates[CLIP] * grad`, all flat."""

    def adam_update_rows(
        self,
        table: Array,
        mean: Array,
        variance: Array,
        grad: RowSums,
        rates: Array,
        settings: AdamSettings,
        lazy: bool,
    ) -> None:
        """`adam_update` on the touched rows if `lazy`; else on every row, with a gradient of 0 for the others."""


class BatchingKernels(Protocol):
    """Batches are drawn from data that lives on the device, so that a step needs nothing from the host."""

    def take_slice(self, out: Array, source: Array, cursor: Array) -> None:
        """`out[:] = source.reshape(-1, len(out))[cursor[0]]`, flat, for float32 or int32."""

    def take_bags(self, out: Bags, source: Bags, picks: Array, key: Array | None, rate: float) -> None:
        """Pack the bags `picks` of `source` into `out`, from position 0; a pick of -1 gives an empty bag.

        `out` has room for all of them, and has weights if `source` has. With a `key`, which needs weights,
        positions are dropped: the one that would have landed at `p` is left out if `random_bits(key, p) <
        drop_threshold(rate)`, and the weights of the others are divided by `1 - rate`.
        """

    def take_dense(self, out: Array, source: Bags, picks: Array) -> None:
        """`out[i]` is 0, but for the weights of bag `picks[i]` in the columns of its ids, which are distinct."""


class Kernels(
    ElementwiseKernels,
    ReductionKernels,
    RandomKernels,
    ProductKernels,
    EmbeddingKernels,
    LossKernels,
    OptimizerKernels,
    BatchingKernels,
    Protocol,
):
    """A backend. Each group above is one file, of the same name in every backend."""
