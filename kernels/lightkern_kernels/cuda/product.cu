// Float32 matrix products through shared memory. Sized for a classifier's head, not for a transformer.
#include "common.cuh"

constexpr int SIDE = 16;  // a block's threads stand in a square

// One operand, as [extent, depth] whichever way it is stored.
struct Operand {
    const float* values;
    int64 extent, depth;
    bool by_depth;  // whether neighbours in memory differ in depth
    bool aligned;
};

// A tile of TILE by STEP values is 4 for each thread: neighbours in memory, so that loads are coalesced.
template <int TILE, int STEP>
struct TileLoader {
    static_assert(TILE * STEP == 4 * BLOCK);
    Operand operand;
    int64 origin;
    Vector<4> held;

    // Where this thread's values start: across the tile's extent, and along its depth.
    __device__ int across() const { return operand.by_depth ? 4 * threadIdx.x / STEP : 4 * threadIdx.x % TILE; }
    __device__ int along() const { return operand.by_depth ? 4 * threadIdx.x % STEP : 4 * threadIdx.x / TILE; }

    // Start loading the tile at depth `start`. What lies outside the operand is 0.
    __device__ void fetch(int64 start) {
        int64 i = origin + across(), k = start + along();
        int64 room = operand.by_depth ? operand.depth - k : operand.extent - i;
        held = {};
        if (i >= operand.extent || k >= operand.depth) return;
        const float* from = operand.values + (operand.by_depth ? i * operand.depth + k : k * operand.extent + i);
        if (operand.aligned) {
            held = load<4>(from);
        } else {
#pragma unroll
            for (int j = 0; j < 4; j++) held[j] = j < room ? from[j] : 0;
        }
    }

    __device__ void put(float* tile, int stride) const {
        float* to = tile + along() * stride + across();
        for (int j = 0; j < 4; j++) to[j * (operand.by_depth ? stride : 1)] = held[j];
    }
};

// A block computes one tile of `out` over one part of the depth, and a thread PATCH by PATCH values of it.
template <int PATCH>
__device__ void multiply_tile(float* out, Operand a, Operand b, const float* bias, int64 part_depth) {
    constexpr int TILE = SIDE * PATCH, STEP = 4 * BLOCK / TILE;
    constexpr int STRIDE = TILE + PATCH;  // padded against bank conflicts
    __shared__ Vector<4> storage[2][STEP * STRIDE / 4];
    float *tile_a = reinterpret_cast<float*>(storage[0]), *tile_b = reinterpret_cast<float*>(storage[1]);

    unsigned tiles_across = (b.extent + TILE - 1) / TILE;
    TileLoader<TILE, STEP> loader_a = {a, int64(blockIdx.x / tiles_across) * TILE};
    TileLoader<TILE, STEP> loader_b = {b, int64(blockIdx.x % tiles_across) * TILE};
    int patch_row = threadIdx.x / SIDE * PATCH, patch_column = threadIdx.x % SIDE * PATCH;
    int64 begin = blockIdx.y * part_depth, end = min(begin + part_depth, a.depth);

    Vector<PATCH> sums[PATCH] = {};
    loader_a.fetch(begin);
    loader_b.fetch(begin);
    for (int64 start = begin; start < end; start += STEP) {
        loader_a.put(tile_a, STRIDE);
        loader_b.put(tile_b, STRIDE);
        __syncthreads();
        if (start + STEP < end) {  // the next tiles arrive while these are multiplied
            loader_a.fetch(start + STEP);
            loader_b.fetch(start + STEP);
        }
#pragma unroll
        for (int k = 0; k < STEP; k++) {
            auto left = load<PATCH>(tile_a + k * STRIDE + patch_row);
            auto right = load<PATCH>(tile_b + k * STRIDE + patch_column);
            for (int i = 0; i < PATCH; i++) sums[i] = sums[i] + left[i] * right;
        }
        __syncthreads();
    }

    out += blockIdx.y * a.extent * b.extent;
#pragma unroll
    for (int j = 0; j < PATCH; j++) {
        int64 column = loader_b.origin + patch_column + j;
        if (column >= b.extent) break;
        float shift = bias && blockIdx.y == 0 ? bias[column] : 0;
#pragma unroll
        for (int i = 0; i < PATCH; i++) {
            int64 row = loader_a.origin + patch_row + i;
            if (row < a.extent) out[row * b.extent + column] = sums[i][j] + shift;
        }
    }
}

// out[parts, rows, columns]. `part_depth` is a multiple of 64, so that no step crosses into the next part.
extern "C" __global__ void matmul(float* out, const float* a, const float* b, const float* bias, int64 rows,
                                  int64 columns, int64 depth, int64 part_depth, bool transpose_a, bool transpose_b,
                                  bool aligned_a, bool aligned_b, int tile) {
    Operand left = {a, rows, depth, !transpose_a, aligned_a}, right = {b, columns, depth, transpose_b, aligned_b};
    if (tile == SIDE) multiply_tile<1>(out, left, right, bias, part_depth);
    else multiply_tile<4>(out, left, right, bias, part_depth);
}
