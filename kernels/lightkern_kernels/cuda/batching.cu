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

constexpr int ROUNDS = 4;  // positions that a thread asks for before it waits for the first

// In these kernels a block has a run of bags. Whether a position is dropped depends only on where it would have landed.
struct Packer {
    int first, last;
    int landing = 0;  // where the next bag would start if nothing were dropped
    bool dropping;
    Key key;
    unsigned threshold;

    __device__ Packer(const int* offsets, const int* picks, int bags, int bags_per_block, const unsigned* key_words,
                      unsigned threshold)
        : first(blockIdx.x * bags_per_block), last(min(first + bags_per_block, bags)), dropping(key_words),
          key(key_words ? read_key(key_words) : Key{}), threshold(threshold) {
        for (int bag = threadIdx.x; bag < first; bag += BLOCK) landing += picked_span(offsets, picks[bag]).length;
        landing = block_sum(landing);
    }

    __device__ bool keeps(int place) const { return !dropping || random_bits(key, place) >= threshold; }

    __device__ int kept_between(int begin, int end) const {
        int kept = 0;
        for (int place = begin + threadIdx.x; place < end; place += BLOCK) kept += keeps(place);
        return block_sum(kept);
    }
};

// Each bag's length after dropout, in the place of its end.
extern "C" __global__ void count_kept(int* out_offsets, const int* offsets, const int* picks, int bags,
                                      int bags_per_block, const unsigned* key_words, unsigned threshold) {
    Packer packer(offsets, picks, bags, bags_per_block, key_words, threshold);
    for (int bag = packer.first; bag < packer.last; bag++) {
        int end = packer.landing + picked_span(offsets, picks[bag]).length;
        int kept = packer.kept_between(packer.landing, end);
        if (threadIdx.x == 0) out_offsets[bag + 1] = kept;
        packer.landing = end;
    }
}

// One block turns those lengths into offsets.
extern "C" __global__ void add_up_lengths(int* out_offsets, int bags) {
    if (threadIdx.x == 0) out_offsets[0] = 0;
    for (int first = 0, total = 0; first < bags; first += BLOCK) {
        int bag = first + threadIdx.x, length = bag < bags ? out_offsets[bag + 1] : 0;
        Scan scan = block_scan(length);
        if (bag < bags) out_offsets[bag + 1] = total + scan.before + length;
        total += scan.total;
    }
}

// Unless the offsets are `counted` already, a block counts what comes before its bags itself, and waits for no other.
extern "C" __global__ void take_bags(int* out_ids, int* out_offsets, float* out_weights, const int* ids,
                                     const float* weights, float boost, bool counted, const int* offsets,
                                     const int* picks, int bags, int bags_per_block, const unsigned* key_words,
                                     unsigned threshold) {
    Packer packer(offsets, picks, bags, bags_per_block, key_words, threshold);
    int packed = packer.landing;  // where the next bag does start
    if (packer.dropping) packed = counted ? out_offsets[packer.first] : packer.kept_between(0, packer.landing);
    bool weighted = weights && out_weights;

    if (!counted && grid_thread() == 0) out_offsets[0] = 0;
    for (int bag = packer.first; bag < packer.last; bag++) {
        Span span = picked_span(offsets, picks[bag]);
        for (int done = 0; done < span.length; done += ROUNDS * BLOCK) {
            int held_ids[ROUNDS];
            float held_weights[ROUNDS];
#pragma unroll
            for (int k = 0; k < ROUNDS; k++) {
                int i = done + k * BLOCK + threadIdx.x;
                held_ids[k] = i < span.length ? ids[span.start + i] : 0;
                held_weights[k] = i < span.length && weighted ? weights[span.start + i] : 0;
            }
#pragma unroll
            for (int k = 0; k < ROUNDS; k++) {
                int start = done + k * BLOCK, i = start + threadIdx.x;
                if (start >= span.length) break;
                bool kept = i < span.length && packer.keeps(packer.landing + i);
                Scan scan = packer.dropping ? block_scan(kept) : Scan{i - start, min(BLOCK, span.length - start)};
                if (kept) out_ids[packed + scan.before] = held_ids[k];
                if (kept && weighted) out_weights[packed + scan.before] = boost * held_weights[k];
                packed += scan.total;
            }
        }
        packer.landing += span.length;
        if (!counted && threadIdx.x == 0) out_offsets[bag + 1] = packed;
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
