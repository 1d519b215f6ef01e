"""Giving a template the heap that a run would have left, so that its copies fault as a warm process does.

Once glibc's malloc has freed a mapped block, it serves that size from the heap, and keeps some of it spare.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

from perfnb.forking import libc
from perfnb.forking.copy import ForkedCopy

_MIN_THRESHOLD, _MAX_THRESHOLD, _PRECISION = 2**17, 2**25, 2**12
_IS_MAPPED = 2  # in the size that precedes a block


class Heap(NamedTuple):
    threshold: int
    """The largest block that malloc takes from the heap."""
    end: int


@cache
def _glibc() -> Any:
    library = ctypes.CDLL(None)
    library.malloc.restype = library.sbrk.restype = ctypes.c_void_p
    library.free.argtypes, library.sbrk.argtypes = [ctypes.c_void_p], [ctypes.c_ssize_t]
    return library


def read_heap() -> Heap | None:
    """Measure the heap.

    This leaks, so call it only in a copy that is about to end. ``None`` without glibc.
    """
    if not hasattr(libc.library(), "gnu_get_libc_version"):
        return None
    end, low, high = _glibc().sbrk(0), _MIN_THRESHOLD, _MAX_THRESHOLD
    while high - low > _PRECISION:
        middle = (low + high) // 2
        low, high = (low, middle) if any(map(_is_mapped, _allocate(middle))) else (middle, high)
    return Heap(low, end)


def _allocate(size: int) -> list[int]:
    """Allocate blocks until one is mapped or the heap grows.

    Spare room is used first, whatever the threshold.
    """
    glibc, blocks = _glibc(), []
    end = glibc.sbrk(0)
    while block := glibc.malloc(size):
        blocks.append(block)
        if _is_mapped(block) or glibc.sbrk(0) != end or block > end:
            break
    return blocks


def _is_mapped(block: int) -> bool:
    return bool(ctypes.c_size_t.from_address(block - ctypes.sizeof(ctypes.c_size_t)).value & _IS_MAPPED)


def imitate(heap: Heap) -> None:
    """Raise this process's threshold and heap size to match. Free nothing afterwards, which may shrink it."""
    with ForkedCopy(lambda _: read_heap()) as copy:
        own, glibc, blocks = copy.call(None), _glibc(), []
    if heap.threshold > own.threshold + _PRECISION:
        blocks += _allocate(heap.threshold + _PRECISION)
    while glibc.sbrk(0) < heap.end and (block := glibc.malloc(_MIN_THRESHOLD // 2)):
        blocks.append(block)
        if block > heap.end:  # this thread has an arena of its own
            break
    for block in blocks:
        glibc.free(block)
