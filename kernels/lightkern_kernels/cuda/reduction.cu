#include "teams.cuh"

// out[outer, parts, inner] = scale * the sums of x[outer, middle, inner] over each part of its middle axis.
// A team has one strip of one part.
extern "C" __global__ void sum_parts(float* out, const float* x, float scale, int64 outer, int64 middle, int64 inner,
                                     int parts, int vector, int lanes, int64 strips, int team_size) {
    Team team = {lanes, team_size};
    int64 result = team.index() / strips, column = (team.index() % strips * lanes + team.lane()) * vector;
    int64 part_size = (middle + parts - 1) / parts, begin = result % parts * part_size;
    bool active = result < outer * parts && column < inner;
    with_vector(vector, [&](auto sum) {
        if (active) {
            const float* first = x + result / parts * middle * inner + column;
            auto term = [](int64 row) { return Term{row, 1}; };
            sum = sum_terms<sum.length>(team, first, inner, begin, min(begin + part_size, middle), term);
        }
        sum = team_sum(sum, lanes, team_size);
        if (active && team.line() == 0) store(out + result * inner + column, scale * sum);
    });
}

extern "C" __global__ void repeat_middle(float* out, const float* x, float scale, int64 middle, int64 inner,
                                         int64 size, bool aligned) {
    for_each_vector(size, aligned, [&](auto zero, int64 i) {
        store(out + i, scale * load<zero.length>(x + i / (middle * inner) * inner + i % inner));
    });
}

// One thread.
extern "C" __global__ void append(float* log, int* cursor, const float* value, int64 length) {
    log[cursor[0] % length] = value[0];
    cursor[0] += 1;
}
