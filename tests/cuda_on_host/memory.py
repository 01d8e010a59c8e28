"""Host memory that stands in for a card's."""

import ctypes
import weakref

POISON = 0xFF  # NaN as a float, and -1 as an integer
GUARD = bytes([POISON]) * 64
ALIGNMENT = 256  # what cudaMalloc promises
MOST_POISONED = 1 << 28  # the pages of a larger allocation are left untouched, so they cost nothing

_libc = ctypes.CDLL(None)


class Allocation:
    """Poisoned bytes. A guard follows them, unless AddressSanitizer is there to watch their end."""

    def __init__(self, size, guarded):
        self.size, self.guard = size, GUARD if guarded else b""
        start = ctypes.c_void_p()
        if _libc.posix_memalign(ctypes.byref(start), ALIGNMENT, ctypes.c_size_t(size + len(self.guard))):
            raise MemoryError(f"the host cannot allocate {size} bytes")
        self.address = start.value
        weakref.finalize(self, _libc.free, start).atexit = False
        if size <= MOST_POISONED:
            ctypes.memset(self.address, POISON, size)
        ctypes.memmove(self.address + size, self.guard, len(self.guard))

    def overrun(self):
        return ctypes.string_at(self.address + self.size, len(self.guard)) != self.guard
