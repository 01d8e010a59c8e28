// A matrix cut into strips of columns, so that a thread keeps its columns' bias and sums in registers.
//
// A block has strip blockIdx.x. Its threads stand in lines of `lanes`, and the lines of all that strip's blocks
// take turns at the rows.
#pragma once
#include "operands.cuh"

constexpr int OPERANDS = 16 / sizeof(Operand);  // in one load
constexpr int ROUND = 4;                        // rows that a thread asks for before it waits for the first

template <int N>
struct Strip : Columns<N> {
    int lanes;

    __device__ Strip(int width, int lanes)
        : Columns<N>{int(blockIdx.x * lanes + threadIdx.x % lanes) * N, width}, lanes(lanes) {}

    // `use(row, fetch(row))` for this thread's rows below `rows`. `fetch` is also called for a few rows past them.
    template <class Fetch, class Use>
    __device__ void for_each_row(int rows, Fetch fetch, Use use) const {
        int lines = BLOCK / lanes, step = gridDim.y * lines;
#pragma unroll 1
        for (int first = blockIdx.y * lines + threadIdx.x / lanes; first < rows; first += ROUND * step) {
            decltype(fetch(0)) fetched[ROUND];
#pragma unroll
            for (int k = 0; k < ROUND; k++) fetched[k] = fetch(first + k * step);
#pragma unroll
            for (int k = 0; k < ROUND; k++)
                if (first + k * step < rows) use(first + k * step, fetched[k]);
        }
    }

    // Add up the block's lines, in a fixed order, into row blockIdx.y of `sums`.
    __device__ void write_sum(float* sums, Vector<N> own) const {
        own = team_sum(own, lanes, BLOCK);
        if (threadIdx.x < lanes) this->write(sums, blockIdx.y, own);
    }

    template <class T>
    __device__ void sum_rows(float* sums, const T* matrix, int rows) const {
        Vector<N> sum = {};
        auto fetch = [&](int row) { return this->read(matrix, row, row < rows); };
        for_each_row(rows, fetch, [&](int, Vector<N> values) { sum = sum + values; });
        write_sum(sums, sum);
    }
};
