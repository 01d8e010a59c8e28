#include "common.cuh"
#include "random.cuh"

// Floats are copied as their bits.
extern "C" __global__ void take_slice(int* out, const int* source, const int* cursor, int64 size, bool aligned) {
    source += cursor[0] * size;
    for_each_vector(size, aligned, [&](auto zero, int64 i) { store(out + i, load<zero.length>(source + i)); });
}

struct Span {
    int start, length;
};

__device__ inline Span picked_span(const int* offsets, int pick) {
    return pick < 0 ? Span{} : Span{offsets[pick], offsets[pick + 1] - offsets[pick]};
}

// A block packs a run of bags. To know where they go without waiting for other blocks, it counts what comes before
// them itself. Whether a position is dropped depends only on where it would have landed, so that needs no memory.
extern "C" __global__ void take_bags(int* out_ids, int* out_offsets, float* out_weights, const int* ids,
                                     const int* offsets, const float* weights, const int* picks, int bags,
                                     int bags_per_block, const unsigned* key_words, unsigned threshold, float boost) {
    int first = blockIdx.x * bags_per_block, last = min(first + bags_per_block, bags);
    Key key = key_words ? read_key(key_words) : Key{};
    auto is_kept = [&](int landing) { return !key_words || random_bits(key, landing) >= threshold; };

    int landing = 0;  // where the next bag would start if nothing were dropped
    for (int bag = threadIdx.x; bag < first; bag += BLOCK) landing += picked_span(offsets, picks[bag]).length;
    landing = block_sum(landing);
    int packed = landing;  // where it does start
    if (key_words) {
        int kept = 0;
        for (int earlier = threadIdx.x; earlier < landing; earlier += BLOCK) kept += is_kept(earlier);
        packed = block_sum(kept);
    }

    if (grid_thread() == 0) out_offsets[0] = 0;
    for (int bag = first; bag < last; bag++) {
        Span span = picked_span(offsets, picks[bag]);
        for (int done = 0; done < span.length; done += BLOCK) {
            int i = done + threadIdx.x;
            bool kept = i < span.length && is_kept(landing + i);
            Scan scan = key_words ? block_scan(kept) : Scan{i - done, min(BLOCK, span.length - done)};
            if (kept) {
                out_ids[packed + scan.before] = ids[span.start + i];
                if (weights && out_weights) out_weights[packed + scan.before] = boost * weights[span.start + i];
            }
            packed += scan.total;
        }
        landing += span.length;
        if (threadIdx.x == 0) out_offsets[bag + 1] = packed;
    }
}

// A block has one row.
extern "C" __global__ void take_dense(float* out, const int* ids, const int* offsets, const float* weights,
                                      const int* picks, int64 columns) {
    out += blockIdx.x * columns;
    Span span = picked_span(offsets, picks[blockIdx.x]);
    for (int64 column = threadIdx.x; column < columns; column += blockDim.x) out[column] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < span.length; i += blockDim.x) {
        out[ids[span.start + i]] = weights ? weights[span.start + i] : 1;
    }
}
