import math
from collections.abc import Iterator

import numpy as np

from lightkern_kernels.encoder_interface import Attention, Dropout
from lightkern_kernels.interface import Array
from lightkern_kernels.reference.operands import dropped, reals, write_rows


def attention_workspace_bytes(query_rows: int, key_rows: int, width: int, heads: int, longest: int) -> int:
    return 0


def _by_head(rows: Array, heads: int) -> Array:
    """A view as [heads, rows, head size]."""
    return rows.reshape(len(rows), heads, -1).transpose(1, 0, 2)


def _texts(inputs: Attention) -> Iterator[tuple[slice, slice, Array, Array, Array, Array]]:
    """For each text with queries and keys: its rows of both; its queries, keys and values by head; and the
    numbers that dropout gives its probabilities."""
    heads = inputs.heads
    for text in range(len(inputs.key_offsets) - 1):
        asking, asked = (slice(*offsets[text : text + 2]) for offsets in (inputs.query_offsets, inputs.key_offsets))
        if asking.start < asking.stop and asked.start < asked.stop:
            keys, values = np.split(_by_head(reals(inputs.keys_values[asked]), 2 * heads), 2)
            lines = np.arange(asking.start, asking.stop) * heads + np.arange(heads)[:, None]
            numbers = lines[:, :, None] * inputs.longest + np.arange(asked.stop - asked.start)
            yield asking, asked, _by_head(reals(inputs.queries[asking]), heads), keys, values, numbers


def _scores(queries: Array, keys: Array) -> Array:
    return queries @ keys.mT / math.sqrt(keys.shape[2])


def attention_forward(out: Array, log_sums: Array, workspace: Array, inputs: Attention, dropout: Dropout) -> None:
    mixed = np.zeros(out.shape, log_sums.dtype)
    log_sums[:] = 0
    for asking, _, queries, keys, values, numbers in _texts(inputs):
        scores = _scores(queries, keys)
        logs = np.logaddexp.reduce(scores, axis=2)
        log_sums[asking] = logs.T
        _by_head(mixed[asking], inputs.heads)[:] = dropped(np.exp(scores - logs[:, :, None]), dropout, numbers) @ values
    write_rows(out, mixed)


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
    heads = inputs.heads
    of_queries, of_keys_values = (np.zeros(grad.shape, log_sums.dtype) for grad in (grad_queries, grad_keys_values))
    for asking, asked, queries, keys, values, numbers in _texts(inputs):
        upstream = _by_head(reals(grad_out[asking]), heads)
        probabilities = np.exp(_scores(queries, keys) - log_sums[asking].T[:, :, None])
        # Softmax's gradient subtracts a mean under the probabilities, which is this dot product.
        means = (upstream * _by_head(reals(out[asking]), heads)).sum(2, keepdims=True)
        of_scores = probabilities * (dropped(upstream @ values.mT, dropout, numbers) - means) / math.sqrt(keys.shape[2])
        of_keys, of_values = np.split(_by_head(of_keys_values[asked], 2 * heads), 2)
        _by_head(of_queries[asking], heads)[:] = of_scores @ keys
        of_keys[:] = of_scores.mT @ queries
        of_values[:] = dropped(probabilities, dropout, numbers).mT @ upstream
    write_rows(grad_queries, of_queries)
    write_rows(grad_keys_values, of_keys_values)
