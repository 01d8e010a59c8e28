// CUDA's keywords and built-in functions, for g++. It is included before each kernel's source.
#pragma once
#include <math.h>
#include <string.h>
#include <vector_functions.h>  // NVIDIA's own vector types, with their real alignment

#include <type_traits>

#include "scheduler.h"

#undef __shared__
#define __shared__ static
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __forceinline__
#define __forceinline__ inline

static const host::Index &threadIdx = host::thread_index, &blockIdx = host::block_index;
static const host::Index &blockDim = host::block_size, &gridDim = host::grid_size;
constexpr int warpSize = 32;

// Barriers

#define __syncthreads() static_cast<void>(host::barrier(__LINE__, 0))
#define __syncthreads_count(vote) host::barrier(__LINE__, vote)
#define __syncthreads_or(vote) (host::barrier(__LINE__, vote) != 0)
#define __syncthreads_and(vote) (host::barrier(__LINE__, !(vote)) == 0)

inline void __syncwarp(unsigned mask = ~0u) {
    char nothing = 0, ignored;
    host::exchange(mask, &nothing, 1, host::lane, &ignored);
}

// Warp operations

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    T result;
    host::exchange(mask, &value, sizeof value, host::lane / width * width + (source & (width - 1)), &result);
    return result;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
    int source = host::lane ^ bits;
    return __shfl_sync(mask, value, source / width > host::lane / width ? host::lane : source);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32) {
    return __shfl_sync(mask, value, host::lane % width + distance < width ? host::lane + distance : host::lane);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
    return __shfl_sync(mask, value, host::lane % width >= distance ? host::lane - distance : host::lane);
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
    T values[32];
    host::exchange(mask, &value, sizeof value, host::ALL_LANES, values);
    unsigned equal = 0;
    for (int lane = 0; lane < 32; lane++) equal |= unsigned(values[lane] == value) << lane;
    return equal & mask;
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
    unsigned alike = __match_any_sync(mask, int(vote != 0));
    return vote ? alike : mask & ~alike;
}

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) == mask; }

// Memory. Only one fiber runs at a time, so a missing atomic goes unseen.

template <class T, class U>
T atomicAdd(T* address, U value) {
    static_assert(std::is_integral_v<T>, "a floating-point atomic gives different bits on each run");
    T old = *address;
    *address += value;
    return old;
}

template <class T>
T __ldg(const T* address) { return *address; }

// Arithmetic

template <class A, class B>
std::common_type_t<A, B> min(A a, B b) { return b < a || a != a ? b : a; }

template <class A, class B>
std::common_type_t<A, B> max(A a, B b) { return a < b || a != a ? b : a; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
#define __expf expf
#define __logf logf
