// One launch for many arrays, each with blocks of its own. The list is an argument, so a graph keeps its own copy.
#pragma once
#include "common.cuh"

constexpr int LIST_LENGTH = 48;  // as in lists.py; a launch's arguments must fit in 4 KiB

// The blocks of entry `i` end at `ends[i]`. Unused entries have none.
template <class Entry>
struct List {
    Entry entries[LIST_LENGTH];
    int ends[LIST_LENGTH];
};

// The entry that this block works on, and the block's place among that entry's.
struct Share {
    int entry = 0, block, blocks;

    __device__ Share(const int (&ends)[LIST_LENGTH]) {
#pragma unroll
        for (int i = 0; i < LIST_LENGTH; i++) entry += ends[i] <= int(blockIdx.x);
        int first = entry ? ends[entry - 1] : 0;
        block = blockIdx.x - first, blocks = ends[entry] - first;
    }

    template <class Body>
    __device__ void for_each_vector(int64 size, bool aligned, Body body) const {
        share_vectors(int64(block) * BLOCK + threadIdx.x, int64(blocks) * BLOCK, size, aligned, body);
    }
};
