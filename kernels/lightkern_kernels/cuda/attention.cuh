// Attention over packed texts, on the tiles of whichever tiles_*.cuh was included first.
//
// A block owns some rows of one text and one head (blockIdx.y), 16 for each warp, and sweeps over that text's other
// rows, STEP at a time. It owns queries in the forward pass, and either queries or keys in the backward pass, which
// works the scores out again on both sides. Each result thus has one writer and a fixed order of addition.
#pragma once
#include "tiles.cuh"

constexpr int BLOCK_ROWS = WARPS * WARP_ROWS;
constexpr float LOG2_E = 1.44269504f, LN_2 = 0.69314718f;  // scores are kept in base 2, which the hardware raises

// A warp's share. Text `t` has the blocks from `offsets[t] / BLOCK_ROWS + t` on, which leaves at most one idle, so
// the grid follows the buffer and not the longest text. The spare rows are a last text, with no others.
struct Work {
    bool any;                 // in the whole block
    int first, count, place;  // the warp's own rows, and how far into their text they start
    int first_other, others;

    __device__ Work(int block, const int* own_offsets, const int* other_offsets, int texts, int own_rows) {
        auto first_block = [&](int text) { return own_offsets[text] / BLOCK_ROWS + text; };
        int text = last_start(texts + 1, block, first_block);
        int start = own_offsets[text], length = (text < texts ? own_offsets[text + 1] : own_rows) - start;
        first_other = other_offsets[text];
        others = text < texts ? other_offsets[text + 1] - first_other : 0;
        place = (block - first_block(text)) * BLOCK_ROWS;
        any = place < length;
        place += threadIdx.x / WARP * WARP_ROWS;
        count = min(length - place, WARP_ROWS);
        first = start + min(place, length);
    }
};

// The block's head in a matrix whose rows are `stride` long.
template <class T>
struct Head {
    T* matrix;
    int stride, size;

    __device__ T* row(int index) const { return matrix + int64(index) * stride + blockIdx.y * size; }
    __device__ Rows own(Work work) const { return {row(work.first), stride, work.count, size}; }
    __device__ Rows others(Work work) const { return {row(work.first_other), stride, work.others, size}; }

    __device__ void write(Work work, const Sums& sums, float factor) const {
#pragma unroll
        for (int part = 0; part < HEAD / STEP; part++) {
            Line line = sums.part(part);
            if (own_row() >= work.count) continue;
#pragma unroll
            for (int i = 0; i < Line::length; i += 4) {
                Columns<4> columns = {part * STEP + own_column(i), size};
                columns.write(row(work.first + own_row()), 0, factor * line.runs[i / 4]);
            }
        }
    }
};

using Input = Head<const Operand>;
using Output = Head<Operand>;

template <int OWNED>
struct alignas(128) Shared {
    Element tiles[2][STEP * STRIDE];
    Scratch<OWNED> of_warp[WARPS];

    __device__ Scratch<OWNED>& scratch() { return of_warp[threadIdx.x / WARP]; }
};

// Brings the other rows of two matrices into the two tiles.
struct Sweep {
    Rows rows[2];
    Transfer transfers[2];

    __device__ Sweep(Rows first, Rows second) : rows{first, second} { fetch(0); }

    __device__ void fetch(int first) {
        transfers[0].fetch(rows[0], first);
        transfers[1].fetch(rows[1], first);
    }

    __device__ void advance(Element (*tiles)[STEP * STRIDE], int first) {
        __syncthreads();
        transfers[0].put(tiles[0], rows[0], first);
        transfers[1].put(tiles[1], rows[1], first);
        fetch(first + STEP);
        __syncthreads();
    }
};

// Where a query's log-sum and mean are. Dropout numbers its probabilities from `longest` times this.
__device__ inline int64 line_of(int query) { return int64(query) * gridDim.y + blockIdx.y; }

extern "C" __global__ void __launch_bounds__(THREADS, 3)
attention_forward(Operand* out, float* log_sums, const Operand* queries, const Operand* keys_values,
                  const int* query_offsets, const int* key_offsets, int texts, int query_rows, int size, int longest,
                  float scale, const unsigned* key, unsigned threshold, float boost) {
    __shared__ Shared<1> shared;
    Work work(blockIdx.x, query_offsets, key_offsets, texts, query_rows);
    if (!work.any) return;
    int width = gridDim.y * size;
    Input keys = {keys_values, 2 * width, size}, values = {keys_values + width, 2 * width, size};
    Sweep sweep(keys.others(work), values.others(work));
    Dropout dropout(key, threshold, boost);
    Own asking(shared.scratch(), 0, Input{queries, width, size}.own(work));
    RowScaler scaler(shared.scratch());
    Sums mixed(shared.scratch());
    int64 line = line_of(work.first + own_row());
    float highest = negative_infinity(), total = 0;  // of the row's scores so far; the total is this lane's half

#pragma unroll 1
    for (int done = 0; done < work.others; done += STEP) {
        sweep.advance(shared.tiles, done);
        if (work.count <= 0) continue;
        Line scores = asking.times(shared.tiles[0]);
        float before = highest;
#pragma unroll
        for (int i = 0; i < Line::length; i++) {
            scores[i] = done + own_column(i) < work.others ? scale * LOG2_E * scores[i] : negative_infinity();
            highest = fmaxf(highest, scores[i]);
        }
        highest = fmaxf(highest, shuffle_xor(highest, 1));
        float shrink = exp2f(before - highest);
        total *= shrink;
#pragma unroll
        for (int i = 0; i < Line::length; i++) total += scores[i] = exp2f(scores[i] - highest);
        if (threshold) {
#pragma unroll
            for (int i = 0; i < Line::length; i++)
                if (!dropout.keeps(unsigned(line) * longest + done + own_column(i))) scores[i] = 0;
        }
        if (done) scaler.scale(mixed, shrink);
        mixed.add(scores, shared.tiles[1]);
    }
    if (work.count <= 0) return;
    total += shuffle_xor(total, 1);
    Output{out, width, size}.write(work, mixed, work.others ? boost / total : 0);
    if (own_row() < work.count && threadIdx.x % 2 == 0)
        log_sums[line] = work.others ? LN_2 * highest + logf(total) : 0;
}

