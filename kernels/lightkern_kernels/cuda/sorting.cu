// Sort a gradient's entries by row, and find each row's run.
//
// The sort is stable, so the entries of a row stay in the order of their positions. That fixes the order of every
// sum, which is what makes the scatter-add deterministic.
#include "entries.cuh"

constexpr int SPARE = 0x7FFFFFFF;  // in place of the row of a spare position

// The bag that holds a position between offsets[0] and offsets[bags].
__device__ inline int find_bag(const int* offsets, int bags, int position) {
    int low = 0, high = bags;
    while (high - low > 1) {
        int middle = low + (high - low) / 2;
        if (offsets[middle] <= position) low = middle;
        else high = middle;
    }
    return low;
}

__device__ inline Entry make_entry(const int* ids, const int* offsets, const float* weights, const float* scales,
                                   int bags, int position) {
    float weight = weights ? weights[position] : 1;
    if (weight == 0 || position < offsets[0]) return {SPARE};
    int bag = find_bag(offsets, bags, position);
    return scales[bag] == 0 ? Entry{SPARE} : Entry{ids[position], bag, weight * scales[bag]};
}

// Few positions: one launch. An entry's place is the number of entries that belong before it. Each block copies all
// rows to shared memory, and its warps count them for the block's own 32 positions.
extern "C" __global__ void rank_sort(Entry* sorted, Totals* totals, const int* ids, const int* offsets,
                                     const float* weights, const float* scales, int bags) {
    extern __shared__ int rows[];
    __shared__ int places[WARP];
    int begin = offsets[0], end = offsets[bags], first = blockIdx.x * WARP;
    if (first >= end && blockIdx.x != 0) return;

    int own = first + threadIdx.x;
    Entry entry = threadIdx.x < WARP && own < end ? make_entry(ids, offsets, weights, scales, bags, own) : Entry{SPARE};
#pragma unroll 8
    for (int position = threadIdx.x; position < end; position += BLOCK) {
        int id = ids[position];
        float weight = weights ? weights[position] : 1;
        rows[position] = position < begin || weight == 0 ? SPARE : id;
    }
    __syncthreads();
    for (int bag = threadIdx.x; bag < bags; bag += BLOCK) {
        if (scales[bag] != 0) continue;
        for (int position = offsets[bag]; position < offsets[bag + 1]; position++) rows[position] = SPARE;
    }
    __syncthreads();

    int lane = threadIdx.x % WARP;
    for (int position = first + threadIdx.x / WARP; position < min(first + WARP, end); position += BLOCK / WARP) {
        int row = rows[position], before = 0;
        if (row == SPARE) continue;
        for (int other = lane; other < position; other += WARP) before += rows[other] <= row;
        for (int other = position + lane; other < end; other += WARP) before += rows[other] < row;
        before = warp_sum(before);
        if (lane == 0) places[position - first] = before;
    }
    __syncthreads();
    if (entry.row != SPARE) sorted[places[threadIdx.x]] = entry;

    if (blockIdx.x != 0) return;
    int live = 0;
    for (int position = threadIdx.x; position < end; position += BLOCK) live += rows[position] != SPARE;
    live = block_sum(live);
    if (threadIdx.x == 0) *totals = {live, 0, 0};
}

// Many positions: a radix sort, lowest digit first. A block has one tile of the entries, and thread `d` looks after
// digit `d`. The first pass leaves the spare entries out.

constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS;
constexpr int ROUNDS = 8, TILE = ROUNDS * BLOCK;
static_assert(DIGITS == BLOCK);

__device__ inline int digit_of(int row, int shift) { return row >> shift & (DIGITS - 1); }

extern "C" __global__ void list_entries(Entry* entries, const int* ids, const int* offsets, const float* weights,
                                        const float* scales, int bags) {
    int64 position = grid_thread();
    if (position < offsets[bags]) entries[position] = make_entry(ids, offsets, weights, scales, bags, position);
}

// counts[tile, digit]
extern "C" __global__ void count_digits(int* counts, const Entry* entries, const int* size, int shift) {
    __shared__ int of_digit[DIGITS];
    of_digit[threadIdx.x] = 0;
    int rows[ROUNDS];
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        int64 i = int64(blockIdx.x) * TILE + round * BLOCK + threadIdx.x;
        rows[round] = i < size[0] ? entries[i].row : SPARE;
    }
    __syncthreads();
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        if (rows[round] != SPARE) atomicAdd(&of_digit[digit_of(rows[round], shift)], 1);
    }
    __syncthreads();
    counts[grid_thread()] = of_digit[threadIdx.x];
}

// A block has one digit. Each tile's count becomes that of all earlier tiles, and counts[tiles] the total.
extern "C" __global__ void scan_digits(int* counts, int tiles) {
    int total = 0;
    for (int first = 0; first < tiles; first += BLOCK) {
        int tile = first + threadIdx.x;
        Scan scan = block_scan(tile < tiles ? counts[tile * DIGITS + blockIdx.x] : 0);
        if (tile < tiles) counts[tile * DIGITS + blockIdx.x] = total + scan.before;
        total += scan.total;
    }
    if (threadIdx.x == 0) counts[tiles * DIGITS + blockIdx.x] = total;
}

