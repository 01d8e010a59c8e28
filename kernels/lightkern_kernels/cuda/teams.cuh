// Sums of many rows, shared among a team of threads.
//
// A team stands in lines. The lanes of a line cover a strip of columns, a vector each, so that loads are
// coalesced; its lines take turns at the rows. Narrow rows make short lines, and so leave no thread idle.
#pragma once
#include "common.cuh"

#ifndef ROWS_IN_FLIGHT
#define ROWS_IN_FLIGHT 4
#endif

struct Team {
    int lanes, size;  // powers of two

    __device__ int lane() const { return threadIdx.x & (lanes - 1); }
    __device__ int line() const { return (threadIdx.x & (size - 1)) >> (__ffs(lanes) - 1); }
    __device__ int lines() const { return size >> (__ffs(lanes) - 1); }
    __device__ int64 index() const { return grid_thread() >> (__ffs(size) - 1); }  // among the grid's teams
};

// `weight` times row `row`. A row whose weight is 0 is not read.
struct Term {
    int64 row;
    float weight;
};

// This thread's share of the sum of `term(i)` for `begin <= i < end`. `column` points into row 0.
// The weights of that share are added to `total_weight`, if given.
template <int N, class TermAt>
__device__ Vector<N> sum_terms(Team team, const float* column, int64 width, int64 begin, int64 end, TermAt term,
                               float* total_weight = nullptr) {
    Vector<N> sum = {};
    int lines = team.lines();
    for (int64 first = begin + team.line(); first < end; first += ROWS_IN_FLIGHT * lines) {
        // Three loops, so that all of a round's loads are under way before any is needed.
        Term terms[ROWS_IN_FLIGHT];
        Vector<N> rows[ROWS_IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < ROWS_IN_FLIGHT; k++) terms[k] = first + k * lines < end ? term(first + k * lines) : Term{};
#pragma unroll
        for (int k = 0; k < ROWS_IN_FLIGHT; k++) {
            rows[k] = {};
            if (terms[k].weight != 0) rows[k] = load<N>(column + terms[k].row * width);
        }
#pragma unroll
        for (int k = 0; k < ROWS_IN_FLIGHT; k++) {
            sum = sum + terms[k].weight * rows[k];
            if (total_weight) *total_weight += terms[k].weight;
        }
    }
    return sum;
}