// Softmax's gradient subtracts a mean under the probabilities, which is this dot product. Eight lanes share each.
extern "C" __global__ void __launch_bounds__(BLOCK)
attention_means(float* means, const Operand* grad_out, const Operand* out, int64 lines, int size) {
    int64 line = grid_thread() / 8;
    float sum = 0;
#pragma unroll
    for (int first = 0; first < HEAD; first += 32) {
        Columns<4> columns = {first + int(threadIdx.x % 8) * 4, size};
        sum += total_of(columns.read(grad_out, line, line < lines) * columns.read(out, line, line < lines));
    }
    sum = team_sum(sum, 1, 8);
    if (line < lines && threadIdx.x % 8 == 0) means[line] = sum;
}

struct Backward {
    Input queries, keys, values, grad_out;
    const float *log_sums, *means;
    int longest;
    float scale;
    Dropout dropout;

    // The gradient of the owned queries; or those of the owned keys and values, from the transposed scores.
    template <bool OWNS_KEYS>
    __device__ void run(Shared<2>& shared, Work work, Output first_out, Output second_out) const {
        if (!work.any) return;
        Sweep sweep((OWNS_KEYS ? queries : keys).others(work), (OWNS_KEYS ? grad_out : values).others(work));
        Own first(shared.scratch(), 0, (OWNS_KEYS ? keys : queries).own(work));
        Own second(shared.scratch(), 1, (OWNS_KEYS ? values : grad_out).own(work));
        Sums of_first(shared.scratch()), of_second(shared.scratch());

#pragma unroll 1
        for (int done = 0; done < work.others; done += STEP) {
            // A lane loads for its own query. If it owns a key, it loads for one of the tile's queries, and shares.
            int place = OWNS_KEYS ? done + threadIdx.x % STEP : own_row();
            bool exists = place < (OWNS_KEYS ? work.others : work.count);
            int64 line = line_of((OWNS_KEYS ? work.first_other : work.first) + place);
            float log_sum = exists ? log_sums[line] : 0, mean = exists ? means[line] : 0;
            sweep.advance(shared.tiles, done);
            if (work.count <= 0) continue;

            Line weights = first.times(shared.tiles[0]), slopes = second.times(shared.tiles[1]);
            unsigned first_number = unsigned(OWNS_KEYS ? line_of(work.first_other + done) : line) * longest +
                                    (OWNS_KEYS ? work.place + own_row() : done);
            unsigned numbers_apart = OWNS_KEYS ? gridDim.y * longest : 1;
#pragma unroll
            for (int i = 0; i < Line::length; i++) {
                int column = own_column(i);
                auto of_query = [&](float held) { return OWNS_KEYS ? __shfl_sync(WHOLE_WARP, held, column) : held; };
                float probability = exp2f(scale * LOG2_E * weights[i] - of_query(LOG2_E * log_sum));
                if (done + column >= work.others) probability = 0;
                float kept = dropout.keeps(first_number + column * numbers_apart) ? dropout.boost : 0;
                weights[i] = probability * kept;
                slopes[i] = probability * (slopes[i] * kept - of_query(mean));
            }
            of_first.add(slopes, shared.tiles[0]);
            if (OWNS_KEYS) of_second.add(weights, shared.tiles[1]);
        }
        if (work.count <= 0) return;
        first_out.write(work, of_first, scale);
        if (OWNS_KEYS) second_out.write(work, of_second, 1);
    }
};

// The first `key_blocks` own keys, and the others own queries. One launch runs both, side by side.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
attention_backward(Operand* grad_queries, Operand* grad_keys_values, const Operand* grad_out, const float* log_sums,
                   const float* means, int key_blocks, int key_rows, const Operand* queries, const Operand* keys_values,
                   const int* query_offsets, const int* key_offsets, int texts, int query_rows, int size, int longest,
                   float scale, const unsigned* key, unsigned threshold, float boost) {
    __shared__ Shared<2> shared;
    int width = gridDim.y * size;
    Input keys = {keys_values, 2 * width, size}, values = {keys_values + width, 2 * width, size};
    Backward backward = {{queries, width, size}, keys, values, {grad_out, width, size}, log_sums, means, longest, scale,
                         Dropout(key, threshold, boost)};
    if (blockIdx.x < key_blocks) {
        Work work(blockIdx.x, key_offsets, query_offsets, texts, key_rows);
        Output of_keys = {grad_keys_values, 2 * width, size}, of_values = {grad_keys_values + width, 2 * width, size};
        backward.run<true>(shared, work, of_keys, of_values);
    } else {
        Work work(blockIdx.x - key_blocks, query_offsets, key_offsets, texts, query_rows);
        backward.run<false>(shared, work, {grad_queries, width, size}, {});
    }
}
