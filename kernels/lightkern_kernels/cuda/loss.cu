#include "teams.cuh"

extern "C" __global__ void bce_with_logits(float* losses, float* grad, const float* logits, const float* targets,
                                           const float* weights, float scale, int64 columns, int64 size,
                                           bool aligned) {
    for_each_vector(size, aligned, [&](auto zero, int64 i) {
        auto logit = load<zero.length>(logits + i), target = load<zero.length>(targets + i);
        auto loss = zero, slope = zero;
        for (int k = 0; k < zero.length; k++) {
            float weight = weights ? weights[(i + k) / columns] : 1;
            float small = expf(-fabsf(logit[k]));  // at most 1, so nothing overflows
            float sigmoid = (logit[k] >= 0 ? 1 : small) / (1 + small);
            loss[k] = weight * (fmaxf(logit[k], 0) - logit[k] * target[k] + log1pf(small));
            slope[k] = scale * weight * (sigmoid - target[k]);
        }
        store(losses + i, loss);
        store(grad + i, slope);
    });
}

// A team has one row, which it reads three times: after the first, from the cache.
// The targets are `labels` or `probabilities`, and the other is null.
extern "C" __global__ void cross_entropy(float* losses, float* grad, const float* logits, const int* labels,
                                         const float* probabilities, const float* weights, float scale, int64 rows,
                                         int classes, int team_size) {
    Team team = {1, team_size};
    bool active = team.index() < rows;
    int64 row = active ? team.index() : 0, start = row * classes;
    int end = active ? classes : 0;  // a spare team still takes part in the reductions
    int label = labels ? labels[row] : 0;
    float weight = weights ? weights[row] : 1;
    auto target = [&](int column) { return labels ? float(column == label) : probabilities[start + column]; };

    float largest = negative_infinity();
    for (int column = team.line(); column < end; column += team_size) largest = fmaxf(largest, logits[start + column]);
    largest = team_reduce(largest, 1, team_size, [](float a, float b) { return fmaxf(a, b); });

    enum { EXPONENTIALS, TARGETS, TARGET_LOGITS };
    Vector<4> sums = {};
    for (int column = team.line(); column < end; column += team_size) {
        float shifted = logits[start + column] - largest, share = target(column);
        sums[EXPONENTIALS] += expf(shifted);
        sums[TARGETS] += share;
        if (share != 0) sums[TARGET_LOGITS] += share * shifted;  // elsewhere a logit may be -inf
    }
    sums = team_sum(sums, 1, team_size);

    float normalizer = sums[TARGETS] / sums[EXPONENTIALS];
    for (int column = team.line(); column < end; column += team_size) {
        grad[start + column] = scale * weight * (expf(logits[start + column] - largest) * normalizer - target(column));
    }
    float loss = sums[TARGETS] * logf(sums[EXPONENTIALS]) - sums[TARGET_LOGITS];
    if (active && team.line() == 0) losses[row] = weight * loss;
}
