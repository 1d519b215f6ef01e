"""This process's memory maps, and making the shared ones private in a new copy."""

import ctypes
import mmap
import os
import re
from contextlib import suppress
from typing import NamedTuple

from perfnb.collect.headroom import available_bytes
from perfnb.forking import libc

_MAP_FIXED, _MAP_NORESERVE, _MREMAP_TO_ADDRESS = 0x10, 0x4000, 3
_SMALL_BYTES, _MAX_FILE_COPY_BYTES = 2**24, 2**28
_SHARED_OR_DEVICE = re.compile(rb"s [0-9a-f]{8}| /dev/")
_DEVICE = re.compile(rb"/dev/(?!zero|shm/|hugepages/)|anon_inode:|socket:|/\[aio\]|/sys/|/dmabuf")


class Mapping(NamedTuple):
    start: int
    size: int
    permissions: bytes
    offset: int
    inode: int
    path: bytes

    @classmethod
    def parse(cls, line: bytes) -> "Mapping":
        span, permissions, offset, _, inode, *path = line.split(None, 5)
        start, end = (int(address, 16) for address in span.split(b"-"))
        return cls(start, end - start, permissions, int(offset, 16), int(inode), b"".join(path))

    @property
    def protection(self) -> int:
        return sum(1 << bit for bit, letter in enumerate(b"rwx") if letter in self.permissions)


def detach_maps() -> None:
    """Addresses stay as they are. What cannot be made private faults when it is touched."""
    with open("/proc/self/maps", "rb", buffering=0) as file:
        lines = file.readall().splitlines()
    for each in map(Mapping.parse, filter(_SHARED_OR_DEVICE.search, lines)):
        is_device = _DEVICE.match(each.path)
        if is_device or (each.permissions.endswith(b"s") and not _make_private(each)):
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED | _MAP_NORESERVE
            libc.syscall("mmap", each.start, each.size, 0, flags, -1)


def _make_private(shared: Mapping) -> bool:
    """Replace a shared map with a copy.

    A private map of the file would still show the parent's later writes.
    """
    prefers_copy = b"w" in shared.permissions and shared.size <= _MAX_FILE_COPY_BYTES
    for attempt in (_copy, _map_file) if prefers_copy else (_map_file, _copy):
        with suppress(OSError):
            if attempt(shared):
                return True
    return False


def _map_file(shared: Mapping) -> bool:
    if os.stat(shared.path).st_ino != shared.inode:
        return False
    fd = os.open(shared.path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        flags = mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE
        libc.syscall("mmap", shared.start, shared.size, shared.protection, flags, fd, shared.offset)
    finally:
        os.close(fd)
    return True


def _copy(shared: Mapping) -> bool:
    size = shared.size
    if size > _SMALL_BYTES and size > available_bytes() / 4:
        return False
    # Through a file, since touching a page beyond the end of a mapped file would be fatal.
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        copy = libc.syscall("mmap", 0, size, mmap.PROT_READ | mmap.PROT_WRITE, private, -1)
        view, done = memoryview((ctypes.c_char * size).from_address(copy)), 0
        with suppress(OSError):
            while done < size and (count := os.preadv(memory.fileno(), [view[done:]], shared.start + done)):
                done += count
    libc.syscall("mprotect", copy, size, shared.protection)
    libc.syscall("mremap", copy, size, size, _MREMAP_TO_ADDRESS, shared.start)
    if done < size:
        libc.syscall("mprotect", shared.start + done, size - done, 0)
    return True
