// The pieces that attention.cuh is written in. tiles_wmma.cuh and tiles_plain.cuh each define the rest:
//
//   Element, STRIDE  the type and the row length of a tile in shared memory
//   Scratch          a warp's own shared memory
//   Transfer         STEP rows on their way into a tile: the whole block calls `fetch`, and later `put`
//   Own              a warp's 16 rows; `times(tile)` is their product with the tile's transpose
//   Sums             a warp's 16 rows of results; `add(weights, tile)` adds the product of the two
//   RowScaler        multiplies each row of a `Sums` by a factor of its own
//
// HEAD is at least the size of a head. What lies beyond that, or beyond a text's last row, is staged as 0.
#pragma once
#include "operands.cuh"

constexpr int THREADS = WARPS * WARP;
constexpr int WARP_ROWS = 16;

// Some rows of one head.
struct Rows {
    const Operand* first;
    int stride, count, size;

    __device__ bool has(int row, int column) const { return row < count && column < size; }
    __device__ const Operand* at(int row, int column) const { return first + int64(row) * stride + column; }
};

// Two lanes share each of a warp's rows, and take turns at runs of four columns.
__device__ inline int own_row() { return threadIdx.x % WARP / 2; }
__device__ inline int own_column(int i) { return i / 4 * 8 + threadIdx.x % 2 * 4 + i % 4; }

// A lane's half of a row of STEP columns.
struct Line {
    static constexpr int length = STEP / 2;
    Vector<4> runs[length / 4];

    __device__ float& operator[](int i) { return runs[i / 4][i % 4]; }
};
