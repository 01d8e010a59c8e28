// A table's gradient as a list of entries, which sorting.cu puts in order and embedding.cu sums.
#pragma once
#include "common.cuh"

// A position that is not spare: `weight` times the upstream row of `bag` goes to `row` of the table.
struct alignas(16) Entry {
    int row, bag;
    float weight;
    int unused;  // so that one instruction moves an entry
};

// Sizes that only the card knows.
struct Totals {
    int entries, rows, long_rows;
};

// The sorted entries of one row start at `start`, and end where the next run starts.
struct alignas(8) Run {
    int row, start;
};
