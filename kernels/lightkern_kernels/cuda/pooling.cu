#include "operands.cuh"

// A block has text blockIdx.x and a strip of columns that is a warp wide. Its warps take turns at the rows.
extern "C" __global__ void __launch_bounds__(BLOCK)
pool_forward(float* out, Operand* operand, const float* x, const int* offsets, bool mean, int width) {
    Columns<4> columns = {int(4 * (blockIdx.y * WARP + threadIdx.x % WARP)), width};
    int text = blockIdx.x, first = offsets[text], length = offsets[text + 1] - first;
    int count = mean ? length : min(length, 1), warps = blockDim.x / WARP;
    Vector<4> sum = {};
#pragma unroll 4
    for (int row = threadIdx.x / WARP; row < count; row += warps) sum = sum + columns.read(x, first + row);
    sum = (1.0f / max(count, 1)) * team_sum(sum, WARP, blockDim.x);
    if (threadIdx.x >= WARP) return;
    columns.write(out, text, sum);
    if (operand) columns.write(operand, text, sum);
}

// A warp has a row.
extern "C" __global__ void __launch_bounds__(BLOCK)
pool_backward(float* grad_x, const float* grad_out, const int* offsets, bool mean, int texts, int rows, int width) {
    int row = grid_thread() / WARP;
    if (row >= rows) return;
    int text = text_of(row, offsets, texts);
    bool counted = text < texts && (mean || row == offsets[text]);
    float share = counted && mean ? 1.0f / (offsets[text + 1] - offsets[text]) : 1;
    for (int first = 4 * (threadIdx.x % WARP); first < width; first += 4 * WARP) {
        Columns<4> columns = {first, width};
        columns.write(grad_x, row, share * columns.read(grad_out, text, counted));
    }
}

extern "C" __global__ void tanh_forward(float* out, const float* x, int64 size, bool aligned) {
    for_each_vector(size, aligned, [&](auto zero, int64 i) {
        auto values = load<zero.length>(x + i);
        for (int k = 0; k < zero.length; k++) values[k] = tanhf(values[k]);
        store(out + i, values);
    });
}

extern "C" __global__ void tanh_backward(float* grad_x, const float* grad_out, const float* out, int64 size,
                                         bool aligned) {
    for_each_vector(size, aligned, [&](auto zero, int64 i) {
        auto grads = load<zero.length>(grad_out + i), values = load<zero.length>(out + i);
        for (int k = 0; k < zero.length; k++) grads[k] *= 1 - values[k] * values[k];
        store(grad_x + i, grads);
    });
}
