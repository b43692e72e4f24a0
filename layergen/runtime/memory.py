"""Aligned memory for packed weights, workspaces and results."""

import mmap
import weakref
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from math import inf, prod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from layergen.common.shapes import Shape
from layergen.runtime.library import address_of

CACHE_LINE = 64
HUGE_PAGE = 2**21
HUGE_FROM = 2**18  # from here up, a huge page saves TLB misses and uneven use of L2's sets
RECYCLED_FROM = 2**17  # from here up, malloc may return freed memory to the system, to be faulted in again
SPARE_RESULTS = 2  # `y = kernel(x)` in a loop alternates between two
SPARE_BYTES = 2**28  # in each
MOST_WASTE = 4  # times its own size, in a result that takes the memory of a larger one
HEADROOM, MOST_HEADROOM = 3, 2**28  # times its size, and in bytes
PATIENCE = 32  # calls in a row that need far less memory than is held, after which that is given back

T = TypeVar("T")


def allocate(size: int, huge_from: int = HUGE_FROM) -> memoryview:
    """`size` bytes that start on a cache line; if they are many, on huge pages."""
    if size < huge_from:
        block = np.empty(size + CACHE_LINE, np.uint8)
        return block.data[-address_of(block) % CACHE_LINE :][:size]
    pages = -(-size // HUGE_PAGE)
    mapping = _mapping((pages + 1) * HUGE_PAGE)
    start = -address_of(mapping) % HUGE_PAGE
    with suppress(AttributeError, OSError):  # not every system has huge pages
        mapping.madvise(mmap.MADV_HUGEPAGE, start, pages * HUGE_PAGE)
    return memoryview(mapping)[start : start + size]


def allocate_growing(size: int) -> memoryview:
    """At least `size` bytes, with addresses to grow into, which cost nothing until they are written to.

    Its pages are small: a virtual machine's first touch of a huge one can stall a call for milliseconds.
    """
    return memoryview(_mapping(size + min(HEADROOM * size, MOST_HEADROOM)))


def _mapping(size: int) -> mmap.mmap:
    try:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)  # or a forked child would write into its parent's workspace
    except OSError as error:
        raise MemoryError(f"cannot allocate {size} bytes: {error.strerror}") from None


class Spare(NamedTuple):
    """The memory of a result that nothing refers to any more."""

    block: memoryview
    written: int  # the bytes that it really holds
    passed_over: int = 0


def spares() -> deque[Spare]:
    return deque(maxlen=SPARE_RESULTS)


class Results:
    """Makes arrays of one shape. A large one's memory is used again, once nothing refers to it any more.

    With `spare` it shares that memory with other shapes, and leaves them room to grow into.
    """

    def __init__(self, shape: Shape, dtype: str = "float32", spare: deque[Spare] | None = None) -> None:
        self._shape = shape
        self._dtype = np.dtype(dtype)
        self._size = prod(shape) * self._dtype.itemsize
        self._spare = spares() if spare is None else spare
        self._allocate = partial(allocate, huge_from=2 * HUGE_PAGE) if spare is None else allocate_growing

    def new(self) -> np.ndarray:
        spare = self._take_spare() if self._spare else None
        if not spare and self._size < RECYCLED_FROM:
            padded = np.empty(self._size + CACHE_LINE, np.uint8)
            return np.ndarray(self._shape, self._dtype, padded, -address_of(padded) % CACHE_LINE)
        block, written, _ = spare or Spare(self._allocate(self._size), 0)
        # Every view of the result has `lease` as its base, so the block is free exactly when that dies.
        lease = np.frombuffer(block, self._dtype, self._size // self._dtype.itemsize)
        if self._size <= SPARE_BYTES:
            weakref.finalize(lease, self._spare.append, Spare(block, max(written, self._size))).atexit = False
        return lease.reshape(self._shape)

    def _take_spare(self) -> Spare | None:
        """Those that are too small are dropped. One that is far too large waits a while for a larger result."""
        with suppress(IndexError):  # another thread took it
            for _ in range(len(self._spare)):
                spare = self._spare.pop()
                if spare.written > MOST_WASTE * self._size:
                    if spare.passed_over < PATIENCE:
                        self._spare.appendleft(spare._replace(passed_over=spare.passed_over + 1))
                elif self._size <= len(spare.block):
                    return spare
        return None


class Recent(Generic[T]):
    """The values that were kept last: at most so many, and but for the very last, of at most so many bytes.

    Takes no lock, which a fork could leave held. A race only costs making a value twice.
    """

    def __init__(self, most: int, most_bytes: float = inf) -> None:
        self._most, self._most_bytes = most, most_bytes
        self._kept: dict[Hashable, tuple[T, int]] = {}

    def get(self, key: Hashable) -> T | None:
        return self._kept.get(key, (None,))[0]

    def keep(self, key: Hashable, value: T, size: int = 0) -> T:
        self._kept.pop(key, None)
        total = size
        for count, (older, (_, older_size)) in enumerate(reversed(self._kept.copy().items()), 2):
            total += older_size
            if count > self._most or total > self._most_bytes:
                self._kept.pop(older, None)
        self._kept[key] = value, size
        return value
