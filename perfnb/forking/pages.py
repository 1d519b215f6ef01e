"""Taking a fresh copy's page faults before its run, so that they are not timed.

A copy shares its pages with its parent until it writes to them, and maps files anew as it reads them.
Even its first read of a shared page is slow, because the processor must mark the page as used.
"""

import errno
import mmap
import os
import re
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, compress, islice

from perfnb.forking import libc
from perfnb.forking.maps import Mapping

_READ, _WRITE, _COLLAPSE = 1, 2, 3
_PRESENT, _FILE, _EXCLUSIVE = 0x80, 0x20, 0x01  # in the top byte of a page's entry
_MADV_POPULATE_WRITE, _MADV_COLLAPSE = 23, 25
_FUTEX_OPERATE, _ADD_ZERO = 128 | 5, 1 << 28
_CHUNK_PAGES, _MAX_VECTORS, _HUGE_BYTES = 2**13, 1024, 2**21

_STEPS = bytes(
    0 if not flags & _PRESENT else _WRITE if flags & (_FILE | _EXCLUSIVE) == _EXCLUSIVE else _READ
    for flags in range(256)
)
_RUNS = re.compile(b"%c+|%c+" % (_READ, _WRITE))
_USED_MAPPING = re.compile(
    rb"^(\w+-\w+ r.*)\n(?:[A-Z].*\n)*?Referenced: +[1-9].*\n((?:[A-Z].*\n)*)", re.MULTILINE
)
_HAS_HUGE_PAGES = re.compile(rb"THPeligible:\s+1")


def touched_pages() -> bytes:
    """In a copy, after a run: the pages that it has copied, and those of the maps that it has read."""
    runs = array("Q")
    with suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        for line, details in _USED_MAPPING.findall(libc.read_proc("self/smaps")):
            for address, size, step in _runs_in(Mapping.parse(line), pagemap.fileno()):
                runs.extend((address, size, step))
                if step == _WRITE and size >= _HUGE_BYTES and _HAS_HUGE_PAGES.search(details):
                    runs.extend((address, size, _COLLAPSE))
    return runs.tobytes()


def _runs_in(mapping: Mapping, pagemap: int) -> Iterator[tuple[int, int, int]]:
    """The address, the size and the step for each run of pages in the same state."""
    page, end = mapping.start // mmap.PAGESIZE, (mapping.start + mapping.size) // mmap.PAGESIZE
    while page < end:
        count = min(_CHUNK_PAGES - page % _CHUNK_PAGES, end - page)  # never across a huge page
        for run in _RUNS.finditer(os.pread(pagemap, 8 * count, 8 * page)[7::8].translate(_STEPS)):
            yield (page + run.start()) * mmap.PAGESIZE, len(run[0]) * mmap.PAGESIZE, run[0][0]
        page += count


def prefault(pages: bytes) -> None:
    """Take the same page faults in a sibling of that copy, before its run. No content changes."""
    # Reads go first, so that what the run writes stays in the processor's caches.
    _read(chain.from_iterable(range(at, at + size, mmap.PAGESIZE) for at, size in _spans(pages, _READ)))
    _for_each(_spans(pages, _WRITE), _write)
    _for_each(_spans(pages, _COLLAPSE), _collapse)


def rejoin_huge_pages() -> None:
    """Rejoin the huge pages that a run in a copy has split. Call it before repeating that run."""
    _for_each(_spans(touched_pages(), _COLLAPSE), _collapse)


def _spans(pages: bytes, step: int) -> Iterator[tuple[int, int]]:
    """The address and the size of each run of pages that needs this step."""
    runs = memoryview(pages).cast("Q")
    return compress(zip(runs[::3], runs[1::3], strict=True), map(step.__eq__, runs[2::3]))


def _for_each(spans: Iterator[tuple[int, int]], take: Callable[[int, int], None]) -> None:
    for address, size in spans:
        with suppress(OSError):  # the other copy mapped it during its run
            take(address, size)


def _collapse(address: int, size: int) -> None:
    """Join small pages into huge ones. Copying splits those, and NumPy is a fifth slower without them."""
    libc.syscall("madvise", address, size, _MADV_COLLAPSE)


def _read(addresses: Iterator[int]) -> None:
    """Have Linux read one byte at each address. Unlike this process, it survives a page that is not there."""
    with open(libc.memory_file("prefault"), "wb", buffering=0) as sink:
        while batch := array("Q", islice(addresses, _MAX_VECTORS)):
            vectors = array("Q", [1]) * (2 * len(batch))
            vectors[::2] = batch
            done = 0
            while done < len(batch):
                first = vectors.buffer_info()[0] + 2 * done * vectors.itemsize
                with suppress(OSError):
                    done += libc.syscall("pwritev", sink.fileno(), first, len(batch) - done)
                done += 1  # it stopped at a missing page, or at the end


def _write(address: int, size: int) -> None:
    try:
        libc.syscall("madvise", address, size, _MADV_POPULATE_WRITE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        for page in range(address, address + size, mmap.PAGESIZE):  # before Linux 5.14: add zero, atomically
            libc.syscall("futex", page, _FUTEX_OPERATE, 0, 0, page, _ADD_ZERO)
