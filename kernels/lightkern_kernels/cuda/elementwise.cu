#include "common.cuh"

enum Operation { ADD, SUBTRACT, MULTIPLY, DIVIDE };

// A float is filled in by its bits.
extern "C" __global__ void fill(int* out, int value, int64 size, bool aligned) {
    for_each_vector(size, aligned, [&](auto zero, int64 i) {
        Vector<zero.length, int> filled;
        for (int k = 0; k < zero.length; k++) filled[k] = value;
        store(out + i, filled);
    });
}

template <class To, class From>
__device__ void cast(To* out, const From* x, int shift, int64 size, bool aligned) {
    for_each_vector(size, aligned, [&](auto zero, int64 i) {
        auto from = load<zero.length>(x + i);
        Vector<zero.length, To> to;
        for (int k = 0; k < zero.length; k++) to[k] = To(from[k] + shift);
        store(out + i, to);
    });
}

extern "C" __global__ void cast_bool_to_float32(float* out, const bool* x, int shift, int64 size, bool aligned) {
    cast(out, x, shift, size, aligned);
}

extern "C" __global__ void cast_int32_to_float32(float* out, const int* x, int shift, int64 size, bool aligned) {
    cast(out, x, shift, size, aligned);
}

extern "C" __global__ void cast_float32_to_float32(float* out, const float* x, int shift, int64 size, bool aligned) {
    cast(out, x, shift, size, aligned);
}

extern "C" __global__ void cast_int32_to_int32(int* out, const int* x, int shift, int64 size, bool aligned) {
    cast(out, x, shift, size, aligned);
}

template <int N>
__device__ Vector<N> operand(const float* x, bool single, int64 i) {
    if (!single) return load<N>(x + i);
    Vector<N> repeated;
    for (int k = 0; k < N; k++) repeated[k] = x[0];
    return repeated;
}

__device__ inline float apply(int operation, float a, float b) {
    return operation == ADD ? a + b : operation == SUBTRACT ? a - b : operation == MULTIPLY ? a * b : a / b;
}

extern "C" __global__ void arithmetic(float* out, const float* a, const float* b, bool single_a, bool single_b,
                                      int operation, int64 size, bool aligned) {
    for_each_vector(size, aligned, [&](auto result, int64 i) {
        auto left = operand<result.length>(a, single_a, i), right = operand<result.length>(b, single_b, i);
        for (int k = 0; k < result.length; k++) result[k] = apply(operation, left[k], right[k]);
        store(out + i, result);
    });
}

extern "C" __global__ void relu_forward(float* out, const float* x, int64 size, bool aligned) {
    for_each_vector(size, aligned, [&](auto zero, int64 i) {
        auto values = load<zero.length>(x + i);
        for (int k = 0; k < zero.length; k++) values[k] = values[k] < 0 ? 0 : values[k];  // fmaxf would hide a NaN
        store(out + i, values);
    });
}

extern "C" __global__ void relu_backward(float* grad_x, const float* grad_out, const float* out, int64 size,
                                         bool aligned) {
    for_each_vector(size, aligned, [&](auto zero, int64 i) {
        auto grad = load<zero.length>(grad_out + i), outputs = load<zero.length>(out + i);
        for (int k = 0; k < zero.length; k++) grad[k] = outputs[k] > 0 ? grad[k] : 0;
        store(grad_x + i, grad);
    });
}
