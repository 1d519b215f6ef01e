"""How an adapter describes an allocator that its library uses instead of malloc."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple


class EntryKind(IntEnum):
    """What a native function takes. Further arguments, such as flags, are passed on."""

    MALLOC = 0
    CALLOC = 1
    REALLOC = 2
    FREE = 3
    POOL_ALLOCATE = 4
    """``(status, pool, size, alignment, out)``"""
    POOL_REALLOCATE = 5
    """``(status, pool, old_size, size, alignment, in_out)``"""
    POOL_FREE = 6
    """``(pool, block)``"""


class EntryPoint(NamedTuple):
    """A pointer through which a library calls its allocator."""

    address: int
    kind: EntryKind


@dataclass(frozen=True)
class Allocator:
    """A library's allocator.

    It keeps freed pages, so a run can use much memory without the process growing.
    """

    release: Callable[[], bool]
    """Returns its unused pages to the system, and tells whether it could."""
    watch: Callable[[ExitStack], Callable[[], int]] | None = None
    """Counts its bytes until the stack closes, if it can. Only silent reruns are watched.

    The returned call gives its peak above the start.
    """
    entry_points: Callable[[], Sequence[EntryPoint]] = tuple
    """All the pointers through which it is called, or none. They let each block be charged to a line."""
