#include "strips.cuh"

using Values = Vector<OPERANDS>;

__device__ inline float normal_density(float v) { return 0.39894228f * __expf(-0.5f * v * v); }

// (1 + erf(v / sqrt(2))) / 2, to about 1e-7, by formula 26.2.17 of Abramowitz and Stegun. It takes half of the
// instructions of `erff`, and the backward pass needs the density anyway.
__device__ inline float normal_cdf(float v) {
    float t = __fdividef(1, 1 + 0.2316419f * fabsf(v));
    float series = 0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f)));
    float tail = normal_density(v) * t * series;
    return v < 0 ? tail : 1 - tail;
}

extern "C" __global__ void __launch_bounds__(BLOCK)
bias_gelu_forward(Operand* out, const Operand* x, const float* bias, const int* live_rows, int rows, int width,
                  int lanes) {
    Strip<OPERANDS> strip(width, lanes);
    Values shift = strip.read(bias);
    int live = live_rows[0];
    auto fetch = [&](int row) { return strip.read(x, row, row < live); };
    strip.for_each_row(rows, fetch, [&](int row, Values v) {
        v = v + shift;
#pragma unroll
        for (int i = 0; i < OPERANDS; i++) v[i] *= normal_cdf(v[i]);
        strip.write(out, row, row < live ? v : Values{});
    });
}

extern "C" __global__ void __launch_bounds__(BLOCK)
bias_gelu_backward(Operand* grad_x, float* sums, const Operand* grad_out, const Operand* x, const float* bias,
                   const int* live_rows, int rows, int width, int lanes) {
    struct Row {
        Values grad, x;
    };
    Strip<OPERANDS> strip(width, lanes);
    Values shift = strip.read(bias), sum = {};
    int live = live_rows[0];
    auto fetch = [&](int row) { return Row{strip.read(grad_out, row, row < live), strip.read(x, row, row < live)}; };
    strip.for_each_row(rows, fetch, [&](int row, Row fetched) {
        Values grad = fetched.grad, v = fetched.x + shift;
#pragma unroll
        for (int i = 0; i < OPERANDS; i++) grad[i] *= normal_cdf(v[i]) + v[i] * normal_density(v[i]);
        sum = sum + grad;
        strip.write(grad_x, row, grad);
    });
    strip.write_sum(sums, sum);
}
