// Kernels that are wrong on purpose, or right only with `sound`, for the tests of the host runner.
#include "common.cuh"

extern "C" __global__ void reverse(float* x, bool sound) {
    __shared__ float held[BLOCK];
    held[threadIdx.x] = x[threadIdx.x];
    if (sound) __syncthreads();
    x[threadIdx.x] = held[BLOCK - 1 - threadIdx.x];
}

extern "C" __global__ void reverse_in_warp(float* x, bool sound) {
    extern __shared__ float held[];
    held[threadIdx.x] = x[threadIdx.x];
    if (sound) __syncwarp();
    x[threadIdx.x] = held[threadIdx.x ^ (WARP - 1)];
}

extern "C" __global__ void record_order(int* order, int* count) { order[atomicAdd(count, 1)] = grid_thread(); }

extern "C" __global__ void shuffle_without_a_lane(float* x) {
    if (threadIdx.x != 3) x[threadIdx.x] = warp_sum(1.0f);
}

extern "C" __global__ void shuffle_outside_the_mask(float* x) { x[threadIdx.x] = __shfl_sync(1, 1.0f, 0); }

extern "C" __global__ void split_barrier(float* x) {
    if (threadIdx.x < WARP) {
        __syncthreads();
    } else {
        __syncthreads();
    }
}

extern "C" __global__ void __launch_bounds__(WARP) write_at(float* x, int i, float value) { x[i] = value; }

extern "C" __global__ void read_vector_at(float* x, int i) { x[0] = load<4>(x + i)[3]; }

extern "C" __global__ void read_shared_at(float* x, int i) {
    __shared__ float held[8];
    held[0] = 1;
    x[0] = *(&held[0] + i);
}
