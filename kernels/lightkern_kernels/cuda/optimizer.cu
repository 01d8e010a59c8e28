#include "bfloat16.cuh"
#include "lists.cuh"

enum { RATE, MEAN_CORRECTION, VARIANCE_CORRECTION, CLIP, CLIPPED_RATE };  // as in interface.py

struct Squares {
    float* out;
    const float* x;
    const int* count;  // of the rows, or null for all
    int64 rows, width;
    bool aligned;
};

// Each block writes the sum of its share: to `partial`, unless that is the whole.
extern "C" __global__ void sum_squares(float* partial, const List<Squares> list) {
    Share share(list.ends);
    Squares own = list.entries[share.entry];
    float sum = 0;
    share.for_each_vector((own.count ? own.count[0] : own.rows) * own.width, own.aligned, [&](auto zero, int64 i) {
        auto values = load<zero.length>(own.x + i);
        for (int k = 0; k < zero.length; k++) sum += values[k] * values[k];
    });
    sum = block_sum(sum);
    if (threadIdx.x == 0) *(share.blocks == 1 ? own.out : partial + blockIdx.x) = sum;
}

// A block has one entry.
extern "C" __global__ void finish_squares(const float* partial, const List<Squares> list) {
    int first = blockIdx.x ? list.ends[blockIdx.x - 1] : 0, end = list.ends[blockIdx.x];
    if (end - first == 1) return;
    float sum = 0;
    for (int i = first + threadIdx.x; i < end; i += BLOCK) sum += partial[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) *list.entries[blockIdx.x].out = sum;
}

// 1 / (1 - beta ** t). From the logarithm, float32 is enough even for a beta close to 1.
__device__ inline float bias_correction(float log_beta, int t) { return -1 / expm1f(t * log_beta); }

// One warp.
extern "C" __global__ void begin_step(float* rates, int* step, const float* base_rate, const float* squares,
                                      int square_count, int64 warmup_steps, int64 total_steps, float log_beta1,
                                      float log_beta2, float max_norm) {
    float sum = 0;
    for (int i = threadIdx.x; i < square_count; i += WARP) sum += squares[i];
    sum = warp_sum(sum);
    if (threadIdx.x != 0) return;

    int t = ++step[0];
    float factor = 1;
    if (t <= warmup_steps) factor = float(t) / warmup_steps;
    else if (total_steps) factor = float(max(0LL, total_steps - t + 1)) / max(1LL, total_steps - warmup_steps);
    float rate = base_rate[0] * factor;
    float clip = max_norm != 0 ? fminf(1, max_norm / (sqrtf(sum) + 1e-6f)) : 1;
    rates[RATE] = rate;
    rates[MEAN_CORRECTION] = bias_correction(log_beta1, t);
    rates[VARIANCE_CORRECTION] = bias_correction(log_beta2, t);
    rates[CLIP] = clip;
    rates[CLIPPED_RATE] = rate * clip;
}

extern "C" __global__ void sgd_update(float* parameter, const float* grad, const float* rate, float scale, int64 size,
                                      bool aligned) {
    float factor = rate[0] * scale;
    for_each_vector(size, aligned, [&](auto zero, int64 i) {
        store(parameter + i, load<zero.length>(parameter + i) + factor * load<zero.length>(grad + i));
    });
}

struct Adam {
    float *parameter, *mean, *variance;
    const float* rates;
    float mean_share, variance_share;  // 1 - beta
    float epsilon, weight_decay, rate_scale;

    template <int N>
    __device__ Vector<N> update(int64 i, Vector<N> grad) const {
        auto value = load<N>(parameter + i), first = load<N>(mean + i), second = load<N>(variance + i);
        float rate = rates[RATE] * rate_scale;
        grad = rates[CLIP] * grad;
        for (int k = 0; k < N; k++) {
            first[k] += mean_share * (grad[k] - first[k]);
            second[k] += variance_share * (grad[k] * grad[k] - second[k]);
            float spread = sqrtf(second[k] * rates[VARIANCE_CORRECTION]) + epsilon;
            value[k] *= 1 - rate * weight_decay;
            value[k] -= rate * rates[MEAN_CORRECTION] * first[k] / spread;
        }
        store(parameter + i, value);
        store(mean + i, first);
        store(variance + i, second);
        return value;
    }
};

struct Update {
    float *parameter, *mean, *variance;
    const float *grad, *rates;
    bfloat16* packed;  // a rounded copy of the parameter, or null
    int64 size;
    float mean_share, variance_share, epsilon, weight_decay, rate_scale;
    bool aligned;
};

extern "C" __global__ void adam_update(const List<Update> list) {
    Share share(list.ends);
    Update own = list.entries[share.entry];
    Adam adam = {own.parameter,      own.mean,    own.variance,     own.rates,     own.mean_share,
                 own.variance_share, own.epsilon, own.weight_decay, own.rate_scale};
    share.for_each_vector(own.size, own.aligned, [&](auto zero, int64 i) {
        auto value = adam.update(i, load<zero.length>(own.grad + i));
        if (own.packed) store_floats(own.packed + i, value);
    });
}

// The grid loops over the vectors of the touched rows if `lazy`, and else over those of the whole table.
extern "C" __global__ void adam_update_rows(float* table, float* mean, float* variance, const float* rates,
                                            float mean_share, float variance_share, float epsilon, float weight_decay,
                                            float rate_scale, const int* rows, const float* sums, const int* count,
                                            const int* slots, int64 table_rows, int64 width, int vector, bool lazy) {
    Adam adam = {table, mean, variance, rates, mean_share, variance_share, epsilon, weight_decay, rate_scale};
    int touched = count[0];
    int64 size = (lazy ? touched : table_rows) * width;
    with_vector(vector, [&](auto zero) {
#pragma unroll 1
        for (int64 i = grid_thread() * zero.length; i < size; i += grid_threads() * zero.length) {
            int64 index = i / width, column = i - index * width;
            int64 row = lazy ? rows[index] : index, slot = lazy ? index : slots[index];
            bool has_sum = lazy || (slot >= 0 && slot < touched && rows[slot] == row);
            adam.update(row * width + column, has_sum ? load<zero.length>(sums + slot * width + column) : zero);
        }
    });
}
