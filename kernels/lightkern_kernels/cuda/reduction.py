from lightkern_kernels.cuda.launching import (
    BLOCK,
    Source,
    carve,
    divide_up,
    flat_shape,
    row_shape,
    team_size,
    workspace_bytes,
)
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.interface import Array

SOURCE = Source("reduction.cu")


def _parts(outer: int, middle: int, inner: int) -> int:
    """Into how many parts to cut the middle axis, so that a few long sums still fill the card."""
    shortest = chosen["one_launch_terms"]
    if middle <= shortest or middle * inner <= 16 * shortest:
        return 1
    threads = max(1, outer * divide_up(inner, 128) * BLOCK)
    return min(divide_up(middle, shortest // 4), divide_up(chosen["busy_threads"], threads))


def sum_workspace_bytes(outer: int, middle: int, inner: int) -> int:
    parts = _parts(outer, middle, inner)
    return workspace_bytes(4 * outer * parts * inner) if parts > 1 else 0


def sum_parts(out: Array, x: Array, scale: float, parts: int = 1) -> None:
    """`sum_middle` in one launch, for each of `parts` parts of the middle axis."""
    outer, middle, inner = x.shape
    vector, lanes, strips = row_shape(inner, out, x)
    teams = outer * parts * strips
    team = team_size(lanes, teams, divide_up(middle, parts))
    blocks = divide_up(teams * team, BLOCK)
    SOURCE.launch("sum_parts", blocks, out, x, scale, outer, middle, inner, parts, vector, lanes, strips, team)


def sum_middle(out: Array, workspace: Array, x: Array, scale: float) -> None:
    outer, middle, inner = x.shape
    if x.size and (parts := _parts(outer, middle, inner)) > 1:
        (partial,) = carve(workspace, 4 * outer * parts * inner)
        partial = partial.view(x.dtype).reshape(outer, parts, inner)
        sum_parts(partial, x, 1, parts)
        x = partial
    sum_parts(out, x, scale)


def repeat_middle(out: Array, x: Array, scale: float) -> None:
    _, middle, inner = out.shape
    blocks, aligned = flat_shape(out.size, out, x, width=inner)
    SOURCE.launch("repeat_middle", blocks, out, x, scale, middle, inner, out.size, aligned)


def append(log: Array, cursor: Array, value: Array) -> None:
    SOURCE.launch("append", 1, log, cursor, value, log.size, threads=1)
