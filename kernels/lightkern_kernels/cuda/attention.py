import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lightkern_kernels.cuda.launching import BLOCK, WARP, Source, carve, divide_up, power_of_two, workspace_bytes
from lightkern_kernels.cuda.operands import VARIANTS, card_has_bfloat16, dropout_arguments, is_bfloat16, variant
from lightkern_kernels.cuda.tuning import CHOICES, chosen
from lightkern_kernels.encoder_interface import LARGEST_HEAD, Attention, Dropout
from lightkern_kernels.interface import Array

TENSOR_CORES = Source("attention.cu", HEAD=(64, 32), WARPS=CHOICES["attention_warps"])
PLAIN = Source("attention_plain.cu", HEAD=(64, 32, LARGEST_HEAD), OPERAND=VARIANTS["OPERAND"])
WARP_ROWS = 16  # as in tiles.cuh


class _Plan(NamedTuple):
    launch: Callable[..., None]
    warps: int
    size: int  # of a head
    texts: int

    def blocks(self, rows: int) -> int:
        return rows // (self.warps * WARP_ROWS) + self.texts + 1

    def arguments(self, inputs: Attention, dropout: Dropout) -> tuple[Any, ...]:
        """Those that both kernels end with."""
        sizes = self.texts, len(inputs.queries), self.size, inputs.longest
        return *inputs[:4], *sizes, self.size**-0.5, *dropout_arguments(dropout)


def _plan(inputs: Attention, *operands: Array) -> _Plan:
    size, texts = inputs.queries.shape[1] // inputs.heads, len(inputs.key_offsets) - 1
    head, macros = power_of_two(size, 32, LARGEST_HEAD), variant(size, inputs.queries, inputs.keys_values, *operands)
    if (
        is_bfloat16(inputs.queries)
        and macros["ALIGNED"]
        and head in TENSOR_CORES.variants["HEAD"]
        and card_has_bfloat16()
    ):
        warps = chosen["attention_warps"]
        return _Plan(functools.partial(TENSOR_CORES.launch, HEAD=head, WARPS=warps), warps, size, texts)
    launch = functools.partial(PLAIN.launch, HEAD=head, OPERAND=macros["OPERAND"])
    return _Plan(launch, 1 if head > 64 else 4, size, texts)


def attention_workspace_bytes(query_rows: int, key_rows: int, width: int, heads: int, longest: int) -> int:
    return workspace_bytes(4 * query_rows * heads)


def attention_forward(out: Array, log_sums: Array, workspace: Array, inputs: Attention, dropout: Dropout) -> None:
    plan = _plan(inputs, out)
    grid = plan.blocks(len(out)), inputs.heads
    plan.launch("attention_forward", grid, out, log_sums, *plan.arguments(inputs, dropout), threads=plan.warps * WARP)


def attention_backward(
    grad_queries: Array,
    grad_keys_values: Array,
    workspace: Array,
    grad_out: Array,
    out: Array,
    log_sums: Array,
    inputs: Attention,
    dropout: Dropout,
) -> None:
    plan = _plan(inputs, grad_queries, grad_keys_values, grad_out, out)
    means = carve(workspace, log_sums.nbytes)[0].view(np.float32)
    plan.launch("attention_means", divide_up(8 * means.size, BLOCK), means, grad_out, out, means.size, plan.size)
    key_rows = len(grad_keys_values)
    grid = plan.blocks(key_rows) + plan.blocks(len(out)), inputs.heads
    arguments = grad_queries, grad_keys_values, grad_out, log_sums, means, plan.blocks(key_rows), key_rows
    plan.launch("attention_backward", grid, *arguments, *plan.arguments(inputs, dropout), threads=plan.warps * WARP)
