// A warp's 16 x 16 x 16 product on tensor cores, from tiles in shared memory. Which lane has which element is not said.
//
// These are the instructions that <mma.h> gives. That header needs files that a CuPy installation may lack, and loses
// track of shared memory for bfloat16, which turns one load into four to eight.
#pragma once
#include "bfloat16.cuh"

#ifndef WMMA_IS_DEFINED  // tests define the same names through <mma.h>, to run them on the host and to compare
struct Left {
    unsigned words[4];
};

template <bool BY_COLUMNS>
struct Right {
    unsigned words[4];
};

struct Sum {
    float x[8];
};

#define WORDS(HOW, w) HOW(w[0]), HOW(w[1]), HOW(w[2]), HOW(w[3])
#define FLOATS(HOW, x) WORDS(HOW, x), WORDS(HOW, (x + 4))
#define TILE_AT(tile, stride) "r"(unsigned(__cvta_generic_to_shared(tile))), "r"(stride)
#define DEFINE_LOAD(Fragment, ROLE, ORDER)                                                                         \
    __device__ inline void load_shared(Fragment& fragment, const bfloat16* tile, int stride) {                     \
        asm volatile("wmma.load." ROLE ".sync.aligned." ORDER ".m16n16k16.shared.bf16 {%0, %1, %2, %3}, [%4], %5;" \
                     : WORDS("=r", fragment.words) : TILE_AT(tile, stride) : "memory");                            \
    }
#define DEFINE_MULTIPLY(BY_COLUMNS, ORDER)                                                                         \
    __device__ inline void multiply_add(Sum& sum, const Left& left, const Right<BY_COLUMNS>& right) {              \
        asm volatile("wmma.mma.sync.aligned.row." ORDER ".m16n16k16.f32.bf16.bf16.f32 "                            \
                     "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, {%12, %13, %14, %15}, "                \
                     "{%0, %1, %2, %3, %4, %5, %6, %7};"                                                           \
                     : FLOATS("+f", sum.x) : WORDS("r", left.words), WORDS("r", right.words));                     \
    }

DEFINE_LOAD(Left, "a", "row")
DEFINE_LOAD(Right<false>, "b", "row")
DEFINE_LOAD(Right<true>, "b", "col")
DEFINE_MULTIPLY(false, "row")
DEFINE_MULTIPLY(true, "col")

__device__ inline void load_shared(Sum& sum, const float* tile, int stride) {
    asm volatile("wmma.load.c.sync.aligned.row.m16n16k16.shared.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;"
                 : FLOATS("=f", sum.x) : TILE_AT(tile, stride) : "memory");
}

__device__ inline void store_shared(float* tile, const Sum& sum, int stride) {
    asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [%8], {%0, %1, %2, %3, %4, %5, %6, %7}, %9;"
                 : : FLOATS("f", sum.x), TILE_AT(tile, stride) : "memory");
}
#endif
