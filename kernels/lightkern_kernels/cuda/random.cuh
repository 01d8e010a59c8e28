// The generator of reference/random.py.
#pragma once

__device__ inline unsigned mix(unsigned bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    return bits ^ bits >> 16;
}

struct Key {
    unsigned first, second;
};

__device__ inline Key read_key(const unsigned* key) { return {key[0], key[1]}; }

__device__ inline unsigned random_bits(Key key, unsigned index) { return mix(mix(index + key.first) ^ key.second); }
