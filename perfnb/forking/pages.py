"""Taking a fresh copy's page faults before its run, so that they are not timed.

A copy shares its pages with its parent until it writes to them, and maps files anew as it reads them.
"""

import errno
import mmap
import os
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress

from perfnb.forking import libc
from perfnb.forking.maps import Mapping, mappings

_READ, _WRITE = 22, 23  # MADV_POPULATE_READ and MADV_POPULATE_WRITE
_PRESENT, _FILE, _EXCLUSIVE = 0x80, 0x20, 0x01  # in the top byte of a page's entry
_CHUNK_PAGES = 2**13
_FUTEX_COMPARE, _FUTEX_OPERATE, _ADD_ZERO = 128 | 4, 128 | 5, 1 << 28


def _advice_for(flags: int) -> int:
    if flags & _PRESENT and flags & (_FILE | _EXCLUSIVE):
        return _READ if flags & _FILE else _WRITE
    return 0


_ADVICE = bytes(map(_advice_for, range(256)))
_RUNS = re.compile(b"%c+|%c+" % (_READ, _WRITE))


def touched_pages() -> bytes:
    """In a copy, after a run: the pages that it has faulted in or copied."""
    runs = array("Q")
    with suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        for mapping in mappings():
            if mapping.permissions.startswith(b"r"):
                runs.extend(_runs_in(mapping, pagemap.fileno()))
    return runs.tobytes()


def _runs_in(mapping: Mapping, pagemap: int) -> Iterator[int]:
    """The address, the size and the advice of each run of like pages."""
    first, count = mapping.start // mmap.PAGESIZE, mapping.size // mmap.PAGESIZE
    for page in range(first, first + count, _CHUNK_PAGES):
        entries = os.pread(pagemap, 8 * min(_CHUNK_PAGES, first + count - page), 8 * page)
        for run in _RUNS.finditer(entries[7::8].translate(_ADVICE)):
            yield from ((page + run.start()) * mmap.PAGESIZE, len(run[0]) * mmap.PAGESIZE, run[0][0])


def prefault(pages: bytes) -> None:
    """In a sibling of that copy, before the same run: take those faults. No content changes."""
    runs = array("Q", pages)
    populate = _populate if _can_populate() else _touch
    for address, size, advice in zip(runs[::3], runs[1::3], runs[2::3], strict=True):
        with suppress(OSError):  # the other copy mapped it during its run
            populate(address, size, advice)


def _can_populate() -> bool:
    try:
        _populate(0, 0, _WRITE)
    except OSError as error:
        return error.errno != errno.EINVAL
    return True


def _populate(address: int, size: int, advice: int) -> None:
    libc.syscall("madvise", address, size, advice)


def _touch(address: int, size: int, advice: int) -> None:
    """Before Linux 5.14. A futex call reads a word, or adds zero to it atomically, and fails if it cannot."""
    operation = _FUTEX_OPERATE if advice == _WRITE else _FUTEX_COMPARE
    for page in range(address, address + size, mmap.PAGESIZE):
        with suppress(BlockingIOError):
            libc.syscall("futex", page, operation, 0, 0, page, _ADD_ZERO)
