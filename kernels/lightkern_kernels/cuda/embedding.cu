// Gather with a masked mean, and its scatter-add. In every kernel here, blockIdx.y picks a strip of columns.
#include "entries.cuh"
#include "teams.cuh"

__device__ inline int64 own_column(int lanes, int vector) {
    return (int64(blockIdx.y) * lanes + (threadIdx.x & (lanes - 1))) * vector;
}

// A team has one bag. The gathered rows live only in registers.
extern "C" __global__ void embedding_bag_forward(float* out, float* scales, const float* table, const int* ids,
                                                 const int* offsets, const float* weights, int bags, bool mean,
                                                 int width, int vector, int lanes, int team_size) {
    Team team = {lanes, team_size};
    int64 bag = team.index(), column = own_column(lanes, vector);
    bool active = bag < bags && column < width;  // the others still take part in the reductions
    int begin = active ? offsets[bag] : 0, end = active ? offsets[bag + 1] : 0;
    with_vector(vector, [&](auto zero) {
        float total = 0;
        auto sum = sum_terms<zero.length>(team, table + column, width, begin, end, [&](int64 position) {
            return Term{ids[position], weights ? weights[position] : 1};
        }, &total);
        sum = team_sum(sum, lanes, team_size);
        float scale = 1;
        if (mean) {
            total = weights ? team_sum(total, lanes, team_size) : end - begin;
            scale = total == 0 ? 0 : 1 / total;
        }
        if (team.line() != 0 || bag >= bags) return;
        if (active) store(out + bag * width + column, scale * sum);
        if (column == 0) scales[bag] = scale;
    });
}

// The scatter-add works on entries that are sorted by row, so each row has one owner and needs no atomics.
// Words follow Zipf's law: most rows have an entry or two, and a few have a good part of all. So
// - a short row is summed by one line of threads,
// - a long row by a whole block,
// - and a very long row by many blocks, in pieces, before one block adds up those.

template <int N>
__device__ Vector<N> sum_entries(Team team, const Entry* sorted, const float* upstream_column, int width, int begin,
                                 int end) {
    return sum_terms<N>(team, upstream_column, width, begin, end, [&](int64 i) {
        Entry entry = sorted[i];
        return Term{entry.bag, entry.weight};
    });
}

// A block has `piece` neighbouring entries, and sums them if they all belong to one row.
extern "C" __global__ void sum_pieces(float* pieces, const Entry* sorted, const Totals* totals, const float* upstream,
                                      int piece, int width, int vector, int lanes) {
    int begin = blockIdx.x * piece, end = begin + piece;
    if (end > totals->entries || sorted[begin].row != sorted[end - 1].row) return;
    Team block = {lanes, BLOCK};
    int64 column = own_column(lanes, vector);
    with_vector(vector, [&](auto sum) {
        if (column < width) sum = sum_entries<sum.length>(block, sorted, upstream + column, width, begin, end);
        sum = team_sum(sum, lanes, BLOCK);
        if (column < width && block.line() == 0) store(pieces + int64(blockIdx.x) * width + column, sum);
    });
}

// Add `rate[0] * scale` times each row's sum to that row of the table `out`.
// Or, given `rows`, `count` and `slots`, list the sums in `out`. `pieces` is null if they were not summed.
extern "C" __global__ void sum_rows(float* out, int* rows, int* count, int* slots, const float* rate, float scale,
                                    const Entry* sorted, const Totals* totals, const Run* runs, const int* long_runs,
                                    const float* upstream, const float* pieces, int piece, int short_row, int width,
                                    int vector, int lanes) {
    Totals total = *totals;
    if (count && grid_thread() == 0 && blockIdx.y == 0) count[0] = total.rows;
    float factor = rate ? rate[0] * scale : scale;
    int64 column = own_column(lanes, vector);

    with_vector(vector, [&](auto zero) {
        constexpr int N = zero.length;
        // A table's row is asked for before its sum is worked out, since it comes from slower memory.
        auto old_value = [&](int row) { return count ? Vector<N>{} : load<N>(out + int64(row) * width + column); };
        auto finish = [&](int run, int row, Vector<N> old, Vector<N> sum) {
            store(out + int64(count ? run : row) * width + column, old + factor * sum);
            if (count && column == 0) rows[run] = row, slots[row] = run;
        };

        Team block = {lanes, BLOCK};
        for (int turn = blockIdx.x; turn < total.long_rows; turn += gridDim.x) {
            int run = long_runs[turn], row = runs[run].row, begin = runs[run].start, end = runs[run + 1].start;
            Vector<N> sum = {};
            if (column < width) {
                int first_piece = (begin + piece - 1) / piece, last_piece = end / piece;
                if (pieces && first_piece < last_piece) {
                    auto whole = [](int64 i) { return Term{i, 1}; };
                    sum = sum_entries<N>(block, sorted, upstream + column, width, begin, first_piece * piece);
                    sum = sum + sum_terms<N>(block, pieces + column, width, first_piece, last_piece, whole);
                    begin = last_piece * piece;
                }
                sum = sum + sum_entries<N>(block, sorted, upstream + column, width, begin, end);
            }
            sum = team_sum(sum, lanes, BLOCK);
            if (column < width && block.line() == 0) finish(run, row, old_value(row), sum);
        }

        // Short rows are dealt out from the last block down, since the first blocks have the long ones.
        if (column >= width) return;
        Team line = {lanes, lanes};
        int lines = block.lines(), first = (gridDim.x - 1 - blockIdx.x) * lines + block.line();
        for (int64 run = first; run < total.rows; run += gridDim.x * lines) {
            Run own = runs[run];
            int end = runs[run + 1].start;
            if (end - own.start > short_row) continue;
            Vector<N> old = old_value(own.row);
            finish(run, own.row, old, sum_entries<N>(line, sorted, upstream + column, width, own.start, end));
        }
    });
}
