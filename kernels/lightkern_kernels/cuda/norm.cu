// LayerNorm with what comes before and after it. A block holds whole rows in registers, four columns to a thread.
#include "strips.cuh"

constexpr int MOST_THREADS = 1024;
constexpr int TOGETHER = 2;  // rows that the backward pass has under way at once

using Values = Vector<4>;

__device__ inline Columns<4> own_columns(int width) { return {int(4 * threadIdx.x), width}; }

// `block_sum` for a block of any number of whole warps.
template <class T>
__device__ T row_sum(T value) {
    __shared__ T of_warp[MOST_THREADS / WARP];
    value = warp_sum(value);
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < blockDim.x / WARP; warp++) value = value + of_warp[warp];
    __syncthreads();  // the next call writes the same memory
    return value;
}

// A block's row of the forward pass. One that is left as it starts is written as zeros.
struct Normalized {
    Values values = {}, units = {};
    float inverse = 0;

    __device__ void compute(Values total, Columns<4> columns, const float* scale, const float* shift, float epsilon) {
        Values scales = columns.read(scale), shifts = columns.read(shift);
        float mean = row_sum(total_of(total)) / columns.width;
        for (int i = 0; i < 4; i++) total[i] = columns.has(i) ? total[i] - mean : 0;
        inverse = rsqrtf(row_sum(total_of(total * total)) / columns.width + epsilon);
        units = inverse * total;
        values = units * scales + shifts;
    }

    __device__ void write(float* out, Operand* operand, Operand* all_units, float* inverses, Columns<4> columns) const {
        columns.write(out, blockIdx.x, values);
        if (operand) columns.write(operand, blockIdx.x, values);
        if (all_units) columns.write(all_units, blockIdx.x, units);
        if (inverses && threadIdx.x == 0) inverses[blockIdx.x] = inverse;
    }
};

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
embed_norm_forward(float* out, Operand* operand, Operand* units, float* inverses, int* places, float* liveness,
                   const int* ids, const int* offsets, int first_position, int texts, const float* words,
                   const float* positions, const float* bias, const float* scale, const float* shift, float epsilon,
                   const unsigned* key, unsigned threshold, float boost, int width) {
    Columns<4> columns = own_columns(width);
    int row = blockIdx.x, text = text_of(row, offsets, texts), place = 0;
    Normalized result;
    if (text < texts) {
        place = first_position + row - offsets[text];
        Values total = columns.read(words, ids[row]) + columns.read(positions, place);
        if (bias) total = total + columns.read(bias);
        result.compute(total, columns, scale, shift, epsilon);
        result.values = Dropout(key, threshold, boost).apply(result.values, columns, row);
    }
    result.write(out, operand, units, inverses, columns);
    if (threadIdx.x == 0) places[row] = place, liveness[row] = text < texts;
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
add_norm_forward(float* out, Operand* operand, Operand* units, float* inverses, const float* branch, const float* bias,
                 const float* residual, const int* live, const float* scale, const float* shift, float epsilon,
                 const unsigned* key, unsigned threshold, float boost, int width) {
    Columns<4> columns = own_columns(width);
    int row = blockIdx.x;
    Normalized result;
    if (row < live[0]) {
        Values added = columns.read(branch, row) + columns.read(bias), kept = columns.read(residual, row);
        added = Dropout(key, threshold, boost).apply(added, columns, row);
        result.compute(added + kept, columns, scale, shift, epsilon);
    }
    result.write(out, operand, units, inverses, columns);
}

// Dropout came before the norm if there is a branch, and else after it, as in the embedding.
// sums[3, blocks, width] gets each block's share of the gradients of the bias, the scale and the shift.
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
norm_backward(float* grad_total, Operand* grad_branch, float* sums, const float* grad_out, const Operand* all_units,
              const float* inverses, const float* scale, const int* live_rows, const unsigned* key, unsigned threshold,
              float boost, int rows, int width) {
    Columns<4> columns = own_columns(width);
    Dropout dropout(key, threshold, boost);
    Values scales = columns.read(scale), of_bias = {}, of_scale = {}, of_shift = {};
    int live = live_rows[0];
#pragma unroll 1
    for (int first = TOGETHER * blockIdx.x; first < rows; first += TOGETHER * gridDim.x) {
        Values grads[TOGETHER], units[TOGETHER];
        float inverse[TOGETHER];
#pragma unroll
        for (int k = 0; k < TOGETHER; k++) {
            grads[k] = columns.read(grad_out, first + k, first + k < live);
            units[k] = columns.read(all_units, first + k, first + k < live);
            inverse[k] = first + k < live ? inverses[first + k] : 0;
        }
        Vector<2 * TOGETHER> means;
#pragma unroll
        for (int k = 0; k < TOGETHER; k++) {
            if (!grad_branch) grads[k] = dropout.apply(grads[k], columns, first + k);
            of_scale = of_scale + grads[k] * units[k];
            of_shift = of_shift + grads[k];
            grads[k] = grads[k] * scales;
            means[2 * k] = total_of(grads[k]);
            means[2 * k + 1] = total_of(grads[k] * units[k]);
        }
        means = (1.0f / width) * row_sum(means);
#pragma unroll
        for (int k = 0; k < TOGETHER; k++) {
            if (first + k >= rows) break;
            Values grad;
            for (int i = 0; i < 4; i++) grad[i] = grads[k][i] - means[2 * k] - units[k][i] * means[2 * k + 1];
            grad = inverse[k] * grad;
            columns.write(grad_total, first + k, grad);
            if (grad_branch) {
                grad = dropout.apply(grad, columns, first + k);
                columns.write(grad_branch, first + k, grad);
            }
            of_bias = of_bias + grad;
        }
    }
    columns.write(sums, blockIdx.x, of_bias);
    columns.write(sums, gridDim.x + blockIdx.x, of_scale);
    columns.write(sums, 2 * gridDim.x + blockIdx.x, of_shift);
}

// blockIdx.z chooses one of the three gradients.
extern "C" __global__ void __launch_bounds__(BLOCK)
finish_sums(float* of_bias, float* of_scale, float* of_shift, const float* sums, int parts, int width, int lanes) {
    float* out = blockIdx.z == 0 ? of_bias : blockIdx.z == 1 ? of_scale : of_shift;
    Strip<4>(width, lanes).sum_rows(out, sums + int64(blockIdx.z) * parts * width, parts);
}
