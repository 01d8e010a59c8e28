import numpy as np

from lightkern_kernels.cpu.compiling import helper
from lightkern_kernels.cpu.launching import Part, kernel, share
from lightkern_kernels.cpu.simd import LANES
from lightkern_kernels.interface import Array

U32 = np.uint32  # Numba widens every integer result to 64 bits; narrowing each again gives 16 lanes, not 8


@helper
def _mix(bits: np.uint32) -> np.uint32:
    bits = U32(U32(bits ^ (bits >> U32(16))) * U32(0x85EBCA6B))
    bits = U32(U32(bits ^ (bits >> U32(13))) * U32(0xC2B2AE35))
    return U32(bits ^ (bits >> U32(16)))


@helper
def random_bits(key: tuple[np.uint32, np.uint32], index: int) -> np.uint32:
    return _mix(U32(_mix(U32(U32(index) + key[0])) ^ key[1]))


@helper
def drop_threshold(rate: float) -> np.uint32:
    return U32(rate * 2.0**32)


@kernel(work=lambda *_: 0)
def draw_key(part: Part, key: Array, state: Array) -> None:
    for word in range(2):
        key[word] = random_bits((state[0], U32(0)), 2 * int(state[1]) + word)
    state[1] += 1


@kernel()
def dropout(part: Part, out: Array, x: Array, key: Array, rate: float) -> None:
    start, stop = share(part, len(out), LANES)
    mine, source, words = out[start:stop], x[start:stop], (key[0], key[1])
    threshold, boost = drop_threshold(rate), np.float32(1 / (1 - rate))
    for i in range(len(mine)):
        boosted = source[i] * boost
        mine[i] = boosted if random_bits(words, start + i) >= threshold else np.float32(0)
