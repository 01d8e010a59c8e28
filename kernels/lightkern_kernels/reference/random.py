import numpy as np

from lightkern_kernels.interface import Array


def _mix(bits: Array) -> Array:
    """MurmurHash3's finalizer: each input bit flips about half of the output bits."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def random_bits(key: Array, indices: Array) -> Array:
    """32 random bits for each index (modulo 2**32). They depend on nothing else, so any thread can make them."""
    return _mix(_mix(indices.astype(np.uint32) + key[0]) ^ key[1])


def drop_threshold(rate: float) -> int:
    return int(rate * 2**32)


def draw_key(key: Array, state: Array) -> None:
    key[:] = random_bits(np.array([state[0], 0], np.uint32), 2 * int(state[1]) + np.arange(2))
    state[1:] += 1


def dropout(out: Array, x: Array, key: Array, rate: float) -> None:
    kept = random_bits(key, np.arange(len(x))) >= drop_threshold(rate)
    out[:] = np.where(kept, x * (1 / (1 - rate)), 0)
