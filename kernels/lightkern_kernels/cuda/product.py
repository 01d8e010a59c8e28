from lightkern_kernels.cuda.launching import BLOCK, Source, carve, divide_up, vector_length, workspace_bytes
from lightkern_kernels.cuda.reduction import sum_parts
from lightkern_kernels.cuda.tuning import chosen
from lightkern_kernels.interface import Array

SOURCE = Source("product.cu")
SMALL_TILE, LARGE_TILE = 16, 64
DEEPEST_STEP = 64


def _plan(rows: int, columns: int, depth: int) -> tuple[int, int, int]:
    """The side of a tile, how many tiles there are, and into how many parts the depth is cut."""
    most_parts = max(1, depth // chosen["product_part"])
    large_tiles = divide_up(rows, LARGE_TILE) * divide_up(columns, LARGE_TILE)
    large = min(rows, columns) > SMALL_TILE and large_tiles * most_parts >= chosen["large_tiles"]
    tile = LARGE_TILE if large else SMALL_TILE
    tiles = divide_up(rows, tile) * divide_up(columns, tile)
    return tile, tiles, min(most_parts, divide_up(chosen["busy_threads"], max(1, tiles) * BLOCK))


def matmul_workspace_bytes(rows: int, columns: int, depth: int, transpose_b: bool) -> int:
    *_, parts = _plan(rows, columns, depth)
    return workspace_bytes(4 * parts * rows * columns) if parts > 1 else 0


def matmul(
    out: Array, workspace: Array, a: Array, b: Array, bias: Array | None, transpose_a: bool, transpose_b: bool
) -> None:
    if not out.size:
        return
    rows, columns = out.shape
    depth = a.shape[0 if transpose_a else 1]
    tile, tiles, parts = _plan(rows, columns, depth)
    partial = carve(workspace, parts * out.nbytes)[0].view(out.dtype) if parts > 1 else out
    sizes = rows, columns, depth, divide_up(depth, parts * DEEPEST_STEP) * DEEPEST_STEP
    aligned = [vector_length(operand.shape[1], operand) == 4 for operand in (a, b)]
    SOURCE.launch("matmul", (tiles, parts), partial, a, b, bias, *sizes, transpose_a, transpose_b, *aligned, tile)
    if parts > 1:
        sum_parts(out, partial.reshape(1, parts, out.size), 1)