// The mask of the live lanes that have this digit. __match_any_sync slows down as the values grow more varied.
__device__ inline unsigned lanes_with(int digit, bool live) {
    unsigned lanes = __ballot_sync(WHOLE_WARP, live);
#pragma unroll
    for (int bit = 0; bit < DIGIT_BITS; bit++) {
        unsigned set = __ballot_sync(WHOLE_WARP, digit >> bit & 1);
        lanes &= digit >> bit & 1 ? set : ~set;
    }
    return lanes;
}

// Entries go in order of digit, then tile, then warp, then round, then lane. `totals` is null after the first pass.
extern "C" __global__ void place_by_digit(Entry* out, Totals* totals, const Entry* entries, const int* size,
                                          const int* counts, bool scanned, int shift) {
    __shared__ int of_warp[BLOCK / WARP][DIGITS];  // each warp's count of each digit, and then where they start
    int64 tile_start = int64(blockIdx.x) * TILE;
    if (tile_start >= size[0] && blockIdx.x != 0) return;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    for (int digit = lane; digit < DIGITS; digit += WARP) of_warp[warp][digit] = 0;
    __syncwarp();

    Entry held[ROUNDS];
    int ranks[ROUNDS];  // among the warp's entries of the same digit
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        int64 i = tile_start + (warp * ROUNDS + round) * WARP + lane;
        held[round] = i < size[0] ? entries[i] : Entry{SPARE};
    }
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        int digit = digit_of(held[round].row, shift);
        unsigned peers = lanes_with(digit, held[round].row != SPARE);
        ranks[round] = of_warp[warp][digit] + __popc(peers & ((1u << lane) - 1));
        __syncwarp();
        if (peers >> lane == 1) of_warp[warp][digit] = ranks[round] + 1;  // the last of the peers
        __syncwarp();
    }

    int in_earlier_tiles = 0, in_all_tiles = 0;
    if (scanned) {
        in_earlier_tiles = counts[grid_thread()];
        in_all_tiles = counts[grid_threads() + threadIdx.x];
    } else {
#pragma unroll 8
        for (unsigned tile = 0; tile < gridDim.x; tile++) {
            int count = counts[tile * DIGITS + threadIdx.x];
            in_earlier_tiles += tile < blockIdx.x ? count : 0;
            in_all_tiles += count;
        }
    }
    Scan lower_digits = block_scan(in_all_tiles);  // its barriers also complete `of_warp`
    if (totals && grid_thread() == 0) *totals = {lower_digits.total, 0, 0};
    int start = lower_digits.before + in_earlier_tiles;
    for (int other = 0; other < BLOCK / WARP; other++) {
        int count = of_warp[other][threadIdx.x];
        of_warp[other][threadIdx.x] = start;
        start += count;
    }
    __syncthreads();
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        if (held[round].row != SPARE) out[of_warp[warp][digit_of(held[round].row, shift)] + ranks[round]] = held[round];
    }
}

// Runs. A block has `share` neighbouring entries.

__device__ inline bool starts_run(const Entry* sorted, int64 i) {
    return (i == 0) | (sorted[i].row != sorted[max(i - 1, 0LL)].row);  // no branch between the two loads
}

__device__ inline int runs_between(const Entry* sorted, int64 begin, int64 end) {
    int count = 0;
#pragma unroll 4
    for (int64 i = begin + threadIdx.x; i < end; i += BLOCK) count += starts_run(sorted, i);
    return block_sum(count);
}

extern "C" __global__ void count_runs(int* counts, const Entry* sorted, const Totals* totals, int64 share) {
    int count = runs_between(sorted, blockIdx.x * share, min((blockIdx.x + 1) * share, int64(totals->entries)));
    if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

// List the runs, and the indices of those longer than `short_row`. The order of that second list is left to chance,
// and affects only which block sums which row. Without `counts`, a block counts the earlier runs itself.
extern "C" __global__ void list_runs(Run* runs, int* long_runs, Totals* totals, const Entry* sorted, const int* counts,
                                     int64 share, int short_row) {
    int size = totals->entries;
    int64 begin = blockIdx.x * share, end = min(begin + share, int64(size));
    if (begin >= size) return;

    int listed = 0;
    if (counts) {
        for (unsigned block = threadIdx.x; block < blockIdx.x; block += BLOCK) listed += counts[block];
        listed = block_sum(listed);
    } else {
        listed = runs_between(sorted, 0, begin);
    }
    for (int64 first = begin; first < end; first += BLOCK) {
        int64 i = first + threadIdx.x;
        bool starts = i < end && starts_run(sorted, i);
        Scan scan = block_scan(starts);
        if (starts) {
            int run = listed + scan.before, row = sorted[i].row;
            runs[run] = {row, int(i)};
            bool is_long = i + short_row < size && sorted[i + short_row].row == row;
            if (is_long) long_runs[atomicAdd(&totals->long_rows, 1)] = run;
        }
        listed += scan.total;
    }
    if (end == size && threadIdx.x == 0) {
        runs[listed] = {SPARE, size};
        totals->rows = listed;
    }
}
