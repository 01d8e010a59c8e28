// What compiled kernels need from scheduler.cpp.
#pragma once
#include <stddef.h>

namespace host {

struct Index {
    unsigned x, y, z;
};

struct Region {
    void* start;
    size_t size;
};

extern Index thread_index, block_index, block_size, grid_size;
extern int lane;
extern void* dynamic_shared;

constexpr int ALL_LANES = -1;

// Wait for every lane in `mask`. Then `result` gets the `value` of lane `source`, or the values of ALL_LANES.
// What comes from a lane outside the mask is all ones, which is a NaN.
void exchange(unsigned mask, const void* value, size_t size, int source, void* result);

// Wait for every running thread of the block, and return how many passed a `vote` that is not 0.
int barrier(int line, int vote);

// End the launch with an error.
[[noreturn]] void fail(const char* message);

}  // namespace host
