// The tiles of tiles.cuh in float32, without tensor cores, for heads of any size and alignment.
#pragma once
#include "tiles.cuh"

using Element = float;
constexpr int STRIDE = HEAD + 4;  // neighbouring rows start in different banks

template <int OWNED>
struct alignas(16) Scratch {
    float owned[OWNED][WARP_ROWS * STRIDE];
};

template <int ROWS, int TEAM>
__device__ void stage(float* tile, Rows rows, int first) {
#pragma unroll 8
    for (int k = 0; k < ROWS * HEAD / TEAM; k++) {
        int i = k * TEAM + threadIdx.x % TEAM, row = i / HEAD, column = i % HEAD;
        tile[row * STRIDE + column] = rows.has(first + row, column) ? widen(*rows.at(first + row, column)) : 0;
    }
}

// There are no registers to spare, so nothing is loaded early.
struct Transfer {
    __device__ void fetch(Rows, int) {}
    __device__ void put(float* tile, Rows rows, int first) const { stage<STEP, THREADS>(tile, rows, first); }
};

struct Own {
    const float* row;

    template <class Memory>
    __device__ Own(Memory& scratch, int slot, Rows rows) : row(scratch.owned[slot] + own_row() * STRIDE) {
        stage<WARP_ROWS, WARP>(scratch.owned[slot], rows, 0);
        __syncwarp();
    }

    __device__ Line times(const float* tile) const {
        Line products = {};
#pragma unroll 2
        for (int column = 0; column < HEAD; column += 4) {
            Vector<4> own = load<4>(row + column);
#pragma unroll
            for (int i = 0; i < Line::length; i++) {
                Vector<4> other = load<4>(tile + own_column(i) * STRIDE + column);
                for (int k = 0; k < 4; k++) products[i] += own[k] * other[k];
            }
        }
        return products;
    }
};

struct Sums {
    Line parts[HEAD / STEP] = {};

    template <class Memory>
    __device__ Sums(Memory&) {}

    // Unrolled, this loop spills. The weights move down instead, since an index that varies would put them in memory.
    __device__ void add(Line weights, const float* tile) {
#pragma unroll 1
        for (int i = 0; i < Line::length; i++) {
            add_row(weights[0], tile + own_column(i) * STRIDE);
            add_row(shuffle_xor(weights[0], 1), tile + (own_column(i) ^ 4) * STRIDE);
#pragma unroll
            for (int k = 1; k < Line::length; k++) weights[k - 1] = weights[k];
        }
    }

    __device__ void add_row(float weight, const float* row) {
#pragma unroll
        for (int i = 0; i < HEAD / 2; i += 4) {
            Vector<4>& sum = parts[i / Line::length].runs[i % Line::length / 4];
            sum = sum + weight * load<4>(row + own_column(i));
        }
    }

    __device__ Line part(int index) const { return parts[index]; }
};

struct RowScaler {
    template <class Memory>
    __device__ RowScaler(Memory&) {}

    __device__ void scale(Sums& sums, float factor) const {
#pragma unroll
        for (int i = 0; i < HEAD / 2; i++) sums.parts[i / Line::length][i % Line::length] *= factor;
    }
};
