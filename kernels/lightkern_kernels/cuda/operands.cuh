// What the encoder's kernels share: rows of float32 or bfloat16, dropout, and finding a row's text.
//
// OPERAND is the type that matrix products read. ALIGNED says that rows start on 16 bytes and hold whole vectors.
#pragma once
#include "bfloat16.cuh"
#include "random.cuh"

using Operand = OPERAND;

// N aligned values as floats, or zeros if they are not `wanted`.
template <int N>
__device__ Vector<N> load_floats(const float* from, bool wanted) {
    Vector<N> values;
    for (int first = 0; first < N; first += 4) {
        Vector<4> part = {};
        if (wanted) part = load<4>(from + first);
        for (int i = 0; i < 4; i++) values[first + i] = part[i];
    }
    return values;
}

template <int N>
__device__ Vector<N> load_floats(const bfloat16* from, bool wanted) {
    Vector<N / 2, unsigned> pairs = {};
    if (wanted) pairs = load<N / 2>(reinterpret_cast<const unsigned*>(from));
    Vector<N> values;
    for (int i = 0; i < N; i++) values[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xFFFF0000u : pairs[i / 2] << 16);
    return values;
}

template <int N>
__device__ void store_floats(float* to, Vector<N> values) {
    for (int i = 0; i < N; i += 4) store(to + i, Vector<4>{values[i], values[i + 1], values[i + 2], values[i + 3]});
}

// A thread's N neighbouring columns in matrices of one width. Those past the edge read as 0, and are not written.
template <int N>
struct Columns {
    int first, width;

    __device__ bool has(int i) const { return first + (ALIGNED ? 0 : i) < width; }

    template <class T>
    __device__ Vector<N> read(const T* matrix, int64 row = 0, bool wanted = true) const {
        int64 at = row * width + first;
        Vector<N> values;
        if (ALIGNED) values = load_floats<N>(matrix + at, wanted && has(0));
        else for (int i = 0; i < N; i++) values[i] = wanted && has(i) ? widen(matrix[at + i]) : 0;
        return values;
    }

    template <class T>
    __device__ void write(T* matrix, int64 row, Vector<N> values) const {
        int64 at = row * width + first;
        if (ALIGNED && has(0)) store_floats(matrix + at, values);
        for (int i = 0; i < N; i++)
            if (!ALIGNED && has(i)) assign(matrix[at + i], values[i]);
    }
};

template <int N>
__device__ Vector<N> operator*(Vector<N> a, Vector<N> b) {
    for (int i = 0; i < N; i++) a[i] *= b[i];
    return a;
}

template <int N>
__device__ float total_of(Vector<N> values) {
    for (int i = 1; i < N; i++) values[0] += values[i];
    return values[0];
}

struct Dropout {
    Key key;
    unsigned threshold;
    float boost;

    __device__ Dropout(const unsigned* key_words, unsigned threshold, float boost)
        : key(threshold ? read_key(key_words) : Key{}), threshold(threshold), boost(boost) {}

    __device__ bool keeps(unsigned number) const { return random_bits(key, number) >= threshold; }

    template <int N>
    __device__ Vector<N> apply(Vector<N> values, Columns<N> columns, unsigned row) const {
        unsigned first = row * columns.width + columns.first;
        if (threshold)
            for (int i = 0; i < N; i++) values[i] = keeps(first + i) ? boost * values[i] : 0;
        return values;
    }
};

// The last `i < count` with `start(i) <= target`, where `start` never falls and `start(0) <= target`.
// The whole warp searches together, so 32 candidates cost one load, and 1,024 cost two.
template <class Start>
__device__ int last_start(int count, int target, Start start) {
    int first = 0;
    while (count > 1) {
        int step = (count + WARP - 1) / WARP, probe = threadIdx.x % WARP * step;
        int skipped = step * (__popc(__ballot_sync(WHOLE_WARP, probe < count && start(first + probe) <= target)) - 1);
        first += skipped;
        count = min(step, count - skipped);
    }
    return first;
}

// The text that holds `row`, or `texts` if it is spare.
__device__ inline int text_of(int row, const int* offsets, int texts) {
    return last_start(texts + 1, row, [&](int text) { return offsets[text]; });
}
