// Rounding to bfloat16 and back, without NVIDIA's headers, which are slow to compile.
#pragma once
#include "common.cuh"

using bfloat16 = unsigned short;  // its bits

// Two bfloat16 share a word.
__device__ inline unsigned round_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    auto rounded = [](float value) {
        unsigned bits = __float_as_uint(value);
        return value != value ? 0x7FFFu : (bits + 0x7FFFu + (bits >> 16 & 1)) >> 16;
    };
    return rounded(low) | rounded(high) << 16;
#endif
}

__device__ inline float widen(float value) { return value; }
__device__ inline float widen(bfloat16 value) { return __uint_as_float(unsigned(value) << 16); }
__device__ inline void assign(float& to, float value) { to = value; }
__device__ inline void assign(bfloat16& to, float value) { to = bfloat16(round_pair(value, 0)); }

template <int N>
__device__ void store_floats(bfloat16* to, Vector<N> values) {
    if constexpr (N == 1) {
        assign(*to, values[0]);
    } else {
        Vector<N / 2, unsigned> pairs;
        for (int i = 0; i < N / 2; i++) pairs[i] = round_pair(values[2 * i], values[2 * i + 1]);
        store(reinterpret_cast<unsigned*>(to), pairs);
    }
}
