#include "common.cuh"
#include "random.cuh"

// One thread.
extern "C" __global__ void draw_key(unsigned* key, unsigned* state) {
    Key seed = {state[0], 0};
    unsigned draws = state[1];
    key[0] = random_bits(seed, 2 * draws);
    key[1] = random_bits(seed, 2 * draws + 1);
    state[1] = draws + 1;
}

extern "C" __global__ void dropout(float* out, const float* x, const unsigned* key_words, unsigned threshold,
                                   float boost, int64 size, bool aligned) {
    Key key = read_key(key_words);
    for_each_vector(size, aligned, [&](auto zero, int64 i) {
        auto values = load<zero.length>(x + i);
        for (int k = 0; k < zero.length; k++) values[k] = random_bits(key, i + k) >= threshold ? boost * values[k] : 0;
        store(out + i, values);
    });
}
