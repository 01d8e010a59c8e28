"""Hash tables of 40-bit keys. A slot is one uint64: a key, then 24 bits of its id or its count; 0 if it is empty."""

import numpy as np

from lightkern.text.tokens import KEY_BITS
from lightkern_kernels.cpu.compiling import helper, jit
from lightkern_kernels.cpu.simd import prefetch

u64 = np.uint64
VALUE_BITS = u64(64 - KEY_BITS)
MAX_VALUE = u64((1 << 64 - KEY_BITS) - 1)
AHEAD = 32  # how many keys early a slot is prefetched: look-ups in a large table wait on memory


def build_table(keys: np.ndarray, values: np.ndarray, room: int = 0) -> np.ndarray:
    """A table of distinct `keys`, which stays at most half full with `room` more."""
    slots = np.zeros(1 << (max(3 * len(keys), 2 * (len(keys) + room))).bit_length(), u64)
    _store(slots, keys << VALUE_BITS | values.astype(u64))
    return slots


class KeyCounter:
    """Counts keys in bounded memory: past `limit` of them, it forgets the rarer half."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.slots = np.zeros(1, u64)
        self.size = 0

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Count the flat `keys`. Returns the int32 positions of those that it did not know."""
        if 2 * (self.size + len(keys)) >= len(self.slots):
            kept, counts = self.commonest(self.limit // 2) if self.size > self.limit else self.items()
            self.slots, self.size = build_table(kept, counts, room=len(keys) + len(kept)), len(kept)
        fresh = np.empty(len(keys), np.int32)
        added = _count(fresh, self.slots, keys)
        self.size += added
        return fresh[:added]

    def items(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys and their counts, in no useful order."""
        filled = self.slots.compress(self.slots != 0)
        return filled >> VALUE_BITS, filled & MAX_VALUE

    def commonest(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        return commonest(*self.items(), most)


def commonest(keys: np.ndarray, counts: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` keys and their counts, the commonest first."""
    ranked = np.sort(counts << u64(KEY_BITS) | keys)[::-1][:most]
    return ranked & u64((1 << KEY_BITS) - 1), ranked >> u64(KEY_BITS)


@helper
def _slot_of(slots: np.ndarray, key: np.uint64) -> np.uint64:
    """Where `key` is, or where it would go."""
    mask = u64(len(slots) - 1)
    slot = key & mask
    # One branch for "empty or found": which of the two it is cannot be predicted.
    while min(slots[slot], slots[slot] >> VALUE_BITS ^ key) != 0:
        slot = (slot + u64(1)) & mask
    return slot


@helper
def _prefetch_slot(slots: np.ndarray, keys: np.ndarray, position: int, shift: np.uint64) -> None:
    prefetch(slots, np.int64(keys[u64(min(position + AHEAD, len(keys) - 1))] >> shift) & (len(slots) - 1))


@jit
def _store(slots: np.ndarray, entries: np.ndarray) -> None:
    for position in range(len(entries)):
        _prefetch_slot(slots, entries, position, VALUE_BITS)
        slots[_slot_of(slots, entries[position] >> VALUE_BITS)] = entries[position]


@jit
def find(slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The int32 value of each of the flat `keys`, or 0 where it is absent."""
    values = np.empty(len(keys), np.int32)
    for position in range(len(keys)):
        _prefetch_slot(slots, keys, position, u64(0))
        values[position] = slots[_slot_of(slots, keys[position])] & MAX_VALUE
    return values


@jit
def _count(fresh: np.ndarray, slots: np.ndarray, keys: np.ndarray) -> int:
    added = 0
    for position in range(len(keys)):
        _prefetch_slot(slots, keys, position, u64(0))
        slot = _slot_of(slots, keys[position])
        count = slots[slot] & MAX_VALUE
        slots[slot] = keys[position] << VALUE_BITS | min(count + u64(1), MAX_VALUE)
        fresh[u64(added)] = position
        added += count == 0
    return added
