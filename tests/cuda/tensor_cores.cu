#include "wmma.cuh"

// One warp: sums += a @ b + a @ b.T, for 16 x 16 tiles that start at `start` in arrays of 512.
extern "C" __global__ void multiply(float* sums, const bfloat16* a, const bfloat16* b, int start, int stride) {
    struct alignas(32) Tiles {
        bfloat16 a[512], b[512];
        float sums[256];
    };
    __shared__ Tiles tiles;
#pragma unroll 1
    for (int i = threadIdx.x; i < 512; i += WARP) {
        tiles.a[i] = a[i], tiles.b[i] = b[i];
        tiles.sums[i % 256] = sums[i % 256];
    }
    __syncwarp();
    Left left;
    Right<false> by_rows;
    Right<true> by_columns;
    Sum sum;
    load_shared(left, tiles.a + start, stride);
    load_shared(by_rows, tiles.b + start, stride);
    load_shared(by_columns, tiles.b + start, stride);
    load_shared(sum, tiles.sums, 16);
    multiply_add(sum, left, by_rows);
    multiply_add(sum, left, by_columns);
    __syncwarp();
    store_shared(tiles.sums, sum, 16);
    __syncwarp();
    for (int i = threadIdx.x; i < 256; i += WARP) sums[i] = tiles.sums[i];
}
