"""Every launch shape and variant that only a GPU can choose between. Each choice gives a correct result."""

import contextlib
from collections.abc import Iterator
from typing import Any

# The first value is the default, and the others are worth timing against it.
CHOICES: dict[str, tuple[Any, ...]] = {
    # The most blocks in a launch whose threads loop over the work.
    "max_blocks": (4096, 1024, 16384),
    # A sum is spread over more threads until its launch has about this many.
    "busy_threads": (1 << 17, 1 << 16, 1 << 18),
    # How many rows a thread asks for before it waits for the first.
    "rows_in_flight": (4, 2, 8),
    # Up to this many positions (at most 8,192) are sorted in one launch, by comparing every pair.
    "rank_sort_limit": (8192, 4096, 0),
    # Up to this many tiles, a pass of the radix sort adds up its own counts and saves a launch.
    "unscanned_tiles": (64, 16, 256),
    # A row with more positions than this is summed by a whole block.
    "short_row": (16, 8, 32, 64),
    # A row with many more is split among blocks, in pieces of this many.
    "piece": (512, 256, 2048),
    # A matrix product with at least this many large tiles uses them.
    "large_tiles": (64, 16, 256),
    # A product with few tiles is split along its depth, into parts at least this deep.
    "product_part": (512, 256, 2048),
    # The most blocks that pack a batch. Each one counts all that comes before its own bags.
    "packing_blocks": (256, 128, 1024),
    # Up to this many positions are packed with dropout in one launch, whose blocks each draw for all earlier ones.
    "one_launch_packing": (32768, 8192, 131072),
    # A sum of up to this many terms is not worth a second launch.
    "one_launch_terms": (512, 128, 2048),
    # How many squares of a gradient each thread adds up.
    "squares_a_thread": (32, 16, 64),
    # Whether a graph updates many parameters in each launch.
    "merge_updates": (True, False),
    # The tokens in an encoder's batch for prediction.
    "tokens_at_once": (16384, 8192, 65536),
    # Up to this many of an encoder's rows are summed by columns in one launch, and more in two.
    "one_launch_rows": (1024, 256, 4096),
    # That one launch cuts the columns into about this many strips, a block for each.
    "narrow_strips": (192, 96, 48),
    # A block of LayerNorm's backward pass sums at least this many rows.
    "norm_rows": (4, 2, 8),
    # The warps in a block of attention on tensor cores. Each has 16 rows of one text.
    "attention_warps": (4, 2),
    # Which kernel computes binary cross-entropy. "numba" needs the extra `numba-cuda`.
    "bce": ("raw", "numba"),
}

chosen: dict[str, Any] = {name: values[0] for name, values in CHOICES.items()}


def choose(**choices: Any) -> None:
    """Use these values from now on. A step that is already a CUDA graph keeps those that it was captured with."""
    for name, value in choices.items():
        if name not in CHOICES:
            raise ValueError(f"unknown choice {name!r}; there are {', '.join(CHOICES)}")
        if value not in CHOICES[name]:
            raise ValueError(f"{name} must be one of {CHOICES[name]}, not {value!r}")
    chosen.update(choices)


@contextlib.contextmanager
def trying(**choices: Any) -> Iterator[None]:
    """`choose`, for the length of a `with` block."""
    before = dict(chosen)
    choose(**choices)
    try:
        yield
    finally:
        chosen.update(before)
